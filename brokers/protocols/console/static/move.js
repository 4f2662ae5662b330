// Moving a group or a subscription. It shows what each partition would skip or repeat, and asks.

import { get, path } from "./api.js";
import { changeDialog } from "./dialog.js";
import { h } from "./dom.js";
import { choice, field, numberIn, numberInput, textInput, timeIn, timeInput } from "./fields.js";
import { count, counted, sum } from "./format.js";
import { table } from "./table.js";
import { notice, quiet } from "./widgets.js";

const TARGETS = { start: "The oldest record", end: "The end", time: "A time", offset: "An offset" };

/**
 * `positions` gives a topic's present offsets, and `move` makes the change and gives the new ones.
 * `topics` are those to offer. With `anyTopic`, another can be typed.
 */
export function moveDialog({ namespace, name, topics, anyTopic, remark, positions, move }) {
  const topic = textInput({ required: true, value: topics[0], list: "topics" });
  const offers = h("datalist", { id: "topics" }, topics.map((value) => h("option", { value })));
  const partition = numberInput({ placeholder: "all" });
  const inputs = { time: timeInput(null, { required: true }), offset: numberInput({ required: true }) };
  const details = { time: field("Time", inputs.time), offset: field("Offset", inputs.offset) };
  const target = choice(TARGETS, "start", { change: offerDetail });

  function offerDetail() {
    for (const kind of Object.keys(inputs)) details[kind].hidden = inputs[kind].disabled = kind !== target.value;
  }

  async function plan() {
    const chosen = topic.value.trim();
    const places = { start: { offset: 0 }, end: {}, time: { time_ms: timeIn(inputs.time) }, offset: { offset: numberIn(inputs.offset) } };
    const place = { partition: numberIn(partition), ...places[target.value] };
    const later = await get(path`console/data/topics/${chosen}/places`, { namespace, ...place });
    const now = new Map((await positions(chosen)).map((each) => [each.partition, each.offset]));
    const steps = later.positions.map((each) => ({ ...each, from: now.get(each.partition) }));
    const act = async () => `${name} is moved in ${counted((await move(chosen, place)).positions.length, "partition")}.`;
    return { act, warning: [notice(`${summary(name, steps)} ${remark}`, "warn"), stepTable(steps)] };
  }

  offerDetail();
  const fields = [anyTopic && [field("Topic", topic), offers], field("Move to", target), Object.values(details), field("Partition", partition)];
  changeDialog({ title: `Move ${name}`, fields, verb: "Move", plan });
}

function summary(name, steps) {
  const known = steps.filter((step) => step.from != null);
  const skipped = sum(known, ({ from, offset }) => Math.max(offset - from, 0));
  const repeated = sum(known, ({ from, offset }) => Math.max(from - offset, 0));
  const unknown = steps.length - known.length;
  const rest = unknown ? ` In ${counted(unknown, "partition")} its position is not known.` : "";
  return `${name} will skip ${counted(skipped, "offset")}, and get ${count(repeated)} again.${rest}`;
}

function stepTable(steps) {
  const columns = {
    Partition: (step) => step.partition,
    "From#": (step) => count(step.from),
    "To#": (step) => count(step.offset),
    Effect: ({ from, offset }) => {
      if (from == null || from === offset) return quiet(from == null ? "–" : "stays");
      return offset > from ? `skips ${count(offset - from)}` : `repeats ${count(from - offset)}`;
    },
  };
  return table(columns, steps);
}
