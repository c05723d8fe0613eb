// The conversation tab: the timeline, what waits, the plan of work, and the message box.

import { runCommand } from "./answers.js";
import { api, messageOf, sessionApi } from "./api.js";
import { composer } from "./composer.js";
import { button, dialog, iconButton, select } from "./controls.js";
import { blank, exactly, h, icon, outsideLink, refill } from "./dom.js";
import { addToDraft, keepPicture, saveDraft } from "./drafts.js";
import { MODES, count, terminalText } from "./format.js";
import { live, onNews } from "./live.js";
import { outgoing, recall, send } from "./outbox.js";
import { requestList } from "./requests.js";
import { watch } from "./storage.js";
import { timeline } from "./timeline.js";

const WAITING = { steering: "Steering", queued: "Queued", paused: "Paused", held: "Not delivered" };
/** @type {Record<string, Parameters<typeof icon>[0]>} */
const STATE_ICONS = { pending: "circle", in_progress: "clock", completed: "done", running: "spinner", failed: "failed", cancelled: "stopped" };
const OUTPUT_MS = 700;

/** @param {string} state */
const stateIcon = (state) => h("span", { role: "img", "aria-label": state.replace("_", " ") }, icon(STATE_ICONS[state] ?? "circle"));

/** Show a job's output as it comes. @param {string} id @param {Task} task */
async function showOutput(id, task) {
  const output = h("pre.tail.tall", { tabindex: 0 }, "Loading…");
  let open = true;
  dialog(task.description, () => ({ body: output }), { wide: true }).then(() => (open = false));
  while (open) {
    const text = await api("GET", `/sessions/${id}/tasks/${encodeURIComponent(task.id)}`).then((each) => terminalText(each.output), messageOf);
    refill(output, text, () => exactly(text || "No output yet."));
    await new Promise((resolve) => setTimeout(resolve, OUTPUT_MS));
  }
}

/** @param {string} id @param {View} view */
function work(id, { todos, tasks }) {
  /** @param {Task} task */
  const taskRow = (task) => h("li", { "data-state": task.state }, stateIcon(task.state),
    h("div.grow", null,
      h("span", { class: task.kind === "command" && "mono" }, exactly(task.description)),
      task.addresses.map((address) => h("div", null, outsideLink(address, address, icon("open"))))),
    task.kind === "command" && iconButton("terminal", `Output of ${task.id}`, () => showOutput(id, task)),
    task.state === "running" && iconButton("stop", `Stop ${task.id}`, () => api("DELETE", `/sessions/${id}/tasks/${encodeURIComponent(task.id)}`)));
  return [
    todos.length > 0 && [h("h2", null, "To do"), h("ul", null, todos.map((todo) =>
      h("li", { "data-state": todo.status }, stateIcon(todo.status), h("span.grow", null, exactly(todo.content)))))],
    tasks.length > 0 && [h("h2", null, "In the background"), h("ul", null, tasks.map(taskRow))],
  ];
}

/** @param {View} view */
function workSummary({ todos, tasks }) {
  const running = tasks.filter((task) => task.state === "running").length;
  const done = todos.filter((todo) => todo.status === "completed").length;
  return [todos.length > 0 && `${done} of ${count(todos.length, "to-do")} done`, tasks.length > 0 && `${running} running`].filter(Boolean).join(" · ");
}

/** @param {string} label @param {string} text @param {number} images @param {...Child} buttons */
function waitingRow(label, text, images, ...buttons) {
  return h("li", null, h("span.pill", null, label), h("span.grow.clipped", { title: text }, exactly(text)), images > 0 && h("span.hint", null, count(images, "image")), buttons);
}

/** @param {string} id @param {{text: string, images: Picture[]}} content */
async function backToDraft(id, { text, images }) {
  addToDraft(id, { text, images: await Promise.all(images.map(keepPicture)) });
}

