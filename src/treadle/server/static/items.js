// The conversation's items: prompts, replies, calls and what became of them.

import { runCommand } from "./answers.js";
import { api, messageOf, sessionApi } from "./api.js";
import { copyButton, iconButton } from "./controls.js";
import { unifiedDiff } from "./diff.js";
import { exactly, fill, h, icon, pre, refill } from "./dom.js";
import { addToDraft, pictureElement } from "./drafts.js";
import { asText, count, diffStat, terminalText } from "./format.js";
import { showMarkdown } from "./markdown.js";
import { addressOf } from "./sessions.js";

/** @typedef {{element: HTMLElement, update?: (item: Item) => void}} Row */

/** @type {Record<string, Parameters<typeof icon>[0]>} */
const KIND_ICONS = { read: "file", edit: "edit", execute: "terminal", fetch: "globe", search: "search", think: "list", delegate: "agent" };
const MAX_LISTED_FILES = 8;

/** @param {string} id @param {Item} item @returns {Promise<ItemDetails>} */
const detailsOf = (id, item) => api("GET", `/sessions/${id}/view/${item.index}`);

/** One line about a call. @param {Call} call */
function callLine(call) {
  const failed = call.state === "error" ? (call.exit_code ? `Exit ${call.exit_code}` : "Failed") : null;
  const remark = { pending: "Not run yet", denied: "Denied", interrupted: "Interrupted" }[/** @type {string} */ (call.state)];
  return [
    icon(call.state === "running" ? "spinner" : (KIND_ICONS[call.kind] ?? "tool")),
    h("strong", null, exactly(call.title)),
    h("span.subject", null, exactly(call.subject)),
    call.added || call.removed ? diffStat([call]) : call.state === "ok" && call.summary && h("span.remark", null, exactly(call.summary)),
    failed && h("span.bad", null, failed),
    remark && h("span.hint", null, remark),
  ];
}

/** A call's arguments, each under its name. @param {Record<string, unknown>} input */
export function argumentList(input) {
  const rows = Object.entries(input).map(([name, value]) => [h("dt", null, exactly(name)), h("dd", null, pre(exactly(asText(value))))]);
  return rows.length > 0 && h("dl.arguments", null, rows);
}

/** @param {string} id @param {Item} first @returns {Row} */
function callRow(id, first) {
  let item = first;
  let loadedState = "";
  const line = h("span.call-line");
  const body = h("div.call-body");
  const tail = h("pre.tail", { tabindex: 0 });
  const fold = h("details", { ontoggle: showDetails }, h("summary", null, icon("chevron"), line), body);

  async function showDetails() {
    const state = item.call?.state ?? "";
    if (!fold.open || loadedState === state) return;
    loadedState = state;
    if (!body.hasChildNodes()) fill(body, h("p.hint", null, "Loading…"));
    try {
      const { input, output, diff, images } = await detailsOf(id, item);
      if (loadedState !== state) return;
      const text = state !== "running" && terminalText(output);
      fill(body, diff ? unifiedDiff(diff) : argumentList(input), text && pre(exactly(text)), images.map(pictureElement));
    } catch (error) {
      loadedState = "";
      fill(body, h("p.hint", null, messageOf(error)));
    }
  }

  const element = h("div.call", null, fold, tail);
  return {
    element,
    update(next) {
      item = next;
      const call = /** @type {Call} */ (item.call);
      element.dataset.state = call.state;
      refill(line, { ...call, tail: "" }, () => callLine(call));
      const text = terminalText(call.tail ?? "");
      tail.hidden = !text;
      refill(tail, text, () => exactly(text));
      showDetails();
    },
  };
}

/** @returns {Row} */
function agentRow() {
  const line = h("span.call-line");
  const steps = h("ul.steps");
  const result = h("div.markdown");
  return {
    element: h("div.call", null, h("details", null, h("summary", null, icon("chevron"), line), h("div.call-body", null, steps, result))),
    update(item) {
      const last = item.steps?.at(-1);
      fill(line, icon(item.live ? "spinner" : "agent"), h("strong", null, exactly(item.title ?? "")),
        h("span.subject", null, exactly(item.live && last ? `${last.title} ${last.subject}` : "")),
        item.tone === "error" ? h("span.bad", null, "Did not finish") : h("span.hint", null, item.live ? "Working" : "Finished"));
      refill(steps, item.steps, () => item.steps?.map((call) => h("li.call-line", null, callLine(call))));
      showMarkdown(result, item.markup ?? []);
    },
  };
}

