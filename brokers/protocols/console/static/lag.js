// Groups and subscriptions, with those that are furthest behind first.

import { here } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { listPlace, searchBox } from "./listing.js";
import { live } from "./live.js";
import { namespacePicker } from "./namespaces.js";
import { table } from "./table.js";
import { badge, bar, footer, heading, link, meter, silence } from "./widgets.js";

export function consumersPage(_, session) {
  const namespace = here().query.namespace ?? (session.sees_cluster ? "" : session.namespace);
  const source = namespace ? "console/data/lag" : "console/data/cluster/lag";
  const search = searchBox("Search by name or topic", () => list.refresh());
  const list = live(
    () => get(source, { namespace, search: listPlace().search }),
    (data) => lagTable(data, { namespaces: !namespace, searched: listPlace().search }),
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
    "Lag in records#": (lag) => (lag.partitions ? [doubts(lag), count(lag.records), meter(lag.records / most)] : badge("unknown", "warn")),
  };
  const nothing = searched ? "Nothing matches." : "There is no group and no subscription.";
  const cut = matches > lags.length && footer(`${count(lags.length)} of ${count(matches)} are shown. A search finds the others.`);
  return h("div", {}, silence(silent_brokers), table(columns, lags, nothing), cut);
}

function doubts({ unknown, uncommitted }) {
  const unread = uncommitted > 0 && [badge(`no commit in ${counted(uncommitted, "partition")}`, "warn"), " "];
  return [unread, unknown > 0 && h("span.warn", {}, "at least ")];
}
