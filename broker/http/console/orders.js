/** Gives holds and erasures, in one topic or many. Each first shows the records that it is about. */

/** @import {Child} from "./parts/dom.js" */
import { call, isUnreadable, path } from "./api.js";
import { h, hint, notice, problem, said, table, text } from "./parts/dom.js";
import { count, some, sum } from "./parts/format.js";
import { changed, confirmed } from "./parts/work.js";

/**
 * @typedef {{topic: string, records: number | null, unjudged: number, outranked: number,
 *   outranked_subjects: string[], is_held: boolean, has_undo: boolean, cause: string | null}} Found
 * @typedef {{topic: string, state: string, cause: string | null}} HoldRow
 */

/** A stray space makes it another subject, so it has to show. @param {string} subject @returns {Child} */
export function quoted(subject) {
  return h("strong", { className: "exact" }, "“", text(subject), "”");
}

/** @param {string} subject @param {string[]} topics Patterns. @returns {Promise<Found[]>} */
export async function find(subject, topics) {
  return (await call("POST", "/subject/records", { body: { subject, topics }, readsLog: true, onlyAsks: true })).topics;
}

/** @param {string} subject @param {Found[]} found @returns {Child} */
export function findings(subject, found) {
  const total = sum(found.map((it) => it.records));
  const unjudged = sum(found.map((it) => it.unjudged));
  const searched = found.every((it) => it.cause === null) ? "in the log" : "that could be searched";
  const rows = found.map(({ topic, records, cause }) => ({
    cells: [[text(topic), cause && hint(said(cause))], records === null ? "not covered" : count(records)],
  }));
  return [
    total
      ? h("p", {}, `${some(total, "record")} of `, quoted(subject), ".")
      : notice(
          h("span", {}, `No record ${searched} has the subject `, quoted(subject), ". Capitals and spaces count."),
        ),
    found.length > 0 && table(["Topic", "#Records"], rows),
    unjudged > 0 &&
      notice(`The policy fails on ${some(unjudged, "more record")}, and any of them may be this subject's.`),
  ];
}

/**
 * Asks with the records in view. A topic that cannot be searched just now can still be given an order.
 * @param {string} verb @param {string} subject @param {string[]} topics @param {(found: Found[]) => Child} effects
 * @returns {Promise<boolean>}
 */
async function confirmedOrder(verb, subject, topics, effects) {
  const found = await find(subject, topics).catch((error) => {
    if (!isUnreadable(error)) throw error;
    return error;
  });
  const isUnknown = found instanceof Error;
  const shown = isUnknown ? problem(`The records cannot be counted: ${found.message}`) : findings(subject, found);
  const matches = !isUnknown && found.some((it) => it.records);
  return confirmed(`${verb} this subject?`, matches ? verb : `${verb} anyway`, shown, effects(isUnknown ? [] : found));
}

/** @param {Found[]} found @returns {Child} */
function effectsOfErasure(found) {
  const outranked = sum(found.map((it) => it.outranked));
  const held = found.filter((it) => it.is_held).map((it) => it.topic);
  const subjects = [...new Set(found.flatMap((it) => it.outranked_subjects))];
  return [
    h("p", {}, "They go for good, and no undo brings them back. Records that are written later stay."),
    held.length > 0 &&
      notice(
        `The subject is under a hold in ${held.join(", ")}. There the erasure waits, and runs as soon as the hold is released.`,
      ),
    found.some((it) => it.has_undo) &&
      notice(
        "Records that are kept for an undo are not counted here. The subject's go from those too, with the records that they outrank.",
      ),
    outranked > 0 &&
      notice(
        h(
          "span",
          {},
          `With them ${outranked === 1 ? "goes" : "go"} ${some(outranked, "outranked record")} of the same keys, which would otherwise come back.`,
          subjects.length > 0 && [" Among their subjects: ", subjects.slice(0, 20).map((it) => [quoted(it), " "])],
        ),
      ),
  ];
}

/**
 * Each of these three resolves to what was done, or to null if the user said no.
 * @param {string} subject @param {string | string[]} topics One topic, which keeps its own receipt, or patterns.
 * @returns {Promise<Child>}
 */
export async function erase(subject, topics) {
  if (!(await confirmedOrder("Erase", subject, [topics].flat(), effectsOfErasure))) return null;
  const ordered = Array.isArray(topics)
    ? call("POST", "/erasures", { body: { subject, topics }, readsLog: true })
    : call("POST", path`/topics/${topics}/erasures`, { body: { subject }, readsLog: true });
  const { id } = await ordered.finally(changed);
  return `The erasure is ordered. Receipt ${id} says when it is complete.`;
}

/** @param {string} subject @param {string[]} topics @returns {Promise<Child>} */
export async function hold(subject, topics) {
  const effects = () => h("p", {}, "Until it is released, nothing removes this subject's records, or later ones.");
  return (await confirmedOrder("Hold", subject, topics, effects)) ? changeHold("/holds", subject, topics) : null;
}

/** @param {string} subject @param {string[]} topics @returns {Promise<Child>} */
export async function release(subject, topics) {
  const warning = "can then be removed for good. If its erasure is pending, all of its records go at once.";
  const isWanted = await confirmed(
    "Release this hold?",
    "Release",
    h("p", {}, "The dead records of ", quoted(subject), ` ${warning}`),
  );
  return isWanted ? changeHold("/holds/release", subject, topics) : null;
}

/** @param {string} route @param {string} subject @param {string[]} topics @returns {Promise<Child>} */
async function changeHold(route, subject, topics) {
  /** @type {{topics: HoldRow[]}} */
  const reply = await call("POST", route, { body: { subject, topics }, readsLog: true }).finally(changed);
  return reply.topics.map(({ topic, state, cause }) =>
    h("div", {}, quoted(subject), ` is ${state.replace("_", " ")} in `, text(topic), cause && [": ", said(cause)], "."),
  );
}
