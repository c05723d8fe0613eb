"""What is on the screen and who gets the keys: the conversation, or a dialog in front of it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, Protocol, TypeVar

from rich.text import Text

from treadle.errors import describe_error
from treadle.tui.keys import Key
from treadle.tui.lines import Rows, one_line
from treadle.tui.screen import Frame, Screen
from treadle.tui.terminal import Terminal, suspend
from treadle.tui.theme import chosen_background, hinted_background

T = TypeVar("T")

FRAME_SECONDS = 1 / 30
TICK_SECONDS = 0.1
#: A dialog that comes unasked takes no key until it has been seen, and typing has stopped.
SEEN_SECONDS = 0.4
TYPING_SECONDS = 1.0
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


def spinner() -> str:
    """The spinner's character at this moment."""
    return _SPINNER[int(time.monotonic() / TICK_SECONDS) % len(_SPINNER)]


class View(Protocol):
    """Something that draws the live rows, and takes keys."""

    def render(self, width: int, height: int) -> Frame:
        """Draw it, in at most this many cells and rows."""

    def press(self, key: Key) -> None:
        """Act on a key."""


class Dialog(View, Generic[T]):
    """A view that ends with an answer, or with None if the person backs out."""

    full_screen = False

    def __init__(self) -> None:
        self.answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.armed = True  #: false while keys could still have been meant for something else
        self.urgent = False  #: the work waits for its answer

    def close(self, answer: T | None) -> None:
        """Answer it. Only the first answer counts."""
        if not self.answer.done():
            self.answer.set_result(answer)


