// The fields of forms, and what is read from them.

import { h } from "./dom.js";
import { time } from "./format.js";

export const field = (label, control) => h("label", {}, h("span", {}, label), control);
export const textInput = (more) => h("input", { autocomplete: "off", spellcheck: "false", ...more });
export const textArea = (more) => h("textarea", { rows: 3, spellcheck: "false", ...more });
export const numberInput = (more) => h("input", { type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, ...more });
export const numberIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);

/** `options` maps each value to its text. */
export function choice(options, chosen, more) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", more, Object.entries(options).map(option));
}

export function timeInput(ms, more) {
  return h("input", { type: "datetime-local", step: 1, value: ms && time(Number(ms)).slice(0, 19), ...more });
}

export function timeIn(input) {
  return input.value ? Math.max(new Date(input.value).getTime(), 0) : undefined;
}

/** Of a text with NAME=VALUE on each line. */
export function pairsIn(area) {
  const lines = area.value.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const cut = line.indexOf("=");
    if (cut < 0) throw new Error(`the line "${line.slice(0, 100)}" is not NAME=VALUE`);
    return [line.slice(0, cut).trim(), line.slice(cut + 1)];
  });
}
