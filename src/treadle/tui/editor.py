"""A multi-line text box. It measures in cells, and moves and deletes by grapheme."""

import functools
import re
from collections.abc import Callable

from rich.cells import cell_len, split_graphemes
from rich.text import Text

from treadle.tui.keys import Key
from treadle.tui.lines import TAB, fit, hang, rule
from treadle.tui.screen import Frame

MAX_UNDO = 200
LONG_PASTE_LINES = 10
LONG_PASTE_CHARACTERS = 1000
PASTED = r"\[(?:Pasted #\d+, [\d,]+ (?:lines|characters)|Image #\d+)\]"
#: A move by words also stops where letters meet punctuation.
_WORD = r"[0-9A-Z_a-z]+|[^0-9A-Z_a-z\s]+"
_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"


class Editor:
    """Text and a cursor, edited with the keys of a shell."""

    def __init__(self, text: str = "") -> None:
        self.text = text
        self.cursor = len(text)
        self._pastes: dict[str, str] = {}
        self._undo: list[tuple[str, int]] = []
        self._in_step = self._step_has_edits = False
        self._killed = ""
        self._width = 80

    @property
    def value(self) -> str:
        """The text, with each long paste in the place of its label."""
        return re.sub(PASTED, lambda label: self._pastes.get(label[0], label[0]), self.text)

    def set(self, text: str) -> None:
        """Replace all the text."""
        self.replace(0, len(self.text), text)

    def replace(self, start: int, end: int, text: str) -> None:
        """Replace a range, and leave the cursor after the new text. Every edit comes here."""
        if not self._step_has_edits:
            self._undo = [*self._undo[-MAX_UNDO:], (self.text, self.cursor)]
        self._step_has_edits = self._in_step
        self.text = self.text[:start] + text + self.text[end:]
        self.cursor = start + len(text)

    def insert(self, text: str) -> None:
        """At the cursor."""
        self.replace(self.cursor, self.cursor, text)

    def begin_step(self) -> None:
        """Have one undo take back all edits from here to `end_step`."""
        self._in_step = True
        self._step_has_edits = False

    def end_step(self) -> None:
        """From here on, each edit is undone by itself again."""
        self._in_step = self._step_has_edits = False

    def undo(self) -> None:
        """Take back the last edit, if there is one."""
        if self._undo:
            self.text, self.cursor = self._undo.pop()

    def insert_image(self, mention: str) -> None:
        """It stands in the box as a short label."""
        label = f"[Image #{len(self._pastes) + 1}]"
        self._pastes[label] = mention
        follows_a_word = self.text[: self.cursor][-1:].strip()
        self.insert(f"{' ' * bool(follows_a_word)}{label} ")

    def paste(self, text: str) -> None:
        """A long one stands in the box as a label, which keeps the box small and quick."""
        lines = len(text.splitlines())
        if lines > LONG_PASTE_LINES or len(text) > LONG_PASTE_CHARACTERS:
            size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
            label = f"[Pasted #{len(self._pastes) + 1}, {size}]"
            self._pastes[label] = text
            text = label
        self.insert(text)

    def press(self, key: Key) -> bool:
        """Returns false for a key that means nothing here, such as Up on the first row."""
        name = key.name
        if name in ("text", "newline"):
            self.insert(key.text if name == "text" else "\n")
        elif name == "paste":
            self.paste(key.text)
        elif name in _MOVES:
            self.cursor = _MOVES[name](self)
        elif name in _DELETIONS:
            start, end = sorted((self.cursor, _DELETIONS[name](self)))
            if name not in ("backspace", "delete", "c-d"):
                self._killed = self.text[start:end] or self._killed
            self.replace(start, end, "")
        elif name == "c-y":
            self.insert(self._killed)
        elif name == "c-_":
            self.undo()
        elif name in ("up", "c-p", "down", "c-n"):
            return self._move_rows(-1 if name in ("up", "c-p") else 1)
        else:
            return False
        return True

    def render(self, width: int, height: int) -> Frame:
        """At most `height` rows around the cursor."""
        self._width = width
        spans = self._spans()
        (index, cell) = self._place()
        first = max(min(index - height // 2, len(spans) - height), 0)
        rows = [Text(_shown(self.text[start:end])) for start, end in spans[first : first + height]]
        for each in rows:
            each.highlight_regex(rf"{PASTED}|(?<!\S)@\S+", "accent")
        return Frame(rows, (index - first, cell))

    def _spans(self) -> list[tuple[int, int]]:
        spans = []
        offset = 0
        for line in self.text.split("\n"):
            # One cell is kept for the cursor at the end of a full row.
            spans += [(offset + a, offset + b) for a, b in _break(line, max(self._width - 1, 2))]
            offset += len(line) + 1
        return spans

    def _place(self) -> tuple[int, int]:
        spans = self._spans()
        index = max(i for i, (start, _) in enumerate(spans) if start <= self.cursor)
        return index, cell_len(_shown(self.text[spans[index][0] : self.cursor]))

    def _move_rows(self, step: int) -> bool:
        spans = self._spans()
        (index, cell) = self._place()
        if not 0 <= index + step < len(spans):
            return False
        start, end = spans[index + step]
        pieces = _graphemes(self.text[start:end])
        if self.text[end : end + 1] not in ("", "\n"):
            pieces.pop()  # the end of a wrapped row is the start of the next
        self.cursor = start
        for piece in pieces:
            if (cell := cell - cell_len(_shown(piece))) < 0:
                break
            self.cursor += len(piece)
        return True

    def _left(self) -> int:
        before = self.text[self._line_start() : self.cursor]
        label = re.search(f"{PASTED}$", before)
        return max(self.cursor - len(label[0] if label else (_graphemes(before) or "\n")[-1]), 0)

    def _right(self) -> int:
        after = self.text[self.cursor : self._line_end()]
        label = re.match(PASTED, after)
        step = len(label[0] if label else (_graphemes(after) or "\n")[0])
        return min(self.cursor + step, len(self.text))

    def _line_start(self) -> int:
        return self.text.rfind("\n", 0, self.cursor) + 1

    def _line_end(self) -> int:
        return self.cursor + len(self.text[self.cursor :].partition("\n")[0])

    def _word_left(self, spaces_only: bool = False) -> int:
        backwards = self.text[: self.cursor][::-1]
        word = re.search(r"\S+" if spaces_only else _WORD, backwards)
        return min(self.cursor - word.end() if word else 0, self._left())

    def _word_right(self) -> int:
        word = re.search(_WORD, self.text[self.cursor :])
        return max(self.cursor + word.end() if word else len(self.text), self._right())


def boxed(
    frame: Frame,
    width: int,
    colour: str = "rule",
    above: Text | None = None,
    below: Text | None = None,
) -> Frame:
    """An editor's frame as the input box: between two rules, each of which may have a title."""
    rows = [fit(each, width) for each in hang(("> ", "chosen"), frame.rows)]
    line, cell = frame.cursor or (0, 0)
    rows = [rule(width, colour, above), *rows, rule(width, colour, below)]
    return Frame(rows, (line + 1, cell + 2))


_MOVES: dict[str, Callable[[Editor], int]] = {
    **dict.fromkeys(("left", "c-b"), Editor._left),
    **dict.fromkeys(("right", "c-f"), Editor._right),
    **dict.fromkeys(("home", "c-a"), Editor._line_start),
    **dict.fromkeys(("end", "c-e"), Editor._line_end),
    **dict.fromkeys(("c-left", "m-left", "m-b"), Editor._word_left),
    **dict.fromkeys(("c-right", "m-right", "m-f"), Editor._word_right),
}
_DELETIONS: dict[str, Callable[[Editor], int]] = {
    "backspace": Editor._left,
    "delete": Editor._right,
    "c-d": Editor._right,
    "m-backspace": Editor._word_left,
    "m-d": Editor._word_right,
    "c-w": lambda editor: editor._word_left(spaces_only=True),
    "c-u": lambda editor: min(editor._line_start(), editor._left()),
    "c-k": lambda editor: max(editor._line_end(), editor._right()),
}


def _shown(text: str) -> str:
    return text.replace("\t", TAB)


def _graphemes(line: str) -> list[str]:
    if line.isascii():
        return list(line)
    pieces = []
    # rich gives a tab no width, and so would join it to the character before; it splits flags.
    for index, part in enumerate(re.split(f"(\t|{_FLAG})", line)):
        spans = [(0, len(part), 0)] if index % 2 else split_graphemes(part)[0]
        pieces += [part[start:end] for start, end, _ in spans]
    return pieces


@functools.lru_cache(maxsize=2048)
def _break(line: str, width: int) -> list[tuple[int, int]]:
    """Where each row of a line starts and ends: after a space, if the row has one."""
    spans = []
    start = at = cells = after_space = 0
    for piece in _graphemes(line):
        size = cell_len(_shown(piece))
        while cells + size > width and at > start:
            end = after_space if after_space > start else at
            spans.append((start, end))
            start = end
            cells = cell_len(_shown(line[end:at]))
        at = at + len(piece)
        cells = cells + size
        if piece == " ":
            after_space = at
    return [*spans, (start, len(line))]
