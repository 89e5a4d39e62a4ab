/** Bytes as base64 and as hex. */

const BYTES_PER_LINE = 8;

/** @param {string} words @returns {string} The base64 of their UTF-8. */
export function base64Of(words) {
  return btoa(Array.from(new TextEncoder().encode(words), (byte) => String.fromCodePoint(byte)).join(""));
}

/** @param {string} base64 @returns {Uint8Array<ArrayBuffer>} */
export function bytesOf(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

/** Each line has its position, its bytes, and those as ASCII. @param {Uint8Array} bytes @returns {string} */
export function hexDump(bytes) {
  const lines = [];
  for (let start = 0; start < bytes.length; start += BYTES_PER_LINE) {
    const line = [...bytes.subarray(start, start + BYTES_PER_LINE)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const ascii = line.map((byte) => (byte >= 32 && byte < 127 ? String.fromCodePoint(byte) : ".")).join("");
    lines.push(`${start.toString(16).padStart(5, "0")} ${hex.padEnd(3 * BYTES_PER_LINE)}${ascii}`);
  }
  return lines.join("\n");
}
