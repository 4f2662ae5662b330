// All the records of one key, oldest first. Without an index, the search goes on step by step.

import { here, remember } from "./address.js";
import { get, path } from "./api.js";
import { h, setChildren } from "./dom.js";
import { choice, field, textInput } from "./fields.js";
import { clock, count, counted } from "./format.js";
import { topicFrame } from "./frame.js";
import { live } from "./live.js";
import { recordList } from "./record.js";
import { button, empty, footer, quiet } from "./widgets.js";

const ROWS_AT_ONCE = 25;

export const historyPage = (query) => topicFrame(query, finder);

function finder(facts) {
  const { query } = here();
  const key = textInput({ value: query.key });
  const form = choice({ text: "Text", base64: "Base64" }, query.form, { "aria-label": "Form of the key" });
  const hint = facts.key_index === "on" ? "Give a key." : "Give a key. This topic's keys are not indexed, so all its records are read.";
  const result = h("section.card", {}, query.key || query.form ? search(facts) : empty(hint));

  function submit(event) {
    event.preventDefault();
    remember({ key: key.value, form: form.value, rows: null, open: null }, { step: true });
    setChildren(result, search(facts));
  }

  return [h("form.controls", { submit }, field("Key", key), form, h("button.primary", {}, "Find")), result];
}

function search(facts) {
  const { namespace, topic, partitions } = facts;
  const { key = "", form } = here().query;
  let [found, wanted] = [{ rows: [], next: {} }, Number(here().query.rows) || ROWS_AT_ONCE];
  const list = live(load, render, { repeat: false });

  async function load() {
    const { rows, next } = found;
    const more = await get(path`console/data/topics/${topic}/history`, { namespace, key, base64: form === "base64", ...next });
    return { rows: [...rows, ...more.rows], next: more.next };
  }

  function searchOn() {
    wanted = found.rows.length + ROWS_AT_ONCE;
    remember({ rows: wanted });
    list.refresh();
  }

  function render(sofar) {
    const { rows, next } = (found = sofar);
    const goesOn = next && rows.length < wanted;
    if (goesOn) list.refresh();
    const state = next
      ? `${counted(rows.length, "record")} so far, up to offset ${count(next.offset)} of partition ${next.partition}.`
      : `${counted(rows.length, "record")} in all, at ${clock(Date.now())}.`;
    const action = goesOn ? [quiet("Searching…"), button("Stop", () => (wanted = 0))] : next && button("Search on", searchOn);
    const nothing = !next && empty("No record has this key.");
    return h("div", {}, rows.length ? recordList(facts, rows, null, { partitions: partitions > 1 }) : nothing, footer(state, action));
  }

  return list;
}
