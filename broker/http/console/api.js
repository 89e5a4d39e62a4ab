/** The broker's public API. Paths are relative, so the console also works behind a proxy's prefix. */

/**
 * @typedef {{state: "idle" | "running" | "waiting" | "paused" | "blocked", cause: string | null}} Cleaner
 * @typedef {{partition: number, log_start_offset: number | null, high_watermark: number | null,
 *   records: number | null, bytes: number | null, cleaner: Cleaner}} PartitionState
 * @typedef {{name: string, partitions: number, config: Record<string, string>,
 *   effective_config: Record<string, string | null>, partition_states: PartitionState[], warnings: string[]}} Topic
 * @typedef {"superseded" | "spent" | "expired" | "erased" | "retention" | "aborted"} Reason
 * @typedef {{records_before: number, records_after: number, bytes_before: number, bytes_after: number,
 *   removed: Record<Reason, number>, held: number, pinned: number, unjudged: number,
 *   samples: {partition: number, offset: number, reason: Reason}[],
 *   keys?: number | null, warnings?: {partition: number, whole_topic: boolean, message: string}[]}} Report
 * @typedef {{key?: string | null, key_base64?: string, value?: string | null, value_base64?: string}} Pair
 * @typedef {Pair & {offset: number, timestamp: number, headers: Pair[], key_schema_id?: number | string,
 *   value_schema_id?: number | string, key_error?: string, value_error?: string}} LogRecord
 */

/** The broker's answer to a request that it did not carry out. */
export class Refusal extends Error {
  /** @param {{error: string, message: string}} reply */
  constructor({ error, message }) {
    super(message);
    this.name = error;
  }
}

/** The secret lives only here, and goes with the page. @type {Record<string, string>} */
let login = {};

/** @param {string} name @param {string} secret */
export function logIn(name, secret) {
  const bytes = new TextEncoder().encode(`${name}:${secret}`);
  login = { authorization: `Basic ${btoa(String.fromCodePoint(...bytes))}` };
}

/**
 * Parses JSON. A number that a double would change stays as it was written, and is written back so.
 * @param {string} text @returns {any}
 */
export function parse(text) {
  /** @type {(name: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, context) =>
    typeof value === "number" && String(value) !== context?.source
      ? /** @type {any} */ (JSON).rawJSON(context?.source)
      : value;
  return JSON.parse(text, exact);
}

/**
 * Fills a path's gaps with names, whatever they hold.
 * @param {TemplateStringsArray} parts @param {...(string | number)} names @returns {string}
 */
export function path(parts, ...names) {
  // A browser takes these for folders, even when escaped, and would send the request elsewhere.
  if (names.some((name) => name === "." || name === "..")) {
    throw new Error("a browser cannot send . or .. as a name; use the command line");
  }
  return String.raw({ raw: parts }, ...names.map(encodeURIComponent));
}

/**
 * @param {string} method @param {string} route Under `/v1`.
 * @param {{body?: unknown, signal?: AbortSignal}} [options] @returns {Promise<any>}
 */
export async function call(method, route, { body, signal } = {}) {
  // Without credentials of its own, the browser does not put up its own prompt for them.
  const request = { method, headers: login, body: JSON.stringify(body), signal };
  const response = await fetch(`v1${route}`, { ...request, credentials: "omit", cache: "no-store" }).catch((error) => {
    throw signal?.aborted ? error : new Error("the broker does not answer; is it running?");
  });
  if (!response.headers.get("content-type")?.includes("json")) {
    throw new Error(`the answer was ${response.status} ${response.statusText}, and not from weir`);
  }
  const reply = parse(await response.text());
  if (response.status === 401) dispatchEvent(new Event("unauthenticated"));
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

/** @param {string} route @param {AbortSignal} [signal] @returns {Promise<any>} */
export function get(route, signal) {
  return call("GET", route, { signal });
}
