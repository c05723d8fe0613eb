"""A command's output, in bounded memory."""

import codecs
import re

from treadle.llm.text import strip_controls

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000
LIVE_BYTES = 8_000


class Capture:
    """Keeps the start and the end of what has come since it was last taken."""

    def __init__(self) -> None:
        self._head = self._tail = self._live = b""
        self._size = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._live = _last(LIVE_BYTES, self._live, chunk)
        if room := HEAD_BYTES - len(self._head):
            self._head = self._head + chunk[:room]
            chunk = chunk[room:]
        self._tail = _last(TAIL_BYTES, self._tail, chunk)

    def take(self) -> str:
        head = self._head
        tail = self._tail
        size = self._size
        self._head = b""
        self._tail = b""
        self._size = 0
        if size == len(head) + len(tail):
            return _as_shown((head + tail).decode(errors="replace"))
        # Cut between lines, where that costs little.
        head = head[: head.rfind(b"\n", -500) + 1 or None]
        tail = tail[tail.find(b"\n", 0, 500) + 1 :]
        first, last = (_as_shown(part.decode(errors="replace")) for part in (head, tail))
        dropped = f"[... {size - len(head) - len(tail):,} bytes dropped ...]"
        return "\n".join([first.removesuffix("\n"), dropped, last])

    def take_live(self) -> str:
        """The newest of what has come since the last call, for a person who is watching."""
        live = self._live
        self._live = b""
        return _as_shown(self._decoder.decode(live))


def _last(count: int, old: bytes, new: bytes) -> bytes:
    return new[-count:] if len(new) >= count else (old + new)[-count:]


def _as_shown(text: str) -> str:
    """Without colours and controls, and of a line that was redrawn, only its last state."""
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    # NULs separate the output of `find -print0` and the like, so they must not vanish.
    return strip_controls(re.sub("\0+", "\u2400", text))
