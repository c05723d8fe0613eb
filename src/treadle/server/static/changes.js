// The changes tab: a tree of files, their diffs, and the review that goes back to the agent.

import { messageOf, sessionApi } from "./api.js";
import { allowComments, commentBox, deleteComment, lineIn, loadComments, looksOf, reviewPrompt, showComments, whereOf } from "./comments.js";
import { arrowKeys, button, copyButton, dialog, segments } from "./controls.js";
import { buildChunk, diffBody, widened } from "./diff.js";
import { blank, exactly, fill, find, findAll, h, icon, loading, pre, refill } from "./dom.js";
import { count, diffStat } from "./format.js";
import { send } from "./outbox.js";
import { restore } from "./restore.js";
import { addressOf } from "./sessions.js";
import { load, save, watch } from "./storage.js";

const SCOPES = { turn: "Last turn", session: "Session", branch: "Branch" };
const EMPTY = /** @type {Record<string, string>} */ ({
  turn: "The last turn left the files as they were. Try Session or Branch.",
  session: "When a turn that changed files has ended, you can review them here. Branch shows the files as they are now.",
  branch: "The files are the same as where this branch began.",
});
/** The least time between two reads of the diff while the agent works. */
const PACE_MS = 1500;

/** Folders first, at every depth, as in the tree. @param {FileDiff} a @param {FileDiff} b */
function byPath(a, b) {
  const [left, right] = [a.path.split("/"), b.path.split("/")];
  const at = left.findIndex((part, index) => part !== right[index]);
  return Number(at === left.length - 1) - Number(at === right.length - 1) || (left[at] ?? "").localeCompare(right[at] ?? "");
}

/** @param {FileDiff[]} files In tree order. @param {(file: FileDiff, name: string) => Child} leaf @param {number} [depth] @returns {HTMLElement} */
function tree(files, leaf, depth = 0) {
  const groups = Map.groupBy(files, (file) => file.path.split("/").slice(0, depth + 1).join("/") + (file.path.split("/").length > depth + 1 ? "/" : ""));
  return h("ul", null, [...groups].map(([path, members]) => {
    const parts = members[0].path.split("/");
    if (!path.endsWith("/")) return h("li", null, leaf(members[0], parts[depth]));
    // Folders that hold only one folder share a row.
    let end = depth + 1;
    const sharedBy = (/** @type {FileDiff} */ file) => file.path.startsWith(`${parts.slice(0, end + 1).join("/")}/`);
    while (members.every(sharedBy)) end++;
    const name = h("span.clipped", null, exactly(parts.slice(depth, end).join("/") || "/"));
    return h("li", null, h("details", { open: true }, h("summary", null, icon("chevron"), icon("folder"), name), tree(members, leaf, end)));
  }));
}

/** Ask for a summary, and send it with the comments as the next prompt. @param {string} id */
function sendReview(id) {
  const comments = loadComments(id).filter((comment) => comment.text.trim());
  return dialog("Send your review", (close) => {
    const key = `note:${id}:review`;
    const summary = h("textarea", { rows: 3, autofocus: true, oninput: () => save(key, summary.value || null) }, load(key, ""));
    const finish = () => {
      if (!summary.value.trim() && comments.length === 0) return summary.focus();
      // Quoted code may hold an @ or start with a slash, and must stay as it is.
      send(id, { text: reviewPrompt(summary.value, comments), images: [] }, { literal: true, queue: true });
      for (const comment of comments) deleteComment(id, comment);
      save(key, null);
      close(null);
      location.hash = addressOf(id);
    };
    return {
      body: [
        h("label.field", null, h("span", null, comments.length ? "Summary (optional)" : "Summary"), summary),
        comments.length === 0 && h("p.hint", null, "To comment on a line, click its number."),
        comments.map((comment) => h("div.card", null,
          h("div.card-head", null, h("span.subject", null, exactly(comment.path)), h("span.hint", null, whereOf(comment))),
          h("p.lines.padded", null, exactly(comment.text)))),
      ],
      actions: [button("Cancel", () => close(null)), button("Send to the agent", finish, { look: "primary" })],
    };
  });
}

