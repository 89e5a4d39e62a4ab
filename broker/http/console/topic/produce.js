/** Writes one record. */

/** @import {Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
import { call, parse, path, search } from "../api.js";
import { fill, h, hint, labelled, link, notice, row, said, section, select, statusArea } from "../parts/dom.js";
import { topicLink } from "../parts/format.js";
import { action, changed } from "../parts/work.js";
import { may } from "../user.js";
import { partitionOptions } from "./state.js";

/** What is typed, by topic, so that it outlasts a look at another page. @type {Map<string, string[]>} */
const drafts = new Map();

/** @param {Visit} visit @param {Topic} topic @returns {Promise<Child>} */
export async function produceTab({ name, signal }, topic) {
  // A record without a schema can be written even if the registry is down.
  /** @type {string[]} */
  const subjects = await call("GET", "/subjects", { signal, root: "registry" }).catch(() => []);
  /** @type {(part: string) => HTMLSelectElement} */
  const schemaChooser = (part) =>
    select(
      ["", ...subjects].map((it) => [it, it || "None"]),
      `${name}-${part}`,
    );
  const schemas = { key: schemaChooser("key"), value: schemaChooser("value") };
  const key = h("input", { placeholder: "none", autocomplete: "off" });
  const value = h("textarea", { rows: 4, spellcheck: false });
  const isNull = h("input", { type: "checkbox", onchange: () => (value.disabled = isNull.checked) });
  const headers = h("textarea", { rows: 1, placeholder: "name: value, one on each line", spellcheck: false });

  const partition = select([["", "By the key"], ...partitionOptions(topic)]);
  const outcome = statusArea();

  const onsubmit = action(outcome, async () => {
    const record = {
      key: key.value ? contentOf("key", key.value, schemas.key.value) : null,
      value: isNull.checked ? null : contentOf("value", value.value, schemas.value.value),
      headers: headers.value
        .split("\n")
        .filter((line) => line.trim())
        .map(headerOf),
      partition: partition.value ? Number(partition.value) : undefined,
    };
    const chosen = Object.entries(schemas).filter(([, chooser]) => chooser.value);
    const query = new URLSearchParams(chosen.map(([part, chooser]) => [`${part}_schema`, chooser.value]));
    const reply = await call("POST", `${path`/topics/${name}/records`}?${query}`, {
      body: { records: [record] },
    }).finally(changed);
    /** @type {{partition: number, offset: number}} */
    const place = reply.offsets[0];
    const words = `offset ${place.offset} of partition ${place.partition}`;
    const where = may("read", name)
      ? link(topicLink(name, "records", { ...place, explain: place.offset }), words)
      : words;
    const verdict = h("div", {});
    fill(outcome, h("div", { className: "done" }, "Written at ", where, "."), verdict);
    // Judging may take as long as a dry run, so the next record does not wait for it.
    if (may("read", name) && topic.effective_config["weir.policy"])
      warningAbout(name, place, signal).then((warning) => fill(verdict, warning));
  });
  const form = h(
    "form",
    { className: "fields", onsubmit },
    row(labelled("Key", key), topic.partitions > 1 && labelled("Partition", partition)),
    labelled("Value", value),
    h("label", { className: "check" }, isNull, "A null value, which deletes its key in a compacted topic"),
    labelled("Headers", headers),
    subjects.length > 0 && [
      row(labelled("Key's schema", schemas.key), labelled("Value's schema", schemas.value)),
      hint("With a schema, write JSON, which is encoded by the subject's latest version."),
    ],
    row(h("button", { className: "main" }, "Produce")),
  );
  const typed = [key, value, headers];
  typed.forEach((field, index) => (field.value = drafts.get(name)?.[index] ?? ""));
  form.oninput = () =>
    drafts.set(
      name,
      typed.map((field) => field.value),
    );
  return section("Produce a record", form, outcome);
}

/**
 * Says so if the topic's policy fails on the record, or has it dead already.
 * @param {string} topic @param {{partition: number, offset: number}} place @param {AbortSignal} signal
 * @returns {Promise<Child>}
 */
async function warningAbout(topic, { partition, offset }, signal) {
  const route = path`/topics/${topic}/partitions/${partition}/explain?offset=${offset}`;
  try {
    const { fate, message } = await search(route, signal);
    return ["unjudged", "dead"].includes(fate) ? notice(said(`This record is ${fate}: ${message}.`)) : null;
  } catch {
    return hint("It is not known what the policy says of this record.");
  }
}

/** @param {string} part @param {string} typed @param {string} subject @returns {unknown} */
function contentOf(part, typed, subject) {
  try {
    return subject ? parse(typed) : typed;
  } catch (cause) {
    throw new Error(`the ${part} has a schema, and so has to be JSON; put text in double quotes`, { cause });
  }
}

/** @param {string} line @returns {{key: string, value: string}} */
function headerOf(line) {
  const [, key, value] = /^([^:]+): ?(.*)$/s.exec(line) ?? [];
  if (key === undefined || value === undefined) throw new Error("write each header as name: value");
  return { key, value };
}
