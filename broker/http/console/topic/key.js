/** Looks up a key: its live value, and every record that is stored of it, with its fate. */

/** @import {LogRecord, Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Explanation} from "./explain.js" */
/** @import {Show} from "./rows.js" */
import { get, isRefusal, path, search } from "../api.js";
import { base64Of, bytesOf } from "../parts/bytes.js";
import { badge, fill, h, hint, labelled, problem, section, select, stack } from "../parts/dom.js";
import { some, time } from "../parts/format.js";
import { action, askEach } from "../parts/work.js";
import { explainer } from "./explain.js";
import { excerpt, readRecord } from "./record.js";
import { choosable, offsetCell, recordsTable } from "./rows.js";

/** @typedef {Explanation & {partition: number}} Version */

/** @param {Visit} visit @param {Topic} topic @returns {Child} */
export function keyTab({ name, query, signal }, topic) {
  if (!topic.effective_config["cleanup.policy"]?.includes("compact")) {
    return section("Look up a key", hint("Keys have values only in a topic whose cleanup.policy has compact."));
  }
  const linked = query.get("key_base64");
  const asText = linked === null ? "" : new TextDecoder().decode(bytesOf(linked));
  // A field of one line cannot hold every key.
  const isText = linked === null || (base64Of(asText) === linked && !/[\r\n]/.test(asText));
  const key = h("input", { value: isText ? asText : linked, autocomplete: "off" });
  const form = select(
    [
      ["text", "Text"],
      ["base64", "Base64"],
    ],
    isText ? "text" : "base64",
  );
  const result = stack();
  const panel = explainer(topic, signal);
  const onsubmit = action(result, async () => {
    const base64 = form.value === "text" ? base64Of(key.value) : key.value.trim();
    fill(result, await lookUp(name, base64, panel.show, signal));
  });
  const fields = h(
    "form",
    { className: "row", onsubmit },
    labelled("Key", key),
    labelled("Written as", form),
    h("button", { className: "main" }, "Look up"),
  );
  if (linked !== null) setTimeout(() => fields.requestSubmit());
  const about = topic.effective_config["weir.policy"] && hint("Give the key as the topic's policy states it.");
  return h("div", { className: "split" }, section("Look up a key", about, fields, result), panel.element);
}

/** @param {string} topic @param {string} base64 @param {Show} show @param {AbortSignal} signal @returns {Promise<Child>} */
async function lookUp(topic, base64, show, signal) {
  /** @type {{total: number, versions: Version[]}} */
  const { total, versions } = await search(path`/topics/${topic}/versions?key_base64=${base64}`, signal);
  if (!total) return hint("No stored record has this key. Capitals and spaces count.");
  const current = await get(path`/topics/${topic}/keys?decode=true&key_base64=${base64}`, signal).then(
    (/** @type {{records: LogRecord[]}} */ { records }) =>
      records.map((it) => h("pre", { tabIndex: 0 }, excerpt(it, "value", 2000))),
    (error) => (isRefusal(error, "unknown_key") ? hint("Nothing. The key has no live record.") : problem(error)),
  );
  const rows = await askEach(versions, async ({ partition, offset, fate, facts }) => {
    const record = await readRecord({ topic, partition, offset }, "decode=true", signal);
    return choosable(
      { partition, start: offset, end: offset + 1, record },
      show,
      offsetCell(`${partition}:${offset}`),
      h("td", {}, (facts?.version ?? null) !== null && JSON.stringify(facts?.version)),
      h("td", {}, badge(fate)),
      h("td", { className: "mono" }, record ? excerpt(record, "value", 200) : hint("just removed")),
    );
  });
  const part = versions.length < total ? `, of which these are the newest ${versions.length}` : "";
  return [
    h("div", { role: "group", ariaLabel: "A lookup gives" }, h("h3", {}, "A lookup gives"), current),
    hint(
      `As of ${time(Date.now())}, the log has ${some(total, "record")} of this key${part}. Those that a pass has removed are not listed.`,
    ),
    recordsTable(h("tbody", {}, rows), ["Offset", "Version", "Fate", "Value"]),
  ];
}
