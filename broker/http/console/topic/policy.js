/** Changing a topic's policy: edit it, see a dry run beside the current one, and only then apply it. */

/** @import {StoredPolicy, Topic} from "../api.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child} from "../parts/dom.js" */
/** @import {Basis, Change} from "./apply.js" */
/** @import {Typed} from "./editor.js" */
/** @import {Recipe} from "./recipes.js" */
import { call, dryRun, get, isRefusal } from "../api.js";
import {
  button,
  fill,
  h,
  hint,
  labelled,
  link,
  listing,
  notice,
  problem,
  row,
  section,
  stack,
  statusArea,
} from "../parts/dom.js";
import { action, changed, confirmed, done } from "../parts/work.js";
import { asToml, policyLink } from "../policies.js";
import { apply, Conflict, freeName, readCurrent } from "./apply.js";
import { cleanupFields } from "./cleanup.js";
import { editor, policyOf, typedOf } from "./editor.js";
import { starter } from "./recipes.js";
import { comparison } from "./report.js";
import { samples } from "./samples.js";
import { changeSettings } from "./settings.js";

/**
 
 * @typedef {{name: string, cleanup: Record<string, string>, typed: Typed, basis: Basis}} Draft
 */

/** The samples follow once the typing has paused this long. */
const PAUSE_MILLIS = 300;

/** The edits that have not been applied, by topic. @type {Map<string, Draft>} */
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

/** @param {Visit} visit @param {Topic} topic @returns {Promise<Child>} */
export async function policyTab({ name, signal }, topic) {
  /** @type {[{policies: StoredPolicy[]}, {plugins: {name: string}[]}, Recipe[]]} */
  const [{ policies }, { plugins }, recipes] = await Promise.all([
    get("/policies", signal),
    get("/plugins", signal),
    call("GET", "/recipes.json", { signal, root: "console" }),
  ]);
  const current = policies.find((it) => it.name === topic.effective_config["weir.policy"]);
  const kept = drafts.get(name);
  const basis = kept?.basis ?? { config: topic.config, policy: current };
  const isFixed = topic.set_by_file?.includes("weir.policy");

  const fields = editor([...plugins.map((it) => it.name), ...policies.map((it) => String(it.policy.plugin ?? ""))]);
  fields.write(kept?.typed ?? typedOf(current?.policy ?? {}));
  const policyName = h("input", { value: kept?.name ?? current?.name ?? freeName(name, policies), required: true });
  const cleanup = cleanupFields(topic);
  cleanup.write(kept?.cleanup ?? {});
  const result = h("div", { className: "stack", ariaLive: "polite" });
  const outcome = statusArea();
  const tried = stack();
  /** What the dry run on the page is of. @type {Omit<Change, "name"> | null} */
  let previewed = null;
  let sampling = new AbortController();
  let hasTyped = kept !== undefined;

  const read = () => ({ policy: policyOf(fields.read()), config: cleanup.changes() });
  const forgetPreview = () => {
    previewed = null;
    applyButton.disabled = true;
    fill(
      result,
      hint("Preview to see what this policy would remove, beside the current one. A preview changes nothing."),
    );
  };
  const showSamples = async () => {
    sampling.abort();
    sampling = new AbortController();
    const mine = AbortSignal.any([signal, sampling.signal]);
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLIS));
    if (mine.aborted) return;
    try {
      const isBlank = Object.values(fields.read()).every((it) => !it.trim());
      fill(tried, await samples(topic, isBlank ? null : read().policy, mine));
      fields.blame(null);
    } catch (error) {
      if (mine.aborted) return;
      const culprit = fields.blame(/** @type {Error} */ (error));
      fill(tried, !culprit && problem(error), await samples(topic, null, mine).catch(() => null));
    }
  };
  const keep = () => drafts.set(name, { name: policyName.value, cleanup: cleanup.read(), typed: fields.read(), basis });
  const edited = () => {
    keep();
    forgetPreview();
    showSamples();
  };

  /** @type {(needed: string) => Child} */
  const offerCleanup = (needed) => {
    const lacks = `This policy needs ${needed} in the topic's cleanup.policy`;
    if (cleanup.isFixed) return notice(`${lacks}, which the configuration file sets. Change it there.`);
    const value = needed === "delete" && cleanup.read()["cleanup.policy"] ? "compact,delete" : needed;
    const accept = action(outcome, () => {
      cleanup.write({ "cleanup.policy": value });
      keep();
      return preview();
    });
    return notice(`${lacks}.`, button(`Preview with ${value}`, accept));
  };
  const preview = async () => {
    forgetPreview();
    try {
      const change = read();
      const [after, before] = await Promise.all([
        dryRun(name, change, signal),
        dryRun(name, {}, signal).catch((error) => error),
      ]);
      if (JSON.stringify(change) !== JSON.stringify(read())) return;
      const toPaste = isFixed && [
        hint("To use it, put this in the file, and reload:"),
        listing(asToml(current?.name ?? name, change.policy)),
      ];
      fill(
        result,
        comparison(name, [
          ["Current", before],
          ["Edited", after],
        ]),
        toPaste,
      );
      previewed = { ...change, needsApproval: after.needs_approval };
      applyButton.disabled = false;
    } catch (error) {
      const needed =
        isRefusal(error, "invalid_policy") && /needs cleanup.policy to have "(\w+)"/.exec(error.message)?.[1];
      if (needed) return fill(result, offerCleanup(needed));
      const culprit = fields.blame(/** @type {Error} */ (error));
      if (!culprit) throw error;
      culprit.focus();
    }
  };
  const applyPreviewed = async () => {
    try {
      const stored =
        previewed && (await apply(name, { ...previewed, name: policyName.value.trim() }, basis).finally(changed));
      if (!stored) return;
      drafts.delete(name);
      done(`Applied the policy ${stored}.`);
    } catch (error) {
      if (!(error instanceof Conflict)) throw error;
      keep();
      forgetPreview();
      fill(outcome, await conflict(name));
    }
  };

  const applyButton = h(
    "button",
    { type: "button", hidden: isFixed, onclick: action(outcome, applyPreviewed) },
    "Apply",
  );
  const startFrom = starter(
    recipes,
    policies.filter((it) => it !== current),
    async ({ policy, config = {}, storedAs }) => {
      if (
        hasTyped &&
        !(await confirmed("Replace your edit?", "Replace", h("p", {}, "What you have typed is not kept.")))
      )
        return false;
      hasTyped = false;
      fields.write(typedOf(policy));
      cleanup.write(config);
      if (storedAs) policyName.value = storedAs;
      edited();
      return true;
    },
  );
  const form = h(
    "form",
    { className: "fields", id: "policy", onsubmit: action(outcome, preview) },
    row(!isFixed && labelled("Name", policyName), cleanup.element),
    fields.element,
  );
  form.oninput = (event) => {
    if (event.target === policyName) return keep();
    hasTyped = true;
    edited();
  };
  const previewButton = h("button", { className: "main" }, "Preview");
  previewButton.setAttribute("form", form.id);
  forgetPreview();
  showSamples();
  return h(
    "div",
    { className: "split" },
    section("Policy", about(topic, current), kept && draftNotice(name), startFrom, form),
    stack(section("Dry run", row(previewButton, applyButton), outcome, result), section("Sample records", tried)),
  );
}

