// One group, or one subscription, partition by partition.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { count, counted, sum, visible } from "./format.js";
import { live } from "./live.js";
import { card, footer, heading, link, table, tile } from "./widgets.js";

const ROWS_MAX = 500;

export function groupPage({ namespace, name = "" }) {
  const render = (group) => {
    const positions = {
      Topic: ({ topic }) => link(topic, "topic", { namespace, topic }),
      "Partition#": (each) => each.partition,
      "Position#": (each) => offsetLink(namespace, each.topic, each),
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
      h(
        "div.tiles",
        {},
        tile("Lag", count(sum(group.positions, (each) => each.lag ?? 0)), "records"),
        tile("State", group.state, visible(group.protocol)),
        tile("Members", count(group.member_count), `${group.type} protocol`),
      ),
      listing("Positions", positions, group.positions, "It has committed nothing."),
      listing("Members", members, group.members, "It has no members."),
    ];
  };
  return [title(namespace, name), live(() => get("v1/group", { namespace, name }), render)];
}

export function subscriptionPage({ namespace, topic = "", name = "" }) {
  const render = (subscription) => {
    const partitions = {
      "Partition#": (each) => each.partition,
      "First unacknowledged#": (each) => offsetLink(namespace, topic, each),
      "End#": (each) => count(each.end_offset),
      "Lag#": (each) => count(each.backlog),
      "With consumers#": (each) => count(each.unacknowledged),
      Problem: (each) => h("span.bad", { title: each.problem }, visible(each.problem)),
    };
    const consumers = {
      Consumer: (each) => visible(each.name),
      "Unacknowledged#": (each) => count(each.unacknowledged),
    };
    return [
      h(
        "div.tiles",
        {},
        tile("Lag", count(subscription.backlog), "records"),
        tile("Type", subscription.type, link(topic, "topic", { namespace, topic })),
        tile("With consumers", count(subscription.unacknowledged), counted(subscription.consumers.length, "consumer")),
      ),
      listing("Partitions", partitions, subscription.partitions),
      listing("Consumers", consumers, subscription.consumers, "None is attached."),
    ];
  };
  const load = () => get(path`v1/topics/${topic}/subscriptions/${name}`, { namespace });
  return [title(namespace, name), live(load, render)];
}

function title(namespace, name) {
  return heading(link("Consumers", "consumers", { namespace }), visible(name));
}

function offsetLink(namespace, topic, { partition, offset }) {
  return offset == null ? "–" : link(count(offset), "records", { namespace, topic, partition, offset });
}

function listing(name, columns, rows, whenEmpty) {
  const cut = rows.length > ROWS_MAX && footer(`The first ${ROWS_MAX} of ${count(rows.length)} are shown.`);
  return card(name, null, table(columns, rows.slice(0, ROWS_MAX), whenEmpty), cut);
}
