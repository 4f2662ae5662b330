// The parts that pages are made of.

import { address } from "./address.js";
import { h } from "./dom.js";
import { counted, visible } from "./format.js";

export const link = (text, page, query) => h("a", { href: address(page, query) }, visible(text));
export const empty = (text) => h("p.empty", {}, text);
export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text);
export const quiet = (text) => h("span.quiet", {}, text);
export const bar = (...parts) => h("div.bar", {}, parts);
export const tiles = (...parts) => h("div.tiles", {}, parts);

/** One that is `off` keeps the keyboard's place, which a disabled button would lose. */
export function button(text, click, { off = false, kind = "", label, key = text } = {}) {
  const state = { "aria-disabled": off && "true", "aria-label": label, "data-key": key };
  return h(`button.${kind}`, { type: "button", click: !off && click, ...state }, text);
}

export function notice(text, tone = "bad") {
  return h(`p.notice.${tone}`, { role: "alert" }, visible(text));
}

export function silence(brokers) {
  const text = `${counted(brokers, "broker")} did not answer, so these figures are too low.`;
  return brokers > 0 && notice(text, "warn");
}

/** The last name is the page's own. */
export function heading(...names) {
  const shown = (name) => (typeof name === "string" ? visible(name) : name);
  return h("h1", {}, names.map((name, at) => [at > 0 && quiet(" / "), shown(name)]));
}

export function card(title, aside, ...body) {
  return h("section.card", { "aria-label": title, "data-key": title }, bar(h("h2", {}, title), aside), body);
}

export function tile(label, value, note, tone = "") {
  return h("div.card.tile", {}, quiet(label), h(`strong.${tone}`, {}, value), h("small.quiet", {}, note));
}

export function meter(share, tone = "") {
  const style = { width: `${Math.min(share || 0, 1) * 100}%` };
  return h("span.meter", {}, h(`span.${tone}`, { style }));
}

export function chips(settings) {
  return Object.entries(settings).map(([name, value]) => [h("span.chip", {}, visible(`${name}=${value}`)), " "]);
}

export function legend(...entries) {
  const entry = ([kind, ...text]) => h("span", {}, h(`span.swatch.${kind}`), text);
  return h("div.legend", {}, entries.map(entry));
}

export function footer(text, ...buttons) {
  return h("div.bar.footer", {}, quiet(text), buttons);
}
