// Searching a list and turning its pages. Both are kept in the address.

import { here, remember } from "./address.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { button, footer } from "./widgets.js";

const TYPING_MS = 200;

/** What to ask the broker for. */
export function listPlace() {
  const { search, after } = here().query;
  return { search: search?.trim(), after };
}

export function searchBox(label, changed) {
  let timer;

  function input({ target }) {
    remember({ search: target.value, after: null });
    clearTimeout(timer);
    timer = setTimeout(changed, TYPING_MS);
  }

  const value = here().query.search;
  return h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 512, value, input });
}

export function pageTurner({ matches, previous, next }, noun, changed) {
  function turnTo(after) {
    remember({ after }, { step: true });
    changed();
  }

  const turn = (text, after) => button(text, () => turnTo(after), { off: after === null });
  const buttons = (previous ?? next) !== null && [turn("Previous", previous), turn("Next", next)];
  return matches > 0 && footer(counted(matches, noun), buttons);
}
