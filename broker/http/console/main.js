/** Shows the page that the address names, or asks for a login. */

/** @import {Child} from "./parts/dom.js" */
import { get, logIn, Refusal } from "./api.js";
import { clusterPage } from "./cluster.js";
import { groupsPage } from "./groups.js";
import { fill, h, labelled, problem, section, text } from "./parts/dom.js";
import { action } from "./parts/work.js";
import { topicPage } from "./topic/page.js";
import { topicsPage } from "./topics.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let [leaving, isLoggingIn] = [new AbortController(), false];

/** @param {(signal: AbortSignal) => Child} page */
function show(page) {
  leaving.abort();
  leaving = new AbortController();
  try {
    fill(main, page(leaving.signal));
  } catch (error) {
    fill(main, problem(error));
  }
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
}

/** @param {AbortSignal} signal @returns {Child} */
function addressed(signal) {
  const [route = "", query] = location.hash.slice(1).split("?");
  const [, kind, name, tab = ""] = route.split("/").map(decodeURIComponent);
  document.title = `${name ?? (kind === "groups" ? "Groups" : kind === "cluster" ? "Cluster" : "Topics")} · weir`;
  if (kind === "groups") return groupsPage(signal);
  if (kind === "cluster") return clusterPage(signal);
  return name ? topicPage({ name, query: new URLSearchParams(query), signal }, tab) : topicsPage(signal);
}

/** @returns {Child} */
function loginPage() {
  const name = h("input", { autocomplete: "username", required: true });
  const secret = h("input", { type: "password", autocomplete: "current-password", required: true });
  const outcome = h("div", { className: "stack" });
  const onsubmit = action(outcome, async () => {
    logIn(name.value, secret.value);
    // A user who has no right on any topic is still who they say.
    await get("/topics").catch(
      (error) => (error instanceof Refusal && error.name === "forbidden") || Promise.reject(error),
    );
    const logOut = h("button", { onclick: () => location.reload() }, "Log out");
    fill(/** @type {HTMLElement} */ (document.getElementById("who")), text(name.value), " ", logOut);
    isLoggingIn = false;
    show(addressed);
  });
  queueMicrotask(() => name.focus());
  const button = h("button", { className: "main" }, "Log in");
  return section(
    "Log in",
    h("form", { className: "row", onsubmit }, labelled("User", name), labelled("Secret", secret), button),
    outcome,
  );
}

addEventListener("unauthenticated", () => {
  if (!isLoggingIn) show(loginPage);
  isLoggingIn = true;
});
addEventListener("hashchange", () => isLoggingIn || show(addressed));
show(addressed);
