/** A partition's records, with the gaps between them. */

/** @import {LogRecord, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Visit} from "./page.js" */
import { get, path, Refusal } from "../api.js";
import { fill, h, hint, labelled, problem } from "../parts/dom.js";
import { some, time, topicLink } from "../parts/format.js";
import { action } from "../parts/work.js";
import { explainer, shown } from "./explain.js";

/** @typedef {{records: LogRecord[], next_offset: number, log_start_offset: number, high_watermark: number}} Page */

const PAGE = 50;

/** A live tail keeps this many rows, and draws at most this often. */
const [TAIL_ROWS, TAIL_MILLIS] = [200, 250];

/** @param {Visit} visit @param {Topic} topic @returns {Child} */
export function recordsTab({ name, query, signal }, topic) {
  const partition = Number(query.get("partition")) || 0;
  const route = path`/topics/${name}/partitions/${partition}`;
  const [rows, outcome, position] = [h("tbody", {}), h("div", { className: "stack" }), hint()];
  const panel = explainer(route, signal);
  let [reading, start, next] = [new AbortController(), 0, 0];

  /** Ends any tail, or read that is under way. @returns {AbortSignal} */
  const takeOver = () => {
    reading.abort();
    reading = new AbortController();
    tail.ariaPressed = "false";
    fill(outcome);
    return AbortSignal.any([signal, reading.signal]);
  };
  /** @type {(offset: number, signal: AbortSignal, more?: string) => Promise<Page>} */
  const read = (offset, signal, more = `max_records=${PAGE}`) =>
    get(`${route}/records?view=stored&decode=true&offset=${offset}&${more}`, signal).catch(async (error) => {
      // What retention has taken is one more gap.
      const page =
        error instanceof Refusal &&
        error.name === "offset_out_of_range" &&
        (await get(`${route}/records?view=stored&decode=true&${more}`, signal));
      return page && offset < page.log_start_offset ? page : Promise.reject(error);
    });
  /** @type {(offset: number) => Promise<Page>} */
  const showFrom = async (offset) => {
    const page = await read(offset, takeOver());
    fill(rows, rowsOf(offset, page, panel.show));
    fill(
      position,
      `Offsets ${offset} up to ${page.next_offset}. The log runs from ${page.log_start_offset} up to ${page.high_watermark}.`,
    );
    history.replaceState(null, "", topicLink(name, "records", { partition, offset }));
    [start, next] = [offset, page.next_offset];
    return page;
  };
  const follow = async () => {
    const tailing = takeOver();
    tail.ariaPressed = "true";
    try {
      next = Math.max(0, (await get(`${route}/records?offset=latest`, tailing)).next_offset - PAGE / 2);
      fill(rows);
      fill(position, "Following the log, newest first.");
      for (;;) {
        const page = await read(next, tailing, `max_records=${TAIL_ROWS}&wait_ms=20000`);
        rows.prepend(...rowsOf(next, page, panel.show).reverse());
        [...rows.children].slice(TAIL_ROWS).forEach((row) => row.remove());
        // A log that grows faster than this can show is shown by its end.
        start = next = Math.max(page.next_offset, page.high_watermark - TAIL_ROWS);
        await new Promise((resolve) => setTimeout(resolve, TAIL_MILLIS));
      }
    } catch (error) {
      if (tailing.aborted) return;
      takeOver();
      fill(outcome, problem(error));
    }
  };

  const options = topic.partition_states.map((it) =>
    h("option", { selected: it.partition === partition }, String(it.partition)),
  );
  const chooser = h(
    "select",
    { onchange: () => location.assign(topicLink(name, "records", { partition: Number(chooser.value) })) },
    options,
  );
  const target = h("input", { placeholder: "120, or 2030-01-31 14:05", required: true, size: 22 });
  const seek = action(outcome, async () => showFrom(await offsetFor(target.value.trim(), route)));
  /** @type {HTMLButtonElement} */
  const tail = h(
    "button",
    { type: "button", ariaPressed: "false", onclick: () => (tail.ariaPressed === "true" ? takeOver() : follow()) },
    "Live tail",
  );
  const earlier = action(outcome, async () => {
    // Gaps can be of any size, so it steps back ever further until it finds a record, and then closes in.
    /** @type {(back: number) => Promise<boolean>} */
    const finds = async (back) =>
      back >= start || ((await read(start - back, signal, "max_records=1")).records[0]?.offset ?? start) < start;
    let [near, far] = [0, PAGE];
    while (!(await finds(far))) [near, far] = [far, 2 * far];
    while (far - near > PAGE) {
      const middle = (near + far) / 2;
      [near, far] = (await finds(middle)) ? [near, middle] : [middle, far];
    }
    await showFrom(Math.max(0, start - far));
  });
  const buttons = [
    h("button", { type: "button", onclick: earlier }, "Earlier"),
    h("button", { type: "button", onclick: action(outcome, () => showFrom(next)) }, "Later"),
  ];
  const form = h(
    "form",
    { className: "row", onsubmit: seek },
    labelled("Partition", chooser),
    labelled("Offset or time", target),
    h("button", {}, "Go"),
    buttons,
    tail,
  );

  const asked = Number(query.get("explain") ?? NaN);
  showFrom(Number(query.get("offset")) || 0).then(
    (page) =>
      Number.isInteger(asked) &&
      panel.show(
        asked,
        asked + 1,
        page.records.find((it) => it.offset === asked),
      ),
    (error) => fill(outcome, problem(error)),
  );
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      ["Offset", "Time", "Key", "Value"].map((title) => h("th", {}, title)),
    ),
  );
  const list = h(
    "div",
    { className: "stack" },
    form,
    outcome,
    position,
    h("table", { className: "records" }, head, rows),
  );
  return h("div", { className: "split" }, h("section", { ariaLabel: "Records" }, list), panel.element);
}

