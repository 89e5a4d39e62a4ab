/** Stores a policy and gives it to a topic, first asking if that does more than the dry run showed. */

/** @import {Topic} from "../api.js" */
/** @import {Table} from "./editor.js" */
import { call, get, path } from "../api.js";
import { h } from "../parts/dom.js";
import { changed, confirmed } from "../parts/work.js";
import { totalsOf } from "../topics.js";

/** @typedef {{name: string, policy: Table, set_by_file: boolean, topics: string[]}} Stored */

/**
 * `known` is the topic's policy as the editor found it. The result is what was stored, or null if the user said no.
 * @param {string} topicName @param {string} name @param {Table} policy @param {Pick<Stored, "name" | "policy">} [known]
 * @returns {Promise<Pick<Stored, "name" | "policy"> | null>}
 */
export async function applied(topicName, name, policy, known) {
  /** @type {[{policies: Stored[]}, {topics: Topic[]}, Topic]} */
  const [{ policies }, { topics }, topic] = await Promise.all([
    get("/policies"),
    get("/topics"),
    get(path`/topics/${topicName}`),
  ]);
  const own = policies.find((it) => it.name === topic.effective_config["weir.policy"]);
  if (JSON.stringify([own?.name, own?.policy]) !== JSON.stringify([known?.name, known?.policy])) {
    throw new Error("the topic's policy has changed since this page was opened; copy your edits, and reload it");
  }

  const stored = policies.find((it) => it.name === name);
  const others = topics.filter((it) => it.name !== topicName && stored?.topics.includes(it.name));
  const [unguarded, kept] = [[topic, ...others].filter(needsNoApproval), settingsToKeep(topic)];
  const warnings = [
    stored && stored !== own && `This replaces the policy that is already called ${name}.`,
    others.length > 0 && `It also changes these topics, which the dry run did not cover: ${names(others)}.`,
    unguarded.length > 0 &&
      `Records will go with no further approval from ${names(unguarded)}: a topic needs none if it is empty, or its weir.cleaner.mode is auto.`,
    ...Object.entries(kept).map(([setting, value]) => `The topic keeps ${setting} = ${value} as its own setting.`),
  ];
  const details = warnings.flatMap((it) => (it ? [h("p", {}, it)] : []));
  if (details.length && !(await confirmed(`Apply ${name}?`, "Apply", details))) return null;

  const table = await call("PUT", path`/policies/${name}`, { body: policy });
  if (name !== own?.name) {
    await call("PATCH", path`/topics/${topicName}`, { body: { config: { ...kept, "weir.policy": name } } }).catch(
      (cause) => {
        throw new Error(`the policy is stored, but the topic did not take it: ${cause.message}`, { cause });
      },
    );
  }
  changed();
  return { name, policy: table };
}

/** @param {Topic} topic @returns {boolean} */
function needsNoApproval(topic) {
  return topic.effective_config["weir.cleaner.mode"] === "auto" || totalsOf(topic).records === 0;
}

/** A topic with a policy has to set these itself. @param {Topic} topic @returns {Record<string, unknown>} */
function settingsToKeep({ config, effective_config: effective }) {
  const needed = ["cleanup.policy", ...(effective["cleanup.policy"]?.includes("delete") ? ["retention.ms"] : [])];
  return Object.fromEntries(needed.filter((it) => !(it in config)).map((it) => [it, effective[it]]));
}

/** @param {Topic[]} topics @returns {string} */
function names(topics) {
  return topics.map((it) => it.name).join(", ");
}
