/** A topic's settings. A change is tried in a dry run before it is made. */

/** @import {Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
import { call, dryRun, isRefusal, isUnreadable, path } from "../api.js";
import { fill, h, hint, notice, row, section, stack, table, text } from "../parts/dom.js";
import { bytes, duration } from "../parts/format.js";
import { action, changed, confirmed, done } from "../parts/work.js";
import { may } from "../user.js";
import { comparison } from "./report.js";

/** These are listed first, with any that the topic sets itself. */
const COMMON = [
  "cleanup.policy",
  "retention.ms",
  "retention.bytes",
  "delete.retention.ms",
  "min.compaction.lag.ms",
  "max.compaction.lag.ms",
  "segment.bytes",
  "segment.ms",
  "weir.policy",
  "weir.cleaner.mode",
  "weir.undo.ms",
];

/** What is typed and not yet applied, by topic and setting. @type {Map<string, Record<string, string>>} */
const drafts = new Map();

/** @param {Visit} _ @param {Topic} topic @returns {Child} */
export function settingsTab(_, topic) {
  const mayChange = may("admin", topic.name);
  const draft = drafts.get(topic.name) ?? {};
  drafts.set(topic.name, draft);
  /** @type {Record<string, string>} */
  const own = {
    ...topic.config,
    partitions: String(topic.partitions),
    replication_factor: String(topic.replication_factor),
  };

  /** @type {(name: string) => {cells: Child[]}} */
  const describe = (name) => {
    const isFixed = topic.set_by_file?.includes(name);
    const input = h("input", { ariaLabel: name, value: draft[name] ?? own[name] ?? "", placeholder: "not set" });
    input.oninput = () => (draft[name] = input.value.trim());
    const source = isFixed
      ? "set by the file"
      : name in topic.patterns && !(name in own) && `from ${topic.patterns[name]}`;
    const effective = [inWords(name, topic.effective_config[name] ?? own[name] ?? ""), source && hint(text(source))];
    return { cells: [text(name), effective, mayChange && !isFixed ? input : text(own[name] ?? "")] };
  };
  /** @type {(names: string[]) => Child} */
  const list = (names) => table(["Setting", "In effect", "The topic's own"], names.map(describe));
  const first = [
    ...new Set(["partitions", "replication_factor", ...COMMON, ...Object.keys(own), ...Object.keys(draft)]),
  ];
  const others = Object.keys(topic.effective_config).filter((name) => !first.includes(name));

  const outcome = stack();
  const onsubmit = action(outcome, async () => {
    const edits = Object.entries(draft).filter(([name, value]) => value !== (own[name] ?? ""));
    if (!edits.length) return fill(outcome, hint("Nothing has been changed."));
    if (!(await changeSettings(topic, Object.fromEntries(edits.map(([name, value]) => [name, value || null]))))) return;
    drafts.delete(topic.name);
    done("The settings are changed.");
  });
  const controls = mayChange && [
    hint("Sizes and times take units, as in 64MiB or 7d. An empty field leaves the setting to its default."),
    row(h("button", { className: "main" }, "Preview…")),
    outcome,
  ];
  const rest = h("details", {}, h("summary", {}, "Other settings"), list(others));
  return section("Settings", h("form", { className: "stack settings", onsubmit }, list(first), rest, controls));
}

/** @param {string} name @param {string} value @returns {Child} */
function inWords(name, value) {
  const number = Number(value);
  const unit = name.endsWith(".ms") ? duration : name.endsWith(".bytes") ? bytes : null;
  if (!unit || !/^-?\d+$/.test(value) || number < -1) return text(value || "none");
  return number === -1 || !Number.isSafeInteger(number) ? "no limit" : unit(number);
}

/**
 * Shows what the `edits` would remove, and makes them if the user agrees. Null resets a setting.
 * @param {Topic} topic @param {Record<string, string | null>} edits @returns {Promise<boolean>}
 */
export async function changeSettings(topic, edits) {
  const { partitions, replication_factor: replicas, ...config } = edits;
  if ([partitions, replicas].some((it) => it !== undefined && !/^\d+$/.test(it ?? ""))) {
    throw new Error("partitions and replication_factor have to be whole numbers");
  }
  // A topic that cannot be cleaned just now may need this very change.
  const [current, edited] = await Promise.all([
    dryRun(topic.name).catch((error) => error),
    dryRun(topic.name, { config }).catch((error) =>
      isUnreadable(error) || isRefusal(error, "invalid_policy") ? error : Promise.reject(error),
    ),
  ]);
  const report = edited instanceof Error ? undefined : edited;
  const rows = Object.entries(edits).map(([name, value]) => ({
    cells: [text(name), value === null ? "its default" : text(value || "none")],
  }));

  const details = [
    table(["Setting", "Becomes"], rows),
    comparison(topic.name, [
      ["Now", current],
      ["After the change", edited],
    ]),
    partitions &&
      notice("Partitions cannot be taken away again, and many keys will go to another partition than before."),
    "weir.undo.ms" in config &&
      topic.undo &&
      notice(
        "This also moves the deadline of the change that can now be undone. With 0, that change is final at once.",
      ),
    h(
      "p",
      {},
      report?.needs_approval
        ? "The topic then waits for approval of its policy."
        : "The cleaner goes by this at once, with no further approval, unless the topic is paused or blocked.",
    ),
  ];
  if (!(await confirmed(`Change ${topic.name}?`, "Change", details))) return false;
  const counts = { partitions: partitions && Number(partitions), replication_factor: replicas && Number(replicas) };
  const body = { ...counts, config, if_config: topic.config, if_policy_revision: report?.policy_revision };
  await call("PATCH", path`/topics/${topic.name}`, { body, readsLog: true })
    .finally(changed)
    .catch((error) => {
      if (!isRefusal(error, "outdated")) throw error;
      done(
        notice(
          "Nothing was changed, since someone else has changed this topic. This page now shows their settings, and keeps what you typed.",
        ),
      );
      throw error;
    });
  return true;
}
