// The mirrors, and how far each has copied its partitions.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { count, counted, time, visible } from "./format.js";
import { live } from "./live.js";
import { longTable, table } from "./table.js";
import { badge, card, heading, link, notice, tile, tiles } from "./widgets.js";

export function mirrorsPage() {
  return [heading("Mirrors"), h("section.card", {}, live(() => get("v1/mirrors"), ({ mirrors }) => mirrorTable(mirrors)))];
}

export function mirrorTable(mirrors) {
  const columns = {
    Name: ({ name }) => link(name, "mirror", { name }),
    Source: (mirror) => visible(mirror.source),
    Into: ({ namespace }) => link(namespace, "topics", { namespace }),
    State: ({ state, problems }) => (problems.length ? badge(counted(problems.length, "problem"), "bad") : badge(state, "good")),
    "Topics#": (mirror) => count(mirror.topics),
    "Lag#": lagOf,
    "Complete until": (mirror) => time(mirror.current_ms),
  };
  return table(columns, mirrors, 'There are none. "tierlog mirror create" makes one.');
}

export function mirrorPage({ name = "" }) {
  const body = live(() => get(path`v1/mirrors/${name}`), render);
  const partitionTable = longTable(body.refresh);

  function render(mirror) {
    const { namespace } = mirror;
    const columns = {
      Topic: ({ topic }) => link(topic, "topic", { namespace, topic }),
      "Partition#": (each) => each.partition,
      "End here#": (each) => count(each.end_offset),
      "End at the source#": (each) => count(each.source_end_offset),
      "Complete until": (each) => time(each.current_ms),
      Problem: (each) => [each.stopped && badge("stopped", "bad"), each.problem && h("span.bad", {}, ` ${visible(each.problem)}`)],
    };
    return [
      mirror.problems.map((problem) => notice(problem)),
      tiles(
        tile("State", mirror.state, visible(`from ${mirror.source}`)),
        tile("Lag", lagOf(mirror), `complete until ${time(mirror.current_ms)}`),
        tile("Topics", count(mirror.topics), [visible(`${mirror.pattern} into `), link(namespace, "topics", { namespace })]),
      ),
      card("Partitions", null, partitionTable(columns, mirror.partition_states, "No topic of the source matches yet.")),
    ];
  }

  return [heading(link("Mirrors", "mirrors"), name), body];
}

/** A mirror in trouble may not have heard of the source's newest records. */
function lagOf({ lag, problems }) {
  return problems.length ? `at least ${count(lag)}` : count(lag);
}
