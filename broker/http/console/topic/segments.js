/** Each partition's segments, as wide as they are large, and split by what becomes of their records. */

/** @import {Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Visit} from "../main.js" */
import { get, isUnreadable, path, search } from "../api.js";
import { h, hint, problem, section, table } from "../parts/dom.js";
import { bytes, count, partitions, some, sum, topicLink } from "../parts/format.js";
import { live } from "../parts/work.js";

/**
 * @typedef {{base_offset: number, next_offset: number, bytes: number, records: number,
 *   fates?: Record<"live" | "dead" | "held" | "pinned" | "unjudged", number>}} Segment
 * @typedef {{partition: number, segments: Segment[], trouble?: string}} Log
 */

/** Each takes about as much work as a dry run, so only this many are shown at a time. */
const PARTITIONS = 4;

/** @type {[string, string, (fates: NonNullable<Segment["fates"]>) => number][]} */
const PARTS = [
  ["live", "live", (it) => it.live],
  ["held", "dead, but held or pinned", (it) => it.held + it.pinned],
  ["unjudged", "unjudged", (it) => it.unjudged],
  ["dead", "dead", (it) => it.dead],
];

/** @param {Visit} visit @param {Topic} topic @returns {Child} */
export function segmentsSection({ name, query, signal }, topic) {
  const first = Number(query.get("partition")) || 0;
  const indexes = topic.partition_states.map((it) => it.partition);
  const load = () => Promise.all(indexes.slice(first, first + PARTITIONS).map((index) => logOf(name, index, signal)));
  const pages = indexes
    .filter((index) => index % PARTITIONS === 0)
    .map((partition) => {
      const label = `${partition}–${Math.min(partition + PARTITIONS, indexes.length) - 1}`;
      return [partition === first ? label : h("a", { href: topicLink(name, "", { partition }) }, label), " "];
    });
  const asTable = h("details", {}, h("summary", {}, "As a table"));
  asTable.addEventListener(
    "toggle",
    () => asTable.append(live(signal, load, (logs) => list(name, logs), { readsLog: true })),
    {
      once: true,
    },
  );
  return section(
    "Segments",
    pages.length > 1 && hint("Partitions ", pages),
    live(signal, load, (logs) => draw(name, logs, topic.partitions), { readsLog: true }),
    asTable,
  );
}

/** @param {string} topic @param {number} partition @param {AbortSignal} signal @returns {Promise<Log>} */
async function logOf(topic, partition, signal) {
  const route = path`/topics/${topic}/partitions/${partition}/segments`;
  try {
    return { partition, ...(await search(`${route}?fates=true`, signal)) };
  } catch (error) {
    if (!isUnreadable(error)) throw error;
    // A broken policy says nothing of fates, but the segments are still there.
    return {
      partition,
      trouble: error.message,
      ...(error.name === "blocked" ? await get(route, signal) : { segments: [] }),
    };
  }
}

/** @param {string} topic @param {Log[]} logs @param {number} total How many partitions the topic has. @returns {Child} */
function draw(topic, logs, total) {
  const largest = Math.max(1, ...logs.map((log) => sum(log.segments.map((it) => it.bytes))));
  const all = logs.flatMap((log) => log.segments);
  const legend = PARTS.map(([kind, label, part]) =>
    h(
      "span",
      {},
      h("span", { className: `fill ${kind}` }),
      `${count(sum(all.map((it) => (it.fates ? part(it.fates) : 0))))} ${label}`,
    ),
  );
  const rows = logs.map(({ partition, segments, trouble }) => {
    const offsets = segments.length
      ? `, offsets ${segments[0]?.base_offset} up to ${segments.at(-1)?.next_offset}`
      : "";
    const caption = `Partition ${partition}: ${some(segments.length, "segment")}, ${bytes(sum(segments.map((it) => it.bytes)))}${offsets}`;
    const boxes = segments.map((segment) => box(topic, partition, segment, segment.bytes / largest));
    return h(
      "div",
      {},
      hint(caption),
      h("div", { className: "log", role: "img", ariaLabel: caption }, boxes),
      trouble && problem(trouble),
    );
  });
  const counted = logs.filter((log) => !log.trouble).map((log) => log.partition);
  const scope = counted.length < total && h("strong", {}, `${partitions(counted)} only:`);
  return [counted.length > 0 && h("div", { className: "legend" }, scope, legend), rows];
}

/** @param {string} topic @param {number} partition @param {Segment} segment @param {number} share @returns {Child} */
function box(topic, partition, { base_offset: offset, bytes: size, fates }, share) {
  const parts = fates
    ? PARTS.map(([kind, label, part]) => ({ kind, label, records: part(fates) })).filter((it) => it.records)
    : [];
  const title = [
    `From offset ${offset}: ${bytes(size)}`,
    ...parts.map((it) => `${count(it.records)} ${it.label}`),
  ].join("\n");
  // The table has the same links for the keyboard.
  const link = { href: topicLink(topic, "records", { partition, offset }), tabIndex: -1, title };
  return h(
    "a",
    { ...link, className: share < 0.004 ? "segment thin" : "segment", style: { flexBasis: `${100 * share}%` } },
    parts.map(({ kind, records }) => h("span", { className: `fill ${kind}`, style: { flexGrow: String(records) } })),
  );
}

/** @param {string} topic @param {Log[]} logs @returns {Child} */
function list(topic, logs) {
  const rows = logs.flatMap(({ partition, segments }) =>
    segments.map(({ base_offset: offset, bytes: size, records, fates }) => {
      const link = h("a", { href: topicLink(topic, "records", { partition, offset }) }, String(offset));
      return {
        cells: [
          String(partition),
          link,
          bytes(size),
          count(records),
          ...PARTS.map(([, , part]) => fates && count(part(fates))),
        ],
      };
    }),
  );
  return table(
    ["#Partition", "#From offset", "#Size", "#Records", "#Live", "#Held or pinned", "#Unjudged", "#Dead"],
    rows,
  );
}
