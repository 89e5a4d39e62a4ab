/** Takes back a topic's last change of rules, or makes it final. */

/** @import {Topic, UndoStatus} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { call, path, search } from "../api.js";
import { button, h, notice, row, terms, text } from "../parts/dom.js";
import { bytes, some, time } from "../parts/format.js";
import { action, changed, confirmed, done } from "../parts/work.js";
import { may } from "../user.js";

/**
 * @typedef {UndoStatus & {records: number, settings: Record<string, string | null>, policy: string | null,
 *   policy_revision: number | null, waits: boolean, other_topics: string[], groups: string[] | null,
 *   basis: string}} UndoReport
 */

/** @param {Topic} topic @param {Element} outcome @returns {Child} */
export function undoNotice({ name, undo }, outcome) {
  if (!undo) return null;
  if (undo.under_way) return notice("An undo is bringing records back.");
  const limit = undo.until === null ? "" : ` until ${time(undo.until)}`;
  const buttons = may("admin", name) && [
    button(
      "Undo…",
      action(outcome, () => undoChange(name)),
    ),
    button(
      "Make final…",
      action(outcome, () => makeFinal(name)),
    ),
  ];
  const words = `The rules changed at ${time(undo.changed_at)}. That can be undone${undo.partial ? " in part" : ""}${limit}.`;
  return h("div", { className: "notice calm" }, words, row(buttons));
}

/** @param {string} name @returns {Promise<void>} */
async function undoChange(name) {
  const route = path`/topics/${name}/undo`;
  /** @type {UndoReport} */
  const preview = await search(route);
  const lead = `This brings back ${some(preview.records, "record")}, and takes back every change that is not yet final.`;
  if (!(await confirmed(`Undo the change of ${name}?`, "Undo", h("p", {}, lead), effects(preview)))) return;
  /** @type {UndoReport} */
  const report = await call("POST", route, { body: { basis: preview.basis }, readsLog: true }).finally(changed);
  done([h("p", {}, `Undone: ${some(report.records, "record")} restored.`), effects(report)]);
}

/** @param {UndoReport} report @returns {Child} */
function effects({ settings, policy, policy_revision: revision, waits, other_topics: others, groups, partial }) {
  /** @type {[string, Child][]} */
  const earlier = Object.entries(settings).map(([setting, value]) => [setting, text(value ?? "not set")]);
  if (policy !== null) earlier.push(["policy", text(`${policy}, as in revision ${revision}`)]);
  const notes = [
    waits &&
      "The earlier rules cannot be put back from here, so the topic waits until someone sets or approves its rules.",
    partial && "Some records were not kept, since a disk was short of room or a file was damaged.",
    others.length > 0 && `These topics have the same policy, and so change too: ${others.join(", ")}.`,
    groups === null && "It is not known whether a group has passed some of the records.",
    groups?.length && `These groups have passed some of the records, and are not rewound: ${groups.join(", ")}.`,
  ];
  return [
    earlier.length > 0 && [h("p", {}, "The earlier rules:"), terms(earlier)],
    notes.map((it) => (it ? notice(text(it)) : null)),
  ];
}

/** @param {string} name @returns {Promise<void>} */
async function makeFinal(name) {
  const route = path`/topics/${name}/undo`;

  /** @type {UndoReport} */
  const { records, bytes: size, basis } = await search(route);
  const warning = `The ${some(records, "record")} that an undo would bring back now, and any that go later, are then gone for good. It frees up to ${bytes(size)}.`;
  if (!(await confirmed(`Make the change of ${name} final?`, "Make final", h("p", {}, warning)))) return;
  await call("DELETE", `${route}?basis=${basis}`, { readsLog: true }).finally(changed);
  done("The change is final.");
}
