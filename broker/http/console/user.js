/** What the user may do. A page offers nothing else. */

import { get } from "./api.js";

/** @typedef {"read" | "write" | "admin"} Right */
/** @typedef {Record<Right, string[]> & {name: string | null, broker: boolean, metrics: boolean}} User */

/** @type {User} */
export let user = { name: null, read: [], write: [], admin: [], broker: false, metrics: false };

/** @returns {Promise<void>} */
export async function loadUser() {
  user = await get("/user");
}

/** @param {Right} right @param {string} topic @returns {boolean} */
export function may(right, topic) {
  // A pattern has only letters, digits, dots, dashes, underscores and stars.
  return user[right].some((it) => new RegExp(`^${it.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(topic));
}

/** Whether the user has one of `rights` on any topic. @param {...Right} rights @returns {boolean} */
export function maySomewhere(...rights) {
  return rights.some((right) => user[right].length > 0);
}
