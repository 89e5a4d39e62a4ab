/** Requests that a page repeats, and those that a person asks for. */

/** @import {Child} from "./dom.js" */
import { fill, h, problem } from "./dom.js";

const REFRESH_MILLIS = 2000;

/** A page that is left open takes at most about a tenth of the time that the broker has for it. */
const REST_FACTOR = 10;

/**
 * A part of the page that keeps itself up to date until `signal` ends it. What it last showed stays
 * under an error.
 * @template Data
 * @param {AbortSignal} signal @param {() => Promise<Data>} load @param {(data: Data) => Child} draw
 * @returns {HTMLElement}
 */
export function live(signal, load, draw) {
  const [trouble, body] = [h("div", { className: "stack" }), h("div", { className: "stack" }, "Loading…")];
  let [shown, turn, timer] = ["", 0, 0];
  const refresh = async () => {
    const [started, mine] = [performance.now(), ++turn];
    const isCurrent = () => mine === turn && !signal.aborted;
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && shown)) return;
    try {
      const data = await load();
      if (!isCurrent()) return;
      fill(trouble);
      if (shown !== (shown = JSON.stringify(data))) fill(body, draw(data));
    } catch (error) {
      if (!isCurrent()) return;
      const said = problem(error);
      if (said.textContent !== trouble.textContent) fill(trouble, said);
      if (!shown) fill(body);
    }
    timer = setTimeout(refresh, Math.max(REFRESH_MILLIS, REST_FACTOR * (performance.now() - started)));
  };
  document.addEventListener("visibilitychange", refresh, { signal });
  addEventListener("changed", refresh, { signal });
  refresh();
  return h("div", { className: "stack" }, trouble, body);
}

/** Has every live part look again. */
export function changed() {
  dispatchEvent(new Event("changed"));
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
    [isBusy, button.ariaBusy] = [true, "true"];
    fill(outcome);
    await work().catch((error) => fill(outcome, problem(error)));
    [isBusy, button.ariaBusy] = [false, null];
  };
}

/**
 * Asks before something that cannot be undone. The keyboard starts on Cancel.
 * @param {string} question @param {string} yes @param {...Child} details @returns {Promise<boolean>}
 */
export function confirmed(question, yes, ...details) {
  const buttons = [h("button", { autofocus: true }, "Cancel"), h("button", { value: "yes", className: "main" }, yes)];
  const form = h("form", { method: "dialog", className: "row" }, buttons);
  const dialog = h(
    "dialog",
    { ariaLabel: question },
    h("div", { className: "stack" }, h("h2", {}, question), details, form),
  );
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