/** @param {Topic} topic @param {StoredPolicy | undefined} current @returns {Child} */
function about(topic, current) {
  if (!current)
    return hint(
      "This topic has no policy, and goes by Kafka's rules. Each field takes a CEL expression, such as value.id.",
    );
  const revisions = link(policyLink(current.name), "Compare revisions");
  if (topic.set_by_file?.includes("weir.policy")) {
    return [
      notice("The configuration file gives this topic its policy. You can try a change here, and then make it there."),
      revisions,
    ];
  }
  const outcome = stack();
  const takeOff = action(outcome, async () => {
    if (await changeSettings(topic, { "weir.policy": "" })) done("The topic has no policy now.");
  });
  return [h("div", { className: "row title" }, revisions, button("Take off this topic…", takeOff)), outcome];
}

/** @param {string} topic @returns {Child} */
function draftNotice(topic) {
  const discard = () => {
    drafts.delete(topic);
    done("Your edit is discarded.");
  };
  return h(
    "div",
    { className: "notice calm" },
    "This is your edit, which has not been applied.",
    button("Discard", discard),
  );
}

/** Shows what the other person made, and lets the edit go on from there. @param {string} name @returns {Promise<Child>} */
async function conflict(name) {
  const { topic, own: policy } = await readCurrent(name);
  const goOn = () => {
    const draft = drafts.get(name);
    if (draft) drafts.set(name, { ...draft, basis: { config: topic.config, policy } });
    done("Preview your edit again. Applying it replaces the other change.");
  };
  return [
    problem("Your edit was not applied, since someone else has changed this topic or its policy."),
    policy ? [hint("Its policy is now:"), listing(asToml(policy.name, policy.policy))] : hint("It has no policy now."),
    row(button("Go on with my edit", goOn)),
  ];
}
