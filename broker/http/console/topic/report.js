/** Dry runs, side by side. */

/** @import {Reason, Report} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { h, hint, notice, problem, said, table } from "../parts/dom.js";
import { bytes, count, sum, topicLink } from "../parts/format.js";

/** @type {Reason[]} */
export const REASONS = ["superseded", "spent", "expired", "erased", "retention", "aborted"];

/** @type {[string, (report: Report) => string][]} */
const FIGURES = [
  ["Records now", (it) => count(it.records_before)],
  ["Keys", (it) => (typeof it.keys === "number" ? count(it.keys) : "–")],
  ["Removed", (it) => count(sum(Object.values(it.removed)))],
  ...REASONS.map(
    (reason) =>
      /** @type {[string, (report: Report) => string]} */ ([`\u2003${reason}`, (it) => count(it.removed[reason])]),
  ),
  ["Records left", (it) => count(it.records_after)],
  ["Dead, but held or pinned", (it) => count(it.held + it.pinned)],
  ["Unjudged, so kept", (it) => count(it.unjudged)],
  ["Smaller by", (it) => bytes(it.bytes_before - it.bytes_after)],
];

/**
 * The last column is the one in question, and its warnings and samples follow.
 * @param {string} topic @param {[string, Report | Error][]} columns @returns {Child}
 */
export function comparison(topic, columns) {
  const rows = FIGURES.flatMap(([name, figure]) => {
    const cells = columns.map(([, report]) => (report instanceof Error ? "–" : figure(report)));
    const isIdle = name.startsWith("\u2003") && cells.every((cell) => ["0", "–"].includes(cell));
    return isIdle ? [] : [{ cells: [name, ...cells], className: new Set(cells).size > 1 ? "differs" : "" }];
  });
  const last = columns.at(-1)?.[1];
  return [
    table(["", ...columns.map(([title]) => `#${title}`)], rows),
    columns.map(([title, report]) => report instanceof Error && problem(`${title}: ${report.message}`)),
    last &&
      !(last instanceof Error) && [
        last.warnings?.map(({ partition, whole_topic, message }) =>
          notice(said(`${whole_topic ? "Warning" : `Partition ${partition}`}: ${message}`)),
        ),
        last.samples.length > 0 && hint("Some that would go, by partition and offset: ", doomed(topic, last)),
      ],
  ];
}

/**
 * Links to records that a dry run would remove. They ask for no explanation, which would be the current policy's.
 * @param {string} topic @param {Report} report @returns {Child}
 */
function doomed(topic, report) {
  return report.samples.slice(0, 8).map(({ partition, offset, reason }) => {
    const link = { href: topicLink(topic, "records", { partition, offset }) };
    return [h("a", link, `${partition}:${offset}`), `\u00a0${reason} `];
  });
}
