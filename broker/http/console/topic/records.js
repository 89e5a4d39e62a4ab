/** A topic's records: those of one partition with the gaps between them, or those of all by time. */

/** @import {Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Cursor, Page} from "./reading.js" */
import { Silence } from "../api.js";
import { button, fill, h, hint, labelled, problem, select, stack } from "../parts/dom.js";
import { some, time, topicLink } from "../parts/format.js";
import { action } from "../parts/work.js";
import { explainer } from "./explain.js";
import { cursorsAt, offsetAt, PAGE, readBefore, readMerged, readPage } from "./reading.js";
import { recordRow, recordsTable, rowsWithGaps } from "./rows.js";
import { partitionOptions } from "./state.js";
import { follow, TAIL_ROWS } from "./tail.js";

/**
 * @typedef {{topic: Topic, show: import("./rows.js").Show, draw: (rows: Child, position: string) => void}} Screen
 * @typedef {(signal: AbortSignal) => Promise<unknown>} Move
 * @typedef {{open: Move, earlier: Move, later: Move, seek: (typed: string, signal: AbortSignal) => Promise<unknown>}} Browser
 */

/** @param {Visit} visit @param {Topic} topic @returns {Promise<Child>} */
export async function recordsTab({ name, query, signal }, topic) {
  const partition = query.has("partition") || topic.partitions === 1 ? Number(query.get("partition")) || 0 : null;
  const rows = h("tbody", {});
  const outcome = stack();
  const position = hint();
  const panel = explainer(topic, signal);
  /** @type {Screen} */
  const screen = {
    topic,
    show: panel.show,
    draw: (content, words) => {
      fill(rows, content);
      fill(position, words);
    },
  };
  const browser = partition === null ? allPartitions(screen) : onePartition(screen, partition, query);
  let reading = new AbortController();

  /** Ends any tail, or read that is under way. @returns {AbortSignal} */
  const takeOver = () => {
    reading.abort();
    reading = new AbortController();
    if (tail.ariaPressed === "true") fill(position, "The live tail has stopped. Its records are shown newest first.");
    tail.ariaPressed = "false";
    fill(outcome);
    return AbortSignal.any([signal, reading.signal]);
  };
  const toggleTail = async () => {
    const wasOn = tail.ariaPressed === "true";
    const tailing = takeOver();
    if (wasOn) return;
    tail.ariaPressed = "true";
    screen.draw(null, "Finding the log's end…");
    /** @type {Parameters<typeof follow>[3]} */
    const add = (records) => {
      if (tailing.aborted) return;
      rows.prepend(
        ...records
          .slice(-TAIL_ROWS)
          .map((it) => recordRow(it.partition, it.record, partition === null, panel.show))
          .reverse(),
      );
      [...rows.children].slice(TAIL_ROWS).forEach((row) => row.remove());
    };
    await follow(name, partition, tailing, add, (status) => tailing.aborted || fill(position, status)).catch(
      (error) => {
        takeOver();
        fill(outcome, problem(error));
      },
    );
  };

  const chooser = select([["", "All"], ...partitionOptions(topic)], String(partition ?? ""));
  chooser.onchange = () =>
    location.assign(topicLink(name, "records", chooser.value ? { partition: chooser.value } : {}));
  const target = h("input", {
    placeholder: `${partition === null ? "14:05" : "120"}, or 2030-01-31 14:05`,
    required: true,
    size: 22,
  });
  /** @type {HTMLButtonElement} */
  const tail = h("button", { type: "button", ariaPressed: "false", onclick: toggleTail }, "Live tail");
  const form = h(
    "form",
    { className: "row", onsubmit: action(outcome, () => browser.seek(target.value.trim(), takeOver())) },
    topic.partitions > 1 && labelled("Partition", chooser),
    labelled(partition === null ? "Time" : "Offset or time", target),
    h("button", {}, "Go"),
    button(
      "Earlier",
      action(outcome, () => browser.earlier(takeOver())),
    ),
    button(
      "Later",
      action(outcome, () => browser.later(takeOver())),
    ),
    tail,
  );
  await browser
    .open(takeOver())
    .catch((error) => (error instanceof Silence ? Promise.reject(error) : fill(outcome, problem(error))));
  const list = stack(form, outcome, position, recordsTable(rows, ["Offset", "Time", "Key", "Value"]));
  return h("div", { className: "split" }, h("section", { ariaLabel: "Records" }, list), panel.element);
}

