// The form that starts a session.

import { api, messageOf } from "./api.js";
import { composer } from "./composer.js";
import { button } from "./controls.js";
import { exactly, fill, h, icon } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { MODES } from "./format.js";
import { send } from "./outbox.js";
import { addressOf } from "./sessions.js";
import { load, save } from "./storage.js";

/** The server asks every provider for this, so it is kept. @type {Promise<any> | undefined} */
let modelList;

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
function field(label, control, hint) {
  control.id = `start-${control.getAttribute("name")}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div.field", null, h("label", { for: control.id }, label), control, hint && h("small", { id: `${control.id}-hint` }, hint));
}

/** @param {string} name @param {Record<string, string>} options @param {string} value */
function dropDown(name, options, value) {
  return h("select", { name }, Object.entries(options).map(([key, text]) => h("option", { value: key, selected: key === value }, text)));
}

/** @param {Overview["project"]} project @param {AbortSignal} signal */
export function startScreen(project, signal) {
  // The mode is not remembered, so that a permissive one is always a fresh choice.
  const memory = `start:${project.root}`;
  const last = load(memory, { model: "", place: "checkout", check: "" });
  const checkout = `This checkout${project.branch ? ` (${project.branch})` : ""}`;
  const place = dropDown("place", project.git ? { checkout, worktree: "A new worktree" } : { checkout: "This folder" }, last.place);
  const mode = dropDown("mode", MODES, project.mode);
  const attempts = dropDown("attempts", { 1: "One", 2: "Best of 2", 3: "Best of 3", 4: "Best of 4" }, "1");
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const model = h("input", { name: "model", value: last.model, list: "models", placeholder: "provider/model", ...plain });
  const check = h("input.mono", { name: "check", value: last.check, placeholder: "npm test", ...plain });
  const models = h("datalist", { id: "models" });
  const problem = h("div", { role: "alert" });
  const progress = h("span.hint.grow", { role: "status" });
  /** @param {string} text */
  const complain = (text) => fill(problem, h("p.callout", { "data-tone": "error" }, icon("alert"), h("span.lines", null, exactly(text))));

  (modelList ??= api("GET", "/models")).then((answer) => {
    model.placeholder = answer.default ?? model.placeholder;
    fill(models, answer.models.map((/** @type {string} */ value) => h("option", { value })));
    if (answer.problem && !model.value) complain(answer.problem);
  }, () => (modelList = undefined));

  /** @param {Draft} draft */
  async function start(draft) {
    if (progress.textContent) return;
    const until = check.value.trim() || undefined;
    const bestOf = attempts.value === "1" ? undefined : Number(attempts.value);
    fill(problem);
    if (bestOf && !until) {
      complain("Several attempts need a check, which picks the best of them.");
      return check.focus();
    }
    save(memory, { model: model.value.trim(), place: place.value, check: check.value });
    progress.textContent = place.value === "worktree" ? "Setting up the worktree…" : "Starting…";
    try {
      const worktree = place.value === "worktree" ? "" : undefined;
      const { id } = await api("POST", "/sessions", { model: model.value.trim() || undefined, mode: mode.value, worktree });
      send(id, draft, { until, best_of: bestOf });
      if (loadDraft("new").text === draft.text) saveDraft("new", { text: "", images: [] });
      if (!signal.aborted) location.hash = addressOf(id);
    } catch (error) {
      complain(messageOf(error));
    }
    progress.textContent = "";
  }

  const task = composer({
    owner: "new",
    label: "Task",
    controls: [progress, button("Start", () => task.submit(), { look: "primary", icon: "send" })],
    complete: async (word) => (await api("GET", "/completions", { word })).completions,
    onSend: start,
    signal,
  });
  task.box.placeholder = "Describe the task. Type @ to attach a file.";
  return h("div.start", null,
    h("a.button.quiet.narrow-only", { href: "#/" }, icon("back"), "Sessions"),
    h("h1", null, "Start a session"),
    h("p.hint", null, "In ", h("span.mono", null, exactly(project.root))),
    problem,
    task.element,
    h("div.fields", null,
      field("Work in", place, project.git ? "A worktree has its own branch, so sessions stay out of each other's way." : "Worktrees need a git repository with a commit."),
      field("Mode", mode, "When the agent stops to ask you."),
      field("Check", check, "Optional. The agent keeps working until this command passes."),
      field("Model", model, "Leave it empty for your default."),
      project.git && field("Attempts", attempts, "They run at once, and you can compare them.")),
    models);
}
