// A part of a page that loads itself, keeps itself current, and says when it is not.

import { h } from "./dom.js";
import { clock } from "./format.js";
import { patchChildren } from "./patch.js";
import { button, empty, notice } from "./widgets.js";

const TICK_MS = 1000;
const REFRESH_MS = 5000;
const CURRENT_MS = 12_000;
const PAUSE_MS_MAX = 60_000;
// What takes the broker long, as the status of a large cluster does, is asked for less often.
const PAUSE_PER_LOAD = 10;

/**
 * Returns an element with `refresh()`. It stops once it has left the page.
 * `gone` is called when what it shows does not exist, or is forbidden.
 */
export function live(load, render, { repeat = true, gone } = {}) {
  const warning = h("div.controls");
  const content = h("div.stack", {}, empty("Loading…"));
  const element = h("div.stack", {}, warning, content);
  let [turn, shownAt, endedAt, pause, problem] = [0, 0, 0, Infinity, ""];

  async function refresh(asked) {
    const [mine, began] = [++turn, Date.now()];
    pause = Infinity;
    content.ariaBusy = asked;
    const { data, error } = await load().then((data) => ({ data }), (error) => ({ error }));
    if (mine !== turn || !element.isConnected) return;
    endedAt = Date.now();
    pause = Math.min(Math.max(error ? 0 : (endedAt - began) * PAUSE_PER_LOAD, REFRESH_MS), PAUSE_MS_MAX);
    content.ariaBusy = false;
    problem = error ? `Cannot load this: ${error.message}.` : "";
    if (error) {
      fail(error, asked);
    } else {
      patchChildren(content, render(data));
      shownAt = began;
    }
    warn();
  }

  function fail({ status }, asked) {
    // Old figures are worth keeping through an outage, but not once they are forbidden or gone.
    const isFinal = status < 500 && status !== 429;
    if (isFinal) gone?.();
    if (isFinal || asked || !shownAt) {
      patchChildren(content);
      shownAt = 0;
    }
  }

  /** It goes by the time of day, which also passes while a request hangs or the computer sleeps. */
  function warn() {
    const isOld = repeat && shownAt > 0 && (problem !== "" || since(shownAt) > CURRENT_MS);
    const text = [problem, isOld && `This is how it was at ${clock(shownAt)}.`].filter(Boolean).join(" ");
    const again = problem && !repeat && button("Try again", () => refresh(true));
    patchChildren(warning, text && notice(text, problem ? "bad" : "warn"), again);
    content.classList.toggle("stale", isOld);
  }

  function tick() {
    if (!element.isConnected) return;
    setTimeout(tick, TICK_MS);
    warn();
    if (!document.hidden && since(endedAt) >= pause) refresh(false);
  }

  refresh(true);
  if (repeat) setTimeout(tick, TICK_MS);
  return Object.assign(element, { refresh: () => refresh(true) });
}

/** The clock may have been put back. */
function since(time) {
  return Math.abs(Date.now() - time);
}
