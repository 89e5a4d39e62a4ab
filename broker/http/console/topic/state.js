/** What a topic's partitions come to together. */

/** @import {Cleaner, Topic} from "../api.js" */
import { bytes, count, partitions, sum } from "../parts/format.js";

const BY_URGENCY = ["blocked", "waiting", "paused", "running", "idle"];

/** The state of the partition that most needs looking at. @param {Topic} topic @returns {Cleaner["state"]} */
export function stateOf(topic) {
  const states = topic.partition_states.map((it) => it.cleaner.state);
  return states.reduce((worst, next) => (BY_URGENCY.indexOf(next) < BY_URGENCY.indexOf(worst) ? next : worst));
}

/** A total that lacks a partition says so. @param {Topic} topic @returns {{records: string, size: string}} */
export function totalsOf({ partition_states: states }) {
  const more = states.some((it) => it.records === null) ? " or more" : "";
  return {
    records: count(sum(states.map((it) => it.records))) + more,
    size: bytes(sum(states.map((it) => it.bytes))) + more,
  };
}

/** @param {Topic} topic @returns {number} */
export function unjudgedOf(topic) {
  return sum(topic.partition_states.map((it) => it.unjudged));
}

/**
 * Each cause that the cleaner gives, with its partitions. Waiting is the whole topic's.
 * @param {Topic} topic @returns {{isBlocking: boolean, message: string}[]}
 */
export function causesOf({ partition_states: states }) {
  const troubled = states.filter(
    ({ cleaner }) => cleaner.cause !== null && ["blocked", "idle"].includes(cleaner.state),
  );
  return Array.from(
    Map.groupBy(troubled, (it) => it.cleaner.cause),
    ([cause, alike]) => {
      const isBlocking = alike.some((it) => it.cleaner.state === "blocked");
      const which = alike.length === states.length ? "Each partition" : partitions(alike.map((it) => it.partition));
      const where = states.length > 1 ? `${which}: ` : "";
      return { isBlocking, message: where + cause };
    },
  ).toSorted((one, other) => Number(other.isBlocking) - Number(one.isBlocking));
}

/** Whether a change of policy takes effect unasked. @param {Topic} topic @returns {boolean} */
export function needsNoApproval(topic) {
  return (
    topic.effective_config["weir.cleaner.mode"] === "auto" || topic.partition_states.every((it) => it.records === 0)
  );
}

/** For a list to choose from. @param {Topic} topic @returns {[string, string][]} */
export function partitionOptions(topic) {
  return topic.partition_states.map((it) => [String(it.partition), String(it.partition)]);
}
