"""The full view, on the alternate screen: recent calls and thoughts, or background jobs."""

import re
from collections.abc import Callable, Sequence

from rich.text import Text

from treadle.tui.calls import Call, full_rows
from treadle.tui.display import Dialog, Display
from treadle.tui.editor import Editor
from treadle.tui.keys import Key
from treadle.tui.lines import INDENT, Rows, hints, indent, one_line, plain, row, rule, wrap
from treadle.tui.screen import Frame

_END = 10**9


class Viewer(Dialog[None]):
    """Shows one call at a time. `update`, if given, refreshes the calls before each frame."""

    full_screen = True

    def __init__(
        self, display: Display, calls: Sequence[Call], update: Callable[[], None] | None = None
    ) -> None:
        super().__init__()
        self._display = display
        self._calls = list(calls)
        self._update = update
        self._index = len(calls) - 1
        self._page = 1
        self._top = _END if calls[-1].seconds is None else 0  # follow one that is running
        self._last_top = 0
        self._laid_out: tuple[object, Rows] = (None, [])
        self._typing: Editor | None = None  # the search, until Enter
        self._query = ""
        self._matches: list[tuple[int, int]] = []  # each one's call and row
        self._match = 0

    def press(self, key: Key) -> None:
        if self._typing is not None:
            self._press_in_search(self._typing, key)
        elif key.name != "text":
            self._act(key.name)
        else:
            commands, slash, query = key.text.partition("/")
            for character in commands:
                self._act(character)
            self._typing = Editor(query) if slash else None

    def render(self, width: int, height: int) -> Frame:
        if self._update:
            self._update()
        call = self._calls[self._index]
        if self._laid_out[0] != (state := (self._index, width, call.output, call.input)):
            self._laid_out = state, _rows(call, width)
        foot = self._foot(width)
        rows = self._laid_out[1]
        self._page = max(height - 2 - len(foot), 1)
        self._last_top = max(len(rows) - self._page, 0)
        top = min(self._top, self._last_top)
        shown = [self._highlighted(each) for each in rows[top : top + self._page]]
        place = f"  {self._index + 1} of {len(self._calls)}"
        place += f" · {call.agent}" * bool(call.agent)
        head = rule(width, "accent", row((call.title, "bold"), (place, "muted")))
        status = self._status(f"rows {top + 1:,}-{top + len(shown):,} of {len(rows):,}")
        blank = [Text()] * (self._page - len(shown))
        frame = Frame([head, *shown, *blank, rule(width, title=status), *foot])
        frame.animated = self._update is not None
        return frame

    def _act(self, name: str) -> None:
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -_END, "g": -_END, "end": _END}
        steps |= {"G": _END, "pageup": -self._page, "pagedown": self._page, " ": self._page}
        if name in ("escape", "c-c", "c-o", "c-t", "q"):
            self.close(None)
        elif name in steps:
            top = max(min(self._top, self._last_top) + steps[name], 0)
            self._top = _END if top >= self._last_top else top
        elif name in ("left", "right"):
            index = self._index + (1 if name == "right" else -1)
            self._index = min(max(index, 0), len(self._calls) - 1)
            self._top = _END if self._update else 0
        elif name in ("n", "N") and self._matches:
            self._go_to(self._match + (1 if name == "n" else -1))

    def _press_in_search(self, typing: Editor, key: Key) -> None:
        if key.name == "enter":
            self._typing = None
            self._search(one_line(typing.value))
        elif key.name in ("escape", "c-c"):
            self._typing = None
        else:
            typing.press(key)

    def _search(self, query: str) -> None:
        """In every call, starting with the one that is shown."""
        self._query = query
        self._matches = [
            (index, number)
            for index, call in enumerate(self._calls if query else [])
            for number in _matching_rows(_rows(call, self._display.width), query)
        ]
        if self._matches:
            later = (n for n, (index, _) in enumerate(self._matches) if index >= self._index)
            self._go_to(next(later, 0))

    def _go_to(self, match: int) -> None:
        self._match = match % len(self._matches)
        self._index, number = self._matches[self._match]
        self._top = max(number - 2, 0)

    def _highlighted(self, text: Text) -> Text:
        if self._query:
            text = text.copy()
            text.highlight_words([self._query], "reverse", case_sensitive=False)
        return text

    def _status(self, place: str) -> Text:
        if self._display.waiting:
            return Text("A request is waiting for you", "warn")
        if self._matches:
            return Text(f"match {self._match + 1:,} of {len(self._matches):,} · {place}", "muted")
        return Text(f"no match for {self._query}", "warn") if self._query else Text(place, "muted")

    def _foot(self, width: int) -> Rows:
        if self._typing is not None:
            return [row((f"{INDENT}/", "chosen"), one_line(self._typing.text), (" ", "reverse"))]
        others = "←→ other jobs" if self._update else "←→ other calls"
        search = "n next · N previous" if self._matches else "/ search"
        return hints("↑↓ scroll", others, search, "esc close", width=width)


def _rows(call: Call, width: int) -> Rows:
    if call.view.kind == "think":
        return indent(wrap(plain(call.output), width - 2))
    return full_rows(call, width) or [Text("  No output.", "muted")]


def _matching_rows(rows: Rows, query: str) -> list[int]:
    """Spaces are not compared, so that a match is found where a row's end has cut it."""
    wanted = re.sub(r"\s", "", query).lower()
    texts = [re.sub(r"\s", "", each.plain).lower() for each in rows]
    return [
        number
        for number, (text, after) in enumerate(zip(texts, [*texts[1:], ""], strict=True))
        if text and wanted in text + after[: len(wanted) - 1]
    ]
