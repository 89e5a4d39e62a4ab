/** The broker's public API. Paths are relative, so the console also works behind a proxy's prefix. */

import { base64Of } from "./parts/bytes.js";

/**
 * @typedef {{state: "idle" | "running" | "waiting" | "paused" | "blocked", cause: string | null}} Cleaner
 * @typedef {{partition: number, log_start_offset: number | null, high_watermark: number | null,
 *   last_stable_offset: number | null, records: number | null, bytes: number | null, unjudged: number | null,
 *   replicas: number[], isr: number[], offline: string | null, cleaner: Cleaner}} PartitionState
 * @typedef {{changed_at: number, until: number | null, under_way: boolean, bytes: number, partial: boolean}} UndoStatus
 * @typedef {Record<string, unknown>} PolicyTable
 * @typedef {{name: string, policy: PolicyTable, revision: number, set_by_file: boolean, topics: string[]}} StoredPolicy
 * @typedef {{name: string, partitions: number, replication_factor: number, config: Record<string, string>,
 *   patterns: Record<string, string>, set_by_file: string[] | null, undo: UndoStatus | null,
 *   policy_revision: number | null, effective_config: Record<string, string | null>, partition_states: PartitionState[], warnings: string[]}} Topic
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
class Refusal extends Error {
  /** @param {{error: string, message: string}} reply */
  constructor({ error, message }) {
    super(message);
    this.name = error;
  }
}

/** There was no answer, or none from weir. */
export class Silence extends Error {}

/** How long a request may take, unless it says otherwise. */
const TIMEOUT_MILLIS = 15_000;

/** The secret lives only here, and goes with the page. @type {Record<string, string>} */
let login = {};

/** @param {string} name @param {string} secret */
export function logIn(name, secret) {
  login = { authorization: `Basic ${base64Of(`${name}:${secret}`)}` };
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
 * A request that `readsLog` takes as long as the log is large, and so has no time limit.
 * @typedef {{body?: unknown, headers?: Record<string, string>, signal?: AbortSignal, readsLog?: boolean,
 *   onlyAsks?: boolean, root?: string}} Options
 */

/** @param {string} method @param {string} route Under `/v1`. @param {Options} [options] @returns {Promise<any>} */
export async function call(method, route, { body, headers, signal, readsLog, onlyAsks, root = "v1" } = {}) {
  const limits = [signal, readsLog ? undefined : AbortSignal.timeout(TIMEOUT_MILLIS)].filter((it) => it !== undefined);
  const doubt = method === "GET" || onlyAsks ? "" : ", so it is not known whether that was done";
  /** @type {(cause: unknown) => never} */
  const unanswered = (cause) => {
    throw signal?.aborted ? cause : new Silence(`the broker does not answer${doubt}`, { cause });
  };
  const response = await fetch(`${root}${route}`, {
    method,
    headers: { ...login, ...headers },
    body: JSON.stringify(body),
    signal: AbortSignal.any(limits),
    // Without credentials of its own, the browser does not put up its own prompt for them.
    credentials: "omit",
    cache: "no-store",
  }).catch(unanswered);
  if (!response.headers.get("content-type")?.includes("json")) {
    throw new Silence(`the answer was ${response.status} ${response.statusText}, and not from weir${doubt}`);
  }
  const reply = parse(await response.text().catch(unanswered));
  if (response.status === 401) dispatchEvent(new Event("unauthenticated"));
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

/** @param {string} route @param {AbortSignal} [signal] @returns {Promise<any>} */
export function get(route, signal) {
  return call("GET", route, { signal });
}

/** A `GET` that reads a log. @param {string} route @param {AbortSignal} [signal] @returns {Promise<any>} */
export function search(route, signal) {
  return call("GET", route, { signal, readsLog: true });
}

/**
 * What a pass would do, perhaps under another policy or other settings.
 * @param {string} topic @param {{policy?: PolicyTable, config?: Record<string, string | null>}} [change]
 * @param {AbortSignal} [signal] @returns {Promise<Report & {basis: string, policy_revision: number | null,
 *   needs_approval: boolean}>}
 */
export function dryRun(topic, change = {}, signal) {
  const body = { dry_run: true, ...change };
  return call("POST", path`/topics/${topic}/clean`, { body, signal, readsLog: true, onlyAsks: true });
}

/** @param {unknown} error @param {...string} names @returns {error is Refusal} */
export function isRefusal(error, ...names) {
  return error instanceof Refusal && names.includes(error.name);
}

/** Whether a topic's records cannot be read or judged just now. @param {unknown} error @returns {error is Refusal} */
export function isUnreadable(error) {
  return isRefusal(error, "blocked", "damaged", "offline", "no_leader", "unreachable");
}
