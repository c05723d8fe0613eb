"""The live area while no dialog is open: activity, the input box and the footer."""

import time
from collections.abc import Callable
from typing import Protocol

from rich.text import Text

from treadle.coder import CodingSession
from treadle.coder.agents import Agents
from treadle.coder.config import Mode
from treadle.coder.follow_ups import FollowUps
from treadle.coder.shell import Shell
from treadle.errors import TreadleError
from treadle.tui.composer import Composer
from treadle.tui.display import Display, View
from treadle.tui.feed import Feed
from treadle.tui.footer import Footer
from treadle.tui.help import key_rows
from treadle.tui.jobs import job_viewer
from treadle.tui.keys import Key
from treadle.tui.lines import INDENT
from treadle.tui.screen import Frame
from treadle.tui.viewer import Viewer

SECOND_PRESS_SECONDS = 2.0
#: `yolo` is not among them: it takes /mode, so that no stray key turns the questions off.
MODE_CYCLE: tuple[Mode, ...] = ("default", "accept-edits", "plan")


class Actions(Protocol):
    """What the keys can ask of the `Chat`."""

    @property
    def working(self) -> bool: ...
    def submit(self, text: str) -> None: ...
    def interrupt(self) -> None: ...
    def leave(self) -> None: ...


class Home(View):
    """Takes the keys that act on the session, and leaves the rest to the input box."""

    def __init__(self, session: CodingSession, display: Display, actions: Actions) -> None:
        self.feed = Feed(session, display)
        self.footer = Footer(session)
        self.composer = Composer(session, display, actions.submit)
        self._session = session
        self._display = display
        self._actions = actions
        self._showing_keys = False
        self._pressed = ("", "", 0.0)  # a key that waits for its second press, its hint, until when

    @property
    def ended_by_leaving(self) -> list[str]:
        """The ids of the background work that does not outlive the session."""
        kept = "command" if self._session.options.keep_jobs else None
        return [task.id for task in self._session.tasks.running if task.kind != kept]

    def press(self, key: Key) -> None:
        repeated = key.name == self._pressed[0] and time.monotonic() < self._pressed[2]
        self._pressed = ("", "", 0.0)
        empty = not self.composer.editor.text
        showed_keys = self._showing_keys
        self._showing_keys = False
        if key.name == "c-c":
            self._press_ctrl_c(repeated)
        elif key.name == "escape":
            if self.composer.completion.offers or showed_keys:
                self.composer.completion.dismiss()
                if self.composer.vim and not empty:
                    self.composer.press(key)
            elif self._leaves_insert_mode():
                self.composer.press(key)
            else:
                self._press_escape(repeated)
        elif key.name == "c-d" and empty:
            at_once = not (self._actions.working or self._session.tasks.running)
            self._twice(key.name, self._leaving(), repeated or at_once, self._actions.leave)
        elif key.name == "s-tab":
            self._display.spawn(self._next_mode())
        elif key.name == "c-o" and self.feed.calls:
            self._display.ask(Viewer(self._display, self.feed.calls))
        elif key.name == "c-t" and (viewer := job_viewer(self._session, self._display)):
            self._display.ask(viewer)
        elif key.name == "c-b" and self._send_to_background():
            return
        elif key.name == "tab" and self._session.busy and self._may_queue():
            self._queue_what_is_typed()
        elif key.name == "up" and empty and (queue := self._session.get(FollowUps)).items:
            self.composer.restore(f"/queue {queue.drop(queue.items[-1].id).text}")
        elif key == Key("text", "?") and empty and not showed_keys:
            self._showing_keys = True
        else:
            self.composer.press(key)

    def render(self, width: int, height: int) -> Frame:
        box = self.composer.render(width, max(height // 2 - 2, 1))
        waits = self._pressed[2] - time.monotonic()
        if waits > 0:
            box.rows.append(Text(INDENT + self._pressed[1], "warn"))
        elif self._showing_keys:
            box.rows += key_rows(width)
        else:
            room = height - len(box.rows) - 2
            box.rows += self.composer.menu(width, room) or self.footer.render(width)
        activity = self.feed.render(width, height - len(box.rows) - 1)
        box.animated = activity.animated or waits > 0
        return box.below([*activity.rows, Text()])

    def _send_to_background(self) -> bool:
        """False if the turn waits for nothing, and then Ctrl+B moves the cursor as usual."""
        session = self._session
        # A subagent's own commands stay in its foreground: it is the subagent that moves.
        commands = [session.get(Shell).send_to_background(call) for call in self.feed.running]
        return session.get(Agents).send_to_background() or any(commands)

    def _may_queue(self) -> bool:
        return bool(self.composer.editor.text.strip()) and not self.composer.completion.offers

    def _queue_what_is_typed(self) -> None:
        text = self.composer.take()
        try:
            self._session.get(FollowUps).add(text.removeprefix("/queue "))
        except TreadleError as error:
            self.feed.notify(str(error), "error")
            self.composer.restore(text)

    def _leaves_insert_mode(self) -> bool:
        """With Vim's keys Esc does that first, unless there is only a turn to interrupt."""
        vim = self.composer.vim
        if vim is None:
            return False
        if vim.normal:
            vim.press(Key("escape"))  # it drops a command that is half typed
            return False
        return bool(self.composer.editor.text) or not self._actions.working

    def _press_ctrl_c(self, repeated: bool) -> None:
        if self._actions.working:
            self._actions.interrupt()
        else:
            self.composer.take()
        self._twice("c-c", self._leaving(), repeated, self._actions.leave)

    def _leaving(self) -> str:
        ended = self.ended_by_leaving
        return f"stop {', '.join(ended)} and leave" if ended else "leave"

    def _press_escape(self, repeated: bool) -> None:
        if self._actions.working:
            self._actions.interrupt()
        elif self.composer.editor.text:
            if self.composer.vim:
                return  # there, Esc is pressed out of habit
            self._twice("escape", "clear", repeated, self.composer.take)
        elif self._session.conversation.messages:
            self._twice("escape", "rewind", repeated, lambda: self._actions.submit("/rewind"))

    def _twice(self, name: str, purpose: str, now: bool, act: Callable[[], object]) -> None:
        if now:
            act()
        else:
            label = name.replace("c-", "ctrl+").replace("escape", "esc")
            until = time.monotonic() + SECOND_PRESS_SECONDS
            self._pressed = name, f"Press {label} again to {purpose}", until

    async def _next_mode(self) -> None:
        mode = self._session.mode
        place = MODE_CYCLE.index(mode) + 1 if mode in MODE_CYCLE else 0
        await self._session.set_mode(MODE_CYCLE[place % len(MODE_CYCLE)])
