/** Follows the ends of a topic's partitions. */

/** @import {PartitionState, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Placed} from "./reading.js" */
import { get, isRefusal, path } from "../api.js";
import { problem } from "../parts/dom.js";
import { partitions, some } from "../parts/format.js";
import { askEach, mayPass } from "../parts/work.js";
import { readPage } from "./reading.js";

/** A live tail keeps this many rows. */
export const TAIL_ROWS = 200;

/** It asks where the partitions end. A request that waits on each would use up the browser's few connections. */
const POLL_MILLIS = 500;

/** It starts this many offsets before the end, over all partitions. */
const LEAD = 24;

/**
 * Goes on through outages, until `signal` ends it or the broker refuses for good.
 * @param {string} name @param {number | null} only One partition, or all. @param {AbortSignal} signal
 * @param {(records: Placed[]) => void} add Is given them oldest first. @param {(status: Child) => void} report
 * @returns {Promise<void>}
 */
export async function follow(name, only, signal, add, report) {
  /** @type {Map<number, number>} */
  const positions = new Map();
  let skipped = 0;

  /** @type {(state: PartitionState, count: number) => Promise<Placed[]>} */
  const advance = async ({ partition, last_stable_offset: end }, count) => {
    if (end === null) return [];
    const position = Math.min(end, positions.get(partition) ?? Math.max(0, end - Math.ceil(LEAD / count)));
    // A log that grows faster than this can show is shown by its end.
    const start = Math.max(position, end - TAIL_ROWS);
    const page = start < end ? await readPage(name, partition, start, TAIL_ROWS, signal) : null;
    skipped += start - position;
    positions.set(partition, page?.next_offset ?? start);
    return page?.records.map((record) => ({ partition, record })) ?? [];
  };
  while (!signal.aborted) {
    /** @type {Placed[]} */
    const found = [];
    try {
      /** @type {Topic} */
      const topic = await get(path`/topics/${name}`, signal);
      const states = topic.partition_states.filter((it) => only === null || it.partition === only);
      await askEach(states, async (state) => found.push(...(await advance(state, states.length))));
      const silent = states.filter((it) => it.last_stable_offset === null).map((it) => it.partition);
      report([
        "Following the log, newest first.",
        skipped > 0 && ` It grows faster than this shows, and ${some(skipped, "offset")} went by unseen.`,
        silent.length > 0 && problem(`${partitions(silent)}: no answer. The tail goes on there once there is one.`),
      ]);
    } catch (error) {
      if (signal.aborted) return;
      // A partition's end may have moved back since it was asked for.
      if (!mayPass(error) && !isRefusal(error, "offset_out_of_range")) throw error;
      report(["Interrupted. The tail goes on from here once it can.", problem(error)]);
    }
    add(only === null ? found.toSorted((one, other) => one.record.timestamp - other.record.timestamp) : found);
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLIS));
  }
}
