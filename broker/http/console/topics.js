/** Every topic, with those that need someone first, and a form for a new one. */

/** @import {Topic} from "./api.js" */
/** @import {Visit} from "./main.js" */
/** @import {Child} from "./parts/dom.js" */
import { call, get, path } from "./api.js";
import { badge, h, hint, labelled, link, said, select, stack, table, text } from "./parts/dom.js";
import { count, some, topicLink } from "./parts/format.js";
import { action, live } from "./parts/work.js";
import { causesOf, stateOf, totalsOf, unjudgedOf } from "./topic/state.js";
import { maySomewhere, user } from "./user.js";

/** @param {Visit} visit @returns {Child} */
export function topicsPage({ signal }) {
  const list = live(signal, () => get("/topics", signal), draw);
  return [h("h1", {}, "Topics"), maySomewhere("admin") && creation(), h("section", {}, list)];
}

/** @param {{topics: Topic[]}} reply @returns {Child} */
function draw({ topics }) {
  if (!topics.length) return hint("There are none.");
  /** @type {(topic: Topic) => number} */
  const urgency = (topic) => ["waiting", "blocked"].indexOf(stateOf(topic));
  const rows = topics.toSorted((one, other) => urgency(other) - urgency(one)).map(describe);
  return table(["Topic", "#Partitions", "#Records", "#Size", "Cleanup", "Policy", "Cleaner"], rows);
}

/** @param {Topic} topic @returns {{cells: Child[], className: string}} */
function describe(topic) {
  const state = stateOf(topic);
  const { records, size } = totalsOf(topic);
  const policy = topic.effective_config["weir.policy"];
  const cells = [
    link(topicLink(topic.name), text(topic.name)),
    count(topic.partitions),
    records,
    size,
    topic.effective_config["cleanup.policy"],
    policy ? text(policy) : hint("none"),
    h("div", {}, badge(state), hint(troubleOf(topic))),
  ];
  return { cells, className: state };
}

/** @param {Topic} topic @returns {Child} */
function troubleOf(topic) {
  const [first, ...others] = causesOf(topic);
  const unjudged = unjudgedOf(topic);
  if (stateOf(topic) === "waiting") return topic.undo?.under_way ? "an undo is under way" : "it needs approval";
  if (unjudged > 0 && !first?.isBlocking) return some(unjudged, "unjudged record");
  return first && [said(first.message), others.length > 0 && `; and ${some(others.length, "other cause")}`];
}

/** @returns {Child} */
function creation() {
  const name = h("input", { required: true, autocomplete: "off" });
  const partitions = h("input", { type: "number", min: "1", placeholder: "the default" });
  const replicas = h("input", { type: "number", min: "1", placeholder: "the default" });
  const cleanup = select(["", "delete", "compact", "compact,delete"].map((it) => [it, it || "the default"]));
  const retention = h("input", { placeholder: "the default; 7d, or -1" });
  const outcome = stack();
  const onsubmit = action(outcome, async () => {
    const config = {
      "cleanup.policy": cleanup.value || undefined,
      "retention.ms": retention.value.trim() || undefined,
    };
    const body = {
      partitions: partitions.valueAsNumber || null,
      replication_factor: replicas.valueAsNumber || null,
      config,
    };
    const topic = await call("PUT", path`/topics/${name.value.trim()}`, { body });
    location.assign(topicLink(topic.name, "records"));
  });
  const form = h(
    "form",
    { className: "row", onsubmit },
    labelled("Name", name),
    labelled("Partitions", partitions),
    labelled("Replicas", replicas),
    labelled("cleanup.policy", cleanup),
    labelled("retention.ms", retention),
    h("button", { className: "main" }, "Create"),
  );
  const limit = !user.broker && hint(`Its name has to match ${user.admin.join(" or ")}.`);
  return h("details", {}, h("summary", {}, "New topic"), h("section", {}, stack(form, limit, outcome)));
}