/** @param {Screen} screen @param {number} partition @param {URLSearchParams} query @returns {Browser} */
function onePartition({ topic: { name }, show, draw }, partition, query) {
  let start = 0;
  let next = 0;
  /** @type {(offset: number, page: Page) => Page} */
  const present = (offset, page) => {
    const waits =
      page.last_stable_offset < page.high_watermark ? ` A transaction is open from ${page.last_stable_offset} on.` : "";
    const extent = `The log runs from ${page.log_start_offset} up to ${page.high_watermark}.${waits}`;
    draw(rowsWithGaps(partition, offset, page, show), `Offsets ${offset} up to ${page.next_offset}. ${extent}`);
    history.replaceState(null, "", topicLink(name, "records", { partition, offset }));
    start = offset;
    next = page.next_offset;
    return page;
  };
  /** @type {(offset: number, signal: AbortSignal) => Promise<Page>} */
  const showFrom = async (offset, signal) => present(offset, await readPage(name, partition, offset, PAGE, signal));
  return {
    open: async (signal) => {
      const { records } = await showFrom(Number(query.get("offset")) || 0, signal);
      const asked = Number(query.get("explain") ?? NaN);
      if (Number.isInteger(asked))
        show({ partition, start: asked, end: asked + 1, record: records.find((it) => it.offset === asked) });
    },
    later: (signal) => showFrom(next, signal),
    earlier: async (signal) => {
      if (start === 0) return showFrom(0, signal);
      const before = await readBefore(name, partition, start, signal);
      return present(before.start, before.page);
    },
    seek: async (typed, signal) => {
      if (/^\d{1,15}$/.test(typed)) return showFrom(Number(typed), signal);
      const millis = timeOf(typed, "an offset, or a time");
      const offset = await offsetAt(name, partition, millis, signal);
      if (offset === null) throw new Error(`no record is stamped ${time(millis)} or later`);
      return showFrom(offset, signal);
    },
  };
}

/** @param {Screen} screen @returns {Browser} */
function allPartitions({ topic, show, draw }) {
  /** Where each page since the last search began, and where the next will. @type {Cursor[][]} */
  let pages = [];
  let since = "";
  /** @type {(earlier: Cursor[][], signal: AbortSignal) => Promise<void>} */
  const showPage = async (earlier, signal) => {
    const { merged, cursors } = await readMerged(topic.name, earlier.at(-1) ?? [], signal);
    const end = merged.length < PAGE ? " There are no later records." : "";
    const words = `Page ${earlier.length} of ${some(topic.partitions, "partition")}${since}, by time.${end} Choose one partition to see its gaps.`;
    draw(
      merged.map((it) => recordRow(it.partition, it.record, true, show)),
      words,
    );
    pages = [...earlier, cursors];
  };
  /** @type {(millis: number | null, signal: AbortSignal) => Promise<void>} */
  const search = async (millis, signal) => {
    const cursors = await cursorsAt(topic, millis, signal);
    if (!cursors.length) throw new Error(`no record is stamped ${time(millis)} or later`);
    since = millis === null ? "" : ` since ${time(millis)}`;
    await showPage([cursors], signal);
  };
  return {
    open: (signal) => search(null, signal),
    later: (signal) => (pages.length ? showPage(pages, signal) : search(null, signal)),
    earlier: async (signal) => {
      if (pages.length > 2) return showPage(pages.slice(0, -2), signal);
      if (since) throw new Error("this is where the search began; give an earlier time");
      return search(null, signal);
    },
    seek: (typed, signal) => search(timeOf(typed, "a time"), signal),
  };
}

/** @param {string} typed A local time, or date and time. @param {string} wanted @returns {number} */
function timeOf(typed, wanted) {
  const today = new Date().toLocaleDateString("sv");
  const full = /^\d\d?:/.test(typed)
    ? `${today}T${typed.replace(/^\d:/, "0$&")}`
    : typed.replace(" ", "T").replace(/^[\d-]{10}$/, "$&T00:00");
  const millis = /^\d{4}-\d\d-\d\dT/.test(full) ? Date.parse(full) : NaN;
  if (Number.isNaN(millis)) throw new Error(`give ${wanted} such as 14:05 or 2030-01-31 14:05:30`);
  return millis;
}
