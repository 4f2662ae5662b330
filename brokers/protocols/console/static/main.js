// Who is looking, and which page the address names.

import { address, here } from "./address.js";
import { dropToken, get } from "./api.js";
import { clusterPage } from "./cluster.js";
import { groupPage, subscriptionPage } from "./consumer.js";
import { announce, closeDialogs } from "./dialog.js";
import { h, setChildren } from "./dom.js";
import { visible } from "./format.js";
import { historyPage } from "./history.js";
import { consumersPage } from "./lag.js";
import { mirrorPage, mirrorsPage } from "./mirrors.js";
import { patchChildren, takeFocus } from "./patch.js";
import { recordsPage } from "./records.js";
import { schemasPage, subjectPage } from "./schemas.js";
import { settingsPage } from "./settings.js";
import { signInForm } from "./signin.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";
import { button, empty, notice, quiet } from "./widgets.js";

const RETRY_MS = 2000;
const LAST_USER = "tierlog-user";
const SECTIONS = { cluster: "Cluster", topics: "Topics", consumers: "Consumers", schemas: "Schemas", mirrors: "Mirrors" };
const OF_CLUSTER = ["cluster", "mirrors"];
const PAGES = new Map([
  ["cluster", [clusterPage, "cluster"]],
  ["topics", [topicsPage, "topics"]],
  ["topic", [topicPage, "topics"]],
  ["records", [recordsPage, "topics"]],
  ["history", [historyPage, "topics"]],
  ["settings", [settingsPage, "topics"]],
  ["consumers", [consumersPage, "consumers"]],
  ["group", [groupPage, "consumers"]],
  ["subscription", [subscriptionPage, "consumers"]],
  ["schemas", [schemasPage, "schemas"]],
  ["subject", [subjectPage, "schemas"]],
  ["mirrors", [mirrorsPage, "mirrors"]],
  ["mirror", [mirrorPage, "mirrors"]],
]);

const [nav, account, main] = ["nav", "#account", "main"].map((name) => document.querySelector(name));
let session = null;

async function start() {
  try {
    session = await get("console/data/session");
  } catch (error) {
    if (error.status === 401) return;
    setChildren(main, notice(`Cannot start: ${error.message}. Trying again…`));
    return setTimeout(start, RETRY_MS);
  }
  // One whose token has expired comes back to the same page. Another user does not.
  if ((sessionStorage.getItem(LAST_USER) ?? session.user) !== session.user) forgetPage();
  sessionStorage.setItem(LAST_USER, session.user);
  setChildren(account, session.auth && [quiet(session.user), button("Sign out", signOut)]);
  show();
}

function signOut() {
  sessionStorage.removeItem(LAST_USER);
  forgetPage();
  askForToken();
}

function forgetPage() {
  history.replaceState(null, "", address(""));
}

function askForToken(problem) {
  dropToken();
  session = null;
  clear("Sign in");
  setChildren(nav);
  setChildren(account);
  setChildren(main, signInForm(problem, start));
  main.querySelector("input").focus();
}

function clear(title) {
  closeDialogs();
  announce();
  document.title = title ? `${visible(title)} · tierlog` : "tierlog";
}

function show() {
  if (!session) return;
  const { page: name, query } = here();
  const sections = Object.keys(SECTIONS).filter((each) => session.sees_cluster || !OF_CLUSTER.includes(each));
  const [page, section] = PAGES.get(name || sections[0]) ?? [() => empty("There is no such page.")];
  const tab = (each) => {
    const href = address(each, OF_CLUSTER.includes(each) ? {} : { namespace: query.namespace });
    return h("a", { href, "aria-current": each === section && "page" }, SECTIONS[each]);
  };
  const label = document.activeElement.ariaLabel;
  clear(query.name ?? query.topic ?? SECTIONS[section]);
  patchChildren(nav, sections.map(tab));
  if (session.namespace) setChildren(main, page({ namespace: session.namespace, ...query }, session));
  else setChildren(main, empty(`User ${session.user} has no grants yet.`));
  if (nav.contains(document.activeElement)) return;
  const same = [...main.querySelectorAll("select")].find((each) => each.ariaLabel === label);
  if (label && same) same.focus();
  else takeFocus(main);
}

addEventListener("hashchange", show);
addEventListener("refused", (event) => askForToken(event.detail));
start();