/** @param {string} id @param {AbortSignal} signal @returns {Pane} */
export function conversationPane(id, signal) {
  /** @type {View | null} */
  let view = null;
  const requests = requestList(id);
  const ending = h("div.ending");
  const items = timeline(id, h("div", null, requests.element, ending), signal);
  const waiting = h("ul.waiting", { "aria-label": "Messages that wait" });
  const settings = h("span.settings");
  const buttons = h("span.actions.pushed");
  const railBody = h("div.rail-body");
  const railSummary = h("span");
  const rail = h("details.rail", { open: matchMedia("(min-width: 1280px)").matches }, h("summary", null, icon("chevron"), railSummary), railBody);

  const message = composer({
    owner: id,
    label: "Message",
    controls: [settings, buttons],
    complete: async (word) => (await sessionApi(id, "GET", "/completions", { word })).completions,
    onSend(draft, queue) {
      send(id, draft, { queue });
      saveDraft(id, { text: "", images: [] });
      items.toEnd();
    },
    signal,
  });

  /** @param {Waiting} each */
  const take = (each) => sessionApi(id, "DELETE", `/waiting/${encodeURIComponent(each.id)}`);
  const interrupt = () => api("POST", `/sessions/${id}/interrupt`);

  function showWaiting() {
    const unsent = outgoing(id);
    const offline = live.connection !== "online";
    refill(waiting, [view?.waiting, unsent, offline], () => [
      view?.waiting.map((each) => waitingRow(WAITING[each.state], each.text, each.images,
        each.state === "paused" && button("Send", () => runCommand(id, "queue", "send"), { look: "small", "aria-label": "Send the queued messages" }),
        iconButton("edit", "Edit this message", async () => {
          await backToDraft(id, await take(each));
          message.box.focus();
        }),
        iconButton("close", "Drop this message", () => take(each)))),
      unsent.map((each) => waitingRow(offline ? "Not sent yet" : "Sending", each.text, each.images.length,
        offline && iconButton("edit", "Edit this message", () => recall(each)))),
    ]);
  }

  /** @param {View} next */
  function update(next) {
    const { summary, model, mode, total, unfinished } = (view = next);
    const busy = summary.loaded && (summary.status === "working" || summary.status === "waiting") && !unfinished;
    items.update(view);
    requests.update(view.requests);
    showWaiting();
    refill(ending, [summary.status, total === 0, unfinished, summary.loaded], () => {
      if (summary.status === "working") return h("p.fact.hint", null, icon("spinner"), summary.loaded ? "Working…" : "Working in another Treadle process…");
      if (total === 0) return blank("comment", "Nothing has been said yet", "Describe a task below. Type / for commands, or @ to attach a file.");
      return unfinished && h("p.callout", { "data-tone": "warning" }, icon("stopped"), h("span.grow", null, "This turn did not finish."),
        button("Continue", () => sessionApi(id, "POST", "/continue"), { look: "small" }));
    });
    refill(settings, [mode, model], () => [
      select("Mode", MODES, mode, (value) => sessionApi(id, "PATCH", "", { mode: value })),
      button(h("span.clipped", null, model ?? "Choose a model"), () => runCommand(id, "model"), { look: "quiet model", title: "Change the model", "data-key": "model" }),
    ]);
    refill(buttons, busy, () => [
      busy && button(null, interrupt, { look: "square danger", icon: "stop", "aria-label": "Interrupt", title: "Interrupt (Ctrl+.)", "aria-keyshortcuts": "Control+." }),
      busy && button("Queue", () => message.submit(true), { title: "Send it after this turn (Alt+Enter)" }),
      button(busy ? "Steer" : "Send", () => message.submit(), { look: "primary", "data-key": "send" }),
    ]);
    message.box.placeholder = busy ? "Steer this turn, or queue a follow-up" : "Message, /command or @file";
    rail.hidden = view.todos.length + view.tasks.length === 0;
    railSummary.textContent = workSummary(view);
    refill(railBody, [view.todos, view.tasks], () => work(id, next));
  }

  watch(`outbox:${id}:`, showWaiting, signal);
  onNews(showWaiting, signal);
  return { element: h("div.conversation", null, items.element, rail, h("div.dock", null, waiting, message.element)), update };
}
