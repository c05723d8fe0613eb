"""Ctrl+O: recent calls and thoughts in full, one at a time, on the alternate screen."""

from collections.abc import Sequence

from rich.text import Text

from treadle.tui.calls import Call, full_rows
from treadle.tui.display import Dialog, Display
from treadle.tui.keys import Key
from treadle.tui.lines import Rows, hints, indent, plain, row, rule, wrap
from treadle.tui.screen import Frame

_END = 10**9


class Viewer(Dialog[None]):
    full_screen = True

    def __init__(self, display: Display, calls: Sequence[Call]) -> None:
        super().__init__()
        self._display = display
        self._calls = list(calls)
        self._index = len(calls) - 1
        self._page = 1
        self._top = _END if calls[-1].seconds is None else 0  # follow one that is running
        self._last_top = 0
        self._laid_out: tuple[object, Rows] = (None, [])

    def press(self, key: Key) -> None:
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -_END, "g": -_END, "end": _END}
        steps |= {"G": _END, "pageup": -self._page, "pagedown": self._page, " ": self._page}
        for name in key.text if key.name == "text" else [key.name]:
            if name in ("escape", "c-c", "c-o", "q"):
                self.close(None)
            elif name in steps:
                top = max(min(self._top, self._last_top) + steps[name], 0)
                self._top = _END if top >= self._last_top else top
            elif name in ("left", "right"):
                index = self._index + (1 if name == "right" else -1)
                self._index = min(max(index, 0), len(self._calls) - 1)
                self._top = 0

    def render(self, width: int, height: int) -> Frame:
        call = self._calls[self._index]
        if self._laid_out[0] != (state := (self._index, width, call.output)):
            self._laid_out = state, _rows(call, width)
        foot = hints("↑↓ scroll", "←→ other calls", "esc close", width=width)
        rows = self._laid_out[1]
        self._page = max(height - 2 - len(foot), 1)
        self._last_top = max(len(rows) - self._page, 0)
        top = min(self._top, self._last_top)
        shown = rows[top : top + self._page]
        place = f"  {self._index + 1} of {len(self._calls)}" + (
            f" · {call.agent}" * bool(call.agent)
        )
        head = rule(width, "accent", row((call.title, "bold"), (place, "muted")))
        status = Text(f"rows {top + 1:,}-{top + len(shown):,} of {len(rows):,}", "muted")
        if self._display.waiting:
            status = Text("A request is waiting for you", "warn")
        blank = [Text()] * (self._page - len(shown))
        return Frame([head, *shown, *blank, rule(width, title=status), *foot])


def _rows(call: Call, width: int) -> Rows:
    if call.view.kind == "think":
        return indent(wrap(plain(call.output), width - 2))
    return full_rows(call, width) or [Text("  No output.", "muted")]
