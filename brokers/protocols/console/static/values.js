// A key, a value or a header's value: text, binary ({base64}), or null. Any of them may be huge.

import { h } from "./dom.js";
import { bytes, count, visible } from "./format.js";
import { badge, button, quiet } from "./widgets.js";

const PREVIEW_CHARS = 200;
const SHOWN_CHARS = 20_000;
const SHOWN_BYTES = 2048;
const LINE_BYTES = 16;
const DOWNLOAD_KEPT_MS = 60_000;

export function sizeOf(data) {
  if (data === null) return 0;
  if (typeof data === "string") return new Blob([data]).size;
  return Math.floor((data.base64.length * 3) / 4) - data.base64.slice(-2).replace(/[^=]/g, "").length;
}

export function preview(data) {
  if (data === null || data === "") return quiet(data === null ? "null" : "empty");
  if (typeof data === "string") return h("code", {}, visible(data.slice(0, PREVIEW_CHARS)));
  return h("span", {}, badge("binary", "quiet"), " ", h("code", {}, hex(decoded(data, LINE_BYTES * 2))));
}

export function inFull(data, fileName) {
  if (data === null || data === "") return preview(data);
  const isText = typeof data === "string";
  const cut = isText
    ? data.length > SHOWN_CHARS && `The first ${count(SHOWN_CHARS)} characters are shown.`
    : sizeOf(data) > SHOWN_BYTES && `The first ${bytes(SHOWN_BYTES)} are shown.`;
  return [
    h("pre", {}, isText ? visible(data.slice(0, SHOWN_CHARS)) : dump(decoded(data, SHOWN_BYTES))),
    h("div.controls", {}, button(`Download ${bytes(sizeOf(data))}`, () => download(data, fileName)), cut && quiet(cut)),
  ];
}

function decoded({ base64 }, bytesMax = Infinity) {
  const chars = atob(base64.slice(0, Math.ceil(bytesMax / 3) * 4)).slice(0, bytesMax);
  return new Uint8Array(chars.length).map((_, at) => chars.charCodeAt(at));
}

function hex(array) {
  return Array.from(array, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

function dump(array) {
  const lines = [];
  for (let at = 0; at < array.length; at += LINE_BYTES) {
    const line = array.subarray(at, at + LINE_BYTES);
    const letters = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(line).padEnd(LINE_BYTES * 3)} ${letters}`);
  }
  return lines.join("\n");
}

/** With this type a browser saves the bytes, and never renders them. */
function download(data, fileName) {
  const content = typeof data === "string" ? data : decoded(data);
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_KEPT_MS);
}
