/** Past passes: a chart of what each reclaimed, and the latest in full. */

/** @import {Report, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Visit} from "../main.js" */
import { get, path } from "../api.js";
import { h, hint, link, notice, section, table, text } from "../parts/dom.js";
import { bytes, count, some, sum, time, topicLink } from "../parts/format.js";
import { live } from "../parts/work.js";
import { REASONS } from "./report.js";

/** @typedef {Report & {id: number, trigger: string, started_at: number, finished_at: number, interrupted: boolean,
 *   policy: string | null, policy_revision: number | null}} Run */

const CHARTED = 100;
const LISTED = 6;

/** @param {Visit} visit @param {Topic} topic @returns {Child} */
export function runsSection({ name, query, signal }, topic) {
  const wanted = query.get("run");
  /** @type {(reply: {runs: Run[]}) => Child} */
  const draw = ({ runs }) => {
    if (!runs.length) return hint("None has removed anything yet.");
    const listed =
      wanted === null ? runs.slice(0, LISTED) : runs.filter((it) => [String(it.id), "all"].includes(wanted));
    return [
      chart(runs.slice(0, CHARTED).reverse()),
      listed.length ? list(name, listed) : hint(text(`Run ${wanted} is no longer remembered.`)),
      listed.length < runs.length && link(topicLink(name, "", { run: "all" }), `Show all ${runs.length} runs`),
    ];
  };
  const lacksBroker = topic.partition_states.some((it) => it.offline || it.isr.length < it.replicas.length);
  return section(
    "Runs",
    lacksBroker && notice("Each broker remembers its own runs, so those of one that is down are missing here."),
    live(signal, () => get(path`/topics/${name}/runs`, signal), draw),
  );
}

/** @param {Run} run @returns {number} */
function reclaimed(run) {
  return run.bytes_before - run.bytes_after;
}

/** @param {Run[]} runs Oldest first. @returns {Child} */
function chart(runs) {
  const most = Math.max(1, ...runs.map(reclaimed));
  const caption = `${bytes(sum(runs.map(reclaimed)))} removed by ${some(runs.length, "recent run")}, counting any that were undone; the tallest bar is ${bytes(most)}`;
  const bars = runs.map((run) => {
    const title = `Run ${run.id} at ${time(run.finished_at)}: ${bytes(reclaimed(run))}`;
    return h("div", { title, style: { height: `${(100 * Math.max(0, reclaimed(run))) / most}%` } });
  });
  return h("div", {}, h("div", { className: "bars", role: "img", ariaLabel: caption }, bars), hint(caption));
}

/** @param {string} topic @param {Run[]} runs @returns {Child} */
function list(topic, runs) {
  const rows = runs.map((run) => ({
    cells: [
      String(run.id),
      time(run.finished_at),
      run.trigger + (run.interrupted ? ", interrupted" : ""),
      run.policy ? text(`${run.policy}, revision ${run.policy_revision ?? "unknown"}`) : hint("none"),
      REASONS.flatMap((reason) => (run.removed[reason] ? [`${count(run.removed[reason])} ${reason}`] : [])).join(
        ", ",
      ) || "nothing",
      bytes(reclaimed(run)),
      `${count(run.finished_at - run.started_at)} ms`,
      run.samples
        .slice(0, 3)
        .map(({ partition, offset }) => [
          h(
            "a",
            { href: topicLink(topic, "records", { partition, offset, explain: offset }) },
            `${partition}:${offset}`,
          ),
          " ",
        ]),
    ],
  }));
  return table(["#Run", "Ended", "Started by", "Policy", "Removed", "#Reclaimed", "#Took", "Examples"], rows);
}
