// Actions that change the user's files: undo, redo, revert, and bringing a worktree's work back.

import { runCommand } from "./answers.js";
import { sessionApi } from "./api.js";
import { button, confirm, dialog, toast } from "./controls.js";
import { unifiedDiff } from "./diff.js";
import { exactly, h } from "./dom.js";

/** @param {string} text */
const lines = (text) => h("p.lines", null, exactly(text));

/** Show how an action went: briefly if all is well, and otherwise until it has been read. @param {string} title @param {string} text @param {boolean} ok */
async function report(title, text, ok) {
  if (ok) toast(text);
  else await dialog(title, (close) => ({ body: lines(text), actions: button("OK", () => close(null), { autofocus: true }) }));
}

/**
 * Undo, redo or revert. It first shows what would change, unless `preview` is off.
 * @param {string} id @param {string} route @param {Record<string, unknown>} request @param {string} title
 */
export async function restore(id, route, request, title, preview = true) {
  if (preview) {
    const plan = await sessionApi(id, "POST", route, { ...request, dry_run: true });
    if (!plan.changed.length && !plan.confirmation) return report(title, plan.text, false);
    if (!(await confirm(`${title}?`, [lines(plan.text), unifiedDiff(plan.diff)], title, { wide: true }))) return;
  }
  let done = await sessionApi(id, "POST", route, request);
  if (done.confirmation) {
    if (!(await confirm("This could lose work", lines(done.text), "Go ahead anyway"))) return;
    done = await sessionApi(id, "POST", route, { ...request, confirm: done.confirmation });
  }
  await report(title, done.text, done.ok);
}

/** @param {string} id */
export async function bringBack(id) {
  const what = lines("The changes in this session's worktree will be committed, and merged into your checkout's branch. If they conflict, the checkout stays as it is.");
  if (!(await confirm("Bring this work back?", what, "Bring work back"))) return;
  await runCommand(id, "merge");
}
