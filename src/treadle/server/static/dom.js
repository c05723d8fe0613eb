// Building elements. Text only ever becomes text nodes: nothing in the page parses HTML.

import { ICONS } from "./icons.js";

/**
 * Make an element. `name` is a tag with optional classes, as in "button.primary".
 * An attribute that starts with "on" is a listener; one that is false or null is left out.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T | `${T}.${string}`} name
 * @param {Record<string, unknown> | null} [attributes]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(/** @type {T} */ (tag));
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), /** @type {EventListener} */ (value));
    else element.setAttribute(key, value === true ? "" : String(value));
  }
  append(element, children);
  return element;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (child instanceof Node) parent.append(child);
  else if (child !== false && child != null && child !== "") parent.append(String(child));
}

/**
 * Replace an element's children. Focus returns to the control with the same `data-key`.
 * @param {Element} parent @param {...Child} children
 */
export function fill(parent, ...children) {
  const active = document.activeElement;
  const key = active instanceof HTMLElement && parent.contains(active) && active.dataset.key;
  parent.replaceChildren();
  append(parent, children);
  if (key) find(parent, `[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Like `fill`, but only when `data` differs from last time, so that selections and hovers last.
 * @param {Element} parent @param {unknown} data @param {() => Child} render
 */
export function refill(parent, data, render) {
  const fingerprint = JSON.stringify(data ?? null);
  if (shown.get(parent) === fingerprint) return;
  shown.set(parent, fingerprint);
  fill(parent, render());
}

/** @param {ParentNode} parent @param {string} selector @returns {HTMLElement | null} */
export const find = (parent, selector) => parent.querySelector(selector);

/** @param {ParentNode} parent @param {string} selector @returns {HTMLElement[]} */
export const findAll = (parent, selector) => [.../** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll(selector))];

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

/** A link that opens elsewhere, and tells the other site nothing. @param {string} href @param {...Child} children */
export function outsideLink(href, ...children) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return h("span", { title: href }, children);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}

const INVISIBLE = /([\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}])/u;

/**
 * Text in which control and direction characters are spelled out, so that it cannot look like
 * something that it is not.
 * @param {string} text @returns {Child[]}
 */
export function exactly(text) {
  return text.split(INVISIBLE).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = (part.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
    return h("span.invisible", null, `U+${code}`);
  });
}

/** A box of text that can be scrolled with the keyboard. @param {...Child} children */
export const pre = (...children) => h("pre", { tabindex: 0 }, children);

/**
 * What a screen shows when it is empty or has failed.
 * @param {keyof typeof ICONS} name @param {string} title @param {Child} advice @param {...Child} actions
 */
export function blank(name, title, advice, ...actions) {
  return h("div.blank", null, icon(name), h("h2", null, title), h("p", null, advice), h("div.actions", null, actions));
}

/** @param {string} what */
export const loading = (what) => h("div.blank.loading", { role: "status" }, icon("spinner"), h("p", null, `Loading ${what}…`));

/** Whether a key press only confirms a word in an input method. Safari says so by the code alone. @param {KeyboardEvent} event */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

/** Make a text box as tall as its text, up to its CSS limit. @param {HTMLTextAreaElement} box */
export function fitHeight(box) {
  if (CSS.supports("field-sizing", "content")) return;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

/** A random key. `crypto.randomUUID` is missing on plain HTTP. */
export function newKey() {
  return [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("");
}
