// Drawing a file's diff, unified or side by side.
//
// Rows are made a chunk at a time, as they come near the screen, so a long diff opens at once.

import { api } from "./api.js";
import { iconButton } from "./controls.js";
import { exactly, fill, h } from "./dom.js";
import { diffStat } from "./format.js";

const CHUNK_ROWS = 80;
/** Rows are lexed this many at a time, so that a chunk seldom starts inside a string or a comment. */
const LEXED_ROWS = 10 * CHUNK_ROWS;
const WIDEN_LINES = 30;
const ROW_PIXELS = 20;
/** A longer line, such as minified code, shows its start until it is asked for. */
const MAX_LINE_CHARACTERS = 2000;
const TONES = /** @type {Record<string, string>} */ ({ "+": "added", "-": "removed" });

/** @type {WeakMap<Element, () => void>} */
const unbuilt = new WeakMap();
const nearScreen = new IntersectionObserver((entries) => {
  for (const entry of entries) if (entry.isIntersecting) buildChunk(entry.target);
}, /** @type {IntersectionObserverInit} */ ({ rootMargin: "600px", scrollMargin: "600px" }));

/** Make a chunk's rows, if that has not been done. @param {Element} chunk */
export function buildChunk(chunk) {
  const build = unbuilt.get(chunk);
  unbuilt.delete(chunk);
  nearScreen.unobserve(chunk);
  build?.();
}

// The browser's own search sees only rows that exist.
addEventListener("keydown", (event) => {
  if (event.key === "f" && (event.ctrlKey || event.metaKey)) document.querySelectorAll(".chunk").forEach(buildChunk);
});

/** Number a hunk's lines. @param {Hunk} hunk @returns {DiffLine[]} */
export function linesOf(hunk) {
  let old = hunk.old_start;
  let now = hunk.new_start;
  return hunk.lines.map((line) => {
    const sign = line[0] ?? " ";
    return { sign, text: line.slice(1).replace(/\r$/, ""), old: " -".includes(sign) ? old++ : null, new: " +".includes(sign) ? now++ : null };
  });
}

/** Put each removed line beside the line that replaces it. @param {DiffLine[]} lines @returns {(DiffLine | null)[][]} */
function pairUp(lines) {
  /** @type {(DiffLine | null)[][]} */
  const pairs = [];
  let unmatched = 0; // the first pair that still lacks a new line
  for (const line of lines) {
    if (line.sign === "-") {
      pairs.push([line, null]);
    } else if (line.sign === "+" && unmatched < pairs.length) {
      markChange(/** @type {DiffLine} */ (pairs[unmatched][0]), line);
      pairs[unmatched++][1] = line;
    } else {
      unmatched = pairs.push([line.sign === "+" ? null : line, line]);
    }
  }
  return pairs;
}

/** Find the words that differ between two lines, unless most do. @param {DiffLine} before @param {DiffLine} after */
function markChange(before, after) {
  const [a, b] = [before, after].map((line) => line.text.slice(0, MAX_LINE_CHARACTERS).match(/\w+|[^]/gu) ?? []);
  const shorter = Math.min(a.length, b.length);
  let start = 0;
  let end = 0;
  while (start < shorter && a[start] === b[start]) start++;
  while (start + end < shorter && a.at(-1 - end) === b.at(-1 - end)) end++;
  const head = a.slice(0, start).join("");
  const tail = a.slice(a.length - end).join("");
  const longest = Math.max(before.text.length, after.text.length);
  if (longest > MAX_LINE_CHARACTERS || (head + tail).trim().length < longest / 4) return;
  for (const line of [before, after]) line.changed = [head.length, line.text.length - tail.length];
}

/** @param {DiffLine} line @returns {Child} */
function code(line) {
  if (line.text.length > MAX_LINE_CHARACTERS) {
    const rest = h("span");
    const onclick = () => fill(rest, exactly(line.text.slice(MAX_LINE_CHARACTERS)));
    rest.append(h("button.button.small", { onclick }, `Show ${(line.text.length - MAX_LINE_CHARACTERS).toLocaleString("en")} more characters`));
    return [exactly(line.text.slice(0, MAX_LINE_CHARACTERS)), rest];
  }
  const [from, to] = line.changed ?? [0, 0];
  let offset = 0;
  return (line.spans ?? [["", line.text]]).map(([style, text]) => {
    const start = Math.max(from - offset, 0);
    const end = Math.max(to - offset, 0);
    offset += text.length;
    const middle = text.slice(start, end);
    const parts = middle ? [exactly(text.slice(0, start)), h("mark", null, exactly(middle)), exactly(text.slice(end))] : exactly(text);
    return style ? h("span", { class: style }, parts) : parts;
  });
}

