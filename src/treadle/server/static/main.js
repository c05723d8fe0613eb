// The page's frame: signing in, choosing the screen from the address, and shortcuts.

import { failedWith, messageOf, signIn } from "./api.js";
import { button, toast } from "./controls.js";
import { blank, fill, find, h, icon, loading, refill } from "./dom.js";
import { titleOf } from "./format.js";
import { connect, live, onNews } from "./live.js";
import { sessionScreen } from "./session.js";
import { addressOf, onOverview, overview } from "./sessions.js";
import { showShortcuts, sidebar } from "./sidebar.js";
import { startScreen } from "./start.js";
import { hasUnsaved, load } from "./storage.js";

const main = h("main", { tabindex: -1 });
const banner = h("div.banner", { role: "alert" });
const skip = button("Skip to the content", () => main.focus(), { look: "skip" });
document.body.prepend(h("header", null, skip, banner), h("div.frame", null, sidebar(), main));

/** @type {{name: string, close: AbortController, show?: (tab: string, argument: string) => void}} */
let screen = { name: "", close: new AbortController() };

/** The parts of "#/sessions/ID/TAB/ARGUMENT". */
function place() {
  const [, section = "", id = "", tab = "", argument = ""] = location.hash.split("/");
  return { section, id: section === "sessions" ? id.replace(/[^\w.-]/g, "") : "", tab, argument };
}

function signedOut() {
  return blank("lock", "Sign in from your terminal",
    ["Run ", h("code", null, "treadle web"), " in your project, and open the link that it prints. Each run has a new link. Your drafts are kept."]);
}

function route() {
  const { section, id, tab, argument } = place();
  const { project } = overview;
  const name = project ? id || "start" : live.connection;
  document.body.dataset.screen = project ? section || "list" : "closed";
  if (name !== screen.name) {
    screen.close.abort();
    screen = { name, close: new AbortController() };
    if (!project) {
      const offline = blank("alert", "Treadle cannot be reached", ["Check that ", h("code", null, "treadle web"), " is still running. This page keeps trying."]);
      fill(main, h("h1.offscreen", null, "Treadle"), name === "signed-out" ? signedOut() : name === "offline" ? offline : loading("your sessions"));
    } else if (id) {
      const { element, show } = sessionScreen(id, screen.close.signal);
      screen.show = show;
      fill(main, element);
    } else {
      fill(main, startScreen(project, screen.close.signal));
    }
  }
  screen.show?.(tab, argument);
  if (project && !id && matchMedia("(pointer: fine)").matches) find(main, "#message")?.focus();
  showTitle();
}

function showTitle() {
  const waiting = [...overview.sessions.values()].filter((each) => each.status === "waiting").length;
  const session = overview.sessions.get(place().id);
  const name = session ? titleOf(session) : overview.project?.name;
  document.title = `${waiting ? `(${waiting}) ` : ""}${name ? `${name} · ` : ""}Treadle`;
}

function showConnection() {
  const state = overview.project ? live.connection : "online";
  refill(banner, state, () => {
    if (state === "offline") return [icon("spinner"), h("span", null, "Reconnecting to Treadle. What you write is kept, and sent when it is back.")];
    if (state === "signed-out") return [icon("lock"), h("span", null, "Treadle has restarted. Open the new link that it printed, and this page will carry on.")];
  });
}

function nextWaiting() {
  const waiting = [...overview.sessions.values()].filter((each) => each.status === "waiting").map((each) => each.id);
  if (waiting.length) location.hash = addressOf(waiting[(waiting.indexOf(place().id) + 1) % waiting.length]);
  else toast("No session needs you.");
}

/** @type {Record<string, () => unknown>} */
const SHORTCUTS = {
  "?": showShortcuts,
  "/": () => find(document, "#search")?.focus(),
  n: () => (location.hash = "#/new"),
  w: nextWaiting,
  i: () => (find(main, ".request") ?? find(main, "#message"))?.focus(),
};

addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (find(document, "dialog") || (!modified && (typing || !load("shortcuts", true)))) return;
  const name = modified ? `${event.ctrlKey || event.metaKey ? "Control" : "Alt"}+${event.key}` : event.key;
  const control = find(main, `[aria-keyshortcuts="${CSS.escape(name)}"]`);
  const action = SHORTCUTS[name] ?? (control && (() => control.click()));
  if (!action) return;
  event.preventDefault();
  action();
});

async function enter() {
  try {
    await signIn();
  } catch (error) {
    // An old link does no harm in a browser that is signed in already.
    if (!failedWith(error, "unauthorized")) toast(messageOf(error), "error");
  }
  connect();
}

const whenReady = () => Boolean(overview.project) !== (document.body.dataset.screen !== "closed") && route();
onNews(() => {
  if (!overview.project) route();
  showConnection();
});
onOverview(() => {
  whenReady();
  showTitle();
});
addEventListener("hashchange", route);
addEventListener("sign-in", enter);
addEventListener("beforeunload", (event) => hasUnsaved() && event.preventDefault());
route();
enter();
