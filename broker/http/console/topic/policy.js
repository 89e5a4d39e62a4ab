/** Changing a topic's policy: edit it, see a dry run beside the current one, and only then apply it. */

/** @import {Topic} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Stored} from "./apply.js" */
/** @import {Table} from "./editor.js" */
/** @import {Visit} from "./page.js" */
import { call, get, path } from "../api.js";
import { fill, h, hint, labelled, section } from "../parts/dom.js";
import { action } from "../parts/work.js";
import { applied } from "./apply.js";
import { editor } from "./editor.js";
import { comparison } from "./report.js";

/** @param {Visit} visit @param {Topic} topic @returns {Promise<Child>} */
export async function policyTab({ name, signal }, topic) {
  /** @type {[{policies: Stored[]}, {plugins: {name: string}[]}]} */
  const [{ policies }, { plugins }] = await Promise.all([get("/policies", signal), get("/plugins", signal)]);
  const current = policies.find((it) => it.name === topic.effective_config["weir.policy"]);
  const fields = editor(
    current?.policy ?? {},
    plugins.map((it) => it.name),
  );
  const policyName = h("input", { value: current?.name ?? name, required: true });
  const [result, outcome] = [
    h("div", { className: "stack", ariaLive: "polite" }),
    h("div", { className: "stack", role: "status" }),
  ];
  /** What the dry run on the page is of. @type {Table | null} */
  let previewed = null;
  /** The topic's policy as this page last knew it. @type {Pick<Stored, "name" | "policy"> | undefined} */
  let known = current;

  const forget = () => {
    [previewed, applyButton.disabled] = [null, true];
    fill(
      result,
      hint("Preview to see what this policy would remove, beside the current one. A preview changes nothing."),
    );
  };
  const preview = async () => {
    forget();
    fields.blame(null);
    /** @type {(policy?: Table) => Promise<any>} */
    const dryRun = (policy) => call("POST", path`/topics/${name}/clean`, { body: { dry_run: true, policy }, signal });
    try {
      const policy = fields.read();
      const [edited, before] = await Promise.all([dryRun(policy), dryRun().catch((error) => error)]);
      if (JSON.stringify(policy) !== JSON.stringify(fields.read())) return;
      fill(
        result,
        comparison(name, [
          ["Current", before],
          ["Edited", edited],
        ]),
      );
      [previewed, applyButton.disabled] = [policy, false];
    } catch (error) {
      if (!fields.blame(/** @type {Error} */ (error))) throw error;
    }
  };
  const apply = async () => {
    const stored = previewed && (await applied(name, policyName.value, previewed, known));
    if (!stored) return;
    known = stored;
    forget();
    fill(result, "Applied.");
    scrollTo({ top: 0 });
  };

  const applyButton = h("button", { onclick: action(outcome, apply) }, "Apply");
  const form = h(
    "form",
    { className: "fields", id: "policy", onsubmit: action(outcome, preview) },
    labelled("Name", policyName),
    fields.element,
  );
  form.oninput = (event) => event.target === policyName || forget();
  const previewButton = h("button", { className: "main" }, "Preview");
  previewButton.setAttribute("form", form.id);
  forget();
  const fixed =
    current?.set_by_file &&
    h(
      "div",
      { className: "notice" },
      "The configuration file sets this policy. Change it there, or apply this under another name.",
    );
  const none =
    !current &&
    hint("This topic has no policy, and goes by Kafka's rules. Each field takes a CEL expression, such as value.id.");
  const buttons = h("div", { className: "row" }, previewButton, applyButton);
  return h(
    "div",
    { className: "split" },
    section("Policy", fixed, none, form),
    section("Dry run", buttons, outcome, result),
  );
}
