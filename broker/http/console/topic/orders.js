/** A topic's holds, and its erasures with their receipts. */

/** @import {Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
import { get, path } from "../api.js";
import { erase, hold, quoted, release } from "../orders.js";
import { badge, fill, h, hint, labelled, said, section, statusArea, table } from "../parts/dom.js";
import { count, time } from "../parts/format.js";
import { action, live } from "../parts/work.js";

/**
 * @typedef {{id: number, state: string, removed: number, remaining: number, held: number, unjudged: number,
 *   created_at: number, completed_at: number | null, cause: string | null}} Receipt
 */

/** @param {Visit} visit @param {Topic} topic @returns {Child} */
export function ordersTab(visit, topic) {
  if (!topic.effective_config["weir.policy"]) {
    const needs = hint(
      "Holds and erasures need a policy that states each record's subject, and this topic has no policy.",
    );
    return [needs, section("Erasures", receipts(visit))];
  }
  return [holds(visit), erasures(visit)];
}

/** @param {Visit} visit @returns {Child} */
function holds({ name, signal }) {
  const outcome = statusArea();
  /** @type {(subject: string) => Child} */
  const releaseButton = (subject) => {
    const onclick = action(outcome, async () => fill(outcome, await release(subject, [name])));
    return h("button", { id: `release ${subject}`, ariaLabel: `Release ${subject}`, onclick }, "Release…");
  };
  /** @type {(reply: {holds: {subject: string, created_at: number}[]}) => Child} */
  const draw = ({ holds }) => {
    const rows = holds.map(({ subject, created_at: at }) => ({
      cells: [quoted(subject), time(at), releaseButton(subject)],
    }));
    return rows.length ? table(["Subject", "Since", "#"], rows) : hint("There are none.");
  };
  const form = subjectForm("Subject to hold", "Hold…", outcome, (subject) => hold(subject, [name]));
  const list = live(signal, () => get(path`/topics/${name}/holds`, signal), draw);
  return section("Holds", hint("Nothing removes a held subject's records, not even an erasure."), form, outcome, list);
}

/** @param {Visit} visit @returns {Child} */
function erasures(visit) {
  const outcome = statusArea();
  const form = subjectForm("Subject to erase", "Erase…", outcome, (subject) => erase(subject, visit.name));
  const note = hint("A receipt does not name its subject, which is stored only as a hash.");
  return section("Erasures", note, form, outcome, receipts(visit));
}

/** @param {Visit} visit @returns {Child} */
function receipts({ name, signal }) {
  /** @type {(reply: {erasures: Receipt[]}) => Child} */
  const draw = ({ erasures }) => {
    const rows = erasures.toReversed().map((it) => ({
      cells: [
        String(it.id),
        h("div", {}, badge(it.state), it.cause && hint(said(it.cause))),
        ...[it.removed, it.remaining, it.held, it.unjudged].map(count),
        time(it.created_at),
        it.completed_at !== null && time(it.completed_at),
      ],
    }));
    const headings = ["#Receipt", "State", "#Removed", "#Remaining", "#Held", "#Unjudged", "Ordered", "Completed"];
    return rows.length ? table(headings, rows) : hint("There are none.");
  };
  return live(signal, () => get(path`/topics/${name}/erasures`, signal), draw);
}

/**
 * @param {string} label @param {string} verb @param {Element} outcome
 * @param {(subject: string) => Promise<Child>} order @returns {Child}
 */
function subjectForm(label, verb, outcome, order) {
  const subject = h("input", { required: true, autocomplete: "off" });
  const onsubmit = action(outcome, async () => {
    const result = await order(subject.value);
    fill(outcome, result);
    if (result) subject.value = "";
  });
  return h("form", { className: "row", onsubmit }, labelled(label, subject), h("button", {}, verb));
}
