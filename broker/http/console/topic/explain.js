/** The panel that says why a record stays, or why it went. */

/** @import {LogRecord, Pair} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { get } from "../api.js";
import { badge, fill, h, hint, labelled, problem, section, terms, text } from "../parts/dom.js";
import { some, time } from "../parts/format.js";

/**
 * @typedef {{offset: number, fate: string, message: string, until: unknown, removed_at: number | null,
 *   facts: Record<string, unknown> | null}} Explanation
 */

/** The panel shows this many characters of a key or a value. */
const LONGEST = 20_000;

/** @param {Pair} pair @param {"key" | "value"} part @param {number} most @returns {Child} */
export function shown(pair, part, most) {
  const [plain, encoded] = [pair[part], pair[`${part}_base64`]];
  const whole = encoded ?? plain;
  /** @type {(words: string) => Child} */
  const aside = (words) => h("i", { className: "faint" }, words);
  if (typeof whole !== "string") return aside("null");
  const cut = whole.length > most && aside(` and ${some(whole.length - most, "more character")}`);
  return [encoded !== undefined && aside("base64 "), text(whole.slice(0, most)), cut];
}

/**
 * `show` takes a record, or a gap from `start` up to `end`.
 * @param {string} route A partition's. @param {AbortSignal} signal
 * @returns {{element: HTMLElement, show: (start: number, end: number, record?: LogRecord) => void}}
 */
export function explainer(route, signal) {
  const [controls, answer] = [h("div", { className: "stack" }), h("div", { className: "stack", ariaLive: "polite" })];
  fill(answer, hint("Choose a record to see why it stays, or a gap to see why it went."));
  let asking = new AbortController();

  /** @type {(offset: number, record?: LogRecord) => void} */
  const ask = (offset, record) => {
    asking.abort();
    const mine = (asking = new AbortController());
    fill(answer, hint(`Asking about offset ${offset}…`));
    get(`${route}/explain?offset=${offset}`, AbortSignal.any([signal, mine.signal]))
      .then(explained, problem)
      .then((said) => mine.signal.aborted || fill(answer, said, record && contents(record)));
  };
  /** @type {(start: number, end: number, record?: LogRecord) => void} */
  const show = (start, end, record) => {
    const chooser = h("input", {
      type: "number",
      min: String(start),
      max: String(end - 1),
      value: String(start),
      required: true,
    });
    chooser.oninput = () => chooser.checkValidity() && ask(chooser.valueAsNumber);
    fill(controls, end - start > 1 && labelled(`Offset in this gap, from ${start} to ${end - 1}`, chooser));
    ask(start, record);
  };
  return { element: section("Why?", controls, answer), show };
}

/** @param {Explanation} explanation @returns {Child} */
function explained({ offset, fate, message, until, removed_at: removedAt, facts }) {
  const stated = Object.entries(facts ?? {}).filter(([, value]) => value !== null && value !== false);
  /** @type {[string, unknown][]} */
  const times = [
    ["removed at", removedAt],
    ["until", until],
  ];
  /** @type {(entry: [string, unknown]) => [string, Child]} */
  const line = ([name, value]) => [
    name,
    text(typeof value === "string" ? value : /(at|until)$/.test(name) ? time(value) : JSON.stringify(value)),
  ];
  return [
    h(
      "div",
      {},
      h("strong", {}, `Offset ${offset} `),
      badge(fate),
      h("p", {}, text(`${message.charAt(0).toUpperCase()}${message.slice(1)}.`)),
    ),
    terms([...times.filter(([, value]) => value !== null), ...stated].map(line)),
  ];
}

/** @param {LogRecord} record @returns {Child} */
function contents(record) {
  /** @type {(...children: Child[]) => Child} */
  const block = (...children) => h("pre", { tabIndex: 0 }, children);
  const headers = record.headers.map((it) => h("div", {}, shown(it, "key", 200), ": ", shown(it, "value", 1000)));
  /** @type {(part: "key" | "value") => Child} */
  const part = (name) => {
    const [schema, error] = [record[`${name}_schema_id`], record[`${name}_error`]];
    const note = schema === undefined ? error : `Decoded with schema ${schema}.`;
    return [block(shown(record, name, LONGEST)), note !== undefined && hint(note)];
  };
  return [
    h("h2", {}, "As stored"),
    terms([
      ["time", time(record.timestamp)],
      ["key", part("key")],
      ["value", part("value")],
      ["headers", headers.length ? block(headers) : hint("none")],
    ]),
  ];
}
