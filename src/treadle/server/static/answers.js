// Showing what a slash command answers.

import { sessionApi } from "./api.js";
import { choose, chooseSeveral, dialog, toast } from "./controls.js";
import { unifiedDiff } from "./diff.js";
import { exactly, pre } from "./dom.js";
import { addToDraft } from "./drafts.js";
import { markdown } from "./markdown.js";
import { addressOf } from "./sessions.js";

const MAX_TOAST_CHARACTERS = 120;

/** Run a slash command, and follow it through its choices. @param {string} session @param {string} name @param {string} [args] */
export async function runCommand(session, name, args = "") {
  const answer = await sessionApi(session, "POST", `/commands/${encodeURIComponent(name)}`, { arguments: args });
  await showAnswer(session, `/${name}`, answer);
}

/** @param {string} session @param {string} typed The line that was sent. @param {Answer} answer */
export async function showAnswer(session, typed, answer) {
  const [command] = typed.trim().split(/\s/);
  const { text, format, choices, draft } = answer;
  const show = { markdown, diff: unifiedDiff, text: (/** @type {string} */ plain) => pre(exactly(plain)) }[format];
  if (draft) addToDraft(answer.session?.id ?? session, { text: draft });
  if (answer.session) location.hash = addressOf(answer.session.id);
  if (answer.edit) toast(`Open this file in your editor: ${answer.edit}`);
  if (choices.length) {
    const [title, ...more] = text.split("\n");
    const picked = await (answer.multiple ? chooseSeveral(text, choices)
      : format === "text" ? choose(title, more.length > 0 && show(more.join("\n")), choices)
      : choose(command, show(text), choices, { wide: true }));
    if (picked !== null) await runCommand(session, command.slice(1), picked);
  } else if (format === "text" && text.length <= MAX_TOAST_CHARACTERS && !text.includes("\n")) {
    if (text) toast(text);
  } else if (text) {
    await dialog(command, () => ({ body: show(text) }), { wide: true });
  }
}