/** Colour lines. Each side is lexed alone, as the code that it is. @param {string} path @param {DiffLine[]} lines */
async function highlight(path, lines) {
  const sides = [lines.filter((line) => line.old !== null), lines.filter((line) => line.new !== null)];
  const blocks = sides.map((side) => side.map((line) => (line.text.length > MAX_LINE_CHARACTERS ? "" : line.text)));
  /** @type {{blocks: Spans[][]}} */
  const answer = await api("POST", "/render/code", { path, blocks }, { priority: "low" });
  sides.forEach((side, which) => side.forEach((line, index) => (line.spans = answer.blocks[which][index])));
}

/**
 * @typedef {object} DiffOptions
 * @property {boolean} [split]
 * @property {(hunk: Hunk) => Child} [hunkActions]
 * @property {(gap: number) => unknown} [onWiden] Asks for more lines before the hunk of that index, or after the last.
 * @property {boolean} [commentable] Line numbers become buttons, with `data-side` and `data-line`.
 * @property {(chunk: HTMLElement) => void} [onBuilt] Called when a chunk's rows have been made.
 */

/** @param {DiffLine | null} line @param {"old" | "new"} side @param {boolean} isButton */
function lineNumber(line, side, isButton) {
  const number = line?.[side];
  const attributes = { "data-tone": line ? TONES[line.sign] : "none", "data-line": number, "data-side": side };
  if (!isButton || number == null) return h("span.number", attributes);
  return h("button.number", { ...attributes, tabindex: -1, "aria-label": `Comment on ${side === "old" ? "old " : ""}line ${number}` });
}

/** @param {() => Promise<void>} colour Gives the lines their spans. @param {(DiffLine | null)[][]} rows @param {DiffOptions} options */
function chunk(colour, rows, { split, commentable = false, onBuilt }) {
  const element = h("div.chunk");
  element.style.height = `${rows.length * ROW_PIXELS}px`;
  element.style.containIntrinsicHeight = `auto ${element.style.height}`;
  /** @type {[DiffLine, HTMLElement][]} */
  const cells = [];

  /** @param {DiffLine | null} line */
  function cell(line) {
    if (!line) return h("span.code", { "data-tone": "none" });
    const made = h("span.code", { "data-tone": TONES[line.sign], "data-sign": line.sign }, code(line));
    cells.push([line, made]);
    return made;
  }

  unbuilt.set(element, async () => {
    fill(element, rows.map(([left, right]) => split
      ? h("div.line.split", null, lineNumber(left, "old", commentable && left?.sign === "-"), cell(left), lineNumber(right, "new", commentable), cell(right))
      : h("div.line", null, lineNumber(left, "old", commentable && left?.sign === "-"), lineNumber(left, "new", commentable), cell(left))));
    element.style.height = "";
    onBuilt?.(element);
    await colour().catch(() => {}); // plain text will do
    for (const [line, made] of cells) if (line.spans?.some(([style]) => style)) fill(made, code(line));
  });
  nearScreen.observe(element);
  return element;
}

/** @param {Hunk} hunk @param {"old" | "new"} side */
const lengthOf = (hunk, side) => hunk.lines.filter((line) => line[0] === " " || line[0] === (side === "old" ? "-" : "+")).length;

/** The number of the first line after a hunk, in the new file. @param {Hunk | undefined} hunk */
const endOf = (hunk) => (hunk ? hunk.new_start + lengthOf(hunk, "new") : 1);

/**
 * A diff with more unchanged lines in one of its gaps.
 * @param {FileDiff} file @param {number} gap As for `onWiden`. @param {string[]} lines The file as it is now.
 * @returns {FileDiff}
 */
export function widened(file, gap, lines) {
  const current = file.hunks.flatMap(linesOf).every((line) => line.new === null || lines[line.new - 1] === line.text);
  if (!current) throw new Error("The file has changed since this diff, so the lines around it are not known. Try Branch.");
  const hunks = file.hunks.map((hunk) => ({ ...hunk }));
  const [above, below] = [hunks[gap - 1], hunks[gap]];
  const hidden = lines.slice(endOf(above) - 1, below ? below.new_start - 1 : undefined).map((line) => ` ${line}`);
  if (above) above.lines = [...above.lines, ...hidden.splice(0, WIDEN_LINES)];
  if (below) {
    const more = hidden.slice(-WIDEN_LINES);
    below.lines = [...more, ...below.lines];
    below.old_start -= more.length;
    below.new_start -= more.length;
  }
  return { ...file, hunks, length: lines.length };
}

