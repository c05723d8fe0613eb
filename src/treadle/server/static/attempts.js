// The attempts tab: best-of attempts side by side, and picking one.

import { messageOf, sessionApi } from "./api.js";
import { button, confirm, toast } from "./controls.js";
import { unifiedDiff } from "./diff.js";
import { blank, exactly, h, icon, loading, refill } from "./dom.js";
import { checkResult, cost, count, diffStat } from "./format.js";
import { markdown } from "./markdown.js";

/** @type {Record<string, boolean>} */
const VERDICTS = { passed: true, failed: false, rejected: false };

/** @param {string} id @param {Race} race @param {Attempt} attempt @param {string} diff @param {() => unknown} reread */
function column(id, race, attempt, diff, reread) {
  const { number, state } = attempt;
  const applied = race.applied === number;
  const settled = race.attempts.every((each) => each.state !== "running");
  const pick = async () => {
    const what = race.applied ? `Attempt ${race.applied} will be taken back, and this one applied.` : "Its changes will be applied to your files.";
    if (!(await confirm(`Use attempt ${number}?`, h("p", null, what, " You can undo that."), "Use this attempt"))) return;
    await sessionApi(id, "POST", "/attempts/pick", { race: race.id, number }).finally(reread);
    toast(`Attempt ${number} is applied.`);
  };
  return h("section.attempt", { "aria-label": `Attempt ${number}`, "data-applied": applied },
    h("div.attempt-head", null,
      h("div.title-row", null, h("h2", null, `Attempt ${number}`),
        applied && h("span.pill", { "data-status": "done" }, icon("check"), "Applied"),
        !applied && diff && settled && button("Use this one", pick, { look: "small" })),
      h("div.facts", null,
        state === "running" ? h("span.fact", null, icon("spinner"), "Working") : checkResult({ command: race.check, passed: VERDICTS[state] ?? null }),
        h("span.fact", null, exactly(attempt.model)), h("span.fact", null, cost(attempt.usage.cost)), diffStat([attempt])),
      attempt.reason && h("p.callout", { "data-tone": "error" }, icon("alert"), h("span.lines", null, exactly(attempt.reason))),
      attempt.changed_tests.length > 0 && h("p.callout", { "data-tone": "warning" }, icon("alert"),
        h("span", null, "It changed the tests or the check: ", exactly(attempt.changed_tests.join(", ")))),
      attempt.answer && markdown(attempt.answer)),
    diff ? unifiedDiff(diff) : h("p.hint", null, state === "running" ? "It has changed no file yet." : "It changed no file."));
}

/** @param {string} id @param {AbortSignal} signal @returns {Pane} */
export function attemptsPane(id, signal) {
  const element = h("div.scroller.attempts", { tabindex: 0, role: "region", "aria-label": "Attempts" }, loading("the attempts"));
  let readAt = -1;
  let reading = false;
  let wanted = false;

  async function read() {
    wanted = reading;
    if (reading) return;
    reading = true;
    try {
      /** @type {{race: Race | null, diffs: string[]}} */
      const { race, diffs } = await sessionApi(id, "GET", "/attempts");
      refill(element, [race, diffs], () => race
        ? [h("p.hint", null, `${count(race.attempts.length, "attempt")}, judged by `, h("code", null, exactly(race.check))),
          h("div.attempt-columns", null, race.attempts.map((attempt, index) => column(id, race, attempt, diffs[index], read)))]
        : blank("columns", "No attempts", ["Start a session with several attempts and a check, or use ", h("code", null, "/best-of"), "."]));
    } catch (error) {
      refill(element, messageOf(error), () => blank("alert", "The attempts cannot be shown", messageOf(error), button("Try again", read)));
    }
    reading = false;
    if (wanted && !signal.aborted) read();
  }

  return {
    element,
    update(view) {
      if (element.hidden || view.files_revision === readAt) return;
      readAt = view.files_revision;
      read();
    },
  };
}
