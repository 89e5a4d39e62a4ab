/** Finds, holds and erases a subject across topics. */

/** @import {Visit} from "./main.js" */
/** @import {Child} from "./parts/dom.js" */
import { get } from "./api.js";
import { erase, find, findings, hold, release } from "./orders.js";
import { badge, button, fill, h, hint, labelled, said, section, stack, statusArea, table, text } from "./parts/dom.js";
import { count, time } from "./parts/format.js";
import { action, live } from "./parts/work.js";
import { maySomewhere, user } from "./user.js";

/**
 * @typedef {{id: number, state: string, user: string, subjects: number, removed: number, created_at: number,
 *   topics: {topic: string, state: string, cause: string | null}[]}} JointReceipt
 */

/** @param {Visit} visit @returns {Child} */
export function subjectsPage({ signal }) {
  const mayOrder = maySomewhere("admin");
  const subject = h("input", { required: true, autocomplete: "off" });
  const own = new Set(mayOrder ? user.admin : user.read);
  const patterns = h("input", { required: true, value: [...own].join(", ") });
  const outcome = statusArea();
  /** @type {(order: (subject: string, topics: string[]) => Promise<Child>) => (event: Event) => Promise<void>} */
  const giving = (order) =>
    action(outcome, async () => {
      const topics = patterns.value.split(",").map((it) => it.trim());
      if (form.reportValidity()) fill(outcome, await order(subject.value, topics.filter(Boolean)));
    });
  /** @type {HTMLFormElement} */
  const form = h(
    "form",
    { className: "row", onsubmit: giving(async (subject, topics) => findings(subject, await find(subject, topics))) },
    labelled("Subject", subject),
    labelled("Topics", patterns),
    h("button", { className: "main" }, "Find"),
    mayOrder && [button("Hold…", giving(hold)), button("Release…", giving(release)), button("Erase…", giving(erase))],
  );
  const about =
    "A subject is whom a record is about, as its topic's policy states it. In the list of topics, * stands for any text.";
  return [
    h("h1", {}, "Subjects"),
    section("A subject's records", hint(about), form, outcome),
    mayOrder &&
      section(
        "Erasures across topics",
        live(signal, () => get("/erasures", signal), receipts),
      ),
  ];
}

/** @param {{erasures: JointReceipt[]}} reply @returns {Child} */
function receipts({ erasures }) {
  const rows = erasures.toReversed().map((it) => ({
    cells: [
      String(it.id),
      badge(it.state),
      count(it.subjects),
      count(it.removed),
      [time(it.created_at), " by ", text(it.user)],
      stack(
        it.topics.map(({ topic, state, cause }) =>
          h("div", {}, text(topic), `: ${state.replace("_", " ")}`, cause && hint(said(cause))),
        ),
      ),
    ],
  }));
  return rows.length
    ? table(["#Receipt", "State", "#Subjects", "#Removed", "Ordered", "Topics"], rows)
    : hint("There are none.");
}
