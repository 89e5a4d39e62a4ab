/** The schema registry's subjects, and each version's text. */

/** @import {Visit} from "./main.js" */
/** @import {Child} from "./parts/dom.js" */
import { call, parse, path } from "./api.js";
import { h, hint, link, listing, row, section, table, terms, text } from "./parts/dom.js";
import { live, loaded } from "./parts/work.js";

/**
 * @typedef {{schema: string, schemaType?: string, id?: number,
 *   references?: {name: string, subject: string, version: number}[]}} Schema
 */

/** @param {string} route @param {AbortSignal} signal @returns {Promise<any>} */
function ask(route, signal) {
  return call("GET", route, { signal, root: "registry" });
}

/** @param {string} subject @param {number} [version] @returns {string} */
function subjectLink(subject, version) {
  return `#/schemas/${encodeURIComponent(subject)}/${version ?? ""}`;
}

/** @param {Visit} visit @returns {Child} */
export function schemasPage({ name, tab, query, signal }) {
  const id = query.get("id");
  if (id) {
    const route = /^\d+$/.test(id) ? path`/schemas/ids/${id}` : path`/schemas/guids/${id}`;
    return [h("h1", {}, text(`Schema ${id}`)), loaded(signal, async () => shown(await ask(route, signal)))];
  }
  if (name) return [h("h1", {}, text(name)), loaded(signal, () => versions(name, tab, signal))];
  /** @type {(subjects: string[]) => Child} */
  const draw = (subjects) =>
    subjects.length
      ? table(
          ["Subject"],
          subjects.map((it) => ({ cells: [link(subjectLink(it), text(it))] })),
        )
      : hint("There are none. A serializer registers its schema when it first writes.");
  return [
    h("h1", {}, "Schemas"),
    h(
      "section",
      {},
      live(signal, () => ask("/subjects", signal), draw),
    ),
  ];
}

/** @param {string} subject @param {string} chosen @param {AbortSignal} signal @returns {Promise<Child>} */
async function versions(subject, chosen, signal) {
  /** @type {number[]} */
  const all = await ask(path`/subjects/${subject}/versions`, signal);
  const schema = await ask(path`/subjects/${subject}/versions/${chosen || "latest"}`, signal);
  const links = all.map((it) =>
    it === schema.version ? h("strong", {}, String(it)) : link(subjectLink(subject, it), String(it)),
  );
  return [row("Version", links), shown(schema)];
}

/** @param {Schema} schema @returns {Child} */
function shown({ schema, schemaType = "AVRO", id, references = [] }) {
  const source = schemaType === "PROTOBUF" ? schema : JSON.stringify(parse(schema), null, 2);
  /** @type {[string, Child][]} */
  const imports = references.map((it) => ["imports", link(subjectLink(it.subject, it.version), text(it.name))]);
  const kind = id === undefined ? schemaType : `${schemaType}, with the id ${id}`;
  return section("Schema", terms([["type", kind], ...imports]), h("div", { className: "tall" }, listing(source)));
}
