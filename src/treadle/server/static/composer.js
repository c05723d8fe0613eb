// The message box: text, images, and completion of @files and /commands.

import { attempt, iconButton } from "./controls.js";
import { exactly, fill, fitHeight, h, isComposing, newKey } from "./dom.js";
import { keepPicture, loadDraft, pictureElement, readPicture, saveDraft } from "./drafts.js";
import { deleteImage, loadImage, watch } from "./storage.js";

const MAX_IMAGES = 20;

/** @typedef {{text: string, label: string, detail: string}} Completion */

/**
 * The list that opens above a text box while a command or a file's name is typed.
 * @param {HTMLTextAreaElement} box @param {(word: string) => Promise<Completion[]>} complete
 */
function completionList(box, complete) {
  const element = h("ul.completions", { role: "listbox", id: newKey(), "aria-label": "Completions", hidden: true });
  /** @type {Completion[]} */
  let offers = [];
  let index = 0;
  let word = "";

  /** @param {Completion[]} next @param {number} [place] */
  function show(next, place = 0) {
    offers = next;
    index = place;
    element.hidden = offers.length === 0;
    fill(element, offers.map((offer, each) => h("li", { role: "option", id: `${element.id}-${each}`, "aria-selected": String(each === index), onclick: () => accept(offer) },
      h("span.mono", null, exactly(offer.label)), h("small", null, exactly(offer.detail)))));
    if (offers.length) box.setAttribute("aria-activedescendant", `${element.id}-${index}`);
    else box.removeAttribute("aria-activedescendant");
    element.children[index]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Completion} offer */
  function accept(offer) {
    box.setRangeText(offer.text, box.selectionStart - word.length, box.selectionStart, "end");
    box.dispatchEvent(new Event("input"));
  }

  async function follow() {
    const before = box.value.slice(0, box.selectionStart);
    const asked = (word = (before.match(/^\/[^\s/]*$/) ?? before.slice(-200).match(/(?<!\S)@("[^"\n]*|\S*)$/))?.[0] ?? "");
    const next = asked ? await complete(asked).catch(() => []) : [];
    if (asked === word && document.activeElement === box) show(next);
  }

  /** @param {KeyboardEvent} event @returns {boolean} Whether the key was for the list. */
  function handle(event) {
    if (offers.length === 0 || !word) return false;
    const step = { ArrowDown: 1, ArrowUp: offers.length - 1 }[event.key];
    const whole = offers.some((offer) => offer.text.trim() === word);
    if (step) show(offers, (index + step) % offers.length);
    else if (event.key === "Escape") show([]);
    else if (event.shiftKey) return false;
    else if (event.key === "Tab" || (event.key === "Enter" && !(whole && index === 0))) accept(offers[index]);
    else return false;
    return true;
  }

  box.setAttribute("aria-autocomplete", "list");
  box.setAttribute("aria-controls", element.id);
  box.addEventListener("input", follow);
  box.addEventListener("blur", () => show([]));
  element.addEventListener("mousedown", (event) => event.preventDefault()); // the box keeps the focus
  return { element, handle, follow };
}

/**
 * @param {object} options
 * @param {string} options.owner Whose draft it is: a session's id, or "new".
 * @param {string} options.label
 * @param {Child} options.controls Shown in the row under the text.
 * @param {(word: string) => Promise<Completion[]>} options.complete
 * @param {(draft: Draft, queue: boolean) => unknown} options.onSend It must clear the draft.
 * @param {AbortSignal} options.signal
 */
export function composer({ owner, label, controls, complete, onSend, signal }) {
  const box = h("textarea", { id: "message", rows: 1, "aria-label": label, dir: "auto" });
  const pictures = h("div.pictures");
  const completions = completionList(box, complete);
  const picker = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true, "aria-label": "Images" });
  let shownImages = "";

  async function showDraft() {
    const { text, images } = loadDraft(owner);
    if (box.value !== text) {
      box.value = text;
      completions.follow();
    }
    fitHeight(box);
    if (shownImages === images.join()) return;
    shownImages = images.join();
    const loaded = await Promise.all(images.map(loadImage));
    if (shownImages !== images.join()) return;
    fill(pictures, loaded.map((picture, index) => picture && h("div.thumbnail", null,
      pictureElement(picture), iconButton("close", `Remove image ${index + 1}`, () => remove(images[index])))));
  }

  /** @param {string} key */
  function remove(key) {
    const draft = loadDraft(owner);
    saveDraft(owner, { ...draft, images: draft.images.filter((each) => each !== key) });
    box.focus();
    return deleteImage(key);
  }

  /** @param {File[]} files */
  function attach(files) {
    return attempt(async () => {
      for (const file of files) {
        if (loadDraft(owner).images.length >= MAX_IMAGES) throw new Error(`A message can have at most ${MAX_IMAGES} images.`);
        const key = await keepPicture(await readPicture(file));
        const draft = loadDraft(owner);
        saveDraft(owner, { ...draft, images: [...draft.images, key] });
      }
    });
  }

  /** @param {boolean} [queue] */
  function submit(queue = false) {
    const draft = loadDraft(owner);
    box.focus();
    if (draft.text.trim() || draft.images.length) return attempt(() => onSend(draft, queue));
  }

  box.addEventListener("input", () => saveDraft(owner, { ...loadDraft(owner), text: box.value }));
  box.addEventListener("keydown", (event) => {
    if (isComposing(event)) return;
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    const sends = event.ctrlKey || event.metaKey || !matchMedia("(pointer: coarse)").matches;
    if (completions.handle(event)) {
      event.preventDefault();
    } else if (event.key === "Enter" && !event.shiftKey && sends) {
      event.preventDefault();
      submit(event.altKey);
    } else if (event.key === "Escape") {
      box.blur();
    }
  });
  box.addEventListener("paste", (event) => {
    // A spreadsheet's cells come as both text and a picture, and the text is what is meant.
    if (!event.clipboardData?.files.length || event.clipboardData.getData("text/plain")) return;
    event.preventDefault();
    attach([...event.clipboardData.files]);
  });
  picker.addEventListener("change", async () => {
    await attach([...(picker.files ?? [])]);
    picker.value = "";
  });

  const element = h("div.composer", null, completions.element, pictures, box,
    h("div.composer-controls", null, iconButton("image", "Attach images", () => picker.click()), picker, controls));
  element.addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  element.addEventListener("drop", (event) => {
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  });
  watch(`draft:${owner}`, showDraft, signal);
  showDraft();
  return { element, box, submit };
}
