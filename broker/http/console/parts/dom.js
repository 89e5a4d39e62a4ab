/** Builds elements. Strings only ever become text nodes, and the page's policy allows no other way. */

import { forConsole } from "./remedies.js";

/** @typedef {Node | string | null | undefined | false | Children} Child */
/** @typedef {Iterable<Child>} Children */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Omit<Partial<HTMLElementTagNameMap[Tag]>, "style"> & {style?: Partial<CSSStyleDeclaration>}} properties
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, { style, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  append(element, children);
  return element;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (typeof child === "string" || child instanceof Node) parent.append(child);
  else for (const each of child || []) append(parent, each);
}

/**
 * Replaces what `parent` holds. The keyboard's place is kept, if what it was on comes back.
 * @param {Element} parent @param {...Child} children
 */
export function fill(parent, ...children) {
  /** @type {(element: Element) => string} */
  const identity = (element) => element.id || element.getAttribute("href") || element.textContent || "";
  const focused = document.activeElement;
  const place = focused && parent.contains(focused) ? identity(focused) : null;
  parent.replaceChildren();
  append(parent, children);
  const stops = /** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll("a:not([tabindex]), button"));
  if (place !== null) [...stops].find((stop) => identity(stop) === place)?.focus({ preventScroll: true });
}

/** Characters that cannot be seen, but for those that emoji are put together from. */
const HIDDEN =
  /((?:[\p{Cc}\p{Zl}\p{Zp}]|(?!(?<=\p{Extended_Pictographic}\ufe0f?)(?:\u200d|\ufe0f))\p{Default_Ignorable_Code_Point})+)/u;

/**
 * Users' text. Control characters, and those that turn text around or hide in it, show as escapes. Those are marked,
 * so that no text can pass for one.
 * @param {string} raw @returns {HTMLElement}
 */
export function text(raw) {
  /** @type {(hidden: string) => Child} */
  const escaped = (hidden) =>
    h("span", { className: "escape" }, Array.from(hidden, (it) => `\\u{${it.codePointAt(0)?.toString(16)}}`).join(""));
  const parts = raw.split(HIDDEN).map((part, index) => (index % 2 ? escaped(part) : part));
  return h("span", { className: "text" }, parts);
}

/** Users' text in which lines matter, such as a schema. @param {string} raw @returns {HTMLElement} */
export function listing(raw) {
  return h(
    "pre",
    { tabIndex: 0 },
    raw.split(/\r?\n/).map((line) => [text(line.replaceAll("\t", "  ")), "\n"]),
  );
}

/** One of the broker's messages. @param {string} message @returns {HTMLElement} */
export function said(message) {
  return text(forConsole(message));
}

/** @param {...Child} children @returns {HTMLElement} */
export function stack(...children) {
  return h("div", { className: "stack" }, children);
}

/** A place for what an action came to, which a screen reader announces. @returns {HTMLElement} */
export function statusArea() {
  return h("div", { className: "stack", role: "status" });
}

/** @param {...Child} children @returns {HTMLElement} */
export function row(...children) {
  return h("div", { className: "row" }, children);
}

/** @param {...Child} children @returns {HTMLElement} */
export function notice(...children) {
  return h("div", { className: "notice" }, children);
}

/** @param {string} href @param {...Child} children @returns {HTMLElement} */
export function link(href, ...children) {
  return h("a", { href }, children);
}

/** @param {string} label @param {(event: Event) => unknown} onclick @returns {HTMLButtonElement} */
export function button(label, onclick) {
  return h("button", { type: "button", onclick }, label);
}

/** @param {[string, string][]} options Values and labels. @param {string} [chosen] @returns {HTMLSelectElement} */
export function select(options, chosen) {
  return h(
    "select",
    {},
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** @param {string} title @param {...Child} children @returns {HTMLElement} */
export function section(title, ...children) {
  return h("section", { ariaLabel: title }, h("h2", {}, title), stack(children));
}

/** @param {string} state @returns {HTMLElement} */
export function badge(state) {
  return h("span", { className: `badge ${state}` }, state);
}

/** @param {...Child} children @returns {HTMLElement} */
export function hint(...children) {
  return h("div", { className: "hint" }, children);
}

/** @param {unknown} error @returns {HTMLElement} */
export function problem(error) {
  const message = error instanceof Error ? error.message : String(error);
  return h("p", { className: "error", role: "alert" }, said(message));
}

/** @param {string} name @param {HTMLElement} control @returns {HTMLElement} */
export function labelled(name, control) {
  control.ariaLabel = name;
  return h("label", {}, name, control);
}

/**
 * A heading that starts with # is over numbers.
 * @param {string[]} headings @param {{cells: Child[], className?: string}[]} rows @returns {HTMLElement}
 */
export function table(headings, rows) {
  /** @type {(column: number) => {className: string}} */
  const aligned = (column) => ({ className: headings[column]?.startsWith("#") ? "number" : "" });
  const head = headings.map((heading, column) => h("th", aligned(column), heading.replace("#", "")));
  /** A narrow window has no room for columns, and shows each cell under its heading. @type {(cell: Child, column: number) => Child} */
  const labelledCell = (cell, column) => {
    const element = h("td", aligned(column), cell === "" ? null : cell);
    element.dataset.heading = headings[column]?.replace("#", "");
    return element;
  };
  const body = rows.map(({ cells, className = "" }) => h("tr", { className }, cells.map(labelledCell)));
  return h(
    "div",
    { className: headings.length > 3 ? "scroll wide" : "scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/** @param {[string, Child][]} entries @returns {HTMLElement} */
export function terms(entries) {
  return h(
    "dl",
    {},
    entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}
