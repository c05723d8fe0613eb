// Buttons, menus, dialogs and toasts.

import { messageOf } from "./api.js";
import { exactly, find, findAll, h, icon, isComposing, newKey } from "./dom.js";

/** @typedef {Parameters<typeof icon>[0]} IconName */

const toasts = h("div.toasts", { role: "status", popover: "manual" });
const spoken = h("div.offscreen", { "aria-live": "polite" });
document.body.append(toasts, spoken);

/** Tell a screen reader. @param {string} text */
export const announce = (text) => spoken.replaceChildren(text);

/** Show a short message. An error stays for longer. @param {string} text @param {"info" | "error"} [tone] */
export function toast(text, tone = "info") {
  const close = () => void message.remove();
  /** @type {HTMLElement} */
  const message = h("div.toast", { "data-tone": tone },
    icon(tone === "error" ? "alert" : "done"), h("p", null, exactly(text)), iconButton("close", "Dismiss", close));
  toasts.replaceChildren(...[...toasts.children].slice(-1), message);
  // Showing it again lifts it above a dialog that has opened since.
  toasts.togglePopover(false);
  toasts.togglePopover(true);
  setTimeout(close, tone === "error" ? 20_000 : 5000);
}

/** Run an action, and show its failure. @param {() => unknown} action */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(messageOf(error), "error");
  }
}

/**
 * A button that ignores clicks while its action runs, and shows the action's failure.
 * @param {Child} label @param {() => unknown} action
 * @param {{look?: string, icon?: IconName} & Record<string, unknown>} [options] Others are attributes.
 */
export function button(label, action, { look = "", icon: name, ...attributes } = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await attempt(action);
    element.ariaBusy = null;
  };
  const key = typeof label === "string" ? label : null;
  const element = h("button", { type: "button", class: `button ${look}`, "data-key": key, onclick, ...attributes }, name && icon(name), label);
  return element;
}

/** @param {IconName} name @param {string} label @param {() => unknown} action */
export function iconButton(name, label, action) {
  return button(null, action, { look: "quiet square", icon: name, "aria-label": label, title: label, "data-key": label });
}

/** @param {() => string} text @param {string} [label] */
export function copyButton(text, label = "Copy") {
  return iconButton("copy", label, async () => {
    if (!navigator.clipboard) throw new Error("The browser allows copying only on localhost or over HTTPS.");
    await navigator.clipboard.writeText(text());
    toast("Copied.");
  });
}

/**
 * A drop-down list.
 * @param {string} label @param {Record<string, string>} options @param {string} value @param {(value: string) => unknown} onPick
 */
export function select(label, options, value, onPick) {
  const onchange = () => attempt(() => onPick(element.value));
  const element = h("select", { "aria-label": label, "data-key": label, onchange },
    Object.entries(options).map(([key, text]) => h("option", { value: key, selected: key === value }, text)));
  return element;
}

/**
 * Buttons of which one is pressed.
 * @param {string} label @param {Record<string, string>} options @param {string} value @param {(value: string) => unknown} onPick
 */
export function segments(label, options, value, onPick) {
  const buttons = Object.entries(options).map(([key, text]) => button(text, () => onPick(key), { "aria-pressed": String(key === value) }));
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** Let the arrow keys move between the controls that match. @param {HTMLElement} parent @param {string} selector */
export function arrowKeys(parent, selector) {
  parent.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const controls = findAll(parent, selector).filter((each) => each.offsetParent);
    const place = controls.findIndex((each) => each === document.activeElement);
    controls.at((place + step) % controls.length)?.focus();
  });
}

/**
 * A button that opens a list of actions.
 * @param {string} label @param {() => ([string, IconName, () => unknown] | false)[]} actions
 */
export function menu(label, actions) {
  const list = h("div.menu", { popover: true, id: newKey(), role: "group", "aria-label": label });
  const opener = h("button.button.square", { type: "button", popovertarget: list.id, "aria-label": label, title: label }, icon("more"));
  list.addEventListener("beforetoggle", (event) => {
    if (event.newState !== "open") return;
    const box = opener.getBoundingClientRect();
    list.style.top = `${box.bottom + 4}px`;
    list.style.right = `${innerWidth - box.right}px`;
    list.replaceChildren(...actions().filter((each) => each !== false).map(([text, name, action], index) => {
      const pick = () => {
        list.hidePopover();
        opener.focus();
        return action();
      };
      return button(text, pick, { look: "quiet", icon: name, autofocus: index === 0 });
    }));
  });
  arrowKeys(list, "button");
  return h("span", null, opener, list);
}

