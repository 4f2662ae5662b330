// Redrawing in place. What stays the same is left alone, and keeps the focus, the selection and
// the scroll position.

import { handlers, nodesOf } from "./dom.js";

/** `data-key` tells an element from its like. One with `data-own` looks after its own contents. */
export function patchChildren(element, ...children) {
  const hadFocus = element.contains(document.activeElement);
  patch(element, nodesOf(children));
  if (hadFocus && !element.contains(document.activeElement)) takeFocus(element);
}

export function takeFocus(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function patch(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, kindOf);
  const nodes = wanted.map((node) => {
    const old = spare.get(kindOf(node))?.shift();
    return old ? update(old, node) : node;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  // Moving a node takes its focus and selection away, so the others move around it.
  const inUse = [document.activeElement, getSelection().anchorNode];
  const pinned = inUse.map((used) => nodes.find((node) => node.contains(used))).find(Boolean);
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === pinned || node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function kindOf(node) {
  if (node instanceof Text) return "";
  return [node.nodeName, node.classList[0], node.dataset.key].join(" ");
}

function update(old, node) {
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
  } else if (old !== node && !old.hasAttribute("data-own")) {
    copyAttributes(old, node);
    for (const name of [old, node].flatMap((each) => handlers.get(each) ?? [])) old[name] = node[name];
    handlers.set(old, handlers.get(node));
    patch(old, [...node.childNodes]);
  }
  return old;
}

function copyAttributes(old, node) {
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's policy refuses the attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
}
