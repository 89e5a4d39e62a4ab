/** One record's key, value and headers: as an excerpt, or whole. */

/** @import {LogRecord, Pair} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { get, parse, path } from "../api.js";
import { bytesOf, hexDump } from "../parts/bytes.js";
import { button, fill, h, hint, link, listing, stack, text } from "../parts/dom.js";
import { some, time } from "../parts/format.js";
import { action } from "../parts/work.js";

/** @typedef {{topic: string, partition: number, offset: number}} Place */

/** @param {string} words @returns {Child} */
function aside(words) {
  return h("i", { className: "faint" }, words);
}

/** @param {Pair} pair @param {"key" | "value"} part @param {number} most @returns {Child} */
export function excerpt(pair, part, most) {
  const encoded = pair[`${part}_base64`];
  const whole = encoded ?? pair[part];
  if (typeof whole !== "string") return aside("null");
  const cut = whole.length > most && aside(` and ${some(whole.length - most, "more character")}`);
  return [encoded !== undefined && aside("base64 "), text(whole.slice(0, most)), cut];
}

/**
 * The record at a `place`, unless it has gone or was aborted.
 * @param {Place} place @param {string} form @param {AbortSignal} [signal] @returns {Promise<LogRecord | undefined>}
 */
export async function readRecord({ topic, partition, offset }, form, signal) {
  const route = path`/topics/${topic}/partitions/${partition}/records`;
  const { records } = await get(`${route}?view=stored&offset=${offset}&max_records=1&${form}`, signal);
  return records[0]?.offset === offset ? records[0] : undefined;
}

/** @param {Place} place @param {LogRecord} record @returns {Child} */
export function contents(place, record) {
  const headers = record.headers.map((it) =>
    h("div", {}, excerpt(it, "key", Infinity), ": ", excerpt(it, "value", Infinity)),
  );
  return [
    hint(`Timestamp ${time(record.timestamp)}`),
    viewer(place, record, "key"),
    viewer(place, record, "value"),
    headers.length > 0 && h("div", {}, h("h3", {}, "Headers"), h("pre", { tabIndex: 0 }, headers)),
  ];
}

/** @param {Place} place @param {LogRecord} record @param {"key" | "value"} part @returns {Child} */
function viewer(place, record, part) {
  const title = part === "key" ? "Key" : "Value";
  const asText = () => h("pre", { tabIndex: 0 }, excerpt(record, part, Infinity));
  const body = stack(asText());
  const json = indented(record[part]);
  const stored = async () => {
    const base64 = (await readRecord(place, "format=base64&decode=false"))?.[`${part}_base64`];
    if (base64 === undefined) throw new Error("the record has been removed meanwhile");
    return bytesOf(base64);
  };
  const download = async () => {
    const href = URL.createObjectURL(new Blob([await stored()]));
    h("a", { href, download: `${place.topic}-${place.partition}-${place.offset}.${part}` }).click();
    URL.revokeObjectURL(href);
    fill(body, asText());
  };
  const views = (record[part] ?? record[`${part}_base64`]) && [
    button("Text", () => fill(body, asText())),
    json !== null && button("JSON", () => fill(body, listing(json))),
    button(
      "Hex",
      action(body, async () => fill(body, listing(hexDump(await stored())))),
    ),
    button("Download", action(body, download)),
  ];
  const schema = record[`${part}_schema_id`];
  const error = record[`${part}_error`];
  return h(
    "div",
    { role: "group", ariaLabel: title },
    h("div", { className: "row views" }, h("h3", {}, title), views),
    body,
    schema !== undefined &&
      hint(
        "Decoded with ",
        link(`#/schemas?id=${schema}`, `schema ${schema}`),
        ". Hex and Download give the stored bytes.",
      ),
    error !== undefined && hint(text(error)),
  );
}

/** @param {string | null | undefined} words @returns {string | null} Null unless they are a JSON object or list. */
function indented(words) {
  try {
    return /^\s*[[{]/.test(words ?? "") ? JSON.stringify(parse(words ?? ""), null, 2) : null;
  } catch {
    return null;
  }
}
