"""A command's output: its two ends in memory, and all of it in a file once it is long."""

import codecs
import re
from pathlib import Path

from treadle.coder.output import OutputFile
from treadle.llm.text import strip_controls

#: The most that one result shows: a third from the start, and the rest from the end.
MAX_SHOWN_BYTES = 30_000
LIVE_BYTES = 8_000
_MAX_HELD_BYTES = 2**16  # of a line that has not ended, and so may yet be redrawn
_TO_FIRST_COLUMN = re.compile(rb"\x1b\[[01]?G")
#: Erases the line above, or that many lines above, as displays of several lines do.
_ERASE_ABOVE = re.compile(rb"\x1b\[1?[AF]\r?\x1b\[2K|\x1b\[(\d{1,3})[AF]\r?\x1b\[0?J")
_ERASABLE_LINES = 100
_STYLE = re.compile(rb"\x1b\[[0-9;?]*[mKhl]")  # colours, erasing, and hiding the cursor


class Capture:
    """Takes in a command's bytes, with redrawn lines folded before anything is counted or cut."""

    def __init__(self, root: Path) -> None:
        """`root` is the project that the output file, if one is needed, belongs to."""
        self.limit = MAX_SHOWN_BYTES  #: about how much `take` gives
        self._root = root
        self._held = b""
        self._erases = False  # it has erased lines before, so the latest ones are held back too
        self._unsaved = b""  # all the output, until there is a file
        self._file: OutputFile | None = None
        self._latest = b""
        self._lines = 0
        # What has come since it was last taken.
        self._head = b""
        self._size = 0
        self._first_line = 1
        self._live = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def waiting(self) -> int:
        """How many bytes have come since the last `take`."""
        return self._size + len(self._held)

    def add(self, chunk: bytes) -> None:
        """Take in the next bytes that the command wrote."""
        self._live = (self._live + chunk)[-LIVE_BYTES:]
        data = self._held + chunk
        if b"\x1b" in data and _ERASE_ABOVE.search(data):
            self._erases = True
            data = _without_erased(data)
        kept = data.rsplit(b"\n", _ERASABLE_LINES if self._erases else 1)[1:] or [data]
        if len(held := b"\n".join(kept)) > _MAX_HELD_BYTES:
            held = kept[-1]
        self._store(_fold(data[: len(data) - len(held)]))
        if len(held) > _MAX_HELD_BYTES:
            held = held[max(held.rstrip(b"\r").rfind(b"\r"), 0) :]
        self._held = held
        if len(held) > _MAX_HELD_BYTES:
            self._release()

    def take(self) -> str:
        """What has come since the last call, or its two ends if that is too much."""
        self._release()
        text = _as_text(self._head) if self._size <= self.limit else self._both_ends()
        self._head = b""
        self._size = 0
        self._first_line = self._lines + 1
        return text

    def take_live(self) -> str:
        """The newest of what has come since the last call, for a person who is watching."""
        text = self._decoder.decode(_fold(self._live))
        self._live = b""
        return _as_shown(text)

    def tail(self) -> str:
        """The latest output, whether or not it was taken."""
        return _as_text((self._latest + _fold(self._held))[-MAX_SHOWN_BYTES:])

    def save(self) -> OutputFile:
        """The file that holds the output so far, and gets all that follows."""
        if self._file is None:
            self._file = OutputFile(self._root)
            self._file.append(self._unsaved)
            self._unsaved = b""
        return self._file

    def _release(self) -> None:
        """Stop waiting for the end of the last line."""
        redrawn = b"\r" in self._held.rpartition(b"\n")[2]
        self._store(_fold(self._held) + b"\n" * redrawn)
        self._held = b""

    def _store(self, data: bytes) -> None:
        if not data:
            return
        self._size += len(data)
        self._lines += data.count(b"\n")
        self._head += data[: MAX_SHOWN_BYTES - len(self._head)]
        self._latest = (self._latest + data)[-MAX_SHOWN_BYTES:]
        if self._file or len(self._unsaved) + len(data) > MAX_SHOWN_BYTES:
            self.save().append(data)
        else:
            self._unsaved += data

    def _both_ends(self) -> str:
        head = self._head[: self.limit // 3]
        tail = self._latest[-(self.limit - len(head)) :]
        # Cut between lines, where that costs little.
        head = head[: head.rfind(b"\n", -500) + 1 or None]
        tail = tail[tail.find(b"\n", 0, 500) + 1 :]
        first = self._first_line + head.count(b"\n")
        last = max(first, self._lines - tail.count(b"\n"))
        dropped = f"{self._size - len(head) - len(tail):,} bytes dropped (lines {first}-{last})"
        gap = f"[... {dropped}. {self.save().whereabouts}]"
        return "\n".join([_as_text(head).removesuffix("\n"), gap, _as_text(tail)])


def _fold(data: bytes) -> bytes:
    """Without colours, and of each line that was redrawn, only its last state."""
    if b"\x1b" in data:
        data = _STYLE.sub(b"", _TO_FIRST_COLUMN.sub(b"\r", data))
    if b"\r" in data:
        data = b"\n".join(line.rstrip(b"\r").rpartition(b"\r")[2] for line in data.split(b"\n"))
    if b"\b" in data:
        data = b"\n".join(map(_without_backspaces, data.split(b"\n")))
    return data


def _without_backspaces(line: bytes) -> bytes:
    shown: list[str] = []
    column = 0
    for backs, text in re.findall("(\b*)([^\b]*)", line.decode(errors="surrogateescape")):
        column = max(column - len(backs), 0)
        shown[column : column + len(text)] = text
        column += len(text)
    return "".join(shown).encode(errors="surrogateescape")


def _without_erased(data: bytes) -> bytes:
    first, *rest = _ERASE_ABOVE.split(data)
    lines = first.split(b"\n")
    for count, text in zip(rest[::2], rest[1::2], strict=True):
        del lines[-1 - int(count or 1) :]
        lines += text.split(b"\n")
    return b"\n".join(lines)


def _as_text(data: bytes) -> str:
    return _as_shown(data.decode(errors="replace"))


def _as_shown(text: str) -> str:
    # NULs separate the output of `find -print0` and the like, so they must not vanish.
    return strip_controls(re.sub("\0+", "\u2400", text))
