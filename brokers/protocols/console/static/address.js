// The address holds all that is needed to show a page again: its search, its place, an open record.

import { queryOf } from "./api.js";

export const address = (page, query = {}) => `#/${page}${queryOf(query)}`;

export function here() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  return { page, query: Object.fromEntries(new URLSearchParams(search)) };
}

export function go(page, query) {
  history.pushState(null, "", address(page, query));
  dispatchEvent(new Event("hashchange"));
}

/** For a page that shows the change itself. `step` makes it one that Back undoes. */
export function remember(changes, { step = false } = {}) {
  const { page, query } = here();
  const target = address(page, { ...query, ...changes });
  if (step && target !== location.hash) history.pushState(null, "", target);
  else history.replaceState(null, "", target);
}
