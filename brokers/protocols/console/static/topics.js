// The topics of a namespace, a page at a time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { byteRate, count, counted, time } from "./format.js";
import { live } from "./live.js";
import { namespacePicker } from "./namespaces.js";
import { bar, button, chips, footer, heading, link, quiet, searchBox, table } from "./widgets.js";

export function topicsPage(query, session) {
  const namespace = query.namespace ?? session.namespace;
  let afters = [];
  const search = searchBox("Search topics", () => turnTo([]));
  const load = () => get("console/data/topics", { namespace, search: search.value, after: afters.at(-1) });
  const list = live(load, render);

  function turnTo(names) {
    afters = names;
    list.refresh();
  }

  function render({ topics, matches, more }) {
    const columns = {
      Topic: ({ name }) => link(name, "topic", { namespace, topic: name }),
      "Partitions#": (topic) => count(topic.partitions),
      "Produced#": (topic) => rate(topic.rates[0]),
      "Consumed#": (topic) => rate(topic.rates[2]),
      Created: (topic) => time(topic.created_ms).slice(0, 16),
      Settings: (topic) => chips(topic.config),
    };
    const nothing = search.value ? "No topic matches." : `${namespace} has no topics yet.`;
    const paging = (more || afters.length > 0) && [
      button("Previous", () => turnTo(afters.slice(0, -1)), !afters.length),
      button("Next", () => turnTo([...afters, topics.at(-1).name]), !more),
    ];
    const end = matches > 0 && footer(counted(matches, "topic"), paging);
    return h("div", {}, table(columns, topics, nothing), end);
  }

  return [bar(heading("Topics"), namespacePicker("topics", namespace), search), h("section.card", {}, list)];
}

function rate(number) {
  return number ? byteRate(number) : quiet("–");
}
