// A part of a page that loads itself, keeps itself current, and says when it cannot.

import { h, setChildren } from "./dom.js";
import { clock } from "./format.js";
import { empty, notice } from "./widgets.js";

const REFRESH_MS = 5000;
const PAUSE_MS_MAX = 60_000;
// What takes the broker long, as the status of a large cluster does, is asked for less often.
const PAUSE_PER_LOAD = 10;

/** Returns an element with `refresh()`. It stops once it has left the page. */
export function live(load, render, { repeat = true } = {}) {
  const content = h("div.stack", {}, empty("Loading…"));
  const element = h("div.stack", {}, content);
  let [timer, turn, shown, shownAt, problem] = [0, 0, "", 0, null];

  async function refresh(asked = true) {
    const [mine, began] = [++turn, performance.now()];
    clearTimeout(timer);
    const outcome = await load().then((data) => ({ data }), (error) => ({ error }));
    if (mine !== turn || !element.isConnected) return;
    problem?.remove();
    if (outcome.error) fail(outcome.error, asked);
    else show(outcome.data, asked);
    const pause = outcome.error ? 0 : (performance.now() - began) * PAUSE_PER_LOAD;
    if (repeat) timer = setTimeout(tick, Math.min(Math.max(pause, REFRESH_MS), PAUSE_MS_MAX));
  }

  function tick() {
    if (!element.isConnected) return;
    if (document.hidden) timer = setTimeout(tick, REFRESH_MS);
    else refresh(false);
  }

  function show(data, asked) {
    const text = repeat ? JSON.stringify(data) : "";
    content.hidden = false;
    content.classList.remove("stale");
    if (!asked && shown && isInUse(content)) return;
    if (asked || text !== shown) setChildren(content, render(data));
    [shown, shownAt] = [text, Date.now()];
  }

  function fail(error, asked) {
    if (error.status === 401) dispatchEvent(new CustomEvent("refused", { detail: error.message }));
    // Old figures are worth keeping through an outage, but not once they are forbidden or gone.
    const keep = shown && !asked && !(error.status < 500);
    const since = keep ? ` This is how it was at ${clock(shownAt)}.` : "";
    problem = notice(`Cannot load this: ${error.message}.${since}`);
    element.prepend(problem);
    content.classList.add("stale");
    content.hidden = !keep;
    if (!keep) shown = "";
  }

  refresh();
  return Object.assign(element, { refresh: () => refresh() });
}

/** A redraw would take the selection, or the keyboard's place, away. */
function isInUse(element) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && element.contains(selection.anchorNode);
  return selected || element.querySelector(":focus-visible") !== null;
}