/** A file's hunks. @param {FileDiff} file @param {DiffOptions} [options] */
export function diffBody(file, options = {}) {
  // A file that is all new or all gone has nothing to put beside it, and no more to show.
  const split = options.split && file.status === "modified";
  const onWiden = file.status === "modified" ? options.onWiden : undefined;
  /** @param {number} gap @param {string} label */
  const widen = (gap, label) => onWiden && iconButton("expand", label, () => onWiden(gap));

  const hunks = file.hunks.map((hunk, index) => {
    const lines = linesOf(hunk);
    const pairs = pairUp(lines);
    const rows = split ? pairs : lines.map((line) => [line]);
    /** @type {Promise<void>[]} */
    const coloured = [];
    const chunks = [];
    for (let start = 0; start < rows.length; start += CHUNK_ROWS) {
      const part = Math.floor(start / LEXED_ROWS);
      const linesOfPart = () => rows.slice(part * LEXED_ROWS, (part + 1) * LEXED_ROWS).flat().filter((line) => line !== null);
      const colour = () => (coloured[part] ??= highlight(file.path, [...new Set(linesOfPart())]));
      chunks.push(chunk(colour, rows.slice(start, start + CHUNK_ROWS), { ...options, split }));
    }
    const range = `@@ -${hunk.old_start},${lengthOf(hunk, "old")} +${hunk.new_start},${lengthOf(hunk, "new")} @@`;
    const hasGap = hunk.new_start > endOf(file.hunks[index - 1]);
    const head = h("div.hunk-head", null, hasGap && widen(index, `Show more lines above line ${hunk.new_start}`), h("span.grow.clipped", null, range), options.hunkActions?.(hunk));
    return h("div.hunk", null, head, chunks);
  });
  // A hunk ends with three unchanged lines unless the file ends first.
  const last = file.hunks.at(-1);
  const goesOn = last && last.lines.slice(-3).every((line) => line[0] === " ") && endOf(last) <= (file.length ?? Infinity);
  return h("div.diff", null,
    file.note && h("p.diff-note", null, exactly(file.note)),
    hunks,
    goesOn && onWiden && h("div.hunk-head", null, widen(file.hunks.length, "Show more lines below")));
}

/** A file's diff under its name, to be read and not acted on. @param {FileDiff} file */
export function fileDiff(file) {
  return h("div.file", null, h("div.file-head", null, h("span.path", null, exactly(file.path)), diffStat([file])), diffBody(file));
}

/** Show the text of a unified diff. Lines that are no part of one are shown as they are. @param {string} text */
export function unifiedDiff(text) {
  /** @type {(FileDiff | string[])[]} */
  const parts = [];
  const lines = text.replace(/\n$/, "").split("\n");
  /** @type {FileDiff | null} */
  let file = null;
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index];
    const range = line.match(/^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/);
    const inHeader = file !== null && parts.at(-1) === file && file.hunks.length === 0;
    if (line.startsWith("diff --git ")) {
      parts.push((file = { path: line.replace(/^.*? "?b\/|"$/g, ""), status: "modified", hunks: [] }));
    } else if (line.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ")) {
      const name = [lines[++index], line].map((each) => each.slice(4)).find((each) => each !== "/dev/null") ?? "";
      if (!inHeader || !file) parts.push((file = { path: "", status: "modified", hunks: [] }));
      file.path = name.replace(/^[ab]\/|\t$/g, "");
    } else if (range && file) {
      /** @type {Hunk} */
      const hunk = { old_start: Number(range[1]), new_start: Number(range[3]), lines: [] };
      // The counts say where a hunk ends, since its own lines may look like headers.
      let left = Number(range[2] ?? 1) + Number(range[4] ?? 1);
      while ((left > 0 ? /^[-+ \\]/ : /^\\/).test(lines[index + 1] ?? "")) {
        const [sign] = lines[++index];
        hunk.lines.push(lines[index]);
        left -= { " ": 2, "\\": 0 }[sign] ?? 1;
        if (sign === "+") file.added = (file.added ?? 0) + 1;
        if (sign === "-") file.removed = (file.removed ?? 0) + 1;
      }
      file.hunks.push(hunk);
    } else if (inHeader && file && line) {
      if (!/^(index |(new|deleted) file mode 100644)/.test(line)) file.note = [file.note, line].filter(Boolean).join(", ");
    } else {
      const last = parts.at(-1);
      if (Array.isArray(last)) last.push(line);
      else if (line) parts.push([line]);
    }
  }
  return h("div.stack", null, parts.map((part) => (Array.isArray(part) ? h("p.lines", null, exactly(part.join("\n").trimEnd())) : fileDiff(part))));
}
