/** The stored policies, and what changed between two revisions of one. */

/** @import {PolicyTable, StoredPolicy} from "./api.js" */
/** @import {Visit} from "./main.js" */
/** @import {Child} from "./parts/dom.js" */
import { call, get, path } from "./api.js";
import { fill, h, hint, labelled, link, listing, row, section, select, stack, table, text } from "./parts/dom.js";
import { time, topicLink } from "./parts/format.js";
import { action, confirmed, done, live, loaded } from "./parts/work.js";

/**
 * @typedef {{revision: number, policy: PolicyTable, plugin_sha256: string | null, user: string | null,
 *   created_at: number | null}} Revision
 */

/** @param {string} name @returns {string} */
export function policyLink(name) {
  return `#/policies/${encodeURIComponent(name)}`;
}

/** A policy as its section of the configuration file. @param {string} name @param {PolicyTable} policy @returns {string} */
export function asToml(name, policy) {
  return [`[policies.${tomlKey(name)}]`, ...Object.entries(policy).map(tomlLine)].join("\n");
}

/** @param {string} name @returns {string} */
function tomlKey(name) {
  return /^[\w-]+$/.test(name) ? name : JSON.stringify(name);
}

/** @param {[string, unknown]} entry @returns {string} */
function tomlLine([name, value]) {
  return `${tomlKey(name)} = ${tomlValue(value)}`;
}

/** @param {unknown} value @returns {string} */
function tomlValue(value) {
  const json = JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(tomlValue).join(", ")}]`;
  return json.startsWith("{") ? `{ ${Object.entries(Object(value)).map(tomlLine).join(", ")} }` : json;
}

/** @param {Visit} visit @returns {Child} */
export function policiesPage({ name, signal }) {
  if (name) {
    const draw = async () => history((await get(path`/policies/${name}/history`, signal)).revisions);
    return [h("h1", {}, "Policy ", text(name)), loaded(signal, draw)];
  }
  const outcome = stack();
  /** @type {(reply: {policies: StoredPolicy[]}) => Child} */
  const draw = ({ policies }) =>
    policies.length
      ? table(
          ["Policy", "#Revision", "Topics", "#"],
          policies.map((it) => describe(it, outcome)),
        )
      : hint("There are none. Write one on a topic's Policy tab.");
  return [
    h("h1", {}, "Policies"),
    outcome,
    h(
      "section",
      {},
      live(signal, () => get("/policies", signal), draw),
    ),
  ];
}

/** @param {StoredPolicy} stored @param {Element} outcome @returns {{cells: Child[]}} */
function describe({ name, revision, topics, set_by_file: isFixed }, outcome) {
  const onclick = action(outcome, async () => {
    if (
      !(await confirmed(`Delete ${name}?`, "Delete", h("p", {}, "No topic has this policy. Its revisions are kept.")))
    )
      return;
    await call("DELETE", path`/policies/${name}`, { headers: { "if-match": `"${revision}"` } });
    done(`Deleted the policy ${name}.`);
  });
  const remove = h("button", { id: `delete ${name}`, ariaLabel: `Delete ${name}`, onclick }, "Delete…");
  return {
    cells: [
      link(policyLink(name), text(name)),
      String(revision),
      topics.length ? topics.map((it) => [link(topicLink(it, "policy"), text(it)), " "]) : hint("none"),
      isFixed ? hint("set by the file") : topics.length ? hint("in use") : remove,
    ],
  };
}

/** @param {Revision[]} revisions Newest first. @returns {Child} */
function history(revisions) {
  /** @type {[string, string][]} */
  const options = revisions.map((it, index) => [String(index), String(it.revision)]);
  const from = select(options, String(Math.min(1, revisions.length - 1)));
  const to = select(options, "0");
  const result = stack();
  const compare = () => fill(result, differences([from, to].flatMap((it) => revisions[Number(it.value)] ?? [])));
  from.onchange = compare;
  to.onchange = compare;
  compare();
  const rows = revisions.map(({ revision, user, created_at: at }) => ({
    cells: [String(revision), at === null ? "unknown" : time(at), user === null ? hint("the file") : text(user)],
  }));
  return [
    section("Compare", row(labelled("From revision", from), labelled("To revision", to)), result),
    section("Revisions", table(["#Revision", "Made", "By"], rows)),
  ];
}

/** @param {Revision[]} revisions @returns {Child} */
function differences(revisions) {
  /** @type {PolicyTable[]} */
  const tables = revisions.map((it) => ({
    ...it.policy,
    ...(it.plugin_sha256 && { "plugin's SHA-256": it.plugin_sha256 }),
  }));
  const rows = [...new Set(tables.flatMap(Object.keys))].map((setting) => {
    const values = tables.map(({ [setting]: it }) => (typeof it === "string" ? it : JSON.stringify(it, null, 2)));
    const differs = new Set(values).size > 1;
    const cells = values.map((it) => (it === undefined ? hint("not set") : listing(it)));
    return { cells: [[setting, differs && hint("changed")], ...cells], className: differs ? "changed" : "" };
  });
  return table(["Setting", ...revisions.map((it) => `Revision ${it.revision}`)], rows);
}
