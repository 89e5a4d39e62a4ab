/** A policy's table as a form, with a place under each field for its error. */

/** @import {PolicyTable} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { parse } from "../api.js";
import { fill, h, labelled, problem, select } from "../parts/dom.js";

/** What is in each field, be it right or wrong. @typedef {Record<string, string>} Typed */
/** @typedef {{name: string, element: HTMLElement, input: HTMLTextAreaElement, trouble: HTMLElement}} Field */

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

/** @param {PolicyTable} policy @returns {Typed} */
export function typedOf(policy) {
  return Object.fromEntries(
    Object.entries(policy).map(([name, value]) => [
      name,
      typeof value === "string" ? value : JSON.stringify(value, null, 2),
    ]),
  );
}

/** The policy that the fields give. @param {Typed} typed @returns {PolicyTable} */
export function policyOf({ plugin, config, ...others }) {
  const stated = Object.entries(others).filter(([name, value]) => value.trim() && !(plugin && name in EXPRESSIONS));
  if (plugin) return { ...Object.fromEntries(stated), plugin, config: configOf(config?.trim() || "{}") };
  if (!stated.some(([name]) => name in EXPRESSIONS || name in FORMATS)) {
    throw new Error("Fill in a field, such as value.id under key, or start from a recipe.");
  }
  return Object.fromEntries(stated);
}

/** @param {string} json @returns {unknown} */
function configOf(json) {
  const example = 'as in { "key": "/id" }';
  if (!json.startsWith("{")) throw new Error(`config has to be a JSON object, ${example}`);
  try {
    return parse(json);
  } catch (cause) {
    const place = /line \d+ column \d+/.exec(/** @type {Error} */ (cause).message);
    const fault = place ? `has a mistake at ${place[0]}` : "is not JSON";
    throw new Error(`config ${fault}; write it ${example}`, { cause });
  }
}

/** Plugins give their examples in TOML, and this form takes JSON. @param {string} message @returns {string} */
function forForm(message) {
  const [, refusal] = message.split("the plugin refuses its config: ");
  return refusal === undefined ? message : `config: ${refusal.replace(/([{,] )(\w+) = /g, '$1"$2": ')}`;
}

/**
 * `blame` shows an error under the field that it is about, and returns that field if there is one.
 * @param {string[]} plugins
 * @returns {{element: Child, read: () => Typed, write: (typed: Typed) => void,
 *   blame: (error: Error | null) => HTMLElement | undefined}}
 */
export function editor(plugins) {
  /** @type {(names: Record<string, string>) => Field[]} */
  const fieldsFor = (names) => Object.entries(names).map(([name, unset]) => field(name, unset));
  /** @type {(fields: Field[]) => HTMLElement} */
  const group = (fields) =>
    h(
      "div",
      { className: "fields" },
      fields.map((it) => it.element),
    );
  const expressions = fieldsFor(EXPRESSIONS);
  const limits = fieldsFor({ ...FORMATS, ...LIMITS });
  const config = field("config", "{}");
  const all = [...expressions, ...limits, config];
  const kind = select([...new Set(["", ...plugins])].map((name) => [name, name ? `Plugin ${name}` : "Script"]));
  const script = group(expressions);
  const more = h("details", {}, h("summary", {}, "Formats, errors and limits"), group(limits));

  const showKind = () => {
    script.hidden = kind.value !== "";
    config.element.hidden = kind.value === "";
  };
  kind.onchange = showKind;
  const read = () => ({ plugin: kind.value, ...Object.fromEntries(all.map((it) => [it.name, it.input.value])) });
  /** @type {(typed: Typed) => void} */
  const write = (typed) => {
    kind.value = typed.plugin ?? "";
    for (const { name, input } of all) {
      input.value = typed[name] ?? "";
      input.rows = input.value.split("\n").length;
    }
    more.open = limits.some((it) => it.input.value);
    showKind();
  };
  /** @type {(error: Error | null) => HTMLElement | undefined} */
  const blame = (error) => {
    const message = forForm(error?.message ?? "");
    // A message about one setting starts with its name.
    const culprit = all.find((it) => it.name === message.match(/^\w+/)?.[0]);
    for (const { input, trouble } of all) {
      input.ariaInvalid = input === culprit?.input ? "true" : null;
      fill(trouble, input === culprit?.input && problem(message));
    }
    more.open ||= limits.some((it) => it === culprit);
    return culprit?.input;
  };
  return { element: [labelled("Kind", kind), script, config.element, more], read, write, blame };
}

/** @param {string} name @param {string} placeholder @returns {Field} */
function field(name, placeholder) {
  const input = h("textarea", { placeholder, spellcheck: false });
  const trouble = h("div", { id: `${name}-error`, className: "stack" });
  input.setAttribute("aria-describedby", trouble.id);
  return { name, element: h("div", { className: "field" }, labelled(name, input), trouble), input, trouble };
}
