// A list of records, each of which opens. The one that was opened last is in the address.

import { here, remember } from "./address.js";
import { get, path } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, time } from "./format.js";
import { live } from "./live.js";
import { patchChildren } from "./patch.js";
import { longTable } from "./table.js";
import { inCell, inFull, preview } from "./values.js";
import { link } from "./widgets.js";

const KEY_CHARS_MAX = 2048;

export function recordList(facts, rows, opened, { partitions = false } = {}) {
  const titles = [partitions ? "Partition: offset" : "Offset", "Time", "Key", "Value"];
  const head = h("div.record-row", {}, titles.map((title) => h("span", {}, title)), h("span.number", {}, "Size"));
  return h("div.records", {}, head, rows.map((row) => record(facts, row, opened, partitions)));
}

function record({ namespace, topic }, row, opened, partitions) {
  const { partition, offset } = row;
  const id = `${partition}:${offset}`;
  const load = () => get(path`console/data/topics/${topic}/partitions/${partition}/record`, { namespace, offset });

  function click() {
    if (!details.open) opened?.();
    if (!details.open || here().query.open === id) remember({ open: details.open ? null : id });
  }

  function toggle() {
    if (details.children.length > 1) return;
    details.append(live(load, (whole) => body(namespace, topic, whole), { repeat: false }));
    details.scrollIntoView({ block: "nearest" });
  }

  const summary = h(
    "summary.record-row",
    { click },
    h("span", {}, partitions && `${partition}: `, count(offset)),
    h("span.quiet", {}, time(row.timestamp_ms)),
    preview(row.key),
    preview(row.value),
    h("span.number.quiet", {}, bytes(row.size_bytes)),
  );
  const details = h("details.record", { "data-key": id, "data-own": true, open: here().query.open === id, toggle }, summary);
  return details;
}

function body(namespace, topic, { record, key, value }) {
  const name = `${topic}-${record.partition}-${record.offset}`;
  const text = record.key?.base64 ?? record.key;
  const wanted = { namespace, topic, key: text, form: record.key?.base64 ? "base64" : "text" };
  return h(
    "div.record-body",
    {},
    h("h3", {}, "Key ", text !== null && text.length <= KEY_CHARS_MAX && link("(its history)", "history", wanted)),
    inFull(record.key, `${name}.key`, key),
    h("h3", {}, "Value"),
    inFull(record.value, `${name}.value`, value),
    record.headers.length > 0 && [h("h3", {}, "Headers"), headerTable(record.headers, `${name}.header`)],
  );
}

function headerTable(headers, fileName) {
  const element = h("div");
  const columns = { Name: (header) => inCell(header.key, fileName), Value: (header) => inCell(header.value, fileName) };
  const draw = () => patchChildren(element, table(columns, headers));
  const table = longTable(draw);
  draw();
  return element;
}
