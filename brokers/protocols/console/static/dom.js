// Building elements. A string always becomes a text node, so users' text cannot become markup.

const SVG = "http://www.w3.org/2000/svg";

/** The names of each element's handlers, such as "onclick". */
export const handlers = new WeakMap();

/** `name` is a tag with any classes, as in "p.quiet". Children that are false or null are left out. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag), classes, attributes, children);
}

export function svg(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElementNS(SVG, tag), classes, attributes, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...nodesOf(children));
}

export function nodesOf(children) {
  const given = children.flat(Infinity).filter((child) => child || child === 0);
  return given.map((child) => (child instanceof Node ? child : new Text(child)));
}

function fill(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") handle(element, `on${name}`, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

function handle(element, name, handler) {
  element[name] = handler;
  handlers.set(element, [...(handlers.get(element) ?? []), name]);
}
