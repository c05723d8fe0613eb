// How numbers, times and states read.

import { h, icon } from "./dom.js";

/** @type {Record<Status, [string, Parameters<typeof icon>[0]]>} */
export const STATUSES = {
  waiting: ["Needs you", "waiting"],
  working: ["Working", "spinner"],
  done: ["Done", "done"],
  failed: ["Failed", "failed"],
  stopped: ["Stopped", "stopped"],
  new: ["New", "circle"],
};

/** @type {Record<string, string>} */
export const MODES = { default: "Default", "accept-edits": "Accept edits", plan: "Plan first", yolo: "Never ask (yolo)" };

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null} dollars */
export function cost(dollars) {
  if (dollars === null) return "Cost unknown";
  return dollars > 0 && dollars < 0.005 ? "<$0.01" : `$${dollars.toFixed(2)}`;
}

/** @param {number} moment Seconds since 1970. */
export function ago(moment) {
  const minutes = Math.floor((Date.now() / 1000 - moment) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)}h ago`;
  return new Date(moment * 1000).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

/** @param {Summary} session */
export const titleOf = (session) => session.title || "New session";

/** Lines added and removed. @param {{added?: number | null, removed?: number | null}[]} changes */
export function diffStat(changes) {
  const added = changes.reduce((sum, change) => sum + (change.added ?? 0), 0);
  const removed = changes.reduce((sum, change) => sum + (change.removed ?? 0), 0);
  return h("span.stat", null,
    added > 0 && h("span.good", null, `+${added.toLocaleString("en")}`),
    removed > 0 && h("span.bad", null, `−${removed.toLocaleString("en")}`));
}

/** @param {Summary["check"]} check */
export function checkResult(check) {
  if (!check) return null;
  const attributes = { title: check.command };
  if (check.passed === null) return h("span.fact", attributes, icon("clock"), "Not checked");
  if (check.passed) return h("span.fact.good", attributes, icon("check"), "Check passed");
  return h("span.fact.bad", attributes, icon("close"), "Check failed");
}

/** A command's output as a terminal would leave it: no escape codes, and redrawn lines folded. @param {string} output */
export function terminalText(output) {
  const plain = output.replace(/\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)/g, "");
  return plain.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n").trimEnd();
}

/** @param {unknown} value */
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
