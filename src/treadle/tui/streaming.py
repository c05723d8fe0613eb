"""Markdown that is still arriving: each block is given out once, as soon as it cannot change."""

import re

from markdown_it.tree import SyntaxTreeNode as Node
from msgspec import Struct
from rich.text import Text

from treadle.llm.text import strip_controls
from treadle.tui.lines import Rows
from treadle.tui.markdown import code_rows, parse, render

#: An unfinished block is given out as it stands at this size, which bounds the work for a chunk.
MAX_PENDING_CHARACTERS = 6000
MAX_CONTEXT_LINES = 80
_ENDED_BY_A_BLANK_LINE = ("paragraph", "heading", "table", "hr", "blockquote")


class _Fence(Struct):
    marker: str
    info: str
    margin: int
    context: list[str] = []  # the lines given out last


class MarkdownStream:
    """Feed it text in pieces of any size: the rows are the same."""

    def __init__(self) -> None:
        self.started = False  #: it has given out rows
        self._pending = ""
        self._after_blank = False  # the source had a blank line just before the pending text
        self._fence: _Fence | None = None

    def feed(self, text: str, width: int) -> Rows:
        """The rows that this text has finished."""
        self._pending += strip_controls(text)
        rows = self._settle(width) if "\n" in text else []
        if len(self._pending) > MAX_PENDING_CHARACTERS:
            rows += self._force(width)
        return rows

    def finish(self, width: int) -> Rows:
        """The rows of all that is left."""
        rows = self.feed("\n", width) if self._pending else []
        rows += self.preview(width)
        self._pending = ""
        self._fence = None
        return rows

    def preview(self, width: int) -> Rows:
        """The unfinished rest, as it would look if it ended here."""
        if self._fence:
            closing = not self._pending.strip("`~ ")
            return [] if closing else self._code([self._pending])
        return self._rows(parse(self._pending), self._pending.split("\n"), width)

    def _settle(self, width: int) -> Rows:
        rows: Rows = []
        while "\n" in self._pending:
            in_fence = self._fence is not None
            rows += self._take_code() if in_fence else self._take_blocks(width)
            if in_fence == (self._fence is not None):
                break
        return rows

    def _take_blocks(self, width: int) -> Rows:
        # A line that is still arriving could yet turn into anything, so it is left out.
        *lines, rest = self._pending.split("\n")
        blocks = parse("\n".join(lines) + "\n")
        if not blocks:
            return []
        fence = next((block for block in blocks if block.type == "fence"), None)
        if fence:
            done = blocks[: blocks.index(fence)]
            taken = _start(fence) + 1
            opening = lines[taken - 1]
            self._fence = _Fence(fence.markup, fence.info, len(opening) - len(opening.lstrip()))
        elif blocks[-1].type in _ENDED_BY_A_BLANK_LINE and not lines[-1].strip():
            done = blocks
            taken = len(lines)
        else:
            done = blocks[:-1]
            taken = _start(blocks[-1])
        rows = self._rows(done, lines, width)
        self.started |= bool(rows)
        if taken:
            self._after_blank = not lines[taken - 1].strip()
        self._pending = "\n".join([*lines[taken:], rest])
        return [*rows, Text()] if fence and self.started else rows

    def _take_code(self) -> Rows:
        fence = self._fence
        assert fence is not None
        *lines, rest = self._pending.split("\n")
        closing = re.compile(rf" {{0,3}}{fence.marker}{fence.marker[0]}*\s*")
        end = next((i for i, line in enumerate(lines) if closing.fullmatch(line)), len(lines))
        rows = self._code(lines[:end]) if end else []
        self.started |= bool(rows)
        fence.context += lines[:end]
        if len(fence.context) > MAX_CONTEXT_LINES:
            fence.context = _since_a_fresh_start(fence.context[-MAX_CONTEXT_LINES // 2 :])
        if end < len(lines):
            self._fence = None
            self._after_blank = True
        self._pending = "\n".join([*lines[end + 1 :], rest])
        return rows

    def _force(self, width: int) -> Rows:
        whole = self._pending
        cut = whole.rfind("\n") + 1 or whole.rfind(" ") + 1 or len(whole)
        self._pending = whole[:cut]
        rows = self.preview(width)
        blocks = [] if self._fence else parse(self._pending)
        head = whole.split("\n")[:2] if blocks and blocks[0].type == "table" else []
        self._pending = "\n".join([*head, whole[cut:]])
        self.started = True
        return rows

    def _code(self, lines: list[str]) -> Rows:
        fence = self._fence
        assert fence is not None
        lines = [re.sub(f"^ {{0,{fence.margin}}}", "", line) for line in fence.context + lines]
        return code_rows(lines, fence.info, skip=len(fence.context))

    def _rows(self, blocks: list[Node], lines: list[str], width: int) -> Rows:
        rows: Rows = []
        for block in blocks:
            start = _start(block)
            after_blank = not lines[start - 1].strip() if start else self._after_blank
            if (rows or self.started) and (after_blank or block.type != "list_item"):
                rows.append(Text())
            rows += render(block, width)
        return rows


def markdown_rows(source: str, width: int) -> Rows:
    """The rows of a whole text."""
    stream = MarkdownStream()
    return stream.feed(source + "\n", width) + stream.finish(width)


def _start(block: Node) -> int:
    return block.map[0] if block.map else 0


def _since_a_fresh_start(lines: list[str]) -> list[str]:
    """From a line that is unlikely to be inside a string or a comment."""
    starts = [i for i, line in enumerate(lines) if line.endswith((":", "{")) and "(" in line]
    return lines[starts[-1] :] if starts else []
