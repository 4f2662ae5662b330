// A partition's offsets as two lanes: the files in S3, and the segments on bookies.
// They overlap, since a segment stays on the bookies for a while after its offload.

import { axis } from "./chart.js";
import { h } from "./dom.js";
import { bytes, count, counted, sum } from "./format.js";
import { legend, quiet } from "./widgets.js";

export function tierLegend() {
  return legend(["cold", "in S3"], ["sealed", "sealed on bookies"], ["open", "open"], ["sealed.short", "short of a copy"]);
}

export function partitionPicture(partition, name) {
  const { owner, owner_problem, start_offset, end_offset } = partition;
  const who = h(
    "div",
    {},
    name,
    h("small.quiet", { title: "The broker that owns it" }, owner ? `on ${owner}` : "idle"),
    owner_problem && h("small.bad", {}, owner_problem),
  );
  const bare = end_offset === start_offset && !partition.segments.length;
  const nothing = quiet(end_offset ? `No records are left. The next offset is ${count(end_offset)}.` : "No records yet.");
  return h("div.partition", {}, who, bare ? nothing : lanes(partition));
}

function lanes(partition) {
  const { start_offset, end_offset, files, segments, bucket_problem } = partition;
  const span = Math.max(end_offset - start_offset, 1);

  function piece(kind, range, what) {
    const first = Math.max(range.first_offset, start_offset);
    if (range.end_offset <= start_offset && !range.open) return null;
    const style = {
      right: `${((end_offset - range.end_offset) / span) * 100}%`,
      width: `${((range.end_offset - first) / span) * 100}%`,
    };
    const offsets = range.end_offset > first ? `offsets ${count(first)} to ${count(range.end_offset - 1)}` : "empty";
    return h(`div.piece.${kind}`, { style, role: "img", title: `${what}: ${offsets}` });
  }

  const file = (each) => piece("cold", each, `${counted(each.count, "file")} of ${bytes(each.size_bytes)}`);
  const evicted = { first_offset: start_offset, end_offset: partition.hot_offset };
  const cold = bucket_problem ? piece("cold.unlisted", evicted, "Only in S3") : files.map(file);

  function segment(each) {
    const kind = (each.open ? "open" : "sealed") + (each.good_copies < each.copies ? ".short" : "");
    const what = each.open ? "Open segment" : `Sealed segment of ${bytes(each.size_bytes)}`;
    return piece(kind, each, `${what}, ${each.good_copies} of ${each.copies} copies`);
  }

  const sealed = segments.filter((each) => !each.open);
  const size = (items) => bytes(sum(items, (each) => each.size_bytes));
  const inFiles = files.length ? `${size(files)} in ${counted(sum(files, (each) => each.count), "file")}` : "nothing";
  const inSegments = [sealed.length > 0 && `${size(sealed)} sealed`, sealed.length < segments.length && "1 open"];
  return h(
    "div.lanes",
    {},
    [h("span", {}, "S3"), h("div.lane", {}, cold), h("span", {}, bucket_problem ? "unknown" : inFiles)],
    [h("span", {}, "Bookies"), h("div.lane", {}, segments.map(segment))],
    h("span", {}, inSegments.filter(Boolean).join(", ") || "nothing"),
    axis("x", [count(start_offset), count(end_offset)]),
  );
}
