"""The patch format that OpenAI's models are trained on: reading it, and applying it to text.

A patch has no line numbers. Each chunk is found by its own lines, after the chunk before it.
"""

import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from treadle.coder.files import misses
from treadle.coder.files.document import Document
from treadle.coder.files.editing import replace_lines
from treadle.coder.files.tolerant import fold
from treadle.coder.patch_format import BEGIN, END, HEADER
from treadle.tools import ToolError

_END_OF_FILE = "*** End of File"
_NUMBERED_HUNK = r"-\d+(?:,\d+)? \+\d+(?:,\d+)? @@"
#: The ways in which two lines count as the same, strictest first.
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: fold(line).strip(),
)


class Chunk(Struct):
    """One place in a file to change."""

    anchors: list[str] = []  # lines above it, each below the one before
    lines: list[tuple[str, str]] = []  # each with its sign: a space, - or +
    at_end: bool = False


class Section(Struct):
    """What a patch does to one file."""

    action: Literal["Add File", "Delete File", "Update File"]
    path: str
    move_to: str | None = None
    content: str = ""  # of an added file
    chunks: list[Chunk] = []


def parse_patch(patch: str) -> list[Section]:
    """Raises `ToolError`, naming the line, if it is not a whole patch."""
    lines = re.split(r"\r?\n", patch.strip())
    if len(lines) > 3 and re.fullmatch(r"(apply_?patch\s*)?<<-?\s*\S+|```\w*", lines[0]):
        lines = lines[1:-1]  # a heredoc or a code fence was left round it
    if lines[0].strip() != BEGIN:
        raise ToolError(f"A patch starts with the line {BEGIN}. Nothing was changed.")
    if lines[-1].strip() != END:
        raise ToolError(f"A patch ends with the line {END}. Nothing was changed.")
    bodies: list[tuple[Section, list[tuple[int, str]]]] = []
    for number, line in enumerate(lines[1:-1], 2):
        header = re.fullmatch(HEADER, line)
        # Among a file's chunks, a line that starts with a space is one that the file keeps.
        if header and line[0] == " " and bodies and bodies[-1][0].action == "Update File":
            header = None
        if header and header[1] != "Move to":
            bodies.append((Section(header[1], header[2]), []))  # type: ignore[arg-type]
        elif header and bodies and bodies[-1][0].action == "Update File" and not bodies[-1][1]:
            bodies[-1][0].move_to = header[2]
        elif bodies:
            bodies[-1][1].append((number, line))
        elif line.strip():
            raise _bad_line(number, line, "*** Add File:, *** Update File: or *** Delete File:")
    if not bodies:
        raise ToolError("The patch names no file.")
    for section, body in bodies:
        _read_body(section, body)
    return [section for section, _ in bodies]


def _read_body(section: Section, body: list[tuple[int, str]]) -> None:
    while body and not body[-1][1]:
        body.pop()
    for number, line in body:
        if section.action == "Update File":
            _read_chunk_line(section.chunks, number, line)
        elif section.action == "Delete File":
            raise _bad_line(number, line, "the next file's header")
        elif line and not line.startswith("+"):
            raise _bad_line(number, line, "a line that starts with +")
        else:
            section.content += line[1:] + "\n"
    section.chunks = [chunk for chunk in section.chunks if chunk.lines]
    if section.action == "Update File" and not (section.chunks or section.move_to):
        raise ToolError(f"The patch has no change for {section.path}. Nothing was changed.")


def _read_chunk_line(chunks: list[Chunk], number: int, line: str) -> None:
    is_open = bool(chunks) and not chunks[-1].at_end
    if line.startswith("@@"):
        if not is_open or chunks[-1].lines:
            chunks.append(Chunk())
        anchor = line[2:].removeprefix(" ")
        if anchor.strip() and not re.match(_NUMBERED_HUNK, anchor):
            chunks[-1].anchors.append(anchor)
    elif line.rstrip() == _END_OF_FILE and chunks:
        chunks[-1].at_end = True
    elif line[:1] not in " +-":
        raise _bad_line(number, line, "@@, or a line that starts with a space, - or +")
    elif is_open:
        chunks[-1].lines.append((line[:1] or " ", line[1:]))
    elif line:
        chunks.append(Chunk(lines=[(line[0], line[1:])]))


def _bad_line(number: int, line: str, expected: str) -> ToolError:
    return ToolError(
        f"Line {number} of the patch is {line[:100]!r}, where {expected} was expected. "
        "Nothing was changed."
    )


def apply_chunks(document: Document, chunks: list[Chunk]) -> str:
    """The document's new text. Kept lines keep their own bytes. Raises `ToolError` on a miss."""
    lines = document.view.split("\n")
    if not lines[-1]:
        lines.pop()
    replacements: list[tuple[int, int, list[str]]] = []
    cursor = 0
    for chunk in chunks:
        cursor = _pass_anchors(lines, chunk.anchors, cursor)
        start, signed = _locate(lines, chunk, cursor)
        position = start
        new = []
        for sign, text in signed:
            if sign != "-":
                new.append(text if sign == "+" else lines[position])
            position += sign != "+"
        replacements.append((start, position, new))
        if position > start:
            cursor = position
    return replace_lines(document, sorted(replacements, key=lambda each: each[:2]))


def _pass_anchors(lines: list[str], anchors: list[str], cursor: int) -> int:
    for anchor in anchors:
        found = _find(lines, [anchor], cursor)
        if found is None:  # models shorten `def total(items):` to `def total`
            starts = (i for i in range(cursor, len(lines)) if _begins_with(lines[i], anchor))
            found = next(starts, None)
        if found is not None:
            cursor = found + 1
        elif not any(_begins_with(line, anchor) for line in lines[:cursor]):
            # One that lies behind is the class or function that the last chunk was in too.
            raise misses.lines_not_found(lines, [anchor], f"The line after @@, {anchor!r}, is")
    return cursor


def _begins_with(line: str, anchor: str) -> bool:
    return re.match(rf"{re.escape(anchor.strip())}(?!\w)", line.strip()) is not None


def _locate(lines: list[str], chunk: Chunk, cursor: int) -> tuple[int, list[tuple[str, str]]]:
    """Where the chunk's old lines start, and its lines without a blank that only ended it."""
    signed = list(chunk.lines)
    while old := [text for sign, text in signed if sign != "+"]:
        start = _find(lines, old, max(cursor, len(lines) - len(old)) if chunk.at_end else cursor)
        if start is None and chunk.anchors and cursor:  # the anchor is repeated as its first line
            start = _find(lines[: cursor - 1 + len(old)], old, cursor - 1)
        if start is not None:
            return start, signed
        if old[-1]:
            if (elsewhere := _find(lines, old, 0)) is None:
                raise misses.lines_not_found(lines, old, "A chunk's old lines are")
            where = "not at the end of the file" if chunk.at_end else f"above line {cursor + 1}"
            raise ToolError(
                f"A chunk's old lines are at line {elsewhere + 1}, which is {where}. "
                "Chunks and their @@ lines go from top to bottom."
            )
        del signed[max(index for index, (sign, _) in enumerate(signed) if sign != "+")]
    return len(lines), signed


def _find(lines: list[str], sought: list[str], start: int) -> int | None:
    for form in _COMPARISONS:
        # One search in a string, since comparing lists at each line takes quadratic time.
        text = "\n" + "".join(form(line) + "\n" for line in lines[start:])
        found = text.find("\n" + "".join(form(line) + "\n" for line in sought))
        if found >= 0:
            return start + text.count("\n", 0, found)
    return None
