/** Shows the page that the address names, or asks for a login. */

/** @import {Child} from "./parts/dom.js" */
import { logIn } from "./api.js";
import { clusterPage } from "./cluster.js";
import { groupsPage } from "./groups.js";
import { button, fill, h, hint, labelled, problem, section, stack, text } from "./parts/dom.js";
import { action, loaded } from "./parts/work.js";
import { policiesPage } from "./policies.js";
import { schemasPage } from "./schemas.js";
import { subjectsPage } from "./subjects.js";
import { topicPage } from "./topic/page.js";
import { topicsPage } from "./topics.js";
import { transactionsPage } from "./transactions.js";
import { loadUser, maySomewhere, user } from "./user.js";

/**
 * `name` and `tab` are the parts of the address after the page's own. `signal` ends when the user leaves.
 * @typedef {{name: string, tab: string, query: URLSearchParams, signal: AbortSignal}} Visit
 * @typedef {{id: string, title: string, isOffered: () => boolean, draw: (visit: Visit) => Child}} Page
 */

const hasTopics = () => maySomewhere("read", "write");

/** @type {Page[]} */
const PAGES = [
  { id: "topics", title: "Topics", isOffered: hasTopics, draw: (it) => (it.name ? topicPage(it) : topicsPage(it)) },
  { id: "policies", title: "Policies", isOffered: () => user.broker, draw: policiesPage },
  { id: "subjects", title: "Subjects", isOffered: () => maySomewhere("read"), draw: subjectsPage },
  { id: "schemas", title: "Schemas", isOffered: hasTopics, draw: schemasPage },
  { id: "groups", title: "Groups", isOffered: () => maySomewhere("read"), draw: groupsPage },
  { id: "transactions", title: "Transactions", isOffered: hasTopics, draw: transactionsPage },
  { id: "cluster", title: "Cluster", isOffered: () => user.metrics, draw: clusterPage },
];

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const nav = /** @type {HTMLElement} */ (document.querySelector("header nav"));
let leaving = new AbortController();

/** @type {"starting" | "logging in" | "in"} */
let state = "starting";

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
  const [, id, name = "", tab = ""] = route.split("/").map(decodeURIComponent);
  const offered = PAGES.filter((it) => it.isOffered());
  const page = id ? offered.find((it) => it.id === id) : offered[0];
  fill(
    nav,
    offered.map((it) => h("a", { href: `#/${it.id}`, ariaCurrent: it === page ? "page" : null }, it.title)),
  );
  if (!page) return hint(offered.length ? "There is no such page, or you may not see it." : "You have no rights here.");
  document.title = `${name || page.title} · weir`;
  return page.draw({ name, tab, query: new URLSearchParams(query), signal });
}

/** @returns {Promise<undefined>} */
async function enter() {
  await loadUser();
  const who = /** @type {HTMLElement} */ (document.getElementById("who"));
  fill(who, user.name !== null && [text(user.name), " ", button("Log out", () => location.reload())]);
  state = "in";
  show(addressed);
}

/** @returns {Child} */
function loginPage() {
  const name = h("input", { autocomplete: "username", required: true });
  const secret = h("input", { type: "password", autocomplete: "current-password", required: true });
  const outcome = stack();
  const onsubmit = action(outcome, () => {
    logIn(name.value, secret.value);
    return enter();
  });
  queueMicrotask(() => name.focus());
  const fields = [labelled("User", name), labelled("Secret", secret), h("button", { className: "main" }, "Log in")];
  return section("Log in", h("form", { className: "row", onsubmit }, fields), outcome);
}

addEventListener("unauthenticated", () => {
  if (state !== "logging in") show(loginPage);
  state = "logging in";
});
addEventListener("hashchange", () => state === "in" && show(addressed));
addEventListener("done", (event) => {
  const message = h("div", { className: "done", role: "status" }, /** @type {CustomEvent} */ (event).detail);
  show((signal) => [message, addressed(signal)]);
  scrollTo({ top: 0 });
});
show((signal) => loaded(signal, enter));
