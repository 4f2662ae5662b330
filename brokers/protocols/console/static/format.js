// Numbers, times and users' text as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;
const JSON_PARTS = /"[^"\\]*(?:\\.[^"\\]*)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;
const INDENTS_MAX = 20;

export const count = (number) => (number == null ? "–" : number.toLocaleString("en"));
export const compact = (number) => COMPACT.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const byteRate = (number) => `${bytes(number)}/s`;
export const recordRate = (number) => `${compact(number)}/s`;
export const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

export function bytes(number) {
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), UNITS.length - 1);
  const scaled = number / 1024 ** power;
  return `${+scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${UNITS[power]}`;
}

/** In the browser's time zone. An address may carry a time that no calendar has. */
export function time(ms) {
  if (ms == null) return "–";
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  if (!(local.getUTCFullYear() >= 0 && local.getUTCFullYear() <= 9999)) return `${ms} ms`;
  return local.toISOString().slice(0, 23).replace("T", " ");
}

export const clock = (ms) => time(ms).slice(11, 19);

/** JSON, or its beginning, with a line for each member. Parsing it would round large numbers. */
export function indented(json) {
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(Math.min(Math.max((depth += change), 0), INDENTS_MAX))}`;
  return json.replace(JSON_PARTS, (part) => {
    if (part === "{" || part === "[") return part + newLine(1);
    if (part === "}" || part === "]") return newLine(-1) + part;
    if (part === ",") return part + newLine(0);
    return part === ":" ? ": " : part.trim() && part;
  });
}

/** Characters that hide text, or reverse it, are spelt out. */
export function visible(text) {
  return text.replace(INVISIBLE, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
