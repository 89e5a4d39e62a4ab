/** Consumer groups, and how far each is behind. */

/** @import {Child} from "./parts/dom.js" */
/** @import {Visit} from "./main.js" */
import { get } from "./api.js";
import { badge, h, hint, table, text } from "./parts/dom.js";
import { count, some, topicLink } from "./parts/format.js";
import { live } from "./parts/work.js";

/**
 * @typedef {{topic: string, partition: number, offset: number | null, high_watermark: number | null,
 *   lag: number | null, member: string | null}} Progress
 * @typedef {{name: string, state: string, members: unknown[], lag: number, lag_is_partial: boolean,
 *   partitions: Progress[]}} Group
 */

/** @param {Visit} visit @returns {Child} */
export function groupsPage({ signal }) {
  /** @type {(reply: {groups: Group[]}) => Child} */
  const draw = ({ groups }) => (groups.length ? groups.map(describe) : h("section", {}, hint("There are none.")));
  const note = hint("Lag counts the records that a group has yet to read. Removed records do not count.");
  return [h("h1", {}, "Groups"), live(signal, () => get("/groups", signal), draw), note];
}

/** @param {Group} group @returns {Child} */
function describe({ name, state, members, lag, lag_is_partial: isPartial, partitions }) {
  const rows = partitions.map(({ topic, partition, offset, high_watermark: end, lag, member }) => ({
    cells: [
      h(
        "a",
        { href: topicLink(topic, "records", { partition, offset: Math.min(offset ?? 0, end ?? 0) }) },
        text(topic),
      ),
      String(partition),
      offset === null ? "none" : JSON.stringify(offset),
      end === null ? "unknown" : String(end),
      end === null ? "unknown" : lag === null ? "" : count(lag),
      member && text(member),
    ],
  }));
  const summary = hint(`${some(members.length, "member")}, lag ${count(lag)}${isPartial ? " or more" : ""}`);
  const title = h("div", { className: "row title" }, h("h2", {}, text(name)), badge(state), summary);
  return h("section", {}, title, table(["Topic", "#Partition", "#Offset", "#End", "#Lag", "Member"], rows));
}
