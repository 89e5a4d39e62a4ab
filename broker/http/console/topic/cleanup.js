/** The two settings that have to suit a policy, and so are edited with it. */

/** @import {Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { h, labelled, select } from "../parts/dom.js";

const POLICY = "cleanup.policy";
const RETENTION = "retention.ms";

/**
 * `changes` are the settings to give the topic. One that has a policy may not leave these to their defaults.
 * @param {Topic} topic
 * @returns {{element: Child, isFixed: boolean, read: () => Record<string, string>,
 *   write: (settings: Record<string, string>) => void, changes: () => Record<string, string>}}
 */
export function cleanupFields({ config, patterns, set_by_file: fixed, effective_config: effective }) {
  const now = effective[POLICY] ?? "";
  /** @type {(name: string) => boolean} */
  const isStated = (name) => name in config || name in patterns;
  const cleanup = select(
    [...new Set([now, "delete", "compact", "compact,delete"])].map((it) => [it, it || "none"]),
    now,
  );
  // A topic that had no retention does not get the default's.
  const hasRetention = now.includes("delete") || isStated(RETENTION);
  const retention = h("input", { value: (hasRetention && effective[RETENTION]) || "-1", size: 12 });
  const retentionField = labelled(RETENTION, retention);
  const fields = Object.entries({ [POLICY]: cleanup, [RETENTION]: retention });
  for (const [name, field] of fields) field.disabled = fixed?.includes(name) ?? false;

  const showRetention = () => (retentionField.hidden = !cleanup.value.includes("delete"));
  cleanup.onchange = showRetention;
  showRetention();
  const read = () => Object.fromEntries(fields.map(([name, field]) => [name, field.value.trim()]));
  /** @type {(settings: Record<string, string>) => void} */
  const write = (settings) => {
    for (const [name, field] of fields.filter(([, it]) => !it.disabled)) field.value = settings[name] ?? field.value;
    showRetention();
  };
  const changes = () => {
    const needed = Object.entries(read()).filter(([name]) => name === POLICY || cleanup.value.includes("delete"));
    return Object.fromEntries(needed.filter(([name, value]) => value !== effective[name] || !isStated(name)));
  };
  return { element: [labelled(POLICY, cleanup), retentionField], isFixed: cleanup.disabled, read, write, changes };
}
