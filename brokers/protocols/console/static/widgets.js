// The parts that pages are made of.

import { queryOf } from "./api.js";
import { h } from "./dom.js";
import { counted, visible } from "./format.js";

const TYPING_MS = 200;

export const address = (page, query = {}) => `#/${page}${queryOf(query)}`;
export const link = (text, page, query) => h("a", { href: address(page, query) }, visible(text));
export const empty = (text) => h("p.empty", {}, text);
export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text);
export const quiet = (text) => h("span.quiet", {}, text);
export const bar = (...parts) => h("div.bar", {}, parts);
export const button = (text, click, disabled) => h("button", { type: "button", click, disabled }, text);

export function notice(text, tone = "bad") {
  return h(`p.notice.${tone}`, { role: "alert" }, visible(text));
}

export function silence(brokers) {
  const text = `${counted(brokers, "broker")} did not answer, so these figures are too low.`;
  return brokers > 0 && notice(text, "warn");
}

/** The last name is the page's own. */
export function heading(...names) {
  return h("h1", {}, names.map((name, at) => [at > 0 && quiet(" / "), name]));
}

export function card(title, aside, ...body) {
  return h("section.card", { "aria-label": title }, bar(h("h2", {}, title), aside), body);
}

export function tile(label, value, note, tone = "") {
  return h("div.card.tile", {}, quiet(label), h(`strong.${tone}`, {}, value), h("small.quiet", {}, note));
}

export function meter(share, tone = "") {
  const style = { width: `${Math.min(share || 0, 1) * 100}%` };
  return h("span.meter", {}, h(`span.${tone}`, { style }));
}

export function chips(settings) {
  return Object.entries(settings).map(([name, value]) => h("span.chip", {}, `${name}=${value}`));
}

export function legend(...entries) {
  const entry = ([kind, ...text]) => h("span", {}, h(`span.swatch.${kind}`), text);
  return h("div.legend", {}, entries.map(entry));
}

/** `columns` maps each title to a function of a row. A title that ends in "#" is for numbers. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const titles = Object.keys(columns);
  const kind = (title) => (title.endsWith("#") ? ".number" : "");
  const cells = (row) => titles.map((title) => h(`td${kind(title)}`, {}, columns[title](row)));
  const head = titles.map((title) => h(`th${kind(title)}`, { scope: "col" }, title.replace("#", "")));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

export function footer(text, ...buttons) {
  return h("div.bar.footer", {}, quiet(text), buttons);
}

export function searchBox(label, changed) {
  let timer;
  const input = () => {
    clearTimeout(timer);
    timer = setTimeout(changed, TYPING_MS);
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 249, input });
}
