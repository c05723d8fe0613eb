// Comments on the lines of a diff. They stay in the browser until they are sent as a prompt.

import { button, iconButton } from "./controls.js";
import { buildChunk, linesOf } from "./diff.js";
import { exactly, find, findAll, fitHeight, h, icon, isComposing, newKey, refill } from "./dom.js";
import { load, loadAll, save } from "./storage.js";

const MAX_QUOTED_LINES = 30;

/** @param {string} id @returns {LineComment[]} */
export const loadComments = (id) => loadAll(`comment:${id}:`);

/** @param {string} id @param {LineComment} comment */
const keyOf = (id, comment) => `comment:${id}:${comment.id}`;

/** @param {string} id @param {LineComment} comment */
export const deleteComment = (id, comment) => save(keyOf(id, comment), null);

/** @param {LineComment} comment */
export function whereOf({ first, last, side }) {
  return `${side === "old" ? "removed " : ""}${first === last ? `line ${first}` : `lines ${first}-${last}`}`;
}

/** The prompt that carries a review. @param {string} summary @param {LineComment[]} comments */
export function reviewPrompt(summary, comments) {
  const sorted = comments.toSorted((a, b) => a.path.localeCompare(b.path) || a.first - b.first);
  const parts = sorted.map((comment) => {
    const quote = comment.quote.slice(0, MAX_QUOTED_LINES).map((line) => `> ${line}`);
    if (comment.quote.length > MAX_QUOTED_LINES) quote.push("> …");
    return [`${comment.path}, ${whereOf(comment)}:`, ...quote, comment.text.trim()].join("\n");
  });
  return [summary.trim() || "Please address these review comments.", ...parts].join("\n\n");
}

/** @param {FileDiff} file @param {"old" | "new"} side */
const sideOf = (file, side) => file.hunks.flatMap(linesOf).filter((line) => line[side] !== null);

/**
 * The number that a comment's last line has in this diff, where lines may have moved since it was
 * written. It is null if that line is no longer there.
 * @param {LineComment} comment @param {FileDiff} file
 */
export function lineIn(comment, file) {
  const same = sideOf(file, comment.side).filter((line) => line.text === comment.quote.at(-1)).map((line) => Number(line[comment.side]));
  return same.sort((a, b) => Math.abs(a - comment.last) - Math.abs(b - comment.last))[0] ?? null;
}

/** A comment, or the box in which it is being written. @param {string} id @param {LineComment} comment @param {() => void} leave Takes the focus elsewhere. */
export function commentBox(id, comment, leave) {
  /** @param {Partial<LineComment>} change */
  const change = (change) => save(keyOf(id, comment), { ...load(keyOf(id, comment), comment), ...change });
  const remove = () => {
    leave();
    deleteComment(id, comment);
  };
  const head = h("div.comment-head", null, icon("comment"), h("span.grow", null, `Comment on ${whereOf(comment)}`));
  if (!comment.editing) {
    const edit = () => {
      change({ editing: true });
      focusComment(comment);
    };
    head.append(h("span.pill", null, "Not sent"), iconButton("edit", "Edit the comment", edit), iconButton("close", "Delete the comment", remove));
    return [head, h("p.lines", { dir: "auto" }, exactly(comment.text))];
  }
  const box = h("textarea", { id: `comment-${comment.id}`, rows: 2, "aria-label": `Comment on ${whereOf(comment)}`, placeholder: "What should change here?" });
  const finish = () => {
    if (!box.value.trim()) return remove();
    leave();
    change({ text: box.value, editing: false });
  };
  box.value = comment.text;
  box.addEventListener("input", () => {
    fitHeight(box);
    change({ text: box.value });
  });
  box.addEventListener("keydown", (event) => {
    const done = event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey));
    if (!done || isComposing(event)) return;
    event.preventDefault();
    finish();
  });
  return [head, box, h("div.actions", null, button("Delete", remove), button("Save comment", finish, { look: "primary" }))];
}

/** @param {LineComment} comment */
const focusComment = (comment) => document.getElementById(`comment-${comment.id}`)?.focus();

/** What a comment's box depends on. While it is edited, the box itself has the text. @param {LineComment} comment */
export const looksOf = (comment) => ({ ...comment, text: comment.editing ? "" : comment.text });

/** Bring the comments under a file's lines up to date. @param {string} id @param {FileDiff} file @param {HTMLElement} element @param {LineComment[]} comments */
export function showComments(id, file, element, comments) {
  const old = new Map(findAll(element, ".comment").map((box) => [box.dataset.id, box]));
  for (const row of findAll(element, ".commented")) row.classList.remove("commented");
  for (const comment of comments.filter((each) => each.path === file.path)) {
    const last = lineIn(comment, file);
    const numberAt = (/** @type {number} */ line) => find(element, `.number[data-side="${comment.side}"][data-line="${line}"]`);
    const anchor = last === null ? null : numberAt(last);
    if (last === null || !anchor) continue;
    const box = old.get(comment.id) ?? h("div.comment", { "data-id": comment.id });
    old.delete(comment.id);
    if (!box.isConnected) anchor.parentElement?.after(box);
    refill(box, looksOf(comment), () => commentBox(id, comment, () => anchor.focus()));
    for (let line = last - (comment.last - comment.first); line <= last; line++) numberAt(line)?.classList.add("commented");
  }
  for (const box of old.values()) box.remove();
}

/** Move the focus to the line above or below. @param {HTMLElement} element @param {HTMLElement} from @param {number} step */
function moveFocus(element, from, step) {
  const chunks = findAll(element, ".chunk");
  const here = chunks.findIndex((chunk) => chunk.contains(from));
  const near = chunks.slice(Math.max(here - 1, 0), here + 2);
  near.forEach(buildChunk);
  const numbers = near.flatMap((chunk) => findAll(chunk, "button.number"));
  numbers[numbers.indexOf(from) + step]?.focus();
}

/** Let a click or Enter on a line's number start a comment. With Shift it covers a range. @param {string} id @param {FileDiff} file @param {HTMLElement} element */
export function allowComments(id, file, element) {
  /** Where a range starts: the line last clicked, or where Shift was first held. @type {HTMLElement | null} */
  let start = null;
  /** @param {Event} event */
  const numberOf = (event) => (event.target instanceof HTMLElement && event.target.matches("button.number") ? event.target : null);

  /** @param {HTMLElement} number @param {boolean} extend */
  function comment(number, extend) {
    const side = /** @type {"old" | "new"} */ (number.dataset.side);
    const from = extend && start?.dataset.side === side ? start : number;
    const [first, last] = [from, number].map((each) => Number(each.dataset.line)).sort((a, b) => a - b);
    const quote = sideOf(file, side).filter((line) => Number(line[side]) >= first && Number(line[side]) <= last).map((line) => line.text);
    for (const each of loadComments(id)) if (!each.text.trim()) deleteComment(id, each);
    /** @type {LineComment} */
    const made = { id: newKey(), path: file.path, side, first, last, quote, text: "", editing: true, time: Date.now() };
    start = from;
    save(keyOf(id, made), made);
    focusComment(made);
  }

  element.addEventListener("click", (event) => {
    const number = numberOf(event);
    if (number) comment(number, event.shiftKey);
  });
  element.addEventListener("keydown", (event) => {
    const number = numberOf(event);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!number || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (!step) return comment(number, event.shiftKey);
    start = event.shiftKey ? (start ?? number) : null;
    moveFocus(element, number, step);
  });
}