/**
 * Show a modal dialog. It resolves with what `close` is given, or with null if it is dismissed.
 * @template T
 * @param {string} title
 * @param {(close: (value: T | null) => void) => {body: Child, actions?: Child}} render
 * @param {{wide?: boolean}} [options]
 * @returns {Promise<T | null>}
 */
export function dialog(title, render, { wide = false } = {}) {
  return new Promise((resolve) => {
    /** @param {T | null} value */
    const close = (value) => {
      element.close();
      element.remove();
      resolve(value);
    };
    const { body, actions } = render(close);
    const heading = h("h2", { id: newKey() }, exactly(title));
    const element = h("dialog", { class: wide && "wide", "aria-labelledby": heading.id, onclose: () => close(null) },
      h("div.dialog-head", null, heading, iconButton("close", "Close", () => close(null))),
      h("div.dialog-body", { tabindex: 0 }, body),
      actions && h("div.dialog-foot", null, actions));
    document.body.append(element);
    element.showModal();
    find(element, "[autofocus]")?.focus();
  });
}

/** Ask before an action. @param {string} title @param {Child} body @param {string} verb @param {{wide?: boolean}} [options] */
export async function confirm(title, body, verb, options) {
  const answer = await dialog(title, (close) => ({
    body,
    actions: [button("Cancel", () => close(null), { autofocus: true }), button(verb, () => close(true), { look: "primary" })],
  }), options);
  return answer === true;
}

/** Ask for one line of text. @param {string} title @param {string} label @param {string} value @param {string} verb @returns {Promise<string | null>} */
export function askText(title, label, value, verb) {
  return dialog(title, (close) => {
    const input = h("input", { value, autofocus: true, onfocus: () => input.select() });
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || isComposing(event)) return;
      event.preventDefault();
      close(input.value);
    });
    return {
      body: h("label.field", null, h("span", null, label), input),
      actions: [button("Cancel", () => close(null)), button(verb, () => close(input.value), { look: "primary" })],
    };
  });
}

/** Offer a list, of which several may be picked. @param {string} question @param {Choice[]} choices @returns {Promise<string | null>} */
export function chooseSeveral(question, choices) {
  return dialog(question || "Choose", (close) => {
    const boxes = choices.map((choice) => h("input", { type: "checkbox", value: choice.arguments }));
    const picked = () => boxes.filter((box) => box.checked).map((box) => box.value).join(" ");
    return {
      body: h("div.choices", null, choices.map((choice, index) => h("label.button.choice", null,
        h("strong", null, boxes[index], " ", exactly(choice.label)), choice.detail && h("small", null, exactly(choice.detail))))),
      actions: [button("Cancel", () => close(null)), button("Go on", () => close(picked() || null), { look: "primary" })],
    };
  });
}

/**
 * Offer a list. It resolves with the `arguments` of the pick.
 * @param {string} title @param {Child} about @param {Choice[]} choices @param {{wide?: boolean}} [options]
 * @returns {Promise<string | null>}
 */
export function choose(title, about, choices, options) {
  return dialog(title || "Choose", (close) => {
    const rows = choices.map((choice, index) => button(
      [h("strong", null, exactly(choice.label), choice.current && icon("check")), choice.detail && h("small", null, exactly(choice.detail))],
      () => close(choice.arguments), { look: "choice", autofocus: index === 0 && choices.length <= 10 }));
    const oninput = () => {
      for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(filter.value.toLowerCase());
    };
    const filter = h("input", { type: "search", "aria-label": "Filter", placeholder: "Filter", autofocus: true, oninput });
    const list = h("div.choices", null, choices.length > 10 && filter, rows);
    arrowKeys(list, "input, button");
    return { body: [about, list] };
  }, options);
}
