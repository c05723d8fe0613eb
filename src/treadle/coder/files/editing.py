"""What a write or an edit does to a document's text. Whatever was not asked for stays as it is."""

import bisect
import itertools
import re

from treadle.coder.diff import align
from treadle.coder.files import misses
from treadle.coder.files.document import Document, legible
from treadle.coder.files.tolerant import carry_over, find_candidates
from treadle.tools import ToolError


def rewritten(document: Document, content: str) -> str:
    """`content` with the document's line endings and undecodable bytes."""
    if document.bom:
        content = content.removeprefix("\ufeff")
    view = document.view
    if "\ufffd" in content:
        content = carry_over(legible(view), view, content)
    return _with_endings(document.text, content, document.newline, _ending_near(document, 0))


def edited(
    document: Document, old: str, new: str, replace_all: bool, unknown: str | None = None
) -> tuple[str, str]:
    """The new text, and a few words on what was replaced. Raises `ToolError` on a miss.

    `unknown` says why the agent does not know the text. Only one exact match will then do.
    """
    if not old:
        raise ToolError("old_string is empty. Quote the text to replace, or use write.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")
    if "\r" in old and old in document.text:  # the line endings themselves are meant
        starts = _exact_starts(document.text, old, replace_all, unknown)
        return document.text.replace(old, new), misses.at_lines(document.text, starts)
    if "\r\n" in old:
        old = old.replace("\r\n", "\n")
        new = new.replace("\r\n", "\n")
    view = document.view
    if starts := _exact_starts(view, old, replace_all, unknown):
        return _splice(document, starts, len(old), new), misses.at_lines(view, starts)
    found = find_candidates(view, old, new)
    if len(found) > 1:
        raise misses.near_matches(view, [candidate.start for candidate in found])
    if not found or unknown or (match := found[0]).replacement is None:
        raise misses.not_found(view, old, new)
    text = _splice(document, [match.start], match.end - match.start, match.replacement)
    where = misses.at_lines(view, [match.start])
    return text, f"{where} (old_string differed in {match.ignored}; the file's own were kept)"


def replace_lines(document: Document, changes: list[tuple[int, int, list[str]]]) -> str:
    """The text with each range of lines replaced. They count from 0, and must be in order."""
    newline = document.newline
    lines = re.findall(f"[^{newline}]*{newline}|[^{newline}]+", document.text)
    unended = bool(lines) and not lines[-1].endswith(newline)
    if unended:
        lines[-1] += _ending_near(document, len(document.text))
    offsets = [0, *itertools.accumulate(map(len, lines))]
    parts: list[str] = []
    done = 0
    for first, last, new in changes:
        old = "".join(lines[first:last])
        ending = _ending_near(document, offsets[first])
        parts += lines[done:first]
        parts.append(_with_endings(old, "".join(line + "\n" for line in new), newline, ending))
        done = last
    text = "".join(parts + lines[done:])
    return text.removesuffix("\n").removesuffix("\r") if unended else text


def _exact_starts(text: str, old: str, replace_all: bool, unknown: str | None) -> list[int]:
    starts = [match.start() for match in re.finditer(re.escape(old), text)]
    if replace_all and unknown and len(starts) > 1:
        raise ToolError(f"old_string occurs {misses.at_lines(text, starts)}. {unknown}")
    if starts and not replace_all:
        overlapping = text.find(old, starts[0] + 1)
        if overlapping >= 0:
            raise misses.ambiguous(text, sorted({*starts, overlapping}))
    return starts


def _splice(document: Document, starts: list[int], length: int, new: str) -> str:
    """Replace spans of the view in the text itself."""
    text = document.text
    newline = document.newline
    pairs = [match.start() - n for n, match in enumerate(re.finditer("\r\n", text))]
    parts = []
    done = 0
    ending = "\n"
    line_end = -1
    for start in starts:
        first, last = (at + bisect.bisect_left(pairs, at) for at in (start, start + length))
        if first > line_end:  # once for each line, however many matches it has
            ending = _ending_near(document, first)
            line_end = text.find("\n", first) % (len(text) + 1)
        parts += [text[done:first], _with_endings(text[first:last], new, newline, ending)]
        done = last
    return "".join([*parts, text[done:]])


def _ending_near(document: Document, position: int) -> str:
    """The ending of the line at `position`, or of the line before if it has none."""
    text = document.text
    end = text.find("\n", position)
    if end < 0 and (end := text.rfind("\n")) < 0:
        return document.newline
    return "\r\n" if text[end - 1 : end] == "\r" else "\n"


def _with_endings(original: str, new: str, newline: str, usual: str) -> str:
    """`new`, each line ending as the line of `original` that it keeps, replaces or follows.

    A line that `new` itself ends with CR LF stays so.
    """
    if "\n" not in new or (usual == "\n" and "\r" not in original):
        return new
    if newline == "\r":
        return re.sub(r"(?<!\r)\n", "\r", new)
    pieces = re.split(r"(\r?\n)", original)
    endings = pieces[1::2] or [usual]
    lines = new.split("\n")
    result = []
    for same, i1, i2, j1, j2 in align(pieces[::2], lines):
        for index in range(j1, min(j2, len(lines) - 1)):
            source = max(0, min(i1 + index - j1, i2 - 1, len(endings) - 1))
            explicit = not same and lines[index].endswith("\r")
            result += [lines[index], "\n" if explicit else endings[source]]
    return "".join([*result, lines[-1]])
