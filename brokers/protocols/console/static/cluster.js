// The cluster: its servers, who owns how much, and its throughput.

import { get } from "./api.js";
import { throughputCharts } from "./chart.js";
import { h } from "./dom.js";
import { byteRate, bytes, count, counted, recordRate, sum, time } from "./format.js";
import { lagTable } from "./lag.js";
import { live } from "./live.js";
import { mirrorTable } from "./mirrors.js";
import { table } from "./table.js";
import { badge, card, heading, link, meter, notice, tile, tiles } from "./widgets.js";

const LAGS_SHOWN = 6;
const ID_CHARS = 8;

export function clusterPage() {
  return [
    heading("Cluster"),
    live(() => get("v1/status"), servers),
    live(() => get("console/data/cluster/throughput"), traffic),
    card("Furthest behind", link("All consumers", "consumers"), live(() => get("console/data/cluster/lag"), worstLags)),
  ];
}

function servers(status) {
  const bookies = status.bookies.filter((bookie) => bookie.state !== "lost");
  const alive = bookies.filter((bookie) => bookie.alive).length;
  const owned = sum(status.brokers, (broker) => broker.partitions);
  const down = status.down_brokers;
  const brokers = [...status.brokers, ...down];
  const short = status.under_replicated_segments;
  const offloaders = status.offloaders.length;
  return [
    status.problems.map((problem) => notice(withAddresses(problem, status))),
    down.map((each) => notice(`broker ${each.id} (${each.kafka_address}) has been down since ${time(each.since_ms).slice(0, 19)}`, "warn")),
    tiles(
      tile("Brokers", `${status.brokers.length} of ${brokers.length}`, `alive, with ${counted(owned, "partition")} in use`, down.length ? "warn" : ""),
      tile("Bookies", `${alive} of ${bookies.length}`, "alive", alive < bookies.length ? "bad" : ""),
      tile("Offloaders", offloaders, "alive", offloaders ? "" : "bad"),
      tile("Sealed on bookies", bytes(status.sealed_bytes), `${counted(status.sealed_segments, "segment")}, and ${count(status.open_segments)} open`),
      tile("Under-replicated", count(short), short === 1 ? "segment" : "segments", short ? "bad" : "good"),
    ),
    h("div.pair", {}, brokerCard(brokers, owned), bookieCard(bookies)),
    status.mirrors.length > 0 && card("Mirrors", null, mirrorTable(status.mirrors)),
  ];
}

/** Problems name a server by its id. */
function withAddresses(problem, { brokers, bookies }) {
  const names = new Map([
    ...brokers.map(({ id, kafka_address }) => [`broker ${id}`, `broker ${id} (${kafka_address})`]),
    ...bookies.map(({ id, address }) => [id, `${id.slice(0, ID_CHARS)} (${address})`]),
  ]);
  return problem.replace(/broker \d+|[\w-]+/g, (word) => names.get(word) ?? word);
}

function brokerCard(brokers, owned) {
  const columns = {
    Address: (broker) => broker.kafka_address,
    Id: (broker) => broker.id,
    Zone: (broker) => broker.zone || "–",
    State: brokerState,
    "Partitions#": (broker) => [count(broker.partitions), meter(broker.partitions / owned)],
  };
  return card("Brokers", null, table(columns, sorted(brokers, "kafka_address"), "No broker is alive."));
}

function brokerState({ since_ms, draining }) {
  if (since_ms) return badge("down", "bad");
  return draining ? badge("draining", "warn") : badge("up", "good");
}

function bookieCard(bookies) {
  const columns = {
    Address: (bookie) => bookie.address,
    Id: (bookie) => h("span", { title: bookie.id }, bookie.id.slice(0, ID_CHARS)),
    Zone: (bookie) => bookie.zone || "–",
    State: bookieState,
    "Segments#": (bookie) => count(bookie.segments),
    "Disk used#": disk,
  };
  return card("Bookies", null, table(columns, sorted(bookies, "address"), "No bookie has joined."));
}

function bookieState({ alive, read_only, state }) {
  if (!alive) return badge("down", "bad");
  if (read_only) return badge("read-only", "bad");
  return state === "draining" ? badge("draining", "warn") : badge("up", "good");
}

function disk({ alive, used_bytes, free_bytes }) {
  const share = used_bytes / (used_bytes + free_bytes);
  const shown = [bytes(used_bytes), meter(share, share > 0.8 ? "bad" : "")];
  return alive ? h("span", { title: `${bytes(free_bytes)} free` }, shown) : "–";
}

function traffic(data) {
  const columns = {
    Topic: ([name]) => topicLink(name),
    "Produced#": ([, rates]) => byteRate(rates[0]),
    "Records in#": ([, rates]) => recordRate(rates[1]),
    "Consumed#": ([, rates]) => byteRate(rates[2]),
    "Records out#": ([, rates]) => recordRate(rates[3]),
  };
  const busiest = table(columns, data.busiest, "Nothing is being produced or consumed.");
  return [throughputCharts(data), card("Busiest topics", link("All topics", "topics"), busiest)];
}

function topicLink(name) {
  const cut = name.lastIndexOf("/");
  const query = { namespace: name.slice(0, cut), topic: name.slice(cut + 1) };
  return query.topic === "(other)" ? name : link(name, "topic", query);
}

function worstLags(data) {
  return lagTable({ ...data, lags: data.lags.slice(0, LAGS_SHOWN), matches: 0 }, { namespaces: true });
}

function sorted(nodes, field) {
  return nodes.toSorted((a, b) => a[field].localeCompare(b[field], "en", { numeric: true }));
}
