/** Stores a policy and gives it to a topic. The broker refuses either step if someone else has come between. */

/** @import {PolicyTable, StoredPolicy, Topic} from "../api.js" */
import { call, get, isRefusal, path, Silence } from "../api.js";
import { h } from "../parts/dom.js";
import { duration } from "../parts/format.js";
import { confirmed } from "../parts/work.js";
import { needsNoApproval } from "./state.js";

/**
 * What an edit started from: the topic's own settings, and its policy if it had one.
 * @typedef {{config: Record<string, string>, policy: StoredPolicy | undefined}} Basis
 * @typedef {{name: string, policy: PolicyTable, config: Record<string, string>, needsApproval: boolean}} Change
 */

/** Someone else has changed the topic or its policy since the edit began. */
export class Conflict extends Error {}

/** @param {string} wanted @param {StoredPolicy[]} policies @returns {string} */
export function freeName(wanted, policies) {
  let name = wanted;
  for (let number = 2; policies.some((it) => it.name === name); number++) name = `${wanted}-${number}`;
  return name;
}

/** @param {PolicyTable} one @param {PolicyTable} other @returns {boolean} */
export function isSame(one, other) {
  const names = Object.keys({ ...one, ...other });
  return names.every((name) => JSON.stringify(one[name]) === JSON.stringify(other[name]));
}

/**
 * A topic and its policy as they are now, and all policies.
 * @param {string} name @returns {Promise<{topic: Topic, own: StoredPolicy | undefined, policies: StoredPolicy[]}>}
 */
export async function readCurrent(name) {
  /** @type {[{policies: StoredPolicy[]}, Topic]} */
  const [{ policies }, topic] = await Promise.all([get("/policies"), get(path`/topics/${name}`)]);
  return { topic, own: policies.find((it) => it.name === topic.effective_config["weir.policy"]), policies };
}

/**
 * Resolves to the name that the policy is stored under, or to null if the user said no.
 * @param {string} topicName @param {Change} change @param {Basis} basis @returns {Promise<string | null>}
 */
export async function apply(topicName, { name, policy, config, needsApproval }, basis) {
  const { topic, own, policies } = await readCurrent(topicName);
  if (own?.name !== basis.policy?.name || own?.revision !== basis.policy?.revision) throw new Conflict();

  const stored = policies.find((it) => it.name === name);
  const isStored = stored !== undefined && isSame(stored.policy, policy);
  if (stored && stored !== own && !isStored) throw new Error(`another policy is called ${name}; choose another name`);
  // The old policy must never run under the new settings, and only a change of the topic sets both at once.
  const isInPlace = stored !== undefined && stored === own && !stored.set_by_file && !Object.keys(config).length;
  const target = isStored || isInPlace ? name : freeName(name, policies);
  /** @type {Topic[]} */
  const all = isInPlace && stored.topics.length > 1 ? (await get("/topics")).topics : [];
  const others = all.filter((it) => it.name !== topicName && stored?.topics.includes(it.name));
  const unguarded = [topic, ...others].filter(needsNoApproval);
  const warnings = [
    target !== name && `The policy is stored as ${target}, and ${name} stays as it is.`,
    others.length > 0 && `It also changes these topics, which the dry run did not cover: ${names(others)}.`,
    ...Object.entries(config).map(
      ([setting, value]) =>
        `The topic gets ${setting} = ${value}${/^\d+$/.test(value) ? ` (${duration(Number(value))})` : ""} as its own setting.`,
    ),
    !needsApproval &&
      !needsNoApproval(topic) &&
      "No further approval is asked for, as when this policy is approved already.",
    unguarded.length > 0 &&
      `Records will go with no further approval from ${names(unguarded)}: a topic needs none if it is empty, or its weir.cleaner.mode is auto.`,
  ];
  const details = warnings.flatMap((it) => (it ? [h("p", {}, it)] : []));
  if (details.length && !(await confirmed(`Apply ${target}?`, "Apply", details))) return null;

  /** @type {(settings: Record<string, string>) => Promise<unknown>} */
  const alter = (settings) => {
    const revision = target === name ? stored?.revision : undefined;
    const body = { config: settings, if_config: basis.config, if_policy_revision: revision };
    return call("PATCH", path`/topics/${topicName}`, { body, readsLog: true });
  };
  try {
    if (isInPlace) {
      // This changes nothing, and fails if the topic has been given another policy.
      await alter({});
      await store(target, policy, { "if-match": `"${stored.revision}"` });
    } else if (isStored) {
      await alter({ ...config, "weir.policy": target });
    } else {
      await store(target, policy, { "if-none-match": "*" });
      await alter({ ...config, "weir.policy": target }).catch((error) => withdraw(target, error));
    }
  } catch (error) {
    throw isRefusal(error, "outdated") ? new Conflict() : error;
  }
  return target;
}

/** @param {string} name @param {PolicyTable} body @param {Record<string, string>} headers @returns {Promise<unknown>} */
function store(name, body, headers) {
  return call("PUT", path`/policies/${name}`, { body, headers, readsLog: true });
}

/** Deletes a new policy that its topic did not take. @param {string} name @param {unknown} error @returns {Promise<never>} */
async function withdraw(name, error) {
  // If this fails too, the Policies page can delete it.
  if (!(error instanceof Silence)) await call("DELETE", path`/policies/${name}`).catch(() => {});
  throw error;
}

/** @param {Topic[]} topics @returns {string} */
function names(topics) {
  return topics.map((it) => it.name).join(", ");
}
