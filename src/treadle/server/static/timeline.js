// The conversation's scrolling list. It holds a window of the items, so that a session of any
// length costs the same, and it follows the end unless the user has scrolled up.

import { api } from "./api.js";
import { button } from "./controls.js";
import { h } from "./dom.js";
import { makeRow } from "./items.js";

/** As many as the server sends at once. */
const PAGE_ROWS = 100;
const MAX_ROWS = 2 * PAGE_ROWS;
/** More items are loaded when the edge of the window is this near. */
const NEAR_PIXELS = 400;

/** @param {string} id @param {HTMLElement} after Shown under the items. @param {AbortSignal} signal */
export function timeline(id, after, signal) {
  /** Consecutive items from index `first`, each with the revision that it shows. @type {(import("./items.js").Row & {revision: number})[]} */
  let rows = [];
  let first = 0;
  let total = 0;
  let epoch = 0;
  let following = true;
  let lastTop = 0;
  const list = h("div.items");
  const earlier = button("Show earlier messages", showEarlier, { look: "small", hidden: true });
  const later = button("Show later messages", showLater, { look: "small", hidden: true });
  const column = h("div.column", null, h("div.more", null, earlier), list, h("div.more", null, later), after);
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Conversation" }, column);
  const latest = button("Latest", toEnd, { look: "small latest", icon: "down", hidden: true });

  const end = () => first + rows.length;
  /** @param {number} [before] @returns {Promise<View>} */
  const read = (before) => api("GET", `/sessions/${id}/view`, { before });
  /** @param {Item} item @param {View} view */
  const rowOf = (item, view) => ({ ...makeRow(id, item), revision: view.summary.revision });

  function scrollToEnd() {
    latest.hidden = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }

  async function toEnd() {
    if (end() < total) {
      const view = await read();
      if (view.epoch === epoch) update(view);
      await recheck();
    }
    following = true;
    scrollToEnd();
  }

  /** Change the rows, and leave what the user is reading where it is. @param {HTMLElement | undefined} anchor @param {() => void} change */
  function inPlace(anchor, change) {
    const top = anchor?.getBoundingClientRect().top ?? 0;
    const hadFocus = column.contains(document.activeElement);
    change();
    showEdges();
    if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().top - top;
    if (hadFocus && !document.activeElement?.checkVisibility()) scroller.focus({ preventScroll: true });
    lastTop = scroller.scrollTop;
  }

  function showEdges() {
    earlier.hidden = first === 0;
    later.hidden = end() >= total;
  }

  async function showEarlier() {
    const view = await read(first);
    if (view.epoch !== epoch || view.items.at(-1)?.index !== first - 1) return;
    following = false;
    inPlace(rows.find((row) => !row.element.hidden)?.element, () => {
      const older = view.items.map((item) => rowOf(item, view));
      list.prepend(...older.map((row) => row.element));
      rows = [...older, ...rows];
      first -= older.length;
      for (const row of rows.splice(MAX_ROWS)) row.element.remove();
    });
  }

  async function showLater() {
    const view = await read(end() + PAGE_ROWS);
    if (view.epoch !== epoch) return;
    inPlace(rows.findLast((row) => !row.element.hidden)?.element, () => {
      merge(view);
      dropOldest();
    });
    if (end() >= view.total) await recheck();
  }

  /** Changes that came while the window was away from the end were passed over, so read it again. */
  async function recheck() {
    const view = await read();
    if (view.epoch === epoch) update({ ...view, partial: true });
  }

  /** @param {View} view */
  function merge(view) {
    total = Math.max(total, view.total);
    for (const item of view.items) {
      const row = rows[item.index - first];
      if (item.index === end()) {
        rows.push(rowOf(item, view));
        list.append(rows[rows.length - 1].element);
      } else if (row && row.revision <= view.summary.revision) {
        row.revision = view.summary.revision;
        row.update?.(item);
      }
    }
  }

  function dropOldest() {
    for (; rows.length > MAX_ROWS; first++) rows.shift()?.element.remove();
  }

  /** @param {View} view */
  function update(view) {
    if (!view.partial) {
      epoch = view.epoch;
      total = 0;
      rows = [];
      first = view.items[0]?.index ?? 0;
      list.replaceChildren();
    }
    merge(view);
    if (following) dropOldest();
    showEdges();
  }

  scroller.addEventListener("scroll", () => {
    if (!scroller.offsetParent) return;
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    const atEnd = below < 24 && later.hidden === true;
    if (atEnd || scroller.scrollTop < lastTop) following = atEnd;
    lastTop = scroller.scrollTop;
    latest.hidden = following;
    if (!following && scroller.scrollTop < NEAR_PIXELS && !earlier.hidden) earlier.click();
    else if (below < NEAR_PIXELS && !later.hidden) later.click();
  });
  // What the user has just unfolded must stay in view.
  list.addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("summary")) following = false;
  });
  const sizes = new ResizeObserver(() => following && scrollToEnd());
  sizes.observe(column);
  sizes.observe(scroller);
  signal.addEventListener("abort", () => sizes.disconnect());
  return { element: h("div.timeline", null, scroller, latest), update, toEnd: () => latest.click() };
}
