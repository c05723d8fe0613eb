// What the user has written and not yet sent, with its images.

import { h, newKey } from "./dom.js";
import { load, save, saveImage } from "./storage.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_BYTES = 1 << 20;
const MAX_SIDE = 2000;

/** @param {string} owner A session's id, or "new" @returns {Draft} */
export const loadDraft = (owner) => load(`draft:${owner}`, { text: "", images: [] });

/** @param {string} owner @param {Draft} draft */
export function saveDraft(owner, { text, images }) {
  save(`draft:${owner}`, text || images.length ? { text, images } : null);
}

/** Put something before what is in the message box. @param {string} owner @param {Partial<Draft>} more */
export function addToDraft(owner, { text = "", images = [] }) {
  const draft = loadDraft(owner);
  saveDraft(owner, { text: [text, draft.text].filter(Boolean).join("\n\n"), images: [...images, ...draft.images] });
}

/** @param {Picture} picture @returns {Promise<string>} Its key, for a draft. */
export async function keepPicture(picture) {
  const key = newKey();
  await saveImage(key, picture);
  return key;
}

/** Read an image file. A large one, such as a phone's photo, is scaled down. @param {File} file @returns {Promise<Picture>} */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read. To attach a project's file, type @ and its name.`);
  });
  const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
  /** @type {Blob} */
  let blob = file;
  if (!TYPES.includes(file.type) || file.size > MAX_BYTES) {
    const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
    const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.fillStyle = "white"; // JPEG has no transparency
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    blob = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.88 });
  }
  /** @type {string} */
  const address = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
  return { media_type: blob.type, data: address.slice(address.indexOf(",") + 1) };
}

/** @param {Picture} picture */
export function pictureElement(picture) {
  const type = TYPES.includes(picture.media_type) ? picture.media_type : TYPES[0];
  return h("img.picture", { src: `data:${type};base64,${picture.data}`, alt: "Attached image" });
}
