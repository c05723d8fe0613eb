"""The terminal as a device: its modes, its size, what it sends, and lending it to others."""

import asyncio
import codecs
import contextlib
import os
import re
import signal
import sys
import termios
from collections.abc import Callable, Iterable, Iterator

from treadle.tui.keys import Key, KeyDecoder

ESCAPE_SECONDS = 0.04  # how long an escape character waits for the rest of a sequence
_BRACKETED_PASTE = "\x1b[?2004h"
_RESTORE = "\x1b[0m\x1b[?2004l\x1b[?7h\x1b[?25h"
# Every terminal answers the second query, so one that ignores the first is not waited for.
_ASK_BACKGROUND = "\x1b]11;?\x1b\\\x1b[c"
ANSWER_SECONDS = 0.15
_SAVE_TITLE = "\x1b[22;2t"
_RESTORE_TITLE = "\x1b]2;\x1b\\\x1b[23;2t"  # emptied first, for terminals that save none


class Terminal:
    """Standard input and output. It calls `on_key` for each key."""

    def __init__(self) -> None:
        self.on_key: Callable[[Key], None] = lambda key: None
        self.on_hangup: Callable[[], object] = lambda: None
        self.on_background: Callable[[bool], None] = lambda light: None
        self._input = sys.stdin.fileno()
        self._output = sys.stdout.fileno()
        self._characters = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")
        self._keys = KeyDecoder()
        self._escape: asyncio.TimerHandle | None = None
        self._answered = asyncio.Event()
        self._held = contextlib.ExitStack()
        self._title: str | None = None  # ours, while it is shown

    @property
    def size(self) -> os.terminal_size:
        try:
            columns, rows = os.get_terminal_size(self._output)
        except OSError:
            columns = rows = 0
        return os.terminal_size((columns or 80, rows or 24))

    def write(self, text: str) -> None:
        """At once. If the window has been closed, `on_hangup` is called."""
        try:
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
            sys.stdout.buffer.flush()
        except OSError:  # the window was closed
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._output)
            self.on_hangup()

    def take(self) -> None:
        """Read keys, one by one and unechoed, until `release`."""
        loop = asyncio.get_running_loop()
        self._held.enter_context(_raw_input(self._input))
        self._held.callback(self.write, _RESTORE)
        self._held.callback(self._restore_title)
        self.write(_BRACKETED_PASTE)
        loop.add_reader(self._input, self._read)
        self._held.callback(loop.remove_reader, self._input)

    def show_title(self, title: str) -> None:
        """Until `release`, which brings back the title that the terminal had."""
        if title != self._title:
            self.write(f"{_SAVE_TITLE * (self._title is None)}\x1b]2;{title}\x1b\\")
            self._title = title

    def type_ahead(self, data: bytes) -> None:
        """Take these bytes as typed, such as those that another program left unread."""
        self._deliver(self._keys.feed(self._characters.decode(data)))

    def release(self) -> None:
        """Put its modes and title back as they were before `take`."""
        self._held.close()

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Released within the block, for another program to use."""
        self.release()
        try:
            yield
        finally:
            self.take()

    async def ask_background(self) -> None:
        """Have `on_background` called if the terminal says what it is, however late that is."""
        self.write(_ASK_BACKGROUND)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), ANSWER_SECONDS)

    def _restore_title(self) -> None:
        if self._title is not None:
            self._title = None
            self.write(_RESTORE_TITLE)

    def _read(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            data = os.read(self._input, 65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            loop.remove_reader(self._input)
            self.on_hangup()
            return
        if self._escape:
            self._escape.cancel()
        self.type_ahead(data)
        if self._keys.unfinished:
            self._escape = loop.call_later(ESCAPE_SECONDS, self._deliver, self._keys.flush())

    def _deliver(self, keys: Iterable[Key]) -> None:
        for key in list(keys):
            if key.name != "report":
                self.on_key(key)
            elif colour := re.search(r"11;rgba?:([\da-f]+)/([\da-f]+)/([\da-f]+)", key.text, re.I):
                red, green, blue = (int(part, 16) / 16 ** len(part) for part in colour.groups())
                self.on_background(0.3 * red + 0.59 * green + 0.11 * blue > 0.5)
            else:
                self._answered.set()


@contextlib.contextmanager
def _raw_input(descriptor: int) -> Iterator[None]:
    """Every key arrives at once, as it was sent. Unlike `tty.setraw`, it leaves output alone."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(termios.error):  # the window was closed
            before = termios.tcgetattr(descriptor)
            inputs, outputs, control, local, *speeds, characters = termios.tcgetattr(descriptor)
            inputs &= ~(termios.IXON | termios.IXOFF)  # Ctrl+S and Ctrl+Q are keys
            inputs &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR)  # Enter is not Ctrl+J
            local &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
            characters[termios.VMIN] = 1
            raw = [inputs, outputs, control, local, *speeds, characters]
            termios.tcsetattr(descriptor, termios.TCSANOW, raw)
            undo.enter_context(contextlib.suppress(termios.error))
            undo.callback(termios.tcsetattr, descriptor, termios.TCSANOW, before)
        yield


def suspend() -> None:
    """Stop this process, and the wrapper that the shell waits for, if there is one.

    Not the whole group: a child stopped before its `exec` would hang the thread that starts it.
    """
    for process in dict.fromkeys((os.getpgrp(), os.getpid())):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process, signal.SIGTSTP)
