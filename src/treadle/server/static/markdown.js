// Showing Markdown, which the server has parsed into a tree.

import { api } from "./api.js";
import { copyButton } from "./controls.js";
import { exactly, h, outsideLink, pre } from "./dom.js";

const TAGS = new Set("p blockquote ul ol li hr br em strong s code thead tbody tr th td".split(" "));

/** @param {Markup} node @returns {Node} */
function build(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const { tag, attributes = {} } = node;
  const children = (node.children ?? []).map(build);
  if (tag === "a") return outsideLink(attributes.href ?? "", children);
  if (tag === "span") return h("span", { class: attributes.class }, children);
  if (tag === "table") return h("div.table", { tabindex: 0 }, h("table", null, children));
  // The page's own headings come first, so those of a reply start at the third level.
  if (/^h[1-6]$/.test(tag)) return h("h3", { class: tag }, children);
  if (tag === "pre") {
    const code = pre(h("code", null, children));
    return h("div.code-block", null, code, copyButton(() => code.textContent, "Copy code"));
  }
  const known = TAGS.has(tag) ? /** @type {"p"} */ (tag) : "span";
  return h(known, { start: attributes.start, "data-align": attributes.align }, children);
}

/** @type {WeakMap<Element, string[]>} */
const shown = new WeakMap();

/**
 * Show Markdown in an element. Blocks that have not changed stay, so that text can be selected
 * while the rest of a reply streams in.
 * @param {HTMLElement} element @param {Markup[]} blocks
 */
export function showMarkdown(element, blocks) {
  const before = shown.get(element) ?? [];
  const now = blocks.map((block) => JSON.stringify(block));
  let same = 0;
  while (same < now.length && now[same] === before[same]) same++;
  while (element.childNodes.length > same) element.lastChild?.remove();
  for (const block of blocks.slice(same)) element.append(build(block));
  shown.set(element, now);
  return element;
}

/** Markdown from its source, which shows as it is until the server has parsed it. @param {string} text */
export function markdown(text) {
  const element = h("div.markdown", null, h("p.lines", null, exactly(text)));
  api("POST", "/render/markdown", { text }).then((answer) => showMarkdown(element, answer.markup), () => {});
  return element;
}
