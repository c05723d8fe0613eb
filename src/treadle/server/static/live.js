// The one event stream that all of a browser's tabs share.
//
// A browser allows six connections to a server, so a stream for each tab would stall the seventh.
// The tab that holds a lock reads the stream and passes it on. The stream only says which sessions
// have changed; each tab then asks for what it lacks, so a missed or repeated event does no harm.

import { authorization } from "./api.js";
import { watch } from "./storage.js";

/** @typedef {"connecting" | "online" | "offline" | "signed-out"} Connection */
/** @typedef {{connection: Connection, sessions?: Summary[]}} News */

/** The server sends something every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 40_000;
const MAX_RETRY_MS = 3000;

const channel = new BroadcastChannel("treadle");
/** @type {Set<(news: News, reconnected: boolean) => void>} */
const listeners = new Set();
/** @type {AbortController | null} */
let reading = null;

export const live = {
  /** @type {Connection} */
  connection: "connecting",
  /** Whether this is the tab that reads the stream. */
  get leads() {
    return reading !== null;
  },
};

/** @param {(news: News, reconnected: boolean) => void} listener @param {AbortSignal} [signal] */
export function onNews(listener, signal) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
}

/** @param {News} news */
function deliver(news) {
  const reconnected = news.connection === "online" && live.connection !== "online";
  live.connection = news.connection;
  for (const listener of [...listeners]) listener(news, reconnected);
}

/** @param {News} news */
function publish(news) {
  deliver(news);
  if (navigator.locks) channel.postMessage(news);
}

/** Read the stream until it breaks. @param {AbortSignal} stopped @returns {Promise<Connection>} */
async function readOnce(stopped) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), SILENCE_MS);
  try {
    const signal = AbortSignal.any([stopped, silence.signal]);
    const response = await fetch("/v1/overview/events", { headers: authorization(), signal });
    if (response.status === 401) return "signed-out";
    if (!response.ok || !response.body) return "offline";
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
      const lines = (rest + part.value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines.filter((each) => each.startsWith("data: "))) {
        publish({ connection: "online", sessions: JSON.parse(line.slice(6)).sessions });
      }
    }
  } catch {
    // Whatever broke the stream, the cure is to open it again.
  } finally {
    clearTimeout(timer);
  }
  return "offline";
}

/** Keep the stream open until another reader takes over. */
async function read() {
  reading?.abort();
  const { signal } = (reading = new AbortController());
  for (let delay = 0; ; ) {
    const connection = await readOnce(signal);
    if (signal.aborted) return;
    delay = live.connection === "online" ? 200 : Math.min(delay * 2 + 200, MAX_RETRY_MS);
    publish({ connection });
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

/** @type {AbortController | null} */
let queued = null;

/** Become the reader: at once with `steal`, or else when the reading tab closes. @param {boolean} steal */
function lead(steal) {
  queued?.abort();
  const mine = (queued = new AbortController());
  const options = steal ? { steal } : { signal: mine.signal };
  const hold = () => {
    read();
    return new Promise(() => {});
  };
  navigator.locks.request("treadle-stream", options, hold).catch(() => {
    if (mine.signal.aborted) return;
    reading?.abort();
    reading = null;
    lead(false);
  });
}

/** Read the stream in this tab, starting now. */
export function connect() {
  if (navigator.locks) lead(true);
  else read();
}

channel.onmessage = (event) => deliver(event.data);
watch("token", () => live.leads && read());
addEventListener("online", () => live.leads && read());
// A phone freezes the tabs that are out of sight, so the one in sight does the reading.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) connect();
  else if (!navigator.locks) reading?.abort();
});
