/** Every topic, with those that need someone first. */

/** @import {Cleaner, Topic} from "./api.js" */
/** @import {Child} from "./parts/dom.js" */
import { get } from "./api.js";
import { badge, h, hint, table, text } from "./parts/dom.js";
import { bytes, count, sum, topicLink } from "./parts/format.js";
import { live } from "./parts/work.js";

const BY_URGENCY = ["blocked", "waiting", "paused", "running", "idle"];

/** The state of the partition that most needs looking at. @param {Topic} topic @returns {Cleaner} */
export function cleanerOf(topic) {
  /** @type {(cleaner: Cleaner) => number} */
  const rank = ({ state, cause }) => 2 * BY_URGENCY.indexOf(state) - Number(cause !== null);
  return topic.partition_states
    .map((it) => it.cleaner)
    .reduce((worst, next) => (rank(next) < rank(worst) ? next : worst));
}

/** @param {Topic} topic @returns {{records: number, size: number}} */
export function totalsOf({ partition_states: states }) {
  return { records: sum(states.map((it) => it.records)), size: sum(states.map((it) => it.bytes)) };
}

/** @param {AbortSignal} signal @returns {Child} */
export function topicsPage(signal) {
  return [
    h("h1", {}, "Topics"),
    h(
      "section",
      {},
      live(signal, () => get("/topics", signal), draw),
    ),
  ];
}

/** @param {{topics: Topic[]}} reply @returns {Child} */
function draw({ topics }) {
  if (!topics.length) return hint("There are none. Make one with ", h("code", {}, "weir topic create NAME"), ".");
  /** @type {(topic: Topic) => number} */
  const urgency = (topic) => Math.min(2, BY_URGENCY.indexOf(cleanerOf(topic).state));
  const rows = topics
    .toSorted((a, b) => urgency(a) - urgency(b))
    .map((topic) => {
      const [{ state, cause }, { records, size }, config] = [cleanerOf(topic), totalsOf(topic), topic.effective_config];
      const policy = config["weir.policy"];
      const cells = [
        h("a", { href: topicLink(topic.name) }, text(topic.name)),
        count(topic.partitions),
        count(records),
        bytes(size),
        config["cleanup.policy"],
        policy ? h("a", { href: topicLink(topic.name, "policy") }, text(policy)) : hint("none"),
        [badge(state), cause && hint(text(state === "waiting" ? "its policy needs approval" : cause))],
      ];
      return { cells, className: state };
    });
  return table(["Topic", "#Partitions", "#Records", "#Size", "Cleanup", "Policy", "Cleaner"], rows);
}
