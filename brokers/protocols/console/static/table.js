// Tables. No cell is cut, and on a narrow screen each row becomes a block.

import { h } from "./dom.js";
import { count } from "./format.js";
import { button, empty, footer } from "./widgets.js";

const ROWS_AT_ONCE = 200;

/**
 * `columns` maps each title to a function of a row. A title that ends in "#" is for numbers.
 * A row is known by its first cell, so that a redraw leaves the keyboard on the same link.
 */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const titles = Object.keys(columns);
  const kind = (title) => (title.endsWith("#") ? ".number" : "");
  const label = (title) => title.replace("#", "");

  function line(row) {
    const cells = titles.map((title) => h(`td${kind(title)}`, { "data-label": label(title) }, columns[title](row)));
    return h("tr", { "data-key": cells[0].querySelector("a")?.hash ?? cells[0].textContent }, cells);
  }

  const head = titles.map((title) => h(`th${kind(title)}`, { scope: "col" }, label(title)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows.map(line))));
}

/** Gives a function like `table`, which shows more of its rows on request. */
export function longTable(redraw) {
  let limit = ROWS_AT_ONCE;

  function more() {
    limit *= 2;
    redraw();
  }

  return (columns, rows, whenEmpty) => [
    table(columns, rows.slice(0, limit), whenEmpty),
    rows.length > limit && footer(`${count(limit)} of ${count(rows.length)} are shown.`, button("Show more", more)),
  ];
}
