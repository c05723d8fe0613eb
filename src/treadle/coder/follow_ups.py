"""Follow-ups: what the person has queued for after the running turn.

Each becomes a turn of its own, in order. After a turn that did not complete they are held, since
they were written for a state of the work that it did not reach.
"""

import asyncio
import contextlib
import itertools
import re
from collections.abc import Awaitable, Callable

from msgspec import Struct

from treadle.coder.command import Answer, Choice, Command
from treadle.coder.session import CodingSession, SessionBusyError
from treadle.coder.store import Store, read_card, update_card
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm import Event, Notice
from treadle.runner.events import Done

__all__ = ["FollowUp", "FollowUps", "QueueChanged", "install"]

NEEDS = ("store",)
MAX_FOLLOW_UPS = 50
_HINT = "[TEXT | edit N | drop N | clear | send]"


class FollowUp(Struct, frozen=True):
    """A prompt or a command that waits."""

    id: int
    text: str


class QueueChanged(Event, tag="queue_changed"):
    """A follow-up was added, changed, dropped or sent, or the queue was held or released."""

    items: list[FollowUp]
    held: bool


class FollowUps:
    """A session's queue. It is stored with the session, so a kill loses none of it."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._folder = session.get(Store).folder
        self._ids = itertools.count(1)
        self._sender: asyncio.Task[None] | None = None
        self.items = [FollowUp(next(self._ids), text) for text in read_card(self._folder).queued]
        #: Nothing is sent until `release` is called, or a turn completes.
        self.held = bool(self.items)
        #: A front end that turns this off calls `take` itself, whenever it is ready for input.
        self.automatic = True
        #: Makes a follow-up's text into a turn. A front end may wrap it, as to add images.
        self.interpret: Callable[[str], Awaitable[Answer]] = session.interpret

    def add(self, text: str) -> FollowUp:
        """Queue a prompt or a command. If the session is idle, it is sent at once."""
        if len(self.items) >= MAX_FOLLOW_UPS:
            raise ConfigError(f"the queue holds at most {MAX_FOLLOW_UPS} follow-ups")
        item = FollowUp(next(self._ids), _required(text))
        self._change([*self.items, item], self.held)
        return item

    def edit(self, item_id: int, text: str) -> None:
        """Change one's text, in its place. Raises `ConfigError` if it has been sent or dropped."""
        old = self._find(item_id)
        new = FollowUp(item_id, _required(text))
        self._change([new if item is old else item for item in self.items], self.held)

    def drop(self, item_id: int) -> FollowUp:
        """Remove one, and return it. Raises `ConfigError` if it has been sent or dropped."""
        old = self._find(item_id)
        self._change([item for item in self.items if item is not old], self.held)
        return old

    def release(self) -> None:
        """Go on sending after the queue was held."""
        self._change(self.items, held=False)

    def take(self) -> FollowUp | None:
        """Remove and return the next one, if it is due."""
        is_due = self.items and not (self.held or self._session.busy)
        return self.drop(self.items[0].id) if is_due else None

    def on_event(self, event: Event) -> None:
        """Go on, or hold, as a turn ends."""
        if isinstance(event, Done) and not event.agent and self.items:
            self._change(self.items, held=event.reason != "completed")

    async def command(self, arguments: str) -> Answer:
        """/queue. Its numbers are places in the queue."""
        if not self._session.options.interactive:
            raise ConfigError("-p runs one turn, so nothing can be queued for after it")
        action = re.fullmatch(r"(edit|drop|choose)\s+(\d{1,3})|clear|send|", arguments)
        if action is None:
            self.add(arguments)
            return Answer()
        if not self.items:
            return Answer(text="Nothing is queued. /queue TEXT sends it after the running turn.")
        if action[2]:
            return self._act_on_one(action[1], int(action[2]))
        if arguments == "clear":
            self._change([], held=False)
            return Answer(text="The queue is empty.")
        if arguments == "send":
            self.release()
            return Answer()
        choices = [Choice(f"choose {n}", item.text[:200]) for n, item in enumerate(self.items, 1)]
        choices += [Choice("send", "Send them")] * self.held
        return Answer(text="Follow-ups", choices=choices)

    def stop(self) -> None:
        """Send nothing more."""
        self.automatic = False
        if self._sender and not self._session.busy:
            self._sender.cancel()

    def _act_on_one(self, action: str, place: int) -> Answer:
        if not 1 <= place <= len(self.items):
            raise ConfigError(f"there is no follow-up {place}: give 1 to {len(self.items)}")
        item = self.items[place - 1]
        if action == "choose":
            choices = [Choice(f"edit {place}", "Edit it"), Choice(f"drop {place}", "Drop it")]
            return Answer(text=f"Follow-up {place}\n{item.text}", choices=choices)
        self.drop(item.id)
        if action == "edit":
            return Answer(draft=f"/queue {item.text}")
        return Answer(text=f"Dropped: {item.text}")

    def _find(self, item_id: int) -> FollowUp:
        for item in self.items:
            if item.id == item_id:
                return item
        raise ConfigError("that follow-up has been sent or dropped")

    def _change(self, items: list[FollowUp], held: bool) -> None:
        self.items = items
        self.held = held and bool(items)
        with contextlib.suppress(OSError, TreadleError):  # it is still queued in this process
            update_card(self._folder, queued=[item.text for item in items])
        self._session.publish(QueueChanged(items, self.held))
        if self.automatic and items and (self._sender is None or self._sender.done()):
            self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        session = self._session
        while self.automatic and (item := self.take()):
            try:
                answer = await self.interpret(item.text)
                if answer.text:
                    session.publish(Notice(answer.text))
                if answer.turn:
                    await session.run(answer.turn)
            except SessionBusyError:  # another turn got in first
                self._change([item, *self.items], held=False)
            except TreadleError as error:
                self._change([item, *self.items], held=True)
                session.warn(f"A follow-up could not be sent: {describe_error(error)}")


async def install(session: CodingSession) -> None:
    """Add the queue, and `/queue`."""
    queue = session.provide(FollowUps(session))
    session.subscribe(queue.on_event)
    session.exit_stack.callback(queue.stop)
    description = "Queue a follow-up for after the turn, or change the queue"
    session.add_command(Command("queue", description, queue.command, _HINT, while_busy=True))


def _required(text: str) -> str:
    if not text.strip():
        raise ConfigError("a follow-up cannot be empty")
    return text
