/** The broker's messages name commands. Where the console can do the same, it names its own page or button. */

/** @type {[RegExp, string][]} */
const REMEDIES = [
  [/see what would go with `weir clean --dry-run`, and approve it with `weir clean`/, "review and approve it"],
  [/(see why with|with) `weir clean --dry-run`/, "see why on the topic's Cleaning tab"],
  [/run `weir clean`/, "choose Clean now"],
  [/go with `weir undo --discard`/, "go if you make the last change final"],
  [/`weir cluster status`/, "the Cluster page"],
  [/`weir topic list`/, "the Topics page"],
  [/`weir topic describe`/, "the topic's page"],
  [/`weir hold list`/, "its Holds and erasures"],
  [/`weir policy test`/, "the topic's Policy tab"],
  [/`weir schema list`/, "the Schemas page"],
  [/`weir erase`/, "an erasure"],
  [/`weir (explain[^`]*|consume|table)`/, "the Records tab"],
];

/** @param {string} message @returns {string} */
export function forConsole(message) {
  return REMEDIES.reduce((said, [command, instead]) => said.replace(command, instead), message);
}
