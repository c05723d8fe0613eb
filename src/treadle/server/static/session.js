// One session's screen: its header and tabs, and keeping its view up to date.

import { runCommand } from "./answers.js";
import { api, failedWith, messageOf, resume, sessionApi } from "./api.js";
import { attemptsPane } from "./attempts.js";
import { changesPane } from "./changes.js";
import { loadComments } from "./comments.js";
import { askText, attempt, button, confirm, menu, toast } from "./controls.js";
import { conversationPane } from "./conversation.js";
import { blank, exactly, fill, h, icon, loading, refill } from "./dom.js";
import { STATUSES, checkResult, cost, count, titleOf } from "./format.js";
import { live, onNews } from "./live.js";
import { bringBack, restore } from "./restore.js";
import { addressOf, learn, overview } from "./sessions.js";
import { watch } from "./storage.js";

/** The least time between two reads of a view. Slow reads stretch it, which leaves the CPU to the agent. */
const PACE_MS = 50;
const RETRY_MS = 2000;

/**
 * Read a session's view whenever it has changed. Each read asks only for the items that are new.
 * @param {string} id @param {(view: View) => void} onView @param {(error: unknown) => void} onError @param {AbortSignal} signal
 */
function follow(id, onView, onError, signal) {
  /** @type {View | null} */
  let view = null;
  let wanted = false;
  let running = false;

  async function read() {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      const started = performance.now();
      let pause = PACE_MS;
      try {
        const position = { epoch: view?.epoch, after: view?.summary.revision };
        view = /** @type {View} */ (await api("GET", `/sessions/${id}/view`, position, { signal }));
        learn([view.summary]);
        onView(view);
        pause = Math.max(pause, Math.min(performance.now() - started, 500));
      } catch (error) {
        if (!signal.aborted) onError(error);
        wanted ||= failedWith(error, "offline") && live.connection === "online";
        pause = RETRY_MS;
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    running = false;
  }

  const behind = () => (overview.sessions.get(id)?.revision ?? 0) > (view?.summary.revision ?? 0);
  onNews((_, reconnected) => (reconnected || (behind() && !document.hidden)) && read(), signal);
  document.addEventListener("visibilitychange", () => !document.hidden && read(), { signal });
  // A session that a terminal has open sends no events here.
  const timer = setInterval(() => view && !view.summary.loaded && !document.hidden && read(), 3000);
  signal.addEventListener("abort", () => clearInterval(timer));
  read();
  return read;
}

/** @param {View} view @returns {Parameters<typeof menu>[1]} */
function actions({ summary, tasks }) {
  const { id } = summary;
  const rename = async () => {
    const name = await askText("Rename the session", "Name", summary.title, "Rename");
    if (name?.trim()) await sessionApi(id, "PATCH", "", { name });
  };
  const setCheck = async () => {
    const command = await askText("Set the check", "Each turn goes on until this command passes. Leave it empty for none.", summary.check?.command ?? "", "Save");
    if (command !== null) await sessionApi(id, "PATCH", "", { check: command.trim() || null });
  };
  const fork = async () => {
    location.hash = addressOf((await sessionApi(id, "POST", "/fork")).id);
    toast("This is a copy. The original is unchanged.");
  };
  const close = async () => {
    const active = ["working", "waiting"].includes(summary.status) || tasks.some((task) => task.state === "running");
    const warning = h("p", null, "Its turn and its background jobs will stop. The conversation stays, and you can resume it.");
    if (active && !(await confirm("Close this session?", warning, "Stop and close"))) return;
    await api("DELETE", `/sessions/${id}`);
    toast("Closed. Resume it here, or in a terminal.");
  };
  return () => [
    ["Rename", "edit", rename],
    ["Set the check", "check", setCheck],
    ["Change the model", "agent", () => runCommand(id, "model")],
    summary.worktree && ["Bring work back", "back", () => bringBack(id)],
    ["Fork", "branch", fork],
    ["Undo the last turn", "undo", () => restore(id, "/undo", {}, "Undo the last turn")],
    ["Redo", "redo", () => restore(id, "/redo", {}, "Redo")],
    ["Rewind", "clock", () => runCommand(id, "rewind")],
    summary.loaded ? ["Close", "close", close] : ["Resume", "open", () => resume(id)],
  ];
}

/** @param {View} view */
function facts({ summary, footer, context_tokens }) {
  const [status, name] = STATUSES[summary.status];
  return [
    h("span.pill", { "data-status": summary.status }, icon(name), status),
    summary.branch && h("span.fact.shrinks", { title: summary.branch }, icon("branch"), h("span.branch", null, exactly(summary.branch))),
    checkResult(summary.check),
    h("span.fact", null, cost(summary.cost)),
    context_tokens > 0 && h("span.fact.wide-only", null, `${count(context_tokens, "token")} in context`),
    footer.map((text) => h("span.fact", null, exactly(text))),
  ];
}

/** @param {string} id @param {AbortSignal} signal */
export function sessionScreen(id, signal) {
  /** @type {View | null} */
  let view = null;
  let tab = "";
  let resumed = false;
  const title = h("h1", { dir: "auto" }, "Session");
  const details = h("div.facts");
  const buttons = h("div.actions");
  const tabs = h("nav.tabs", { "aria-label": "Views of the session" });
  const body = h("div.session-body", null, loading("the session"));
  const more = menu("Session actions", () => (view ? actions(view)() : []));
  const conversation = conversationPane(id, signal);
  const changes = changesPane(id, signal);
  /** @type {Record<string, Pane>} */
  const panes = { "": conversation, changes, attempts: attemptsPane(id, signal) };

  function showTabs() {
    const comments = loadComments(id).length;
    const asking = view?.requests.length ?? 0;
    /** @param {string} name @param {string} label @param {Parameters<typeof icon>[0]} picture @param {number} key @param {Child} [badge] */
    const link = (name, label, picture, key, badge) =>
      h("a", { href: addressOf(id, name), "data-key": label, "aria-current": name === tab && "page", "aria-keyshortcuts": key }, icon(picture), label, badge);
    refill(tabs, [tab, comments, asking, view?.attempts], () => [
      link("", "Conversation", "comment", 1, asking > 0 && h("span.counter.urgent", { title: "Questions for you" }, asking)),
      link("changes", "Changes", "diff", 2, comments > 0 && h("span.counter", { title: "Unsent comments" }, comments)),
      view?.attempts && link("attempts", "Attempts", "columns", 3),
    ]);
  }

  function showPane() {
    showTabs();
    if (!view) return;
    if (!conversation.element.isConnected) fill(body, Object.values(panes).map((pane) => pane.element));
    for (const [name, pane] of Object.entries(panes)) pane.element.hidden = name !== tab;
    for (const pane of Object.values(panes)) pane.update(view);
    view = { ...view, items: [], partial: true }; // a change of tab must not draw them again
  }

  /** @param {View} next */
  function onView(next) {
    view = next;
    const { summary } = view;
    refill(title, summary.title, () => exactly(titleOf(summary)));
    title.title = summary.title;
    refill(details, [summary.status, summary.branch, summary.check, summary.cost, view.footer, view.context_tokens], () => facts(next));
    refill(buttons, summary.worktree, () => summary.worktree && button("Bring work back", () => bringBack(id), { icon: "branch" }));
    showPane();
    // Its question outlived the server that asked it. Resuming the session asks it again.
    if (summary.status === "waiting" && !summary.loaded && !resumed) attempt(() => resume(id));
    resumed = summary.status === "waiting" && !summary.loaded;
  }

  /** @param {unknown} error */
  function onError(error) {
    if (view && failedWith(error, "offline", "unauthorized", "shutting_down")) return; // the banner says so
    const missing = failedWith(error, "not_found");
    fill(body, blank("alert", missing ? "There is no such session" : "The session cannot be shown",
      missing ? "It may belong to another project, or it had no message when Treadle stopped." : messageOf(error),
      missing ? h("a.button", { href: "#/new" }, "Start a session") : button("Try again", read)));
  }

  const read = follow(id, onView, onError, signal);
  watch(`comment:${id}:`, showTabs, signal);
  const back = h("a.button.quiet.square.narrow-only", { href: "#/", "aria-label": "All sessions" }, icon("back"));
  const head = h("div.session-head", null, h("div.title-row", null, back, title, h("span.wide-only", null, buttons), more), details, tabs);
  return {
    element: h("div.session-screen", null, head, body),
    /** @param {string} name @param {string} argument */
    show(name, argument) {
      tab = name in panes ? name : "";
      if (tab === "changes" && argument) changes.setScope(argument);
      showPane();
    },
  };
}
