// What is known of the project's sessions, and telling the user when one needs them.

import { api } from "./api.js";
import { announce, toast } from "./controls.js";
import { STATUSES, titleOf } from "./format.js";
import { live, onNews } from "./live.js";

const PAGE = 100;
/** Sessions in a terminal send no events here, so the list is also read at this interval. */
const REFRESH_MS = 20_000;

const changes = new EventTarget();

export const overview = {
  /** @type {Map<string, Summary>} */
  sessions: new Map(),
  /** @type {Overview["project"] | null} */
  project: null,
  total: 0,
  limit: PAGE,
};

/** @param {() => void} listener @param {AbortSignal} [signal] */
export const onOverview = (listener, signal) => changes.addEventListener("change", listener, { signal });

/** Keep the newer of what is known and what has arrived. @param {Summary[]} summaries */
export function learn(summaries) {
  for (const summary of summaries) {
    const before = overview.sessions.get(summary.id);
    if (before && before.revision > summary.revision) continue;
    overview.sessions.set(summary.id, summary);
    if (overview.project) notify(summary, before);
  }
  changes.dispatchEvent(new Event("change"));
}

export async function refresh() {
  const known = new Map(overview.sessions);
  /** @type {Overview} */
  const answer = await api("GET", "/overview", { limit: overview.limit });
  const listed = new Set(answer.sessions.map((summary) => summary.id));
  for (const [id, summary] of known) {
    if (!listed.has(id) && overview.sessions.get(id) === summary) overview.sessions.delete(id);
  }
  learn(answer.sessions);
  overview.project = answer.project;
  overview.total = answer.total;
  changes.dispatchEvent(new Event("change"));
}

export function showMore() {
  overview.limit += PAGE;
  return refresh();
}

/** @param {string} id @param {string} [tab] */
export const addressOf = (id, tab) => `#/sessions/${encodeURIComponent(id)}${tab ? `/${tab}` : ""}`;

/** @param {Summary} now @param {Summary | undefined} before */
function notify(now, before) {
  const asks = now.requests.some((id) => !before?.requests.includes(id));
  const ended = before?.status === "working" && (now.status === "done" || now.status === "failed");
  if (!asks && !ended) return;
  const title = `${STATUSES[now.status][0]}: ${titleOf(now)}`;
  announce(title);
  const watching = document.hasFocus() && location.hash.startsWith(addressOf(now.id));
  if (watching || !live.leads || window.Notification?.permission !== "granted") return;
  show(title, { body: now.activity, tag: now.id, icon: "/page/icon.svg", data: addressOf(now.id) });
}

/** @param {string} title @param {NotificationOptions} options */
async function show(title, options) {
  try {
    const notification = new Notification(title, options);
    notification.onclick = () => {
      focus();
      location.hash = options.data;
      notification.close();
    };
  } catch {
    // Phones show notifications only through a service worker.
    const worker = await navigator.serviceWorker?.getRegistration("/page/");
    await worker?.showNotification(title, options);
  }
}

export async function allowNotifications() {
  if (!window.Notification || !isSecureContext) throw new Error("This browser shows notifications only on localhost or over HTTPS.");
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("Notifications are blocked. Allow them in the browser's settings for this site.");
  }
  if (matchMedia("(pointer: coarse)").matches) {
    const policy = /** @type {any} */ (window).trustedTypes?.createPolicy("notifier", { createScriptURL: () => "/page/notifier.js" });
    await navigator.serviceWorker?.register(policy?.createScriptURL("") ?? "/page/notifier.js");
  }
  toast("You will be told when a session needs you or finishes.");
}

// A failure here shows as the state of the connection.
const refreshQuietly = () => refresh().catch(() => {});
onNews((news, reconnected) => {
  if (news.sessions) learn(news.sessions);
  if (reconnected) refreshQuietly();
});
setInterval(() => !document.hidden && live.connection === "online" && refreshQuietly(), REFRESH_MS);
