/** Reads a topic's stored records: a page of one partition, or several partitions in order of time. */

/** @import {LogRecord, Topic} from "../api.js" */
import { get, isRefusal, path } from "../api.js";
import { askEach } from "../parts/work.js";

/**
 * @typedef {{records: LogRecord[], next_offset: number, log_start_offset: number, high_watermark: number,
 *   last_stable_offset: number}} Page
 * @typedef {{partition: number, record: LogRecord}} Placed
 * @typedef {{partition: number, next: number, unshown: LogRecord[], isAtEnd: boolean}} Cursor
 */

export const PAGE = 50;

/**
 * Up to `most` records from `offset` on. The broker gives fewer if they are large.
 * @param {string} topic @param {number} partition @param {number} offset @param {number} most
 * @param {AbortSignal} signal @returns {Promise<Page>}
 */
export async function readPage(topic, partition, offset, most, signal) {
  const route = path`/topics/${topic}/partitions/${partition}/records?view=stored&decode=true&max_records=${most}`;
  try {
    return await get(`${route}&offset=${offset}`, signal);
  } catch (error) {
    // What retention has taken is one more gap.
    const first = isRefusal(error, "offset_out_of_range") && (await get(route, signal));
    if (first && offset < first.log_start_offset) return first;
    throw error;
  }
}

/**
 * The records just before `end`, and the offset that they were read from.
 * @param {string} topic @param {number} partition @param {number} end @param {AbortSignal} signal
 * @returns {Promise<{start: number, page: Page}>}
 */
export async function readBefore(topic, partition, end, signal) {
  // Gaps can be of any size, so it steps back ever further until it finds a record, and then closes in.
  /** @type {(back: number) => Promise<boolean>} */
  const finds = async (back) =>
    back >= end || ((await readPage(topic, partition, end - back, 1, signal)).records[0]?.offset ?? end) < end;
  let near = 0;
  let far = PAGE;
  while (!(await finds(far))) {
    near = far;
    far *= 2;
  }
  while (far - near > PAGE) {
    const middle = (near + far) / 2;
    if (await finds(middle)) far = middle;
    else near = middle;
  }
  const start = Math.max(0, end - far);
  let page = await readPage(topic, partition, start, PAGE, signal);
  const records = [...page.records];
  while (page.records.length && page.next_offset < end) {
    page = await readPage(topic, partition, page.next_offset, PAGE, signal);
    records.push(...page.records);
  }
  const before = records.filter((it) => it.offset < end);
  return { start, page: { ...page, records: before, next_offset: Math.min(end, page.next_offset) } };
}

/** @param {string} topic @param {number} partition @param {number} millis @param {AbortSignal} signal @returns {Promise<number | null>} */
export async function offsetAt(topic, partition, millis, signal) {
  return (await get(path`/topics/${topic}/partitions/${partition}/offsets?timestamp=${millis}`, signal)).offset;
}

/**
 * A place in each partition, at its first record since `millis`, or else at its start.
 * @param {Topic} topic @param {number | null} millis @param {AbortSignal} signal @returns {Promise<Cursor[]>}
 */
export async function cursorsAt({ name, partition_states: states }, millis, signal) {
  const cursors = await askEach(states, async ({ partition }) => {
    const next = millis === null ? 0 : await offsetAt(name, partition, millis, signal);
    return next === null ? [] : [{ partition, next, unshown: [], isAtEnd: false }];
  });
  return cursors.flat();
}

/**
 * The next page of all partitions together, earliest first, and the cursors after it. Each partition keeps its order.
 * @param {string} topic @param {Cursor[]} from @param {AbortSignal} signal
 * @returns {Promise<{merged: Placed[], cursors: Cursor[]}>}
 */
export async function readMerged(topic, from, signal) {
  const cursors = from.map((it) => ({ ...it, unshown: [...it.unshown], isAtEnd: false }));
  const share = Math.max(5, Math.ceil(PAGE / cursors.length));
  const merged = [];
  while (merged.length < PAGE) {
    await askEach(
      cursors.filter((it) => !it.unshown.length && !it.isAtEnd),
      async (cursor) => {
        const page = await readPage(topic, cursor.partition, cursor.next, share, signal);
        Object.assign(cursor, { next: page.next_offset, unshown: page.records, isAtEnd: !page.records.length });
      },
    );
    /** @type {(cursor: Cursor) => number} */
    const nextTime = (cursor) => Number(JSON.stringify(cursor.unshown[0]?.timestamp));
    const [earliest] = cursors
      .filter((it) => it.unshown.length)
      .toSorted((one, other) => nextTime(one) - nextTime(other));
    const record = earliest?.unshown.shift();
    if (!earliest || !record) break;
    merged.push({ partition: earliest.partition, record });
  }
  return { merged, cursors };
}
