"""The reply that the model is writing."""

from typing import TYPE_CHECKING

from rich.text import Text

from treadle.tui import messages
from treadle.tui.display import Display
from treadle.tui.lines import INDENT, Rows, fold

if TYPE_CHECKING:
    from treadle.tui.streaming import MarkdownStream


class Reply:
    """Prints each block of Markdown once it is whole, and previews the rest."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._stream: MarkdownStream | None = None
        self._streamed: list[str] = []
        self._preview: tuple[int, Rows] | None = None  # kept, so that a keystroke parses nothing
        self._printed = False

    def add(self, text: str) -> None:
        """Take more of the text."""
        from treadle.tui.streaming import MarkdownStream

        self._stream = self._stream or MarkdownStream()
        self._streamed.append(text)
        self._preview = None
        self._print(self._stream.feed(text, self._display.width - len(INDENT)))

    def end(self, stored: str | None = None) -> None:
        """Deltas are only a preview, so the `stored` text wins wherever it still can."""
        streamed = "".join(self._streamed)
        if stored is not None and not stored.startswith(streamed) and not self._printed:
            self._reset()
            streamed = ""
        if stored and stored.startswith(streamed):
            self.add(stored[len(streamed) :])
        if self._stream:
            self._print(self._stream.finish(self._display.width - len(INDENT)))
        self._reset()

    def void(self) -> bool:
        """Forget it. Returns whether some of it is in the scrollback, beyond recall."""
        printed = self._printed
        self._reset()
        return printed

    def preview(self, width: int, height: int) -> Rows:
        """The live rows: what has come, but may yet change."""
        if self._stream is None:
            return []
        if self._preview is None or self._preview[0] != width:
            rows = messages.reply(self._stream.preview(width - len(INDENT)), not self._printed)
            rows = [piece for each in rows for piece in fold(each, width)]
            self._preview = width, [Text(), *rows] if rows and not self._printed else rows
        return self._preview[1][-height:]

    def _print(self, rows: Rows) -> None:
        if rows:
            self._display.print(messages.reply(rows, not self._printed), joined=self._printed)
            self._printed = True

    def _reset(self) -> None:
        self._stream = None
        self._streamed = []
        self._preview = None
        self._printed = False
