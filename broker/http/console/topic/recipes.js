/** Offers the cookbook's recipes and the stored policies, for an edit to start from. */

/** @import {PolicyTable, StoredPolicy} from "../api.js" */
/** @import {Child} from "../parts/dom.js" */
import { fill, h, hint, labelled, stack } from "../parts/dom.js";

/** @typedef {{name: string, about: string, policy: PolicyTable, config: Record<string, string>}} Recipe */
/** @typedef {{policy: PolicyTable, config?: Record<string, string>, storedAs?: string}} Start */

/**
 * @param {Recipe[]} recipes @param {StoredPolicy[]} policies
 * @param {(start: Start) => Promise<boolean>} choose Says whether the editor took it. @returns {Child}
 */
export function starter(recipes, policies, choose) {
  /** @type {(label: string, options: [string, string][]) => Child} */
  const group = (label, options) =>
    options.length > 0 &&
    h(
      "optgroup",
      { label },
      options.map(([value, words]) => h("option", { value }, words)),
    );
  const chooser = h(
    "select",
    {},
    h("option", { value: "" }, "Choose…"),
    group(
      "Recipes",
      recipes.map((it) => [`recipe ${it.name}`, it.about.split(".")[0] ?? it.name]),
    ),
    group(
      "Stored policies",
      policies.map((it) => [`policy ${it.name}`, it.name]),
    ),
  );
  const note = stack();
  chooser.onchange = async () => {
    const recipe = recipes.find((it) => chooser.value === `recipe ${it.name}`);
    const stored = policies.find((it) => chooser.value === `policy ${it.name}`);
    const start = recipe ?? (stored && { policy: stored.policy, storedAs: stored.name });
    const isTaken = start !== undefined && (await choose(start));
    if (!isTaken) chooser.value = "";
    fill(note, isTaken && recipe && about(recipe));
  };
  return [labelled("Start from", chooser), note];
}

/** @param {Recipe} recipe @returns {Child} */
function about({ about, config }) {
  const words = about.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
  const others = Object.entries(config).filter(
    ([name]) => !["weir.policy", "cleanup.policy", "retention.ms"].includes(name),
  );
  const list = others.map(([name, value]) => `${name} = ${value}`).join(", ");
  return hint(words, others.length > 0 && ` The recipe also has ${list}, which you can set under Settings.`);
}
