// A key, a value or a header's value: text, binary ({base64}), or null. Any of them may be huge.
// `decoded` is what its schema makes of it, if it has one.

import { h } from "./dom.js";
import { bytes, count, indented, visible } from "./format.js";
import { patchChildren } from "./patch.js";
import { badge, button, notice, quiet } from "./widgets.js";

const CELL_CHARS = 1000;
const SHOWN_CHARS = 20_000;
const SHOWN_BYTES = 2048;
const MORE_TIMES = 8;
const LINE_BYTES = 16;
const DOWNLOAD_KEPT_MS = 60_000;
export const SCHEMA_TYPES = { AVRO: "Avro", PROTOBUF: "Protobuf", JSON: "JSON Schema" };

export function preview({ data, decoded }) {
  if (decoded?.text) return h("code", {}, visible(decoded.text));
  if (data === null || data === "") return quiet(data === null ? "null" : "empty");
  const mark = decoded ? badge("not decoded", "warn") : typeof data !== "string" && badge("binary", "quiet");
  return h("span", {}, mark && [mark, " "], h("code", {}, typeof data === "string" ? visible(data) : hex(binary(data, LINE_BYTES * 2))));
}

export function inCell(data, fileName) {
  return typeof data === "string" && data.length <= CELL_CHARS ? preview({ data }) : inFull(data, fileName);
}

export function inFull(data, fileName, decoded) {
  if (data === null || data === "") return preview({ data });
  const element = h("div", { "data-own": true });
  let [asStored, times] = [!decoded?.text, 1];

  function redraw(change) {
    return () => (change(), draw());
  }

  function draw() {
    const { text, cut } = excerpt(asStored ? data : decoded.text, times);
    const flip = decoded?.text && button(asStored ? "Show decoded" : "Show as stored", redraw(() => (asStored = !asStored)), { key: "flip" });
    patchChildren(
      element,
      decoded?.problem && notice(`${decoded.text ? "Take care" : "It cannot be decoded"}: ${decoded.problem}.`, "warn"),
      h(asStored && data.base64 ? "pre.dump" : "pre", {}, asStored ? text : indented(text)),
      h(
        "div.controls",
        {},
        flip,
        button(`Download ${bytes(sizeOf(data))}`, () => download(data, fileName)),
        cut && [button("Show more", redraw(() => (times *= MORE_TIMES))), quiet(`The first ${cut} are shown.`)],
        !asStored && quiet(`${SCHEMA_TYPES[decoded.type]}, schema id ${decoded.schema_id}`),
      ),
    );
  }

  draw();
  return element;
}

function excerpt(data, times) {
  const [chars, size] = [SHOWN_CHARS * times, SHOWN_BYTES * times];
  if (typeof data !== "string") return { text: dump(binary(data, size)), cut: sizeOf(data) > size && bytes(size) };
  return { text: visible(data.slice(0, chars)), cut: data.length > chars && `${count(chars)} characters` };
}

function sizeOf(data) {
  if (typeof data === "string") return new Blob([data]).size;
  return Math.floor((data.base64.length * 3) / 4) - data.base64.slice(-2).replace(/[^=]/g, "").length;
}

function binary({ base64 }, bytesMax = Infinity) {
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
  const content = typeof data === "string" ? data : binary(data);
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_KEPT_MS);
}
