/** Dry runs, side by side. */

/** @import {Reason, Report} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { h, hint, problem, table, text } from "../parts/dom.js";
import { bytes, count, sum, topicLink } from "../parts/format.js";

/** @type {Reason[]} */
export const REASONS = ["superseded", "spent", "expired", "erased", "retention"];

/** @type {[string, (report: Report) => string][]} */
const FIGURES = [
  ["Records now", (it) => count(it.records_before)],
  ["Removed", (it) => count(sum(Object.values(it.removed)))],
  ...REASONS.map(
    (reason) =>
      /** @type {[string, (report: Report) => string]} */ ([`\u2003${reason}`, (it) => count(it.removed[reason])]),
  ),
  ["Records left", (it) => count(it.records_after)],
  ["Dead, but held or pinned", (it) => count(it.held + it.pinned)],
  ["Unjudged, so kept", (it) => count(it.unjudged)],
  ["Space reclaimed", (it) => bytes(it.bytes_before - it.bytes_after)],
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
        last.warnings?.map(({ partition, message }) =>
          h("div", { className: "notice" }, text(`Partition ${partition}: ${message}`)),
        ),
        // In this tab, a link would lose what has been typed.
        last.samples.length > 0 &&
          hint("Some that would go, by partition and offset: ", samples(topic, last, 8, "_blank")),
      ],
  ];
}

/**
 * Links to some of the removals.
 * @param {string} topic @param {Report} report @param {number} most @param {string} target @returns {Child}
 */
export function samples(topic, report, most, target) {
  return report.samples
    .slice(0, most)
    .map(({ partition, offset, reason }) => [
      h(
        "a",
        { href: topicLink(topic, "records", { partition, offset, explain: offset }), title: reason, target },
        `${partition}:${offset}`,
      ),
      " ",
    ]);
}
