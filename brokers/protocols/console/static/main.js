// Who is looking, and which page the address names.

import { dropToken, get, hasToken } from "./api.js";
import { clusterPage } from "./cluster.js";
import { groupPage, subscriptionPage } from "./consumer.js";
import { h, setChildren } from "./dom.js";
import { consumersPage } from "./lag.js";
import { recordsPage } from "./records.js";
import { signInForm } from "./signin.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";
import { address, button, empty, notice, quiet } from "./widgets.js";

const RETRY_MS = 2000;
const SECTIONS = { cluster: "Cluster", topics: "Topics", consumers: "Consumers" };
const PAGES = new Map([
  ["cluster", [clusterPage, "cluster"]],
  ["topics", [topicsPage, "topics"]],
  ["topic", [topicPage, "topics"]],
  ["records", [recordsPage, "topics"]],
  ["consumers", [consumersPage, "consumers"]],
  ["group", [groupPage, "consumers"]],
  ["subscription", [subscriptionPage, "consumers"]],
]);

const [nav, account, main] = ["nav", "#account", "main"].map((name) => document.querySelector(name));
let session = null;

async function start() {
  try {
    session = await get("console/data/session");
  } catch (error) {
    if (error.status === 401) return signOut(hasToken() && error.message);
    setChildren(main, notice(`Cannot start: ${error.message}. Trying again…`));
    return setTimeout(start, RETRY_MS);
  }
  setChildren(account, session.auth && [quiet(session.user), button("Sign out", () => signOut())]);
  show();
}

function signOut(problem) {
  dropToken();
  session = null;
  setChildren(nav);
  setChildren(account);
  setChildren(main, signInForm(problem, start));
}

function show() {
  if (!session) return;
  const [, name, search] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  const query = Object.fromEntries(new URLSearchParams(search));
  const sections = Object.keys(SECTIONS).filter((each) => each !== "cluster" || session.sees_cluster);
  const [page, section] = PAGES.get(name || sections[0]) ?? [() => empty("There is no such page.")];
  const tab = (each) => {
    const href = address(each, each === "cluster" ? {} : { namespace: query.namespace });
    return h("a", { href, "aria-current": each === section && "page" }, SECTIONS[each]);
  };
  setChildren(nav, sections.map(tab));
  setChildren(main, page(query, session));
  document.title = [query.name ?? query.topic ?? SECTIONS[section], "tierlog"].filter(Boolean).join(" · ");
}

addEventListener("hashchange", show);
addEventListener("refused", (event) => session && signOut(event.detail));
start();
