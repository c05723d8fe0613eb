// What the agent asks of the user: approvals, plans and questions.

import { api, failedWith } from "./api.js";
import { attempt, button, dialog, toast } from "./controls.js";
import { unifiedDiff } from "./diff.js";
import { exactly, find, h, icon, isComposing, pre } from "./dom.js";
import { asText } from "./format.js";
import { markdown } from "./markdown.js";
import { load, save } from "./storage.js";
import { argumentList } from "./items.js";

/** @typedef {(decision: Record<string, unknown>) => Promise<void>} Decide */

/** Let the user change a call's arguments. @param {ReviewRequest} request @param {Decide} decide */
function edit(request, decide) {
  return dialog("Edit, then allow", (close) => {
    const fields = Object.entries(request.payload).map(([name, value], index) => {
      const box = h("textarea.mono", { spellcheck: "false", autofocus: index === 0, rows: Math.min(asText(value).split("\n").length + 1, 18) });
      box.value = asText(value);
      // A text box changes line endings, so an untouched value is known by what the box made of it.
      return { name, value, box, untouched: box.value };
    });
    const allow = async () => {
      const changed = fields.filter(({ box, untouched }) => box.value !== untouched);
      const patch = changed.map(({ name, value, box }) => [name, typeof value === "string" ? box.value : JSON.parse(box.value)]);
      await decide({ allow: true, patch: patch.length ? Object.fromEntries(patch) : undefined });
      close(null);
    };
    return {
      body: fields.map(({ name, box }) => h("label.field", null, h("span", null, exactly(name)), box)),
      actions: [button("Cancel", () => close(null)), button("Allow", allow, { look: "primary" })],
    };
  }, { wide: true });
}

/** @param {ReviewRequest} request @param {Decide} decide @param {HTMLInputElement} note */
function question({ details }, decide, note) {
  note.placeholder = details.choices?.length ? "Or write your own answer" : "Your answer";
  const send = () => (note.value.trim() ? decide({ allow: true }) : note.focus());
  return {
    title: "A question for you",
    body: [
      h("p.lines", null, exactly(details.question)),
      h("div.choices", null, details.choices?.map((/** @type {string} */ choice) =>
        button(exactly(choice), () => decide({ allow: true, reason: choice }), { look: "choice" }))),
    ],
    actions: [button("Answer", send, { look: "primary" }), button("Skip", () => decide({ allow: false }))],
    onEnter: send,
  };
}

/** @param {ReviewRequest} request @param {Decide} decide @param {HTMLInputElement} note */
function plan(request, decide, note) {
  note.placeholder = "Add a note, or say what to change";
  return {
    title: "Carry out this plan?",
    body: markdown(request.details.plan),
    actions: [
      button("Approve", () => decide({ allow: true }), { look: "primary" }),
      button("Approve in a fresh context", () => decide({ allow: true, patch: { fresh_context: true } })),
      button("Edit", () => edit(request, decide)),
      button("Keep planning", () => decide({ allow: false })),
    ],
    onEnter: null,
  };
}

/** @param {ReviewRequest} request @param {Decide} decide @param {HTMLInputElement} note */
function approval(request, decide, note) {
  const { details, payload } = request;
  const { command, ...others } = payload;
  const network = request.action === "network";
  const runs = typeof command === "string" && !network;
  const deny = () => decide({ allow: false });
  const all = h("details", null, h("summary.hint", null, icon("chevron"), "All arguments"), argumentList(payload));
  note.placeholder = "If you deny it, say what to do instead";
  return {
    title: network ? "Allow this connection?" : details.diff ? "Make this change?" : runs ? "Run this command?" : `Allow ${request.action}?`,
    body: [
      details.diff ? [unifiedDiff(details.diff), all] : runs ? [h("div.command", null, pre(exactly(command))), argumentList(others)] : argumentList(payload),
      h("p.hint.lines", null, exactly(request.summary)),
      details.rule && h("p.hint", null, "“Always” saves ", h("code", null, exactly(details.rule)), " for this project."),
    ],
    actions: [
      button(network ? "Allow for this command" : "Allow once", () => decide({ allow: true }), { look: "primary" }),
      details.session && button("For this session", () => decide({ allow: true, for_session: true })),
      details.rule && button("Always", () => decide({ allow: true, always: true })),
      !network && Object.keys(payload).length > 0 && button("Edit", () => edit(request, decide)),
      button("Deny", deny, { look: "danger" }),
    ],
    onEnter: () => note.value.trim() && deny(),
  };
}

/** A card can take the place of another under the pointer, so a double click must not answer both. */
const ARMING_MS = 400;

/** @param {string} id @param {ReviewRequest} request */
function card(id, request) {
  const key = `note:${id}:${request.id}`;
  const note = h("input", { value: load(key, ""), "aria-label": "Your reply", autocomplete: "off", oninput: () => save(key, note.value || null) });

  /** @type {Decide} */
  async function decide(decision) {
    try {
      const answer = await api("POST", `/sessions/${id}/permissions/${encodeURIComponent(request.id)}`, { reason: note.value.trim(), ...decision });
      if (answer?.error) toast(`Allowed, but the rule was not saved: ${answer.error}`, "error");
    } catch (error) {
      if (!failedWith(error, "not_found")) throw error;
      toast("That was already answered, or its turn has ended.");
    }
    save(key, null);
  }

  const kind = "question" in request.details ? question : "plan" in request.details ? plan : approval;
  const { title, body, actions, onEnter } = kind(request, decide, note);
  note.addEventListener("keydown", (event) => event.key === "Enter" && !isComposing(event) && onEnter && attempt(onEnter));
  const element = h("section.request.arming", { tabindex: -1, "aria-label": title, "data-risk": request.risk },
    h("div.card-head", null, icon("waiting"), h("h2", null, exactly(title)),
      request.risk === "high" && h("span.pill", { "data-status": "failed" }, "High risk"),
      request.agent && h("span.hint", null, "from ", exactly(request.agent))),
    h("div.request-body", null, body),
    h("div.request-foot", null, note, h("div.actions", null, actions)));
  setTimeout(() => element.classList.remove("arming"), ARMING_MS);
  return element;
}

/** The cards of the requests that wait. @param {string} id */
export function requestList(id) {
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();
  const element = h("div.requests");
  return {
    element,
    /** @param {ReviewRequest[]} requests */
    update(requests) {
      const hadFocus = element.contains(document.activeElement);
      for (const [key, each] of cards) {
        if (requests.some((request) => request.id === key)) continue;
        each.remove();
        cards.delete(key);
      }
      for (const request of requests.filter((each) => !cards.has(each.id))) {
        cards.set(request.id, element.appendChild(card(id, request)));
      }
      const pointer = matchMedia("(pointer: fine)").matches;
      if (hadFocus && pointer && !element.contains(document.activeElement)) {
        (find(element, ".request") ?? find(document, "#message"))?.focus({ preventScroll: true });
      }
    },
  };
}
