// One topic: where its partitions' records lie, its throughput, and who reads it.

import { get, path } from "./api.js";
import { throughputCharts } from "./chart.js";
import { h, setChildren } from "./dom.js";
import { count } from "./format.js";
import { lagTable } from "./lag.js";
import { live } from "./live.js";
import { partitionPicture, tierLegend } from "./tiers.js";
import { address, bar, button, card, chips, footer, heading, link, notice } from "./widgets.js";

export function topicPage(query, session) {
  const { namespace = session.namespace, topic = "" } = query;
  const data = (what, more) => get(path`console/data/topics/${topic}/${what}`, { namespace, ...more });
  const actions = h("div.controls");
  let first = 0;
  const tiers = live(() => data("tiers", { first }), render);

  function turnTo(number) {
    first = number;
    tiers.refresh();
  }

  function render({ partitions, partition_count, page_size, config, may_read }) {
    const browse = h("a.button", { href: address("records", { namespace, topic }) }, "Browse records");
    setChildren(actions, chips(config), may_read && browse);
    const name = ({ partition }) => {
      const text = `Partition ${partition}`;
      return may_read ? link(text, "records", { namespace, topic, partition }) : text;
    };
    const problem = partitions.find((each) => each.bucket_problem)?.bucket_problem;
    const end = first + partitions.length;
    const paging =
      partition_count > page_size &&
      footer(
        `Partitions ${count(first)} to ${count(end - 1)} of ${count(partition_count)}`,
        button("Previous", () => turnTo(first - page_size), first === 0),
        button("Next", () => turnTo(end), end >= partition_count),
      );
    return h(
      "div",
      {},
      problem && notice(`The files in S3 cannot be listed: ${problem}.`, "warn"),
      partitions.map((each) => partitionPicture(each, name(each))),
      paging,
    );
  }

  return [
    bar(heading(link(namespace, "topics", { namespace }), topic), actions),
    live(() => data("throughput"), throughputCharts),
    card("Partitions", tierLegend(), tiers),
    card("Consumers", null, live(() => data("lag"), (lags) => lagTable(lags, { topics: false }))),
  ];
}
