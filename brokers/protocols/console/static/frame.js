// What the pages of one topic share. Nothing else is shown of a topic that does not exist.

import { address, here } from "./address.js";
import { get, path } from "./api.js";
import { h, setChildren } from "./dom.js";
import { live } from "./live.js";
import { patchChildren } from "./patch.js";
import { produceDialog } from "./produce.js";
import { badge, bar, button, heading, link } from "./widgets.js";

const TABS = { topic: "Overview", records: "Records", history: "Key history", settings: "Settings" };
const FOR_CONSUMERS = ["records", "history"];

/** `build` makes the rest of the page, from what is known of the topic. */
export function topicFrame({ namespace, topic = "" }, build) {
  const [actions, body] = [h("div.controls"), h("div.stack")];
  let shownId = null;

  function render(facts) {
    const whole = { ...facts, namespace, topic };
    const produce = button("Produce a record", () => produceDialog(whole));
    patchChildren(actions, facts.mirror ? badge(`written by mirror ${facts.mirror}`, "quiet") : facts.may.includes("produce") && produce);
    if (facts.id !== shownId) setChildren(body, build(whole));
    shownId = facts.id;
    const tab = (page) =>
      h("a", { href: address(page, { namespace, topic }), "aria-current": page === here().page && "page" }, TABS[page]);
    const pages = Object.keys(TABS).filter((page) => facts.may.includes("consume") || !FOR_CONSUMERS.includes(page));
    return h("div.tabs", {}, pages.map(tab), link("Schemas", "schemas", { namespace, search: topic }));
  }

  function gone() {
    shownId = null;
    setChildren(actions);
    setChildren(body);
  }

  const tabs = live(() => get(path`console/data/topics/${topic}`, { namespace }), render, { gone });
  return [bar(heading(link(namespace, "topics", { namespace }), topic), actions), tabs, body];
}
