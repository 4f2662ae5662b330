// The record browser. Its place is in the address, so a record can be linked to.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, time, visible } from "./format.js";
import { live } from "./live.js";
import { inFull, preview, sizeOf } from "./values.js";
import { address, button, empty, footer, heading, link, table } from "./widgets.js";

const PAGE_RECORDS = 25;
const HEADERS_MAX = 100;
const NAME_CHARS_MAX = 200;

export function recordsPage(query, session) {
  const { namespace = session.namespace, topic = "", partition = "0", offset, time_ms } = query;
  const source = path`v1/topics/${topic}/partitions/${partition}`;

  function go(place) {
    const target = address("records", { namespace, topic, partition, ...place });
    if (target === location.hash) list.refresh();
    else location.hash = target;
  }

  async function load() {
    const range = await get(`${source}/offsets`, { namespace, time_ms });
    const newest = Math.max(range.start, range.stable - PAGE_RECORDS);
    const wanted = time_ms ? (range.at_time ?? range.stable) : Number(offset ?? newest);
    if (!Number.isSafeInteger(wanted)) throw new Error(`${offset} is not an offset`);
    const from = Math.min(Math.max(wanted, range.start), range.stable);
    const page = await get(`${source}/records`, { namespace, offset: from, limit: PAGE_RECORDS });
    return { ...page, from, start: range.start };
  }

  function render({ records, from, start, next_offset, end_offset }) {
    const titles = ["Offset", "Time", "Key", "Value"].map((title) => h("span", {}, title));
    const head = h("div.record-row", {}, titles, h("span.number", {}, "Size"));
    const rows = h("div.scroll", {}, head, records.map((each) => row(topic, each)));
    const nothing = start === end_offset ? "This partition has no records." : "There are no records here.";
    const ends = footer(
      start < end_offset ? `The partition has offsets ${count(start)} to ${count(end_offset - 1)}.` : "",
      button("Oldest", () => go({ offset: start }), from <= start),
      button("Older", () => go({ offset: Math.max(start, from - PAGE_RECORDS) }), from <= start),
      button("Newer", () => go({ offset: next_offset }), next_offset >= end_offset),
      button("Newest", () => go({})),
    );
    return h("div", {}, records.length ? rows : empty(nothing), ends);
  }

  const list = live(load, render, { repeat: false });
  return [
    heading(link(namespace, "topics", { namespace }), link(topic, "topic", { namespace, topic }), "Records"),
    placeForm({ partition, offset, time_ms }, go),
    h("section.card", {}, list),
  ];
}

function placeForm({ partition, offset, time_ms }, go) {
  const number = h("input", { type: "number", min: 0, max: 9999, required: true, value: partition });
  // Typing in one of these two empties the other.
  const at = h("input", { type: "number", min: 0, value: offset, input: () => (when.value = "") });
  const value = time_ms && time(Number(time_ms)).slice(0, 19);
  const when = h("input", { type: "datetime-local", step: 1, value, input: () => (at.value = "") });

  function submit(event) {
    event.preventDefault();
    const ms = when.value && Math.max(new Date(when.value).getTime(), 0);
    go({ partition: number.value, offset: at.value, time_ms: ms });
  }

  return h(
    "form.controls",
    { submit },
    h("label", {}, "Partition", number),
    h("label", {}, "From offset", at),
    h("label", {}, "or from time", when),
    h("button.primary", {}, "Show"),
  );
}

/** The body is built when it is first opened. */
function row(topic, record) {
  const { offset, timestamp_ms, key, value } = record;
  const summary = h(
    "summary.record-row",
    {},
    h("span", {}, count(offset)),
    h("span.quiet", {}, time(timestamp_ms)),
    preview(key),
    preview(value),
    h("span.number.quiet", {}, bytes(sizeOf(key) + sizeOf(value))),
  );
  const details = h("details.record", {}, summary);
  details.addEventListener("toggle", () => details.append(body(topic, record)), { once: true });
  return details;
}

function body(topic, { partition, offset, key, value, headers }) {
  const name = `${topic}-${partition}-${offset}`;
  const columns = {
    Name: (header) => h("code", {}, visible(header.key.slice(0, NAME_CHARS_MAX))),
    Value: (header) => preview(header.value),
  };
  const cut = headers.length > HEADERS_MAX && footer(`The first ${HEADERS_MAX} of ${count(headers.length)} are shown.`);
  return h(
    "div.record-body",
    {},
    [h("h3", {}, "Key"), inFull(key, `${name}.key`)],
    [h("h3", {}, "Value"), inFull(value, `${name}.value`)],
    headers.length > 0 && [h("h3", {}, "Headers"), table(columns, headers.slice(0, HEADERS_MAX)), cut],
  );
}
