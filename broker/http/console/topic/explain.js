/** The panel that says why a record stays, or why it went. */

/** @import {LogRecord, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { path, search } from "../api.js";
import { base64Of } from "../parts/bytes.js";
import {
  badge,
  button,
  fill,
  h,
  hint,
  labelled,
  link,
  problem,
  said,
  section,
  stack,
  terms,
  text,
} from "../parts/dom.js";
import { time, topicLink } from "../parts/format.js";
import { contents } from "./record.js";

/**
 * @typedef {{offset: number, fate: string, message: string, until: unknown, removed_at: number | null,
 *   run: number | null, facts: Record<string, unknown> | null}} Explanation
 * @typedef {{partition: number, start: number, end: number, record?: LogRecord}} Choice A record, or a gap.
 */

/** The facts that are set, as text. @param {Record<string, unknown>} facts @returns {[string, string][]} */
export function statedFacts(facts) {
  return Object.entries(facts)
    .filter(([name, value]) => value !== null && value !== false && !(name === "keep_versions" && value === 1))
    .map(([name, value]) => [
      name,
      typeof value === "string" ? value : /(at|until)$/.test(name) ? time(value) : JSON.stringify(value),
    ]);
}

/** @param {Topic} topic @param {AbortSignal} signal @returns {{element: HTMLElement, show: (choice: Choice) => void}} */
export function explainer(topic, signal) {
  const controls = stack();
  const answer = h("div", { className: "stack", ariaLive: "polite" });
  const stored = stack();
  const close = button("Close", () => element.classList.remove("open"));
  close.className = "close";
  const element = section("Why?", close, controls, answer, stored);
  element.className = "panel";
  fill(answer, hint("Choose a record to see why it stays, or a gap to see why it went."));
  let asking = new AbortController();

  /** @type {(partition: number, offset: number) => Promise<void>} */
  const ask = async (partition, offset) => {
    asking.abort();
    asking = new AbortController();
    const mine = AbortSignal.any([signal, asking.signal]);
    fill(answer, hint(`Asking about offset ${offset}…`));
    const route = path`/topics/${topic.name}/partitions/${partition}/explain?offset=${offset}`;
    const reply = await search(route, mine).then((it) => explained(topic, it), problem);
    if (!mine.aborted) fill(answer, reply);
  };
  /** @type {(choice: Choice) => void} */
  const show = ({ partition, start, end, record }) => {
    const chooser = h("input", {
      type: "number",
      min: String(start),
      max: String(end - 1),
      value: String(start),
      required: true,
    });
    chooser.oninput = () => chooser.checkValidity() && ask(partition, chooser.valueAsNumber);
    fill(controls, end - start > 1 && labelled(`Offset in this gap, from ${start} to ${end - 1}`, chooser));
    fill(stored, record && contents({ topic: topic.name, partition, offset: start }, record));
    element.classList.add("open");
    ask(partition, start);
  };
  return { element, show };
}

/** @param {Topic} topic @param {Explanation} explanation @returns {Child} */
function explained(topic, { offset, fate, message, until, run, removed_at: removedAt, facts }) {
  const stated = statedFacts({ "removed at": removedAt, until, ...facts });
  const key = typeof facts?.key === "string" ? base64Of(facts.key) : facts?.key_base64;
  const hasVersions = typeof key === "string" && topic.effective_config["cleanup.policy"]?.includes("compact");
  const sentence = `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
  return [
    h("div", {}, h("strong", {}, `Offset ${offset} `), badge(fate), h("p", {}, said(sentence))),
    stated.length > 0 && terms(stated.map(([name, value]) => [name, text(value)])),
    run !== null && link(topicLink(topic.name, "", { run }), `See run ${run}`),
    hasVersions && link(topicLink(topic.name, "key", { key_base64: key }), "See all records of this key"),
  ];
}
