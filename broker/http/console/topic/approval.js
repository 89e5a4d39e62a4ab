/** Shows what a pass would remove, and then runs it, which approves the policy. */

/** @import {Report, Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { call, dryRun, get, path } from "../api.js";
import { h, listing } from "../parts/dom.js";
import { bytes, count, duration, sum, time } from "../parts/format.js";
import { changed, confirmed, done } from "../parts/work.js";
import { asToml } from "../policies.js";
import { user } from "../user.js";
import { comparison } from "./report.js";

/** @param {string} name @returns {Promise<void>} */
export async function reviewAndClean(name) {
  const preview = await dryRun(name);
  // These are read later, so the basis refuses the pass if they are not what the dry run went by.
  /** @type {Topic} */
  const topic = await get(path`/topics/${name}`);
  const details = [
    await policyOf(topic),
    comparison(name, [["Dry run", preview]]),
    h(
      "p",
      {},
      "Records that arrive after this dry run count too, so more may go. The cleaner then goes on by these rules.",
    ),
    h("p", {}, wayBack(topic)),
  ];
  if (!(await confirmed(`Clean ${name}?`, "Approve and clean", details))) return;
  const body = { basis: preview.basis };
  /** @type {Report} */
  const report = await call("POST", path`/topics/${name}/clean`, { body, readsLog: true }).finally(changed);
  const removed = count(sum(Object.values(report.removed)));
  done(`Cleaned: ${removed} removed, and the log is ${bytes(report.bytes_before - report.bytes_after)} smaller.`);
}

/** @param {Topic} topic @returns {Promise<Child>} */
async function policyOf(topic) {
  const name = topic.effective_config["weir.policy"];
  if (!name) return h("p", {}, "The topic has no policy, and goes by Kafka's rules.");
  if (!user.broker) return h("p", {}, `Its policy is ${name}, whose text only an admin of all topics may read.`);
  return listing(asToml(name, await get(path`/policies/${name}`)));
}

/** @param {Topic} topic @returns {string} */
function wayBack({ undo, effective_config: config }) {
  if (!undo) return "They go for good.";
  const limit = undo.until === null ? `for ${duration(Number(config["weir.undo.ms"]))}` : `until ${time(undo.until)}`;
  return `You can undo this ${limit}, unless the disk runs short.`;
}
