"""Painting: finished rows go once into the scrollback, and only the live rows below them change."""

import os
from collections.abc import Callable, Sequence

from msgspec import Struct
from rich.console import COLOR_SYSTEMS, Console
from rich.text import Text

from treadle.llm.text import strip_controls
from treadle.tui.lines import Rows, fit
from treadle.tui.theme import Background, colourless, theme_for

# Terminals that know synchronised output show a frame all at once.
_BEGIN = "\x1b[?2026h\x1b[?25l"
_END = "\x1b[?2026l"
_WRAP = "\x1b[?7h"
_NO_WRAP = "\x1b[?7l"
_SHOW_CURSOR = "\x1b[?25h"
_ERASE_ROW = "\x1b[K"
_ERASE_BELOW = "\x1b[J"


class Frame(Struct):
    """The live rows, as a view draws them."""

    rows: Rows
    cursor: tuple[int, int] | None = None  # row and cell; None hides it
    animated: bool = False  # it changes with time alone

    def below(self, rows: Rows) -> "Frame":
        """This frame, with `rows` above it."""
        cursor = self.cursor and (self.cursor[0] + len(rows), self.cursor[1])
        return Frame(rows + self.rows, cursor, self.animated)

    def cropped(self, height: int) -> "Frame":
        """Its last rows, or those from the cursor on."""
        start = max(len(self.rows) - height, 0)
        start = min(start, self.cursor[0]) if self.cursor else start
        cursor = self.cursor and (self.cursor[0] - start, self.cursor[1])
        return Frame(self.rows[start : start + height], cursor, self.animated)


class Screen:
    """Turns frames into control sequences, sending only the rows that changed."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._console = Console(force_terminal=True, legacy_windows=False)
        self._colours = COLOR_SYSTEMS.get(self._console.color_system or "")
        self._shown: list[str] = []  # the live rows, as they were sent
        self._widths: list[int] = []
        self._cursor = (0, 0)
        self._columns = 0
        self._alternate = False
        self.set_background(None)

    def set_background(self, background: Background | None) -> None:
        """Use the colours for this background."""
        self._console.push_theme(theme_for(background, self._console.color_system), inherit=False)

    def paint(self, finished: Sequence[Text], frame: Frame, size: os.terminal_size) -> None:
        """Print the `finished` rows, and draw `frame` below them."""
        frame = frame.cropped(max(size.lines - 1, 1))
        rows = [fit(each, size.columns) for each in frame.rows] or [Text()]
        live = [self._encode(each) for each in rows]
        out = [_BEGIN, self._leave_alternate()]
        at = self._cursor[0]
        shown = self._shown
        stale_below = len(live) < len(shown)
        if finished or size.columns != self._columns:
            out.append(_move(self._rows_above_cursor(size.columns), 0))
            # Not from the first row on: at the top of its screen, tmux would keep what is erased.
            out += [_ERASE_ROW, "\n", _ERASE_BELOW, _move(1, 0)] if shown else []
            out += [f"{self._encode(each)}\r\n" for each in finished]
            at = 0
            shown = []
            stale_below = False
        out.append(_NO_WRAP)  # a terminal that finds an emoji wider than we do must not add a row
        for index, encoded in enumerate(live):
            if index >= len(shown) or shown[index] != encoded:
                out += [_move(at, index), encoded]
                at = index
        if stale_below:
            out += [_move(at, len(live)), _ERASE_BELOW]
            at = len(live)
        self._cursor = line, cell = frame.cursor or (0, 0)
        out += [_WRAP, _move(at, line), f"\x1b[{cell}C" if cell else ""]
        self._shown = live
        self._widths = [each.cell_len for each in rows]
        self._columns = size.columns
        self._write("".join([*out, _SHOW_CURSOR if frame.cursor else "", _END]))

    def paint_alternate(self, frame: Frame, size: os.terminal_size) -> None:
        """Fill the alternate screen, which leaves the scrollback as it is."""
        if not self._alternate:
            self.paint([], Frame([]), size)
            self._write("\x1b[?1049h")
            self._alternate = True
        rows = [self._encode(fit(each, size.columns)) for each in frame.rows[: size.lines]]
        self._write("".join([_BEGIN, _NO_WRAP, "\x1b[H", "\r\n".join(rows), _WRAP, _END]))

    def clear(self) -> None:
        """Erase the screen, but not the scrollback."""
        self._write("\x1b[H\x1b[2J")
        self._shown = []
        self._widths = []
        self._cursor = (0, 0)

    def _leave_alternate(self) -> str:
        was = self._alternate
        self._alternate = False
        return "\x1b[?1049l" if was else ""

    def _rows_above_cursor(self, columns: int) -> int:
        """Nearly every terminal rewraps what it shows when it is made narrower."""
        line, cell = self._cursor
        if "XTERM_VERSION" in os.environ and "TMUX" not in os.environ:
            return line
        return sum(-(-width // columns) or 1 for width in self._widths[:line]) + cell // columns

    def _encode(self, text: Text) -> str:
        """A whole row. The background of its own style fills it from edge to edge."""
        fill = self._console.get_style(text.style, default="none").background_style
        out = [fill.render(_ERASE_ROW, color_system=self._colours)]
        for piece, style, _ in Text.assemble(text).render(self._console):
            # The last line of defence: whatever built the row, only our own sequences go out.
            piece = strip_controls(piece).replace("\n", " ").replace("\t", " ")
            if style and colourless():
                style = style.without_color
            out.append(style.render(piece, color_system=self._colours) if style else piece)
        return "".join(out)


def _move(start: int, end: int) -> str:
    """To the start of another live row. Going down by line feeds makes room at the bottom."""
    return "\r" + (f"\x1b[{start - end}A" if end < start else "\n" * (end - start))
