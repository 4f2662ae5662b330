// One topic: where its partitions' records lie, its throughput, and who reads it.

import { here, remember } from "./address.js";
import { get, path } from "./api.js";
import { throughputCharts } from "./chart.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { topicFrame } from "./frame.js";
import { lagTable } from "./lag.js";
import { live } from "./live.js";
import { partitionPicture, tierLegend } from "./tiers.js";
import { button, card, footer, link, notice } from "./widgets.js";

export const topicPage = (query) => topicFrame(query, overview);

function overview({ namespace, topic, may }) {
  const data = (what, more) => get(path`console/data/topics/${topic}/${what}`, { namespace, ...more });
  const tiers = live(() => data("tiers", { first: here().query.first }), render);

  function turnTo(first) {
    remember({ first }, { step: true });
    tiers.refresh();
  }

  function render({ partitions, partition_count, page_size }) {
    const name = ({ partition }) => {
      const text = `Partition ${partition}`;
      return may.includes("consume") ? link(text, "records", { namespace, topic, partition }) : text;
    };
    const problem = partitions.find((each) => each.bucket_problem)?.bucket_problem;
    const first = partitions[0]?.partition ?? partition_count;
    const end = first + partitions.length;
    const paging =
      partitions.length < partition_count &&
      footer(
        end > first ? `Partitions ${count(first)} to ${count(end - 1)} of ${count(partition_count)}` : "",
        button("Previous", () => turnTo(Math.max(first - page_size, 0)), { off: first === 0 }),
        button("Next", () => turnTo(end), { off: end >= partition_count }),
      );
    return h(
      "div",
      {},
      problem && notice(`The files in S3 cannot be listed: ${problem}.`, "warn"),
      partitions.map((each) => partitionPicture(each, name(each))),
      paging,
    );
  }

  const all = link("All consumers", "consumers", { namespace, search: topic });
  return [
    live(() => data("throughput"), throughputCharts),
    card("Partitions", tierLegend(), tiers),
    card("Consumers", all, live(() => data("lag"), (lags) => lagTable(lags, { topics: false }))),
  ];
}
