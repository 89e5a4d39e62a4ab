/** The rows of a table of records. Choosing one asks about it. */

/** @import {LogRecord} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Choice} from "./explain.js" */
/** @import {Page} from "./reading.js" */
import { h } from "../parts/dom.js";
import { some, time } from "../parts/format.js";
import { excerpt } from "./record.js";

/** @typedef {(choice: Choice) => void} Show */

/** @param {HTMLElement} body @param {string[]} titles @returns {HTMLElement} */
export function recordsTable(body, titles) {
  return h(
    "table",
    { className: "records" },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        titles.map((it) => h("th", {}, it)),
      ),
    ),
    body,
  );
}

/** @param {Choice} choice @param {Show} show @param {...Child} cells @returns {HTMLElement} */
export function choosable(choice, show, ...cells) {
  const element = h("tr", {}, cells);
  element.onclick = () => {
    element.parentElement?.querySelector("[aria-current]")?.removeAttribute("aria-current");
    element.ariaCurrent = "true";
    show(choice);
  };
  return element;
}

/** @param {string} label @returns {HTMLElement} */
export function offsetCell(label) {
  return h("td", {}, h("button", { className: "plain", ariaLabel: `Explain offset ${label}` }, label));
}

/** @param {number} partition @param {LogRecord} record @param {boolean} namesPartition @param {Show} show @returns {HTMLElement} */
export function recordRow(partition, record, namesPartition, show) {
  const { offset, timestamp } = record;
  return choosable(
    { partition, start: offset, end: offset + 1, record },
    show,
    offsetCell(namesPartition ? `${partition}:${offset}` : String(offset)),
    h("td", { className: "wraps" }, time(timestamp)),
    h("td", { className: "mono" }, excerpt(record, "key", 100)),
    h("td", { className: "mono" }, excerpt(record, "value", 200)),
  );
}

/** @param {number} partition @param {number} from @param {Page} page @param {Show} show @returns {HTMLElement[]} */
export function rowsWithGaps(partition, from, page, show) {
  /** @type {(start: number, end: number) => HTMLElement[]} */
  const gap = (start, end) => {
    if (end <= start) return [];
    const label = `${some(end - start, "offset")} without a record: ${start}${end - start > 1 ? ` to ${end - 1}` : ""}`;
    const row = choosable(
      { partition, start, end },
      show,
      h("td", { colSpan: 4 }, h("button", { className: "plain" }, label)),
    );
    row.className = "gap";
    return [row];
  };
  const rows = [];
  let expected = from;
  for (const record of page.records) {
    rows.push(...gap(expected, record.offset), recordRow(partition, record, false, show));
    expected = record.offset + 1;
  }
  return [...rows, ...gap(expected, page.next_offset)];
}
