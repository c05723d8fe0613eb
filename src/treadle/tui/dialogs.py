"""Questions for the person: choose one, type something, or wait."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from rich.cells import cell_len
from rich.text import Text

from treadle.coder import Choice
from treadle.tui.display import Dialog, Display, spinner
from treadle.tui.editor import Editor
from treadle.tui.external_editor import edit_outside
from treadle.tui.keys import Key
from treadle.tui.lines import (
    INDENT,
    Rows,
    fit,
    fold,
    hang,
    hints,
    indent,
    one_line,
    plain,
    row,
    rule,
    wrap,
)
from treadle.tui.menus import POINTER, WIDE_MENU, menu_rows
from treadle.tui.screen import Frame

T = TypeVar("T")
Body = Callable[[int], Rows]  # rows for a width

MAX_NUMBERED = 9
MAX_LISTED = 10
_BACK = ("escape", "c-c")
_STEPS = {"up": -1, "c-p": -1, "s-tab": -1, "down": 1, "c-n": 1, "tab": 1}
_PAGES = {"pageup": -MAX_LISTED, "pagedown": MAX_LISTED}


def paragraph(text: str, style: str = "") -> Body:
    """A dialog's body that is only text."""
    return lambda width: indent(wrap(plain(text, style), width - len(INDENT))) if text else []


class _Panel(Dialog[T]):
    """A titled dialog. A body that does not fit goes into the scrollback, so none is unseen."""

    def __init__(self, display: Display, title: str, body: Body | None, colour: str) -> None:
        super().__init__()
        self._display = display
        self._title = title
        self._colour = colour
        self._body = body or paragraph("")
        self._laid_out: tuple[int, Rows] = (0, [])
        self._printed = False

    def _around(self, controls: Frame, width: int, height: int) -> Frame:
        if self._laid_out[0] != width:
            self._laid_out = width, [piece for r in self._body(width) for piece in fold(r, width)]
        waiting = f"  {self._display.waiting} more waiting" if self._display.waiting else ""
        title = row((one_line(self._title), "bold"), (waiting, "muted"))
        head = rule(width, self._colour, title)
        body = self._laid_out[1]
        if body and not self._printed and len(body) + len(controls.rows) + 4 > height:
            self._printed = True
            self._display.print([head, Text(), *body])
            self._body = paragraph(f"It is printed in full above ({len(body):,} rows).", "muted")
            self._laid_out = width, (body := self._body(width))
        return controls.below([Text(), head, Text(), *body, *([Text()] if body else [])])


class Picker(_Panel[str]):
    """Answers with a choice's `arguments`. Few choices are numbered; many are searched.

    With `multiple`, Space or a number ticks a choice, and the arguments are joined with spaces.
    """

    def __init__(
        self,
        display: Display,
        title: str,
        choices: Sequence[Choice],
        body: Body | None = None,
        *,
        back: str = "cancel",
        search: bool = False,
        colour: str = "accent",
        multiple: bool = False,
    ) -> None:
        super().__init__(display, title, body, colour)
        self._ticked: set[int] | None = set() if multiple else None
        self._all = self._choices = choices
        self._index = next((i for i, choice in enumerate(choices) if choice.current), 0)
        self._search = (
            Editor() if search or (len(choices) > MAX_NUMBERED and not multiple) else None
        )
        self._back = back

    def press(self, key: Key) -> None:
        total = len(self._choices)
        if key.name in _BACK:
            self.close(None)
        elif key.name == "enter" and total:
            picked = sorted(self._ticked or [self._index])
            self.close(" ".join(self._choices[index].arguments for index in picked))
        elif key.name == "text" and self._ticked is not None:
            for character in key.text:
                if character in map(str, range(1, total + 1)):
                    self._index = int(character) - 1
                    self._ticked ^= {self._index}
                elif character == " ":
                    self._ticked ^= {self._index}
        elif key.name in _STEPS and total:
            self._index = (self._index + _STEPS[key.name]) % total
        elif key.name in _PAGES and total:
            self._index = min(max(self._index + _PAGES[key.name], 0), total - 1)
        elif self._search and self._search.press(key):
            words = self._search.value.lower().split()
            found = [(c, f"{c.label} {c.detail}".lower()) for c in self._all]
            self._choices = [c for c, text in found if all(word in text for word in words)]
            self._index = 0
        elif key.name == "text" and key.text in map(str, range(1, total + 1)):
            self.close(self._choices[int(key.text) - 1].arguments)

    def render(self, width: int, height: int) -> Frame:
        tick = "" if self._ticked is None else "space tick"
        keys = ("↑↓ select", tick, "enter confirm", f"esc {self._back}")
        # The same rows either way, so that nothing jumps when the keys start to count.
        foot = [each if self.armed else Text() for each in hints(*keys, width=width)]
        if self._search is None:
            controls = Frame(_window(self._numbered(width), self._index, height - 5 - len(foot)))
        else:
            items = [(c.label + " ✓" * c.current, c.detail) for c in self._choices]
            limit = max(min(MAX_LISTED, height - 8 - len(foot)), 1)
            rows = menu_rows(items, self._index, width, limit) or hints("No match", width=width)
            if (
                items and items[self._index][1] and width < WIDE_MENU
            ):  # there is no room for details beside the labels
                rows += [Text(), *paragraph(one_line(items[self._index][1]), "muted")(width)[:2]]
            controls = _entry(self._search, "  Search: ", "muted", width, 1)
            controls.rows += rows
        controls.rows += [Text(), *foot]
        return self._around(controls, width, height)

    def _numbered(self, width: int) -> list[Rows]:
        """The rows of each choice, uncut: a detail may be what the person agrees to."""
        labels = [one_line(choice.label) + " ✓" * choice.current for choice in self._choices]
        if self._ticked is not None:
            labels = [f"[{' x'[i in self._ticked]}] {label}" for i, label in enumerate(labels)]
        details = [plain(choice.detail, "muted") for choice in self._choices]
        column = max(map(cell_len, labels)) + 2
        beside = width - column - 5 >= min(30, max(detail.cell_len for detail in details))
        rows = []
        for index, (label, detail) in enumerate(zip(labels, details, strict=True)):
            chosen = self.armed and index == self._index
            name = Text(label, "chosen" if chosen else "" if self.armed else "muted")
            if detail and beside:
                lines = hang(
                    row(name, " " * (column - name.cell_len)), wrap(detail, width - column - 5)
                )
            else:
                lines = wrap(name, width - 5) + (wrap(detail, width - 5) if detail else [])
            pointer = (POINTER, "chosen") if chosen else "  "
            rows.append(hang(row(pointer, (f"{index + 1}. ", "muted")), lines))
        return rows


