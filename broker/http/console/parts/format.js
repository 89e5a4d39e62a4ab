/** Figures and times, as people read them. */

/** @param {number} number @returns {string} */
export function count(number) {
  return number.toLocaleString("en");
}

/** @param {number} number @param {string} noun @returns {string} */
export function some(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} size @returns {string} */
export function bytes(size) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(Math.abs(size), 1)) / 10));
  return `${(size / 1024 ** step).toFixed(step ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

/**
 * Local time, without the date if that is today. A number that is no date shows as it is.
 * @param {unknown} millis @returns {string}
 */
export function time(millis) {
  const date = new Date(typeof millis === "number" ? millis : NaN);
  const written = JSON.stringify(millis);
  if (Number.isNaN(date.getTime())) return written === "9223372036854775807" ? "forever" : written;
  if (millis === -1) return "none";
  // Sweden writes dates as ISO 8601 does.
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString("sv") : date.toLocaleString("sv");
}

/** @param {number} millis @returns {string} */
export function duration(millis) {
  /** @type {[string, number][]} */
  const units = [
    ["day", 86_400_000],
    ["hour", 3_600_000],
    ["minute", 60_000],
    ["second", 1000],
  ];
  const [unit, size] = units.find(([, size]) => millis >= size && millis % size === 0) ?? ["millisecond", 1];
  return some(millis / size, unit);
}

/** As in "Partitions 0, 3". @param {number[]} indexes @returns {string} */
export function partitions(indexes) {
  const more = indexes.length > 8 ? ` and ${count(indexes.length - 8)} more` : "";
  return `Partition${indexes.length === 1 ? "" : "s"} ${indexes.slice(0, 8).join(", ")}${more}`;
}

/** @param {Iterable<number | null>} numbers @returns {number} */
export function sum(numbers) {
  return [...numbers].reduce((/** @type {number} */ total, number) => total + (number ?? 0), 0);
}

/** @param {string} topic @param {string} [tab] @param {Record<string, number | string>} [query] @returns {string} */
export function topicLink(topic, tab = "", query = {}) {
  const search = new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]));
  return `#/topics/${encodeURIComponent(topic)}${tab && `/${tab}`}${search.size ? `?${search}` : ""}`;
}
