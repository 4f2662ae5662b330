// Writing one record by hand.

import { get, path, send } from "./api.js";
import { changeDialog } from "./dialog.js";
import { h } from "./dom.js";
import { choice, field, numberIn, numberInput, pairsIn, textArea, textInput } from "./fields.js";
import { count } from "./format.js";
import { SCHEMA_TYPES } from "./values.js";
import { link, notice } from "./widgets.js";

const FORMS = { text: "Text", base64: "Base64", null: "Null" };

export function produceDialog({ namespace, topic, partitions, compacts, may }) {
  const key = dataField("Key", textInput(), "null");
  const value = dataField("Value", textArea({ rows: 6 }), "text");
  const headers = textArea({ rows: 2, placeholder: "NAME=VALUE" });
  const partition = numberInput({ max: partitions - 1, placeholder: "by the key" });
  // A second try of the same record, after a reply was lost, stores nothing more.
  const once = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };

  async function plan() {
    const pairs = pairsIn(headers).map(([key, value]) => ({ key, value }));
    const record = { key: key.read(), value: value.read(), headers: pairs };
    const body = { records: [record], partition: numberIn(partition) };

    async function act() {
      const { records } = await send("POST", path`console/data/topics/${topic}/records`, { namespace }, body, once);
      const [{ partition, offset }] = records;
      const place = { namespace, topic, partition, offset, open: `${partition}:${offset}` };
      const news = `The record is at offset ${count(offset)} of partition ${partition}. `;
      return [news, may.includes("consume") && link("Show it", "records", place)];
    }

    const risk = await riskOf(record);
    return { act, warning: risk && notice(risk, "warn") };
  }

  async function riskOf({ value }) {
    if (value === null) return compacts && "The topic is compacted, so a null value deletes this key's records.";
    const { binary_schema } = await get(path`console/data/topics/${topic}/encoding`, { namespace });
    if (binary_schema && typeof value === "string") {
      return `The topic has ${SCHEMA_TYPES[binary_schema]} schemas, and this text is stored as it is. Its consumers may stop at it.`;
    }
    return compacts && "The topic is compacted, so this record replaces its key's earlier ones.";
  }

  const fields = [key.element, value.element, field("Headers, one on each line", headers), field("Partition", partition)];
  changeDialog({ title: `Produce to ${topic}`, fields, verb: "Produce", plan });
}

function dataField(label, input, first) {
  const form = choice(FORMS, first, { "aria-label": `Form of the ${label.toLowerCase()}` });
  input.oninput = () => form.value === "null" && (form.value = "text");
  form.onchange = () => form.value === "null" && (input.value = "");
  const read = () => ({ text: input.value, base64: { base64: input.value.replace(/\s/g, "") }, null: null })[form.value];
  return { read, element: h("div.data-field", {}, field(label, input), form) };
}
