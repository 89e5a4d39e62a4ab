/** Holds, and erasures with their receipts. */

/** @import {Child} from "../parts/dom.js" */
/** @import {Visit} from "./page.js" */
import { call, get, path } from "../api.js";
import { badge, h, hint, labelled, section, table, text } from "../parts/dom.js";
import { count, time } from "../parts/format.js";
import { action, changed, confirmed, live } from "../parts/work.js";

/**
 * @typedef {{id: number, state: string, removed: number, remaining: number, held: number, unjudged: number,
 *   created_at: number, completed_at: number | null, cause: string | null}} Receipt
 */

/** @param {Visit} visit @returns {Child} */
export function ordersTab(visit) {
  return [holds(visit), erasures(visit)];
}

/** @param {Visit} visit @returns {Child} */
function holds({ name, signal }) {
  const outcome = h("div", { className: "stack" });
  /** @type {(method: string, subject: string) => Promise<unknown>} */
  const send = (method, subject) => call(method, path`/topics/${name}/holds/${subject}`).then(changed);
  /** @type {(subject: string) => Child} */
  const release = (subject) => {
    const warning = h(
      "p",
      {},
      "The dead records of ",
      quoted(subject),
      " can then be removed for good. If its erasure is pending, all of its records go at once.",
    );
    const onclick = action(
      outcome,
      async () => (await confirmed("Release this hold?", "Release", warning)) && send("DELETE", subject),
    );
    return h("button", { id: `release ${subject}`, ariaLabel: `Release ${subject}`, onclick }, "Release…");
  };
  /** @type {(reply: {holds: {subject: string, created_at: number}[]}) => Child} */
  const draw = ({ holds }) => {
    const rows = holds.map(({ subject, created_at: at }) => ({ cells: [quoted(subject), time(at), release(subject)] }));
    return rows.length ? table(["Subject", "Since", "#"], rows) : hint("There are none.");
  };
  const form = subjectForm("Subject to hold", "Hold", outcome, (subject) => send("PUT", subject).then(() => true));
  const list = live(signal, () => get(path`/topics/${name}/holds`, signal), draw);
  return section("Holds", hint("Nothing removes a held subject's records, not even an erasure."), form, outcome, list);
}

/** @param {Visit} visit @returns {Child} */
function erasures({ name, signal }) {
  const [outcome, route] = [h("div", { className: "stack" }), path`/topics/${name}/erasures`];
  const form = subjectForm("Subject to erase", "Erase…", outcome, async (subject) => {
    const warning = h("p", {}, "Every record of ", quoted(subject), " in this topic goes for good.");
    return (
      (await confirmed("Erase this subject?", "Erase", warning)) &&
      call("POST", route, { body: { subject } })
        .then(changed)
        .then(() => true)
    );
  });
  /** @type {(reply: {erasures: Receipt[]}) => Child} */
  const draw = ({ erasures }) => {
    const rows = erasures.toReversed().map((it) => ({
      cells: [
        String(it.id),
        [badge(it.state), it.cause && hint(text(it.cause))],
        ...[it.removed, it.remaining, it.held, it.unjudged].map(count),
        time(it.created_at),
        it.completed_at !== null && time(it.completed_at),
      ],
    }));
    const headings = ["#Receipt", "State", "#Removed", "#Remaining", "#Held", "#Unjudged", "Ordered", "Completed"];
    return rows.length ? table(headings, rows) : hint("There are none.");
  };
  const note = hint("A receipt does not name its subject, which is stored only as a hash.");
  return section(
    "Erasures",
    note,
    form,
    outcome,
    live(signal, () => get(route, signal), draw),
  );
}

/**
 * @param {string} label @param {string} verb @param {Element} outcome
 * @param {(subject: string) => Promise<boolean>} order Says whether it was given. @returns {Child}
 */
function subjectForm(label, verb, outcome, order) {
  const subject = h("input", { required: true, autocomplete: "off" });
  const onsubmit = action(outcome, async () => {
    if (await order(subject.value)) subject.value = "";
  });
  return h("form", { className: "row", onsubmit }, labelled(label, subject), h("button", {}, verb));
}

/** A stray space makes it another subject, so it has to show. @param {string} subject @returns {Child} */
function quoted(subject) {
  return h("strong", { className: "exact" }, "“", text(subject), "”");
}
