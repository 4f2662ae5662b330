// The record browser. A page begins where its neighbour ends, so none is skipped.

import { here, remember } from "./address.js";
import { get, path } from "./api.js";
import { h } from "./dom.js";
import { field, numberIn, numberInput, timeIn, timeInput } from "./fields.js";
import { clock, count, counted } from "./format.js";
import { topicFrame } from "./frame.js";
import { live } from "./live.js";
import { recordList } from "./record.js";
import { button, empty, footer, notice } from "./widgets.js";

const NOWHERE = { offset: null, before: null, time_ms: null, open: null };

export const recordsPage = (query) => topicFrame(query, browser);

function browser(facts) {
  const { namespace, topic } = facts;
  const list = live(load, render, { repeat: false });
  const form = placeForm(facts, turnTo);

  function turnTo(place) {
    remember({ ...NOWHERE, ...place }, { step: true });
    form.show(here().query);
    list.refresh();
  }

  function load() {
    const { partition = 0, offset, before, time_ms } = here().query;
    return get(path`console/data/topics/${topic}/partitions/${partition}/records`, { namespace, offset, before, time_ms });
  }

  function render(page) {
    const { rows, first_offset, next_offset, start, stable, end } = page;
    const { open } = here().query;
    const isGone = open && !rows.some((row) => `${row.partition}:${row.offset}` === open);
    // The newest page moves on, so an open record holds its page in place.
    const pin = () => remember({ before: null, time_ms: null, offset: first_offset });
    const span = start < end ? `At ${clock(Date.now())} the partition had offsets ${count(start)} to ${count(end - 1)}.` : "";
    return h(
      "div",
      {},
      isGone && notice("The record that this address names is not there.", "warn"),
      rows.length ? recordList(facts, rows, pin) : empty(whyEmpty(page)),
      next_offset >= stable && stable < end && notice(`An open transaction holds back the last ${counted(end - stable, "offset")}.`, "warn"),
      footer(
        span,
        button("Oldest", () => turnTo({ offset: start }), { off: first_offset <= start }),
        button("Older", () => turnTo({ before: first_offset }), { off: first_offset <= start }),
        button("Newer", () => turnTo({ offset: next_offset }), { off: next_offset >= stable }),
        button("Newest", () => turnTo({})),
      ),
    );
  }

  return [form.element, h("section.card", {}, list)];
}

function whyEmpty({ first_offset, next_offset, start, stable }) {
  if (first_offset <= start && next_offset >= stable) return "This partition has no records.";
  if (first_offset === next_offset) return first_offset <= start ? "No record is that old." : "No record is that new.";
  return `Offsets ${count(first_offset)} to ${count(next_offset - 1)} hold no records.`;
}

function placeForm({ partitions }, turnTo) {
  const number = numberInput({ required: true, title: `0 to ${partitions - 1}` });
  // Typing in one of these two empties the other.
  const at = numberInput({ input: () => (when.value = "") });
  const when = timeInput(null, { input: () => (at.value = "") });

  function show({ partition = 0, offset = "", time_ms }) {
    [number.value, at.value, when.value] = [partition, offset, timeInput(time_ms).value];
  }

  function submit(event) {
    event.preventDefault();
    turnTo({ partition: numberIn(number), offset: numberIn(at), time_ms: timeIn(when) });
  }

  show(here().query);
  const fields = [field("Partition", number), field("From offset", at), field("or from time", when)];
  return { show, element: h("form.controls", { submit }, fields, h("button.primary", {}, "Show")) };
}