class Question(_Panel[str]):
    """Answers with the text that is typed."""

    def __init__(
        self,
        display: Display,
        title: str,
        body: Body | None = None,
        *,
        text: str = "",
        secret: bool = False,
        colour: str = "accent",
    ) -> None:
        super().__init__(display, title, body, colour)
        self._editor = Editor(text)
        self._secret = secret

    def press(self, key: Key) -> None:
        if key.name in _BACK:
            self.close(None)
        elif key.name == "enter":
            self.close(self._editor.value)
        elif key.name == "c-g" and not self._secret:
            self._display.spawn(edit_outside(self._editor, self._display))
        else:
            self._editor.press(key)

    def render(self, width: int, height: int) -> Frame:
        editor = self._editor
        if self._secret:
            editor = Editor("•" * min(len(editor.value), width - 4))
        controls = _entry(editor, "> ", "chosen", width, max(height // 2, 1))
        outside = "ctrl+g editor" if "\n" in editor.text else ""
        controls.rows += [Text(), *hints("enter confirm", outside, "esc back", width=width)]
        return self._around(controls, width, height)


class Waiting(Dialog[bool]):
    """A spinner, and a bar if the work says how far it is. Esc gives the work up."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text
        self.progress: tuple[float, str] | None = None  #: the share done, and words for it

    async def during(self, work: Coroutine[Any, Any, T], display: Display) -> T | None:
        """Show this while `work` runs. Returns its result, or None if the person gave it up."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.close(True))
        try:
            return task.result() if await display.ask(self) else None
        finally:
            task.cancel()
            await asyncio.wait([task])

    def press(self, key: Key) -> None:
        if key.name in _BACK:
            self.close(None)

    def render(self, width: int, height: int) -> Frame:
        rows = [Text(), *hang((f"{spinner()} ", "accent"), wrap(plain(self.text), width - 2))]
        if self.progress:
            share, words = self.progress
            cells = max(min(width - len(words) - 9, 40), 4)
            done = round(min(share, 1) * cells)
            bar = row(INDENT, ("━" * done, "accent"), ("─" * (cells - done), "rule"))
            rows.append(fit(row(bar, f" {share:4.0%} ", (words, "muted")), width))
        return Frame(rows + hints("esc cancel", width=width), animated=True)


def _window(items: list[Rows], chosen: int, height: int) -> Rows:
    """As many whole items around the chosen one as fit."""
    if sum(map(len, items)) <= height:
        return [each for item in items for each in item]
    first = 0
    last = len(items)
    while last - first > 1 and sum(map(len, items[first:last])) >= height:
        first, last = (first + 1, last) if chosen - first > last - 1 - chosen else (first, last - 1)
    rows = [each for item in items[first:last] for each in item]
    return [*rows, Text(f"{INDENT}{chosen + 1} of {len(items)}", "muted")]


def _entry(editor: Editor, prompt: str, style: str, width: int, height: int) -> Frame:
    frame = editor.render(width - len(prompt), height)
    line, cell = frame.cursor or (0, 0)
    return Frame(hang((prompt, style), frame.rows), (line, cell + len(prompt)))
