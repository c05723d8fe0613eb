// The list of sessions, with those that wait for the user on top.

import { api, messageOf } from "./api.js";
import { arrowKeys, button, dialog, iconButton, toast } from "./controls.js";
import { exactly, h, icon, loading, refill } from "./dom.js";
import { STATUSES, ago, checkResult, cost, titleOf } from "./format.js";
import { addressOf, allowNotifications, onOverview, overview, showMore } from "./sessions.js";
import { load, save, watch } from "./storage.js";

const SHORTCUTS = [
  ["n", "Start a session"],
  ["/", "Search sessions"],
  ["w", "Go to the next session that needs you"],
  ["1 2 3", "Conversation, changes, attempts"],
  ["i", "Go to the question, or the message box"],
  ["Enter", "Send, or steer the running turn"],
  ["Alt+Enter", "Queue for after the turn"],
  ["Shift+Enter", "New line"],
  ["Esc", "Leave the message box"],
  ["Ctrl+.", "Interrupt the turn"],
  ["] [", "Next and previous file"],
  ["↓ ↑", "Next and previous line of a diff"],
  ["Enter", "Comment on the line; with Shift, on all lines up to it"],
  ["Ctrl+Enter", "Save the comment"],
];

export function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, meaning]) => [h("dt", null, keys.split(" ").map((key) => h("kbd", null, key))), h("dd", null, meaning)]);
  const onchange = () => save("shortcuts", enabled.checked);
  const enabled = h("input", { type: "checkbox", checked: load("shortcuts", true), onchange });
  return dialog("Keyboard shortcuts", () => ({ body: [h("dl.shortcuts", null, rows), h("label.fact", null, enabled, "Use single-key shortcuts")] }));
}

function nextTheme() {
  const themes = ["system", "light", "dark"];
  const theme = themes[(themes.indexOf(load("theme", "system")) + 1) % themes.length];
  save("theme", theme);
  toast(`Theme: ${theme}.`);
}
watch("theme", () => (document.documentElement.dataset.theme = load("theme", "system")));

/** @param {Summary} session @param {boolean} current */
function row(session, current) {
  const [status, name] = STATUSES[session.status];
  const note = session.excerpt || session.activity;
  return h("li", null, h("a.session", { href: addressOf(session.id), "data-key": session.id, "data-status": session.status, "aria-current": current && "page" },
    h("span.status-icon", { role: "img", "aria-label": status, title: status }, icon(name)),
    h("span.session-title", { dir: "auto" }, exactly(titleOf(session))),
    h("span.session-time", null, ago(session.updated)),
    note && h("span.session-note", null, exactly(note)),
    h("span.session-facts", null,
      session.branch && h("span.fact.shrinks", { title: session.branch }, icon("branch"), h("span", null, exactly(session.branch))),
      session.cost !== null && h("span.fact", null, cost(session.cost)),
      checkResult(session.check))));
}

/** @returns {[string, Summary[]][]} */
function grouped() {
  const all = [...overview.sessions.values()].sort((a, b) => b.updated - a.updated);
  // Working sessions keep one order, or they would trade places under the pointer.
  const working = all.filter((each) => each.status === "working").sort((a, b) => a.id.localeCompare(b.id));
  return [
    ["Needs you", all.filter((each) => each.status === "waiting").reverse()],
    ["Working", working],
    ["Recent", all.filter((each) => each.status !== "waiting" && each.status !== "working")],
  ];
}

export function sidebar() {
  /** The answer to the search box: matches, or why there are none. @type {Summary[] | string | null} */
  let found = null;
  let timer = 0;
  const project = h("span.project");
  const list = h("div.session-list");
  const search = h("input", { type: "search", id: "search", placeholder: "Search sessions", "aria-label": "Search sessions", autocomplete: "off" });
  const bell = iconButton("bell", "Turn on notifications", async () => {
    await allowNotifications();
    bell.hidden = true;
  });
  bell.hidden = window.Notification?.permission === "granted";

  async function runSearch() {
    const query = search.value.trim();
    const answer = query ? await api("GET", "/overview", { search: query }).then((each) => each.sessions, messageOf) : null;
    if (query !== search.value.trim()) return;
    found = answer;
    render();
  }
  search.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(runSearch, 150);
  });

  /** @param {[string, Summary[]][]} groups @param {string} current */
  function content(groups, current) {
    if (!overview.project) return loading("sessions");
    if (typeof found === "string") return h("p.hint", null, found);
    if (groups.length === 0) return h("p.hint", null, found ? "No session has all of those words. Try fewer." : "No sessions yet. Start one, and it will show here.");
    return [
      groups.map(([name, sessions]) => h("section", null,
        h("h2", null, name, h("span.counter", null, sessions.length)),
        h("ul", null, sessions.map((each) => row(each, each.id === current))))),
      !found && overview.total > overview.limit && button("Show older sessions", showMore, { look: "quiet" }),
    ];
  }

  function render() {
    const current = decodeURIComponent(location.hash.split("/")[2] ?? "");
    /** @type {[string, Summary[]][]} */
    const all = Array.isArray(found)
      ? [["Matches", found.map((each) => ({ ...(overview.sessions.get(each.id) ?? each), excerpt: each.excerpt }))]]
      : grouped();
    const groups = all.filter(([, sessions]) => sessions.length > 0);
    const looks = groups.map(([name, sessions]) => [name, sessions.map((each) => ({ ...each, revision: 0, updated: ago(each.updated) }))]);
    refill(list, [looks, current, overview.project, typeof found === "string" ? found : Boolean(found), overview.total], () => content(groups, current));
    project.textContent = overview.project?.name ?? "";
    project.title = overview.project?.root ?? "";
  }
  onOverview(render);
  addEventListener("hashchange", render);
  render();

  const browser = h("div.session-browser", null, h("div.search", null, icon("search"), search), list);
  arrowKeys(browser, "input, a");
  return h("nav.sidebar", { "aria-label": "Sessions" },
    h("div.brand", null,
      h("img", { src: "/page/icon.svg", alt: "", width: 28, height: 28 }),
      h("div", null, h("strong", null, "Treadle"), project),
      h("a.button.primary", { href: "#/new", "aria-label": "New session" }, icon("plus"), "New")),
    browser,
    h("div.sidebar-foot", null, iconButton("theme", "Change the theme", nextTheme), iconButton("help", "Keyboard shortcuts", showShortcuts), bell));
}
