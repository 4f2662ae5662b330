// A topic's settings, and what its admins can do to it.

import { go } from "./address.js";
import { get, path, queryOf, send } from "./api.js";
import { changeDialog } from "./dialog.js";
import { h } from "./dom.js";
import { field, numberIn, numberInput, textInput } from "./fields.js";
import { counted, visible } from "./format.js";
import { topicFrame } from "./frame.js";
import { live } from "./live.js";
import { table } from "./table.js";
import { badge, button, card, notice, quiet } from "./widgets.js";

const SOURCES = { topic: "this topic", namespace: "its namespace" };

export const settingsPage = (query) => topicFrame(query, settings);

function settings({ namespace, topic }) {
  const list = live(() => get(path`console/data/topics/${topic}`, { namespace }), render);

  async function alter(change, news) {
    await send("PATCH", path`v1/topics/${topic}`, { namespace }, change);
    list.refresh();
    return news;
  }

  function render({ settings, partitions, key_index, may }) {
    const isAdmin = may.includes("admin");
    const change = (each) => button("Change", () => settingDialog({ namespace, topic }, each, alter), { label: `Change ${each.name}` });
    const indexState = !["on", "off"].includes(key_index) && [" ", badge(key_index, "warn")];
    const columns = {
      Setting: (each) => [each.name, " ", !each.has_effect && badge("no effect", "quiet")],
      Value: (each) => [each.value === "" ? quiet("empty") : h("code", {}, visible(each.value)), each.name === "key.index" && indexState],
      "Set by": (each) => SOURCES[each.source] ?? quiet("default"),
      ...(isAdmin && { "#": change }),
    };
    const actions = isAdmin && [
      button("Add partitions", () => partitionsDialog(topic, partitions, alter)),
      button("Delete the topic", () => deleteDialog(namespace, topic), { kind: "bad" }),
    ];
    return card("Settings", [quiet(counted(partitions, "partition")), actions], table(columns, settings));
  }

  return list;
}

function settingDialog({ namespace, topic }, { name, value: old }, alter) {
  const value = textInput({ value: old });
  const reset = h("input", { type: "checkbox", change: () => (value.disabled = reset.checked) });

  async function plan() {
    const wanted = reset.checked ? null : value.value.trim();
    // An empty value is one too, which `queryOf` would leave out.
    const query = queryOf({ namespace, name }) + (wanted === null ? "" : `&value=${encodeURIComponent(wanted)}`);
    const { risks } = await get(path`console/data/topics/${topic}/effect`, query);
    const change = wanted === null ? `${name} at its default` : `${name}=${wanted}`;
    return {
      warning: risks.length > 0 && notice(`${topic} will have ${change}. ${risks.join(" ")}`, "warn"),
      act: () => alter({ config: { [name]: wanted } }, `${topic} now has ${change}.`),
    };
  }

  const fields = [field("Value", value), h("label.check", {}, reset, "Go back to the default")];
  changeDialog({ title: `Change ${name}`, fields, verb: "Save", plan });
}

function partitionsDialog(topic, now, alter) {
  const input = numberInput({ min: now + 1, value: now + 1, required: true });

  function plan() {
    const partitions = numberIn(input);
    const text = `${topic} goes from ${now} to ${partitions} partitions for good. A key's new records may then lie in another partition than its old ones.`;
    return { warning: notice(text, "warn"), act: () => alter({ partitions }, `${topic} has ${partitions} partitions.`) };
  }

  changeDialog({ title: "Add partitions", fields: [field("Partitions in all", input)], verb: "Add", plan });
}

function deleteDialog(namespace, topic) {
  const name = textInput({ required: true });

  async function act() {
    await send("DELETE", path`v1/topics/${topic}`, { namespace });
    go("topics", { namespace });
    return `Topic ${topic} is deleted.`;
  }

  function plan() {
    if (name.value.trim() !== topic) throw new Error("that is not its name");
    return { act };
  }

  const text = `Its producers and consumers will fail. Until the grace period ends, "tierlog topic undelete" brings it back.`;
  const fields = [notice(text, "warn"), field("Type its name to confirm", name)];
  changeDialog({ title: `Delete ${namespace}/${topic}`, fields, verb: "Delete", plan });
}
