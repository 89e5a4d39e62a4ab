/** The brokers, and the partitions that are not as they should be. */

/** @import {Child} from "./parts/dom.js" */
/** @import {Visit} from "./main.js" */
import { get } from "./api.js";
import { badge, h, hint, problem, section, table, text } from "./parts/dom.js";
import { count, some, topicLink } from "./parts/format.js";
import { live } from "./parts/work.js";
import { may } from "./user.js";

/**
 * @typedef {{id: number, state: string, address: string | null, kafka: string | null, version: string | null,
 *   leaders: number, replicas: number, in_sync: number, drained: boolean, file_differs: boolean}} Broker
 * @typedef {{topic: string, partition: number, trouble: string, leader: number | null, replicas: number[],
 *   isr: number[], target: number[] | null}} Troubled
 * @typedef {{clustered: boolean, broker: number, controller: number | null, etcd_error: string | null,
 *   brokers: Broker[], partitions: number, troubled: Troubled[]}} Status
 */

/** @param {Visit} visit @returns {Child} */
export function clusterPage({ signal }) {
  return [h("h1", {}, "Cluster"), live(signal, () => get("/cluster", signal), draw)];
}

/** @param {Status} status @returns {Child} */
function draw({ clustered, broker, controller, etcd_error: outage, brokers, partitions, troubled }) {
  const rows = brokers.map(({ id, state, address, kafka, version, ...it }) => ({
    cells: [
      String(id),
      badge(state),
      ...[address, kafka, version].map((words) => words && text(words)),
      ...[it.leaders, it.replicas, it.in_sync].map(count),
      [clustered && id === controller && "controller", it.drained && "drained", it.file_differs && "its file differs"]
        .filter(Boolean)
        .join(", "),
    ],
  }));
  return [
    outage && problem(`This may be out of date: ${outage}`),
    section(
      "Brokers",
      table(["#Broker", "State", "Address", "Kafka", "Version", "#Leads", "#Replicas", "#In sync", "Notes"], rows),
      hint(clustered ? `As broker ${broker} sees it.` : "This is a single broker, in no cluster."),
    ),
    section(
      "Partitions",
      troubled.length
        ? table(["Topic", "#Partition", "Trouble", "#Leader", "Replicas", "In sync", "Moving to"], troubled.map(row))
        : hint(`${some(partitions, "partition")}, and none is in trouble.`),
    ),
  ];
}

/** @param {Troubled} partition @returns {{cells: Child[]}} */
function row({ topic, partition, trouble, leader, replicas, isr, target }) {
  const name =
    topic.startsWith("__weir") || !may("read", topic) ? text(topic) : h("a", { href: topicLink(topic) }, text(topic));
  const brokers = [replicas, isr, target ?? []].map((ids) => ids.join(", "));
  return { cells: [name, String(partition), badge(trouble.replace("_", "-")), String(leader ?? "none"), ...brokers] };
}
