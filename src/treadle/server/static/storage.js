// What this browser keeps: the token, drafts, comments and preferences. Unlike a cookie, it belongs
// to one port, so no other server on localhost gets it. Every tab sees the same values.

const changes = new EventTarget();
/** Holds what the browser refused to store, for as long as the tab is open. @type {Map<string, string>} */
const unsaved = new Map();

addEventListener("storage", (event) => announce(event.key ?? ""));

/** @param {string} key */
function announce(key) {
  changes.dispatchEvent(new CustomEvent("change", { detail: key }));
}

/** @template T @param {string} key @param {T} fallback @returns {T} */
export function load(key, fallback) {
  try {
    return JSON.parse(unsaved.get(key) ?? localStorage.getItem(key) ?? "null") ?? fallback;
  } catch {
    return fallback;
  }
}

/** Store a value, or remove it if it is null. @param {string} key @param {unknown} value */
export function save(key, value) {
  unsaved.delete(key);
  try {
    if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify(value));
  } catch {
    if (value !== null) unsaved.set(key, JSON.stringify(value));
  }
  announce(key);
}

/** Whether closing the tab would lose something. */
export const hasUnsaved = () => [...unsaved.keys()].some((key) => key.includes(":"));

/**
 * Every value whose key starts so, the oldest first. Lists are kept as one key for each entry, so
 * that two tabs never overwrite each other's.
 * @template {{time: number}} T @param {string} prefix @returns {T[]}
 */
export function loadAll(prefix) {
  const keys = new Set(unsaved.keys());
  try {
    for (const key of Object.keys(localStorage)) keys.add(key);
  } catch {
    // Storage is turned off.
  }
  const values = [...keys].filter((key) => key.startsWith(prefix)).map((key) => load(key, /** @type {T | null} */ (null)));
  return values.filter((value) => value !== null).sort((a, b) => a.time - b.time);
}

/** Hear of changes, in this tab or another, to keys that start so. @param {string} prefix @param {() => void} listener @param {AbortSignal} [signal] */
export function watch(prefix, listener, signal) {
  changes.addEventListener("change", (event) => {
    if (/** @type {CustomEvent<string>} */ (event).detail.startsWith(prefix)) listener();
  }, { signal });
}

/** Images are too large for `localStorage`. @type {Promise<IDBDatabase> | undefined} */
let database;

/** @template T @param {IDBRequest<T>} request @returns {Promise<T>} */
function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function imageStore() {
  if (!database) {
    const opening = indexedDB.open("treadle", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("images");
    database = result(opening);
  }
  return (await database).transaction("images", "readwrite").objectStore("images");
}

/** @param {string} key @param {Picture} picture */
export const saveImage = async (key, picture) => result((await imageStore()).put(picture, key));
/** @param {string} key @returns {Promise<Picture | undefined>} */
export const loadImage = async (key) => result((await imageStore()).get(key));
/** @param {string} key */
export const deleteImage = async (key) => result((await imageStore()).delete(key));