class Display:
    """Paints the view in front, gives it the keys, and prints into the scrollback above it."""

    def __init__(self, terminal: Terminal) -> None:
        self.base: View | None = None
        self.abort: Callable[[], object] | None = None  #: while set, this is what Ctrl+C does
        self.lent = False  #: another program has the terminal
        self.name = ""  #: of the session, for the title and notifications
        self.state: Callable[[], str] | None = None  #: while set, the title shows what it gives
        self.notifies = False  #: a desktop notification comes with the bell
        self._terminal = terminal
        self._screen = Screen(terminal.write)
        self._dialogs: list[Dialog[Any]] = []
        self._finished: Rows = []
        self._group: str | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._painted = self._typed = 0.0
        self._seen: tuple[Dialog[Any] | None, float] = (None, 0.0)  # in front, and since when
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False
        terminal.on_key = self.press

    @property
    def width(self) -> int:
        return self._terminal.size.columns

    @property
    def waiting(self) -> int:
        """How many dialogs are behind the one in front."""
        return max(len(self._dialogs) - 1, 0)

    async def choose_theme(self) -> None:
        """Pick light or dark colours, by the terminal's background."""
        self._screen.set_background(chosen_background() or hinted_background())
        if not chosen_background():
            self._terminal.on_background = lambda light: self._screen.set_background(
                "light" if light else "dark"
            )
            await self._terminal.ask_background()

    def print(self, rows: Rows, group: str | None = None, *, joined: bool = False) -> None:
        """Add to the scrollback: after a blank row, unless `joined` or in the last rows' group."""
        if rows:
            self._finished += rows if joined or self.continues(group) else [Text(), *rows]
            self._group = group
            self.refresh()

    def continues(self, group: str | None) -> bool:
        """Whether rows of this group would follow the last printed ones with no blank row."""
        return group is not None and group == self._group

    @property
    def asking(self) -> bool:
        """Whether a dialog that came unasked waits for its answer."""
        return any(dialog.urgent and not dialog.answer.done() for dialog in self._dialogs)

    def bell(self, news: str = "") -> None:
        """Ring, and if notifications are on, send `news` as one."""
        self._terminal.write("\a")
        if news and self.notifies:
            from treadle.tui.desktop import notify

            self.spawn(notify(f"{self.name}: {news}", self._terminal.write))

    async def copy(self, text: str) -> bool:
        """Put text on the clipboard. False if only the terminal can know whether that worked."""
        from treadle.tui.desktop import copy_text

        return await copy_text(text, self._terminal.write)

    def type_ahead(self, data: bytes) -> None:
        """Take as typed what the program that had the terminal left unread."""
        self._terminal.type_ahead(data)

    def ask(self, dialog: Dialog[T], *, first: bool = False) -> asyncio.Future[T | None]:
        """Show a dialog after those that are open, or with `first`, in front of them."""
        self._dialogs.insert(0 if first else len(self._dialogs), dialog)
        dialog.answer.add_done_callback(lambda _: self.refresh(0))
        self.refresh(0)
        return dialog.answer

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        """Run something beside the interface, for no longer than that lasts."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self.refresh())
        return task

    def press(self, key: Key) -> None:
        """Give a key to the dialog in front, or else to the view behind it."""
        dialog = self._front()
        if key.name == "c-z":
            with self.lend():
                suspend()
        elif key.name == "c-c" and self.abort:
            self.abort()
        elif key.name == "c-l":
            self._screen.clear()
        elif dialog and (dialog.armed or key.name in ("escape", "c-c")):
            dialog.press(key)
        elif dialog is None or self._is_typing(key):
            self._typed = time.monotonic() if key.name != "enter" else 0.0
            if self.base:
                self.base.press(key)
        else:
            self._seen = dialog, time.monotonic()  # a key that is held down never answers
        self.refresh(0)

    def refresh(self, delay: float | None = None) -> None:
        """Paint soon: after `delay`, or else as the frame rate allows."""
        loop = asyncio.get_running_loop()
        when = self._painted + FRAME_SECONDS if delay is None else loop.time() + delay
        if self._timer and self._timer.when() <= when:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_at(when, self.paint)

    def paint(self) -> None:
        """Paint now. `refresh` is the usual way."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._painted = asyncio.get_running_loop().time()
        if self.lent or self._closed:
            return
        if self.state:
            state = "Needs you" if self.asking else self.state()
            self._terminal.show_title(f"{state} · {one_line(self.name, 60)} · Treadle")
        size = self._terminal.size
        dialog = self._front()
        self._arm(dialog)
        view = dialog or self.base
        full_screen = bool(dialog and dialog.full_screen)
        height = size.lines if full_screen else size.lines - 1
        try:
            frame = view.render(size.columns, height) if view else Frame([])
        except Exception as error:  # the work goes on, but nothing unseen may be agreed to
            frame = Frame([Text(f"Cannot draw this: {describe_error(error)}", "bad")])
            if dialog:
                dialog.armed = False
                self._seen = (None, 0.0)
        if full_screen:
            self._screen.paint_alternate(frame, size)
        else:
            finished = self._finished
            self._finished = []
            self._screen.paint(finished, frame, size)
        if frame.animated or (dialog and not dialog.armed):
            self.refresh(TICK_SECONDS)

    @contextlib.contextmanager
    def lend(self) -> Iterator[None]:
        """Hand the terminal over as a shell would. What is printed meanwhile waits."""
        self._erase()
        self.lent = True
        try:
            with self._terminal.lent():
                yield
        finally:
            self.lent = False
            self._seen = (None, 0.0)
            self.refresh(0)

    async def aclose(self) -> None:
        """End what was spawned, print what waits, and erase the live rows."""
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            self._erase()
            self._closed = True

    def _erase(self) -> None:
        finished = self._finished
        self._finished = []
        self._screen.paint(finished, Frame([]), self._terminal.size)

    def _front(self) -> Dialog[Any] | None:
        self._dialogs = [dialog for dialog in self._dialogs if not dialog.answer.done()]
        return self._dialogs[0] if self._dialogs else None

    def _is_typing(self, key: Key) -> bool:
        """A digit on its own is an answer that came too soon."""
        if key.name == "text" and key.text.isdigit():
            return time.monotonic() < self._typed + TYPING_SECONDS
        return key.name in ("text", "paste", "backspace")

    def _arm(self, dialog: Dialog[Any] | None) -> None:
        now = time.monotonic()
        if dialog is not self._seen[0]:
            self._seen = dialog, now
        if dialog and now >= max(self._seen[1] + SEEN_SECONDS, self._typed + TYPING_SECONDS):
            dialog.armed = True
