/** Requests that a page repeats, and those that a person asks for. */

/** @import {Child} from "./dom.js" */
import { isRefusal, Silence } from "../api.js";
import { fill, h, hint, notice, problem, stack } from "./dom.js";
import { time } from "./format.js";

const REFRESH_MILLIS = 2000;

/** What has not been confirmed for this long is marked. */
const STALE_MILLIS = 6000;

/** A part that reads a log takes at most about a tenth of the time that the broker has for it. */
const REST_FACTOR = 10;

/** A browser sends only a few requests at a time, and the rest would time out in its queue. */
const AT_ONCE = 4;

/**
 * A part of the page that keeps itself up to date until `signal` ends it. What it can no longer vouch for stays, and
 * is marked as old. One that `readsLog` rests between looks, and always says how old it is.
 * @template Data
 * @param {AbortSignal} signal @param {() => Promise<Data>} load @param {(data: Data) => Child} draw
 * @param {{readsLog?: boolean}} [options] @returns {HTMLElement}
 */
export function live(signal, load, draw, { readsLog = false } = {}) {
  const trouble = stack();
  const age = stack();
  const body = stack("Loading…");
  let shown = "";
  let shownAt = 0;
  let turn = 0;
  let nextLook = 0;
  let watchdog = 0;

  const markStale = () => {
    if (!shown || body.classList.contains("stale")) return;
    body.classList.add("stale");
    fill(age, notice(`This is as of ${time(shownAt)}, and may be out of date.`));
  };
  /** @type {(data: Data, askedAt: number) => void} */
  const show = (data, askedAt) => {
    shownAt = askedAt;
    body.classList.remove("stale");
    fill(trouble);
    fill(age, readsLog && hint(`As of ${time(shownAt)}.`));
    const json = JSON.stringify(data);
    if (json !== shown) fill(body, draw(data));
    shown = json;
  };
  const refresh = async () => {
    const started = Date.now();
    const mine = ++turn;
    const isCurrent = () => mine === turn && !signal.aborted;
    clearTimeout(nextLook);
    clearTimeout(watchdog);
    if (signal.aborted || (document.hidden && shown)) return;
    if (!readsLog) watchdog = setTimeout(markStale, Math.max(500, shownAt + STALE_MILLIS - started));
    let rest = REFRESH_MILLIS;
    try {
      const data = await load();
      if (!isCurrent()) return;
      show(data, readsLog ? started : Date.now());
      if (readsLog) rest = Math.max(rest, REST_FACTOR * (Date.now() - started));
    } catch (error) {
      if (!isCurrent()) return;
      const failure = problem(error);
      if (failure.textContent !== trouble.textContent) fill(trouble, failure);
      if (!shown) fill(body);
      markStale();
    }
    clearTimeout(watchdog);
    nextLook = setTimeout(refresh, rest);
  };
  document.addEventListener("visibilitychange", refresh, { signal });
  addEventListener("changed", refresh, { signal });
  refresh();
  return stack(trouble, age, body);
}

/**
 * A part of the page that is drawn once. It tries again for as long as the failure may pass.
 * @param {AbortSignal} signal @param {() => Promise<Child>} draw @returns {HTMLElement}
 */
export function loaded(signal, draw) {
  const element = stack("Loading…");
  const attempt = async () => {
    if (signal.aborted) return;
    try {
      fill(element, await draw());
    } catch (error) {
      if (signal.aborted) return;
      fill(element, problem(error), mayPass(error) && hint("Trying again…"));
      if (mayPass(error)) setTimeout(attempt, REFRESH_MILLIS);
    }
  };
  attempt();
  return element;
}

/** Whether asking again may help. @param {unknown} error @returns {boolean} */
export function mayPass(error) {
  const passing = ["busy", "too_many_connections", "catching_up", "no_leader", "unreachable", "offline", "interrupted"];
  return error instanceof Silence || isRefusal(error, ...passing);
}

/** Has every live part look again. */
export function changed() {
  dispatchEvent(new Event("changed"));
}

/** Draws the whole page again, under a `message` that says what was done. @param {Child} message */
export function done(message) {
  dispatchEvent(new CustomEvent("done", { detail: message }));
}

/**
 * @template Item, Answer
 * @param {Item[]} items @param {(item: Item) => Promise<Answer>} ask @returns {Promise<Answer[]>}
 */
export async function askEach(items, ask) {
  const answers = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    answers.push(...(await Promise.all(items.slice(start, start + AT_ONCE).map(ask))));
  }
  return answers;
}

/**
 * A handler for a click or a form, which runs once at a time and shows its failure in `outcome`.
 * @param {Element} outcome @param {() => Promise<unknown>} work @returns {(event: Event) => Promise<void>}
 */
export function action(outcome, work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    const button = /** @type {HTMLElement} */ (
      (event instanceof SubmitEvent && event.submitter) || event.currentTarget
    );
    isBusy = true;
    button.ariaBusy = "true";
    // What was done before must not pass for the outcome of this.
    document.querySelector("main > .done")?.remove();
    fill(outcome);
    // A request that a later one has replaced has not failed.
    await work().catch((error) => error.name === "AbortError" || fill(outcome, problem(error)));
    isBusy = false;
    button.ariaBusy = null;
  };
}

/**
 * Asks before a change. The keyboard starts on Cancel.
 * @param {string} question @param {string} yes @param {...Child} details @returns {Promise<boolean>}
 */
export function confirmed(question, yes, ...details) {
  const buttons = [h("button", { autofocus: true }, "Cancel"), h("button", { value: "yes", className: "main" }, yes)];
  const form = h("form", { method: "dialog", className: "row" }, buttons);
  const dialog = h("dialog", { ariaLabel: question }, stack(h("h2", {}, question), details, form));
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  // The focus has scrolled a long one to its end.
  dialog.scrollTop = 0;
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
