/** Open transactions, and the partitions whose readers wait for them. */

/** @import {Topic} from "./api.js" */
/** @import {Visit} from "./main.js" */
/** @import {Child} from "./parts/dom.js" */
import { get } from "./api.js";
import { badge, h, hint, link, section, table, text } from "./parts/dom.js";
import { count, time, topicLink } from "./parts/format.js";
import { live } from "./parts/work.js";
import { user } from "./user.js";

/**
 * @typedef {{id: string, state: string, started_at: number | null, timeout_ms: number,
 *   partitions: {topic: string, partition: number}[]}} Transaction
 */

/** @param {Visit} visit @returns {Child} */
export function transactionsPage({ signal }) {
  return [
    h("h1", {}, "Transactions"),
    section(
      "Open transactions",
      !user.broker && hint("Only those with an id that you may use are listed."),
      live(signal, () => get("/transactions", signal), open),
    ),
    section(
      "Partitions that wait",
      hint("Readers of committed records, and the cleaner, stop where a partition's oldest open transaction begins."),
      live(signal, () => get("/topics", signal), waiting),
    ),
  ];
}

/** @param {{transactions: Transaction[]}} reply @returns {Child} */
function open({ transactions }) {
  const rows = transactions.map(({ id, state, started_at: started, timeout_ms: timeout, partitions }) => ({
    cells: [
      text(id),
      badge(state),
      started !== null && time(started),
      started !== null && state === "open" && time(started + timeout),
      partitions.map(({ topic, partition }) => [link(topicLink(topic), text(`${topic}-${partition}`)), " "]),
    ],
  }));
  return rows.length ? table(["Id", "State", "Started", "Times out", "Partitions"], rows) : hint("There are none.");
}

/** @param {{topics: Topic[]}} reply @returns {Child} */
function waiting({ topics }) {
  const rows = topics.flatMap(({ name, partition_states: states }) =>
    states.flatMap(({ partition, last_stable_offset: stable, high_watermark: end }) => {
      const figures = stable === null || end === null ? ["unknown", "unknown"] : [String(stable), count(end - stable)];
      const cells = [link(topicLink(name), text(name)), String(partition), ...figures];
      return stable !== null && stable === end ? [] : [{ cells }];
    }),
  );
  return rows.length ? table(["Topic", "#Partition", "#Stops at", "#Offsets behind it"], rows) : hint("None does.");
}
