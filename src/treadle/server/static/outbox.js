// Messages on their way to the server.
//
// A message is stored before it is sent, and removed when the server has it. It carries a key that
// the server remembers, so sending it again, from any tab, never repeats it.

import { showAnswer } from "./answers.js";
import { failedWith, messageOf, sessionApi } from "./api.js";
import { attempt, toast } from "./controls.js";
import { newKey } from "./dom.js";
import { addToDraft } from "./drafts.js";
import { onNews } from "./live.js";
import { deleteImage, loadAll, loadImage, save } from "./storage.js";

const RETRY_MS = 3000;

/** @param {string} session @returns {Outgoing[]} */
export const outgoing = (session) => loadAll(`outbox:${session}:`);

/** @param {Outgoing} message */
const keyOf = (message) => `outbox:${message.session}:${message.key}`;

/**
 * Send a message now, or when the server can be reached.
 * @param {string} session @param {Draft} draft @param {Record<string, unknown>} [options] More fields for the request.
 */
export function send(session, draft, options = {}) {
  const message = { ...draft, session, options, key: newKey(), time: Date.now() };
  save(keyOf(message), message);
  flush(session);
}

/** Take an unsent message back into a message box. @param {Outgoing} message @param {string} [owner] */
export function recall(message, owner = message.session) {
  if (!outgoing(message.session).some((each) => each.key === message.key)) return;
  save(keyOf(message), null);
  addToDraft(owner, message);
}

/** @type {Set<string>} */
const flushing = new Set();

/** Send a session's messages in order. @param {string} session */
async function flush(session) {
  if (flushing.has(session)) return;
  flushing.add(session);
  try {
    for (let message; (message = outgoing(session)[0]); ) {
      if (await deliver(message)) continue;
      setTimeout(() => flush(session), RETRY_MS);
      break;
    }
  } finally {
    flushing.delete(session);
  }
}

/** @param {Outgoing} message @returns {Promise<boolean>} False if it must be tried again later. */
async function deliver(message) {
  const { session, key, text, options } = message;
  try {
    const images = (await Promise.all(message.images.map(loadImage))).filter(Boolean);
    const answer = await sessionApi(session, "POST", "/input", { key, text, images, ...options });
    save(keyOf(message), null);
    message.images.forEach(deleteImage);
    attempt(() => showAnswer(session, text, answer));
  } catch (error) {
    if (failedWith(error, "offline", "unauthorized", "shutting_down", "timeout")) return false;
    recall(message, failedWith(error, "not_found") ? "new" : session);
    toast(`Not sent. ${messageOf(error)}`, "error");
  }
  return true;
}

onNews((_, reconnected) => {
  if (reconnected) for (const message of /** @type {Outgoing[]} */ (loadAll("outbox:"))) flush(message.session);
});
