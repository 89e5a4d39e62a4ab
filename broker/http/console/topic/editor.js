/** A policy's table as a form, with a place under each field for its error. */

/** @import {Child} from "../parts/dom.js" */
import { parse } from "../api.js";
import { fill, h, labelled, problem } from "../parts/dom.js";

/** @typedef {Record<string, unknown>} Table */

/** Each expression, and what leaving it out means. */
const EXPRESSIONS = {
  key: "the record's own key",
  version: "the later record wins",
  tombstone: "a null value deletes its key",
  keep_versions: "1",
  keep_until: "no record is held",
  expire_at: "no record expires",
  subject: "none, so no holds or erasures",
  erases_subject: "false",
  delete_segment: "by retention.ms and retention.bytes",
};
const FORMATS = { key_format: "raw; registry decodes by schema", value_format: "raw; registry decodes by schema" };
const LIMITS = { on_error: "hold", timeout: "the default", memory: "the default" };

/**
 * `blame` shows an error under the field that it is about, and says whether there is one.
 * @param {Table} policy @param {string[]} plugins
 * @returns {{element: Child, read: () => Table, blame: (error: Error | null) => boolean}}
 */
export function editor(policy, plugins) {
  /** @type {(names: Record<string, string>) => ReturnType<typeof field>[]} */
  const fieldsFor = (names) =>
    Object.entries(names).map(([name, unset]) => field(name, String(policy[name] ?? ""), unset));
  const [expressions, limits] = [fieldsFor(EXPRESSIONS), fieldsFor({ ...FORMATS, ...LIMITS })];
  const config = field("config", JSON.stringify(policy.config ?? {}, null, 2), "{}");
  const all = [...expressions, ...limits, config];

  const current = String(policy.plugin ?? "");
  const options = [...new Set(["", current, ...plugins])].map((value) =>
    h("option", { value, selected: value === current }, value ? `Plugin ${value}` : "Script"),
  );
  const [kind, script] = [
    h("select", {}, options),
    h(
      "div",
      { className: "fields" },
      expressions.map((it) => it.element),
    ),
  ];
  const showKind = () => ([script.hidden, config.element.hidden] = [kind.value !== "", kind.value === ""]);
  kind.onchange = showKind;
  showKind();
  const more = h(
    "details",
    { open: Object.keys(FORMATS).some((name) => name in policy) },
    h("summary", {}, "Formats, errors and limits"),
    h(
      "div",
      { className: "fields" },
      limits.map((it) => it.element),
    ),
  );

  const read = () => {
    const typed = [...(kind.value ? [] : expressions), ...limits].filter((it) => it.input.value.trim());
    const table = Object.fromEntries(typed.map((it) => [it.name, it.input.value]));
    try {
      return kind.value ? { ...table, plugin: kind.value, config: parse(config.input.value.trim() || "{}") } : table;
    } catch (cause) {
      throw new Error(`config is not JSON: ${/** @type {Error} */ (cause).message}`, { cause });
    }
  };
  /** @type {(error: Error | null) => boolean} */
  const blame = (error) => {
    // The broker starts an error with the setting's name, unless it is a plugin's own.
    const named = error?.message.includes("refuses its config") ? "config" : error?.message.match(/^\w+/)?.[0];
    const culprit = all.find((it) => it.name === named);
    for (const { input, trouble } of all) {
      input.ariaInvalid = input === culprit?.input ? "true" : null;
      fill(trouble, input === culprit?.input && problem(error));
    }
    more.open ||= limits.some((it) => it === culprit);
    culprit?.input.focus();
    return culprit !== undefined;
  };
  return { element: [labelled("Kind", kind), script, config.element, more], read, blame };
}

/**
 * @param {string} name @param {string} value @param {string} placeholder
 * @returns {{name: string, element: HTMLElement, input: HTMLTextAreaElement, trouble: HTMLElement}}
 */
function field(name, value, placeholder) {
  const input = h("textarea", { value, placeholder, rows: value.split("\n").length, spellcheck: false });
  const trouble = h("div", { id: `${name}-error`, className: "stack" });
  input.setAttribute("aria-describedby", trouble.id);
  return { name, element: h("div", { className: "field" }, labelled(name, input), trouble), input, trouble };
}