/** @param {string} typed An offset, or a local date and time. @param {string} route @returns {Promise<number>} */
async function offsetFor(typed, route) {
  if (/^\d{1,15}$/.test(typed)) return Number(typed);
  const today = new Date().toLocaleDateString("sv");
  const full = /^\d\d?:/.test(typed)
    ? `${today}T${typed.replace(/^\d:/, "0$&")}`
    : typed.replace(" ", "T").replace(/^[\d-]{10}$/, "$&T00:00");
  const millis = /^\d{4}-\d\d-\d\dT/.test(full) ? Date.parse(full) : NaN;
  if (Number.isNaN(millis)) throw new Error("give an offset, or a time such as 14:05 or 2030-01-31 14:05:30");
  const { offset } = await get(`${route}/offsets?timestamp=${millis}`);
  if (offset === null) throw new Error(`no record is stamped ${time(millis)} or later`);
  return offset;
}

/**
 * @param {number} from @param {Page} page
 * @param {(start: number, end: number, record?: LogRecord) => void} explain @returns {HTMLElement[]}
 */
function rowsOf(from, page, explain) {
  /** @type {(start: number, end: number, record: LogRecord | undefined, ...cells: Child[]) => HTMLElement} */
  const row = (start, end, record, ...cells) => {
    const element = h("tr", { className: record ? "" : "gap" }, cells);
    element.onclick = () => {
      element.parentElement?.querySelector("[aria-current]")?.removeAttribute("aria-current");
      element.ariaCurrent = "true";
      explain(start, end, record);
    };
    return element;
  };
  /** @type {(start: number, end: number) => HTMLElement[]} */
  const gap = (start, end) => {
    const label = `${some(end - start, "offset")} gone: ${start}${end - start > 1 ? ` to ${end - 1}` : ""}`;
    return end > start
      ? [row(start, end, undefined, h("td", { colSpan: 4 }, h("button", { className: "plain" }, label)))]
      : [];
  };
  let expected = from;
  const rows = page.records.flatMap((record) => {
    const { offset, timestamp } = record;
    const button = h("button", { className: "plain", ariaLabel: `Explain offset ${offset}` }, String(offset));
    const [key, value] = [shown(record, "key", 100), shown(record, "value", 200)].map((it) =>
      h("td", { className: "mono" }, it),
    );
    const before = gap(expected, offset);
    expected = offset + 1;
    return [
      ...before,
      row(offset, expected, record, h("td", {}, button), h("td", { className: "wraps" }, time(timestamp)), key, value),
    ];
  });
  return [...rows, ...gap(expected, page.next_offset)];
}
