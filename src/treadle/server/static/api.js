// Requests to the server's documented routes.

import { load, save } from "./storage.js";

export class ApiError extends Error {
  /** @param {string} code The server's, or "offline" if it gave no answer. @param {string} message */
  constructor(code, message) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.code = code;
  }
}

/** @param {unknown} error @param {...string} codes */
export const failedWith = (error, ...codes) => error instanceof ApiError && codes.includes(error.code);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} [token] */
export const authorization = (token = load("token", "")) => ({ Authorization: `Bearer ${token}` });

/**
 * Send a request. `data` is the query of a GET, and otherwise the body.
 * @param {string} method @param {string} path @param {Record<string, unknown>} [data] @param {RequestInit} [options]
 * @returns {Promise<any>}
 */
export async function api(method, path, data = {}, options = {}) {
  const given = Object.entries(data).filter(([, value]) => value !== undefined);
  const query = method === "GET" && given.length ? `?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}` : "";
  const body = method === "GET" || method === "DELETE" ? undefined : JSON.stringify(data);
  let response, answer;
  try {
    response = await fetch(`/v1${path}${query}`, { method, body, headers: authorization(), ...options });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw new ApiError("offline", "Treadle cannot be reached. Check that “treadle web” is still running.");
  }
  if (!response.ok) throw new ApiError(answer.code ?? "offline", answer.error ?? response.statusText);
  return answer;
}

/**
 * Send a request about one session, which is resumed first if it is only stored.
 * @param {string} id @param {string} method @param {string} route @param {Record<string, unknown>} [data]
 */
export async function sessionApi(id, method, route, data) {
  const path = `/sessions/${encodeURIComponent(id)}${route}`;
  try {
    return await api(method, path, data);
  } catch (error) {
    if (!failedWith(error, "not_found")) throw error;
    await resume(id);
    return api(method, path, data);
  }
}

/** Load a stored session with the model and mode that it had. @param {string} id */
export const resume = (id) => api("POST", "/sessions", { resume: id, restore: true });

/** Keep the token of the link that opened the page, if the server accepts it. */
export async function signIn() {
  const secret = window.signInSecret;
  delete window.signInSecret;
  if (!secret) return;
  const token = secret.get("token") ?? (await api("POST", "/sign-in", { code: secret.get("code") })).token;
  // A stale link must not sign out the tabs that work.
  await api("GET", "/sessions", { limit: 1 }, { headers: authorization(token) });
  save("token", token);
}
