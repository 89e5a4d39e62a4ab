/** A few of a topic's records, with what the policy in the editor says of them. */

/** @import {LogRecord, PolicyTable, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { call, get, path } from "../api.js";
import { h, hint, problem, text } from "../parts/dom.js";
import { statedFacts } from "./explain.js";
import { excerpt } from "./record.js";

/** @typedef {{offset: number, facts: Record<string, unknown> | null, error: string | null}} Judged */

const SHOWN = 5;

/**
 * Fails if the policy does not load, even where there are no records.
 * @param {Topic} topic @param {PolicyTable | null} policy @param {AbortSignal} signal @returns {Promise<Child>}
 */
export async function samples({ name, partition_states: states }, policy, signal) {
  const state = states.find((it) => it.records) ?? states[0];
  const route = path`/topics/${name}/partitions/${state?.partition ?? 0}`;
  /** @type {(from: number | string) => Promise<{records: LogRecord[], next_offset: number}>} */
  const read = (from) => get(`${route}/records?view=stored&decode=true&max_records=${SHOWN}&offset=${from}`, signal);
  // The newest are the likeliest to be like those to come, but the log's end may be a gap.
  const newest = await read(Math.max(0, (state?.last_stable_offset ?? 0) - SHOWN)).catch(() => null);
  const { records, next_offset: end } = newest?.records.length ? newest : await read("earliest");
  const body = { policy, offset: records[0]?.offset ?? end };
  /** @type {Judged[]} */
  const judged = policy ? (await call("POST", `${route}/facts`, { body, signal, onlyAsks: true })).records : [];
  if (!records.length) return hint("The topic has no records to try it on.");
  return records.map((record) => {
    const { facts, error } = judged.find((it) => it.offset === record.offset) ?? {};
    return h(
      "div",
      { className: "sample" },
      h(
        "div",
        { className: "mono" },
        hint(`${state?.partition}:${record.offset}, key `, excerpt(record, "key", 60)),
        excerpt(record, "value", 200),
      ),
      error
        ? problem(error)
        : facts &&
            h(
              "div",
              { className: "facts" },
              statedFacts(facts).map(([name, value]) => h("span", {}, `${name} `, h("strong", {}, text(value)))),
            ),
    );
  });
}