/** @param {string} id @param {AbortSignal} signal */
export function changesPane(id, signal) {
  let scope = load("scope", "session");
  /** @type {{files: FileDiff[], more?: number, base?: string} | null} */
  let changes = null;
  /** @type {View | null} */
  let view = null;
  let readAt = -1; // the revision of the session's files that `changes` shows
  let reading = false;
  /** @type {Map<string, {element: HTMLElement, file: FileDiff, looks: string}>} */
  const cards = new Map();
  const wide = matchMedia("(min-width: 900px)");
  const toolbar = h("div.toolbar");
  const outline = h("nav.tree", { "aria-label": "Changed files" });
  const outlineBox = h("details.tree-box", { open: wide.matches }, h("summary", null, icon("chevron"), "Files"), outline);
  const notes = h("div.stack");
  const strays = h("div.stack");
  const list = h("div.stack", null, loading("the changes"));
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Diffs" }, h("div.stack.files", null, notes, strays, list));
  const element = h("div.changes", null, toolbar, outlineBox, scroller);
  /** @returns {string} */
  const layout = () => load("layout", "unified");
  const isSplit = () => wide.matches && layout() === "split";

  async function read() {
    if (reading || element.hidden || !view || view.files_revision === readAt || signal.aborted) return;
    if (changes && !view.summary.loaded) return; // reading would load a session that was just closed
    reading = true;
    const asked = scope;
    readAt = view.files_revision;
    try {
      const answer = await (scope === "branch" ? sessionApi(id, "GET", "/branch") : sessionApi(id, "GET", "/changes", { scope }));
      if (asked === scope) {
        changes = { ...answer, files: answer.files.sort(byPath) };
        render();
      }
    } catch (error) {
      cards.clear();
      changes = null;
      render();
      fill(list, blank("alert", "The changes cannot be shown", messageOf(error), button("Try again", reread)));
    }
    if (view.summary.status === "working") await new Promise((resolve) => setTimeout(resolve, PACE_MS));
    reading = false;
    read();
  }

  function reread() {
    readAt = -1;
    return read();
  }

  /** @param {string} next */
  function setScope(next) {
    if (next === scope) return;
    scope = next;
    if (scope in SCOPES) save("scope", scope);
    changes = null;
    cards.clear();
    fill(list, loading("the changes"));
    render();
    reread();
  }

  /** @param {FileDiff | Hunk} part @param {string} what */
  function verdicts(part, what) {
    if (scope === "branch") return null;
    const request = { scope, ids: [part.id] };
    const keep = () => sessionApi(id, "POST", "/changes/keep", request).finally(reread);
    const revert = () => restore(id, "/changes/revert", request, `Revert ${what}`, "hunks" in part).finally(reread);
    /** @param {string} verb @param {() => unknown} action */
    const verdict = (verb, action) => button(verb, action, { look: "hunks" in part ? "small" : "small quiet", "aria-label": `${verb} ${what}`, title: `${verb} ${what}` });
    return h("span.actions", null, part.kept ? h("span.fact.good", null, icon("check"), "Kept") : verdict("Keep", keep), verdict("Revert", revert));
  }

  /** @param {FileDiff} file @param {number} gap */
  async function widen(file, gap) {
    const wider = widened(file, gap, (await sessionApi(id, "GET", "/lines", { path: file.path })).lines);
    const shown = cards.get(file.path);
    if (shown?.file !== file) return;
    const top = scroller.scrollTop;
    const next = card(wider);
    shown.element.replaceWith(next);
    cards.set(file.path, { ...shown, element: next, file: wider });
    scroller.scrollTop = top;
    const head = findAll(next, ".hunk-head")[gap];
    ((head && find(head, "button")) ?? find(next, ".fold"))?.focus({ preventScroll: true });
    showReview();
  }

  /** @param {FileDiff} file */
  function card(file) {
    const body = diffBody(file, {
      split: isSplit(),
      commentable: true,
      onWiden: (gap) => widen(file, gap),
      hunkActions: (hunk) => file.hunks.length > 1 && verdicts(hunk, `the hunk at line ${hunk.new_start}`),
      onBuilt(chunk) {
        // Tab stops once in each hunk, and the arrow keys go on from there.
        if (chunk.previousElementSibling?.matches(".hunk-head")) find(chunk, "button.number")?.setAttribute("tabindex", "0");
        showComments(id, file, body, loadComments(id));
      },
    });
    const setOpen = (/** @type {boolean} */ open) => {
      body.hidden = !open;
      fold.ariaExpanded = String(open);
    };
    const fold = button(null, () => setOpen(Boolean(body.hidden)), { look: "quiet square fold", icon: "chevron", "aria-label": `Diff of ${file.path}` });
    setOpen(!file.kept || file.length !== undefined);
    allowComments(id, file, body);
    return h("div.file", { role: "group", "aria-label": file.path },
      h("div.file-head", null, fold, h("h2.path", null, exactly(file.path)), h("span.wide-only", null, copyButton(() => file.path, "Copy the path")),
        file.status !== "modified" && h("span.pill.wide-only", null, file.status === "added" ? "New" : "Deleted"),
        diffStat([file]), h("span.pushed", null, verdicts(file, file.path))),
      file.uncertain && h("p.callout", { "data-tone": "warning" }, icon("alert"), h("span", null, "This may not be the agent's work: ", exactly(file.uncertain))),
      body);
  }

  /** @param {HTMLElement | undefined} target */
  function goTo(target) {
    if (!target) return;
    if (!wide.matches) outlineBox.open = false;
    target.scrollIntoView();
    findAll(target, ".chunk").slice(0, 1).forEach(buildChunk);
    find(target, ".fold")?.focus({ preventScroll: true });
  }

  /** @param {number} step */
  function stepFile(step) {
    const all = findAll(list, ".file");
    const focused = all.findIndex((each) => each.contains(document.activeElement));
    const top = scroller.getBoundingClientRect().top;
    goTo(all[(focused >= 0 ? focused : all.findLastIndex((each) => each.getBoundingClientRect().top <= top + 1)) + step]);
  }

  /** Only the cards of files that have changed are made again, so the rest keep their place and focus. @param {FileDiff[]} files */
  function showCards(files) {
    const focused = [...cards.values()].find((each) => each.element.contains(document.activeElement));
    const typingIn = document.activeElement?.matches("textarea") ? document.activeElement.id : "";
    const wanted = files.map((file) => {
      const looks = JSON.stringify([file, isSplit()]);
      const old = cards.get(file.path);
      return old?.looks === looks ? old : { element: card(file), file, looks };
    });
    const elements = new Set(wanted.map((each) => each.element));
    for (const child of findAll(list, ":scope > *")) if (!elements.has(child)) child.remove();
    cards.clear();
    wanted.forEach((each, index) => {
      cards.set(each.file.path, each);
      if (!each.element.isConnected) list.insertBefore(each.element, list.children[index] ?? null);
    });
    if (files.length === 0) fill(list, blank("diff", "No changes", EMPTY[scope] ?? "That turn's changes have been undone."));
    if (!focused || focused.element.isConnected) return;
    const successor = cards.get(focused.file.path)?.element;
    if (successor && typingIn) findAll(successor, ".chunk").forEach(buildChunk);
    (document.getElementById(typingIn) ?? (successor && find(successor, ".fold")) ?? scroller).focus({ preventScroll: true });
  }

  function showReview() {
    const files = [...cards.values()].map((each) => each.file);
    const comments = loadComments(id);
    const written = comments.filter((comment) => comment.text.trim()).length;
    const kept = files.filter((file) => file.kept).length;
    for (const { file, element: each } of cards.values()) showComments(id, file, each, comments);

    const lost = changes ? comments.filter((comment) => !files.some((file) => file.path === comment.path && lineIn(comment, file) !== null)) : [];
    refill(strays, lost.map(looksOf), () => lost.map((comment) => h("div.file", null,
      h("div.file-head", null, h("span.path", null, exactly(comment.path)), h("span.pill", null, "Not in this diff")),
      pre(exactly(comment.quote.join("\n"))), h("div.comment", null, commentBox(id, comment, () => scroller.focus())))));

    const perFile = Map.groupBy(comments, (comment) => comment.path);
    refill(outline, files.map((file) => [file.path, file.status, file.kept, file.added, file.removed, perFile.get(file.path)?.length]), () =>
      tree(files, (file, name) => button([
        h("span.clipped.grow", null, exactly(name)),
        perFile.has(file.path) && h("span.fact", null, icon("comment"), perFile.get(file.path)?.length),
        diffStat([file]),
      ], () => goTo(cards.get(file.path)?.element), { look: "quiet", icon: file.kept ? "check" : "file", title: file.path, "data-key": file.path, "data-change": file.status })));
    outlineBox.hidden = files.length === 0;

    const stat = diffStat(files);
    // Any other scope is the id of one turn, from its card in the conversation.
    const scopes = scope in SCOPES ? SCOPES : { [scope]: "That turn", session: SCOPES.session, branch: SCOPES.branch };
    refill(toolbar, [scope, layout(), written, kept, files.length, stat.textContent, changes?.base], () => [
      segments("Which changes", scopes, scope, (next) => (location.hash = addressOf(id, `changes/${next}`))),
      h("span.fact.grow.wide-only", null, files.length > 0 && [count(files.length, "file"), stat, kept > 0 && `· ${kept} kept`, changes?.base && exactly(`· since ${changes.base}`)]),
      h("span.wide-only", null, segments("Layout", { unified: "Unified", split: "Split" }, layout(), (next) => save("layout", next))),
      (scope === "turn" || scope === "session") && files.length > 0 && button("Undo turn", () => restore(id, "/undo", {}, "Undo the last turn").finally(reread), { icon: "undo", look: "wide-only" }),
      button(["Send review", written > 0 && h("span.counter", null, written)], () => sendReview(id), { look: "primary pushed", "data-key": "review" }),
    ]);
  }

  function render() {
    if (changes) showCards(changes.files);
    const more = changes?.more ?? 0;
    refill(notes, more, () => more > 0 && h("p.callout", { "data-tone": "warning" }, icon("alert"), `${count(more, "more file")} changed, which is too many to show. Use git to see them.`));
    showReview();
  }

  // These have no button of their own to show, and exist for their shortcuts.
  const steps = [button("Next file", () => stepFile(1), { "aria-keyshortcuts": "]" }), button("Previous file", () => stepFile(-1), { "aria-keyshortcuts": "[" })];
  element.append(h("div", { hidden: true }, steps));
  arrowKeys(outline, "summary, button");
  watch(`comment:${id}:`, showReview, signal);
  watch("layout", render, signal);
  wide.addEventListener("change", () => {
    outlineBox.open = wide.matches;
    render();
  }, { signal });
  // The user may have edited files elsewhere.
  addEventListener("focus", reread, { signal });
  render();
  return {
    element,
    setScope,
    /** @param {View} next */
    update(next) {
      view = next;
      if (element.hidden) readAt = -1;
      if (element.hidden && !view.summary.loaded) changes = null;
      read();
    },
  };
}
