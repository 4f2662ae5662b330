// The topics of a namespace, a page at a time, and making a new one.

import { go } from "./address.js";
import { get, send } from "./api.js";
import { changeDialog } from "./dialog.js";
import { h } from "./dom.js";
import { field, numberIn, numberInput, pairsIn, textArea, textInput } from "./fields.js";
import { byteRate, count, time } from "./format.js";
import { listPlace, pageTurner, searchBox } from "./listing.js";
import { live } from "./live.js";
import { namespacePicker } from "./namespaces.js";
import { patchChildren } from "./patch.js";
import { table } from "./table.js";
import { bar, button, chips, heading, link, quiet, silence } from "./widgets.js";

export function topicsPage({ namespace }) {
  const list = live(() => get("console/data/topics", { namespace, ...listPlace() }), render);
  const actions = h("div.controls");

  function render({ topics, silent_brokers, may_create }) {
    patchChildren(actions, may_create && button("Create a topic", () => createDialog(namespace), { kind: "primary" }));
    const columns = {
      Topic: ({ name }) => link(name, "topic", { namespace, topic: name }),
      "Partitions#": (topic) => count(topic.partitions),
      "Produced#": (topic) => rate(topic.rates[0]),
      "Consumed#": (topic) => rate(topic.rates[2]),
      Created: (topic) => time(topic.created_ms).slice(0, 16),
      Settings: (topic) => chips(topic.config),
    };
    const nothing = listPlace().search || topics.matches ? "No topic matches." : `${namespace} has no topics yet.`;
    return h("div", {}, silence(silent_brokers), table(columns, topics.rows, nothing), pageTurner(topics, "topic", list.refresh));
  }

  const search = searchBox("Search topics", list.refresh);
  return [bar(heading("Topics"), namespacePicker("topics", namespace), search, actions), h("section.card", {}, list)];
}

function rate(number) {
  return number ? byteRate(number) : quiet("–");
}

function createDialog(namespace) {
  const name = textInput({ required: true });
  const partitions = numberInput({ min: 1, placeholder: "the cluster's default" });
  const settings = textArea({ placeholder: "retention.ms=604800000\nkey.index=true" });

  function plan() {
    const topic = { name: name.value.trim(), partitions: numberIn(partitions), config: Object.fromEntries(pairsIn(settings)) };
    async function act() {
      await send("POST", "v1/topics", { namespace }, topic);
      go("topic", { namespace, topic: topic.name });
      return `Topic ${topic.name} is created.`;
    }
    return { act };
  }

  const fields = [field("Name", name), field("Partitions", partitions), field("Settings, one on each line", settings)];
  changeDialog({ title: `Create a topic in ${namespace}`, fields, verb: "Create", plan });
}