/** @param {string} id @param {Item} item @returns {Row} */
function promptRow(id, item) {
  const pictures = h("div.pictures");
  const number = item.prompt;
  const fork = async () => {
    const copy = await sessionApi(id, "POST", "/fork", { at: number });
    addToDraft(copy.id, { text: item.text });
    location.hash = addressOf(copy.id);
  };
  if (item.images) {
    const missing = () => fill(pictures, h("span.hint", null, count(item.images ?? 0, "image")));
    detailsOf(id, item).then((details) => fill(pictures, details.images.map(pictureElement)), missing);
  }
  const time = new Date((item.time ?? 0) * 1000);
  return {
    element: h("article.prompt", null,
      h("div.prompt-head", null,
        h("h2", null, "You"),
        h("time", { datetime: time.toISOString(), title: time.toLocaleString() }, time.toLocaleTimeString(undefined, { timeStyle: "short" })),
        number !== undefined && h("span.on-hover", null,
          iconButton("undo", "Rewind to before this", () => runCommand(id, "rewind", String(number + 1))),
          iconButton("branch", "Fork from before this", fork))),
      item.text && h("div.lines", { dir: "auto" }, exactly(item.text)),
      pictures),
  };
}

/** @returns {Row} */
function replyRow() {
  let source = "";
  const text = h("div.markdown", { dir: "auto" });
  const element = h("article.reply", null, text, h("span.on-hover", null, copyButton(() => source, "Copy the reply")));
  return {
    element,
    update(item) {
      source = item.text ?? "";
      element.hidden = !source.trim();
      showMarkdown(text, item.markup ?? []);
    },
  };
}

/** @returns {Row} */
function thinkingRow() {
  const text = h("div.call-body.lines.hint");
  const element = h("div.call", null, h("details", null, h("summary", null, icon("chevron"), h("span.call-line", null, icon("thought"), "Thinking")), text));
  return {
    element,
    update(item) {
      element.hidden = !item.text;
      text.textContent = item.text ?? "";
    },
  };
}

/** @param {string} id @param {Item} item */
function filesCard(id, item) {
  const files = item.files ?? [];
  const rest = files.length - MAX_LISTED_FILES;
  return h("div.card", null,
    h("div.card-head", null, icon("diff"), h("strong", null, `Changed ${count(files.length, "file")}`), diffStat(files),
      h("a.button.small.pushed", { href: addressOf(id, `changes/${item.turn || "turn"}`) }, "Review")),
    h("ul.changed-files", null,
      files.slice(0, MAX_LISTED_FILES).map((file) => h("li", null, h("span.subject", null, exactly(file.path)), diffStat([file]))),
      rest > 0 && h("li.hint", null, `and ${rest} more`)));
}

/** @param {Item} item */
function checkCard(item) {
  const output = terminalText(item.text ?? "");
  return h("div.card", { "data-tone": item.tone },
    h("div.card-head", null, icon(item.tone === "good" ? "done" : "failed"), h("strong", null, item.title), h("span.subject", null, exactly(item.call?.subject ?? ""))),
    output && h("pre.tail", { tabindex: 0 }, exactly(output)));
}

/** @type {Record<Item["type"], (id: string, item: Item) => Row>} */
const ROWS = {
  prompt: promptRow,
  reply: replyRow,
  thinking: thinkingRow,
  call: callRow,
  agent: agentRow,
  files: (id, item) => ({ element: filesCard(id, item) }),
  check: (_, item) => ({ element: checkCard(item) }),
  divider: (_, item) => ({ element: h("p.divider", null, item.text) }),
  notice: (_, item) => ({
    element: h("p.callout", { "data-tone": item.tone }, icon(item.tone === "info" ? "circle" : "alert"), h("span.lines", null, exactly(terminalText(item.text ?? "")))),
  }),
};

/** The row that shows an item. @param {string} id The session's. @param {Item} item */
export function makeRow(id, item) {
  const row = (ROWS[item.type] ?? ROWS.notice)(id, item);
  row.update?.(item);
  return row;
}
