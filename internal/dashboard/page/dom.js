// Describes elements as plain data, and patches the document to match. Nodes that stay are never recreated, so a
// redraw keeps the selection, the focus and the scroll position. All text becomes text nodes, and never markup.

/** @typedef {{tag: string, props: Record<string, any>, children: (VNode | string)[]}} VNode */

const svgNamespace = "http://www.w3.org/2000/svg";

// Control characters are invisible, and a bidirectional override would reverse the text after it.
const controls = /[\u0000-\u001f\u007f-\u009f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

/** Spells out control characters. @param {string} text */
export const inert = (text) => text.replace(controls, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/**
 * Describes an element. Among the props, `key` identifies it in a list, `style` is an object, and `on…` are handlers.
 * Children may be nested in arrays. Those that are null, undefined, false or empty are left out.
 * @param {string} tag
 * @param {Record<string, any>} props
 * @param {...any} children
 * @returns {VNode}
 */
export function h(tag, props, ...children) {
  return { tag, props, children: flatten(children) };
}

/** @param {any[]} children @returns {(VNode | string)[]} */
function flatten(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => (typeof child === "object" ? child : inert(String(child))));
}

/** The description from which each element was last patched. @type {WeakMap<Node, VNode>} */
const described = new WeakMap();

/**
 * Makes a parent's content match the descriptions.
 * @param {Element} parent
 * @param {...any} children
 */
export function render(parent, ...children) {
  patchChildren(parent, flatten(children));
}

/** Children without a key are matched in order among those of the same tag and class. @param {VNode | string} child */
function identityOf(child) {
  return typeof child === "string" ? "#text" : `${child.tag} ${child.props.key ?? child.props.class ?? ""}`;
}

/** @param {Element} parent @param {(VNode | string)[]} children */
function patchChildren(parent, children) {
  const unused = Map.groupBy(parent.childNodes, (node) => identityOf(described.get(node) ?? ""));
  const nodes = children.map((child) => {
    const node = unused.get(identityOf(child))?.shift() ?? create(parent, child);
    if (typeof child === "string") patchText(/** @type {Text} */ (node), child);
    else patchElement(/** @type {HTMLElement} */ (node), child);
    return node;
  });
  for (const leftovers of unused.values()) leftovers.forEach((node) => node.remove());
  arrange(parent, nodes);
}

/** @param {Element} parent @param {VNode | string} child @returns {ChildNode} */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode("");
  const isSVG = child.tag === "svg" || parent.namespaceURI === svgNamespace;
  return isSVG ? document.createElementNS(svgNamespace, child.tag) : document.createElement(child.tag);
}

/**
 * Puts the nodes in order. Moving a node drops its selection and focus, so the others move around such a one.
 * @param {Element} parent @param {ChildNode[]} nodes
 */
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node !== next && node.parentNode === parent && isInUse(node)) {
      while (next && next !== node) {
        const following = next.nextSibling;
        next.remove();
        next = following;
      }
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}

/**
 * Replaces only the characters that differ, so that a selection in the rest stays.
 * @param {Text} node
 * @param {string} text
 */
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let head = 0;
  while (head < shorter && old[head] === text[head]) head++;
  let tail = 0;
  while (tail < shorter - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

/** @param {HTMLElement} element @param {VNode} next */
function patchElement(element, next) {
  const before = described.get(element)?.props ?? {};
  for (const name in { ...before, ...next.props }) {
    if (name === "value" || before[name] !== next.props[name]) setProp(element, name, next.props[name]);
  }
  described.set(element, next);
  patchChildren(element, next.children);
}

/** @param {any} element @param {string} name @param {any} value */
function setProp(element, name, value) {
  if (name === "key") return;
  if (name === "style")
    Object.assign(element.style, value); // the content security policy forbids the attribute
  else if (name.startsWith("on") || name === "value") {
    if (element[name] !== value) element[name] = value;
  } else if (value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, inert(String(value)));
}
