// Groups and subscriptions, with those that are furthest behind first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { live } from "./live.js";
import { namespacePicker } from "./namespaces.js";
import { badge, bar, footer, heading, link, meter, searchBox, silence, table } from "./widgets.js";

export function consumersPage(query, session) {
  const namespace = query.namespace ?? (session.sees_cluster ? "" : session.namespace);
  const source = namespace ? "console/data/lag" : "console/data/cluster/lag";
  const search = searchBox("Search by name or topic", () => list.refresh());
  const list = live(
    () => get(source, { namespace, search: search.value }),
    (data) => lagTable(data, { namespaces: !namespace, searched: search.value }),
  );
  const picker = namespacePicker("consumers", namespace, session.sees_cluster);
  return [bar(heading("Consumers"), picker, search), h("section.card", {}, list)];
}

export function lagTable({ lags, matches, silent_brokers }, { namespaces, topics = true, searched }) {
  const most = lags[0]?.records;
  const columns = {
    Name: ({ kind, namespace, name, topic }) => link(name, kind, { namespace, name, topic }),
    Kind: (lag) => lag.kind,
    ...(namespaces && { Namespace: (lag) => lag.namespace }),
    ...(topics && { Topic: ({ namespace, topic }) => link(topic, "topic", { namespace, topic }) }),
    "Consumers#": (lag) => (lag.consumers ? count(lag.consumers) : badge("none", "warn")),
    "Lag in records#": (lag) => (lag.partitions ? [count(lag.records), meter(lag.records / most)] : "unknown"),
  };
  const nothing = searched ? "Nothing matches." : "No group has committed, and no subscription is in use.";
  const cut = matches > lags.length && footer(`${count(lags.length)} of ${count(matches)} are shown.`);
  return h("div", {}, silence(silent_brokers), table(columns, lags, nothing), cut);
}
