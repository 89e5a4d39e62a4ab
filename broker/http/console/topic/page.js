/** What all of a topic's tabs share: its figures, and what its cleaner needs from the user. */

/** @import {Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
import { get, isRefusal, path } from "../api.js";
import { badge, h, hint, notice, problem, said, stack, statusArea, text } from "../parts/dom.js";
import { some, topicLink } from "../parts/format.js";
import { action, live, loaded } from "../parts/work.js";
import { may, user } from "../user.js";
import { reviewAndClean } from "./approval.js";
import { keyTab } from "./key.js";
import { ordersTab } from "./orders.js";
import { policyTab } from "./policy.js";
import { produceTab } from "./produce.js";
import { recordsTab } from "./records.js";
import { runsSection } from "./runs.js";
import { segmentsSection } from "./segments.js";
import { settingsTab } from "./settings.js";
import { causesOf, stateOf, totalsOf, unjudgedOf } from "./state.js";
import { undoNotice } from "./undo.js";

/** @typedef {(visit: Visit, topic: Topic) => Child | Promise<Child>} Draw */

/** The heading shows this many of the cleaner's causes, and the rest on request. */
const CAUSES_SHOWN = 4;

/** Those that the user has the right to. @param {string} topic @returns {{id: string, title: string, draw: Draw}[]} */
function tabsOf(topic) {
  /** @type {[string, string, boolean, Draw][]} */
  const tabs = [
    ["", "Cleaning", may("read", topic), cleaningTab],
    ["records", "Records", may("read", topic), recordsTab],
    ["key", "Key", may("read", topic), keyTab],
    ["produce", "Produce", may("write", topic), produceTab],
    ["policy", "Policy", user.broker, policyTab],
    ["settings", "Settings", true, settingsTab],
    ["orders", "Holds and erasures", may("admin", topic), ordersTab],
  ];
  return tabs.flatMap(([id, title, isOffered, draw]) => (isOffered ? [{ id, title, draw }] : []));
}

/** @param {Visit} visit @param {Topic} topic @returns {Child} */
function cleaningTab(visit, topic) {
  const sections = [segmentsSection(visit, topic), runsSection(visit, topic)];
  return visit.query.has("run") ? sections.reverse() : sections;
}

/** @param {Visit} visit @returns {Child} */
export function topicPage(visit) {
  const { name, signal } = visit;
  const load = () => get(path`/topics/${name}`, signal);
  const tabs = tabsOf(name);
  const tab = tabs.find((it) => it.id === visit.tab) ?? tabs[0];
  const outcome = statusArea();
  const clean = action(outcome, () => reviewAndClean(name));
  const links = tabs.map((it) =>
    h("a", { href: topicLink(name, it.id), ariaCurrent: it === tab ? "page" : null }, it.title),
  );
  const body = loaded(signal, async () => {
    // The heading already says so.
    const topic = await load().catch((error) =>
      isRefusal(error, "unknown_topic", "forbidden") ? null : Promise.reject(error),
    );
    return topic && tab?.draw(visit, topic);
  });
  return [
    live(signal, load, (topic) => [heading(topic, clean), undoNotice(topic, outcome), troubles(topic)]),
    outcome,
    h("nav", { className: "tabs", ariaLabel: "Topic" }, links),
    body,
  ];
}

/** @param {Topic} topic @param {(event: Event) => void} onclick @returns {Child} */
function heading(topic, onclick) {
  const state = stateOf(topic);
  const { records, size } = totalsOf(topic);
  const policy = topic.effective_config["weir.policy"];
  const figures = [
    `${records} record${records === "1" ? "" : "s"}`,
    size,
    some(topic.partitions, "partition"),
    topic.effective_config["cleanup.policy"],
  ];
  const about = hint(figures.join(" · "), policy && [" · policy ", text(policy)]);
  const isUndoing = topic.undo?.under_way;
  const isWaiting = state === "waiting" && !isUndoing;
  const label = isWaiting ? "Review and approve…" : "Clean now…";
  const button =
    may("admin", topic.name) &&
    !isUndoing &&
    h("button", { id: "clean", onclick, className: isWaiting ? "main" : "" }, label);
  // What follows the cause is a remedy, and one partition's figures.
  const cause = topic.partition_states.find((it) => it.cleaner.state === "waiting")?.cleaner.cause?.split(";")[0];
  return [
    h(
      "div",
      { className: "row title" },
      h("h1", {}, text(topic.name)),
      badge(state),
      about,
      !isWaiting && h("span", { className: "last" }, button),
    ),
    isWaiting && notice(`Nothing goes until an admin of this topic approves, since ${cause}.`, button),
    state === "paused" && notice("Only Clean now removes records, since weir.cleaner.mode is paused."),
  ];
}

/** @param {Topic} topic @returns {Child} */
function troubles(topic) {
  const unjudged = unjudgedOf(topic);
  const causes = causesOf(topic).map(({ isBlocking, message }) =>
    isBlocking ? problem(message) : notice(said(message)),
  );
  const rest = causes.splice(CAUSES_SHOWN);
  return [
    unjudged > 0 &&
      notice(`The policy failed on ${some(unjudged, "record")} in all, as of each partition's last pass.`),
    causes,
    rest.length > 0 && h("details", {}, h("summary", {}, some(rest.length, "more cause")), stack(rest)),
    topic.warnings.map((warning) => notice(said(warning))),
  ];
}
