// One group, or one subscription, partition by partition.

import { go } from "./address.js";
import { get, path, send } from "./api.js";
import { confirmDialog } from "./dialog.js";
import { h } from "./dom.js";
import { count, counted, sum, visible } from "./format.js";
import { live } from "./live.js";
import { moveDialog } from "./move.js";
import { patchChildren } from "./patch.js";
import { longTable } from "./table.js";
import { badge, bar, button, card, heading, link, tile, tiles } from "./widgets.js";

export function groupPage({ namespace, name = "" }, session) {
  const load = () => get("v1/group", { namespace, name });
  const page = consumerPage(namespace, name, load, render);
  const [positionTable, memberTable] = [longTable(page.refresh), longTable(page.refresh)];

  function move({ positions }) {
    moveDialog({
      namespace,
      name,
      topics: [...new Set(positions.map((each) => each.topic))],
      anyTopic: true,
      remark: "Its members must be stopped first.",
      positions: async (topic) => (await load()).positions.filter((each) => each.topic === topic),
      move: (topic, place) => send("POST", "v1/group/reset", { namespace, name }, { topic, ...place }).finally(page.refresh),
    });
  }

  function render(group) {
    const remove = () => send("DELETE", "v1/group", { namespace, name });
    page.offer(administers(session, namespace) && [button("Move", () => move(group)), deleteButton(namespace, name, remove)]);
    const positions = {
      Topic: ({ topic }) => link(topic, "topic", { namespace, topic }),
      "Partition#": (each) => each.partition,
      "Position#": (each) => (each.offset === null ? badge("no commit", "warn") : offsetLink(namespace, each.topic, each)),
      "End#": (each) => count(each.end_offset),
      "Lag#": (each) => count(each.lag),
      Member: (each) => visible(each.member ?? "–"),
    };
    const members = {
      Member: (each) => visible(each.id),
      Client: (each) => visible(each.client_id),
      Instance: (each) => visible(each.instance_id ?? "–"),
      Host: (each) => each.host,
      Protocol: (each) => each.type,
    };
    return [
      tiles(
        lagTile(group.positions.map((each) => each.lag)),
        tile("State", group.state, visible(group.protocol)),
        tile("Members", count(group.member_count), `${group.type} protocol`),
      ),
      card("Positions", null, positionTable(positions, group.positions, "It has committed nothing.")),
      card("Members", null, memberTable(members, group.members, "It has no members.")),
    ];
  }

  return page.parts;
}

export function subscriptionPage({ namespace, topic = "", name = "" }, session) {
  const own = path`topics/${topic}/subscriptions/${name}`;
  const load = () => get(`v1/${own}`, { namespace });
  const page = consumerPage(namespace, name, load, render);
  const [partitionTable, consumerTable] = [longTable(page.refresh), longTable(page.refresh)];

  function move() {
    const seek = (place) => ({ ...place, end: place.offset === undefined && place.time_ms === undefined });
    moveDialog({
      namespace,
      name,
      topics: [topic],
      remark: "All from the new position on is delivered, even if it was acknowledged.",
      positions: async () => (await load()).partitions,
      move: (_, place) => send("POST", `console/data/${own}/seek`, { namespace }, seek(place)).finally(page.refresh),
    });
  }

  function render(subscription) {
    const remove = () => send("DELETE", `v1/${own}`, { namespace });
    page.offer([button("Move", move), administers(session, namespace) && deleteButton(namespace, name, remove)]);
    const partitions = {
      Partition: (each) => each.partition,
      "First unacknowledged#": (each) => offsetLink(namespace, topic, each),
      "End#": (each) => count(each.end_offset),
      "Lag#": (each) => count(each.backlog),
      "With consumers#": (each) => count(each.unacknowledged),
      Problem: (each) => each.problem && h("span.bad", {}, visible(each.problem)),
    };
    const consumers = {
      Consumer: (each) => visible(each.name),
      "Unacknowledged#": (each) => count(each.unacknowledged),
    };
    return [
      tiles(
        lagTile(subscription.partitions.map((each) => each.backlog)),
        tile("Type", subscription.type, link(topic, "topic", { namespace, topic })),
        tile("With consumers", count(subscription.unacknowledged), counted(subscription.consumers.length, "consumer")),
      ),
      card("Partitions", null, partitionTable(partitions, subscription.partitions)),
      card("Consumers", null, consumerTable(consumers, subscription.consumers, "None is attached.")),
    ];
  }

  return page.parts;
}

function consumerPage(namespace, name, load, render) {
  const actions = h("div.controls");
  const offer = (buttons) => patchChildren(actions, buttons);
  const body = live(load, render, { gone: offer });
  return { offer, refresh: body.refresh, parts: [bar(heading(link("Consumers", "consumers", { namespace }), name), actions), body] };
}

function administers(session, namespace) {
  return session.administers.some((scope) => scope === "cluster" || scope === namespace);
}

function deleteButton(namespace, name, remove) {
  async function act() {
    await remove();
    go("consumers", { namespace });
    return `${visible(name)} is deleted.`;
  }

  const warning = "Its positions will be lost for good, and with them which records it has yet to get.";
  return button("Delete", () => confirmDialog(`Delete ${name}`, "Delete", warning, act), { kind: "bad" });
}

/** A partition whose lag is not known never counts as 0. */
function lagTile(lags) {
  const known = lags.filter((lag) => lag !== null);
  const total = count(sum(known, (lag) => lag));
  if (!known.length) return tile("Lag", "unknown", lags.length ? `in ${counted(lags.length, "partition")}` : "it has no positions", "warn");
  if (known.length === lags.length) return tile("Lag", total, "records");
  return tile("Lag", `at least ${total}`, `unknown in ${counted(lags.length - known.length, "partition")}`, "warn");
}

function offsetLink(namespace, topic, { partition, offset }) {
  return offset == null ? "–" : link(count(offset), "records", { namespace, topic, partition, offset });
}
