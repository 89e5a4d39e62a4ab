/** What all of a topic's tabs share: its figures, its cleaner's state, and approval. */

/** @import {Report, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { call, get, path } from "../api.js";
import { badge, fill, h, hint, problem, text } from "../parts/dom.js";
import { bytes, count, some, sum, topicLink } from "../parts/format.js";
import { action, changed, confirmed, live } from "../parts/work.js";
import { cleanerOf, totalsOf } from "../topics.js";
import { ordersTab } from "./orders.js";
import { policyTab } from "./policy.js";
import { recordsTab } from "./records.js";
import { comparison } from "./report.js";
import { runsSection } from "./runs.js";
import { segmentsSection } from "./segments.js";

/** @typedef {{name: string, query: URLSearchParams, signal: AbortSignal}} Visit */

/** @type {[string, string, (visit: Visit, topic: Topic) => Child | Promise<Child>][]} */
const TABS = [
  ["", "Cleaning", (visit, topic) => [segmentsSection(visit, topic), runsSection(visit)]],
  ["records", "Records", recordsTab],
  ["policy", "Policy", policyTab],
  ["orders", "Holds and erasures", ordersTab],
];

/** @param {Visit} visit @param {string} tab @returns {Child} */
export function topicPage(visit, tab) {
  const { name, signal } = visit;
  const [load, draw] = [() => get(path`/topics/${name}`, signal), TABS.find(([id]) => id === tab)?.[2]];
  if (!draw) throw new Error("there is no such page");
  const [outcome, body] = [h("div", { className: "stack", role: "status" }), h("div", { className: "stack" })];
  const onclick = action(outcome, () => clean(name, outcome));
  const links = TABS.map(([id, label]) =>
    h("a", { href: topicLink(name, id), ariaCurrent: id === tab ? "page" : null }, label),
  );
  // If the topic itself cannot be had, the heading says why.
  load()
    .then(
      async (topic) => fill(body, await draw(visit, topic)),
      () => {},
    )
    .catch((error) => fill(body, problem(error)));
  return [
    live(signal, load, (topic) => heading(topic, onclick)),
    outcome,
    h("nav", { className: "tabs", ariaLabel: "Topic" }, links),
    body,
  ];
}

/** @param {Topic} topic @param {(event: Event) => void} onclick @returns {Child} */
function heading(topic, onclick) {
  const [{ state, cause }, { records, size }, config] = [cleanerOf(topic), totalsOf(topic), topic.effective_config];
  const policy = config["weir.policy"];
  const figures = [some(records, "record"), bytes(size), some(topic.partitions, "partition"), config["cleanup.policy"]];
  const about = hint(figures.join(" · "), policy && [" · policy ", text(policy)]);
  const isWaiting = state === "waiting";
  const button = h(
    "button",
    { id: "clean", onclick, className: isWaiting ? "main" : "" },
    isWaiting ? "Review and approve…" : "Clean now…",
  );
  const notes = [...(cause && !isWaiting && state !== "blocked" ? [cause] : []), ...topic.warnings];
  return [
    h(
      "div",
      { className: "row title" },
      h("h1", {}, text(topic.name)),
      badge(state),
      about,
      !isWaiting && h("span", { style: { marginLeft: "auto" } }, button),
    ),
    isWaiting &&
      h(
        "div",
        { className: "notice" },
        "The policy is new, changed or removed. Nothing goes until it is approved.",
        button,
      ),
    state === "blocked" && h("p", { className: "error" }, text(cause ?? "")),
    notes.map((note) => h("div", { className: "notice" }, text(note))),
  ];
}

/**
 * Shows what would go, and then cleans, which approves the policy.
 * @param {string} name @param {Element} outcome @returns {Promise<void>}
 */
async function clean(name, outcome) {
  const route = path`/topics/${name}/clean`;
  const preview = await call("POST", route, { body: { dry_run: true } });
  const warning = "This approves the topic's policy and removes these records for good.";
  if (
    !(await confirmed(`Clean ${name}?`, "Approve and clean", comparison(name, [["Dry run", preview]]), hint(warning)))
  )
    return;
  /** @type {Report} */
  const {
    removed,
    bytes_before: before,
    bytes_after: after,
  } = await call("POST", route, { body: { basis: preview.basis } }).finally(changed);
  fill(
    outcome,
    h("section", {}, `Cleaned: ${count(sum(Object.values(removed)))} removed, ${bytes(before - after)} reclaimed.`),
  );
}
