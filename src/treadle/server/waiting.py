"""A session's messages that the model has not had yet."""

from typing import Literal

from msgspec import Struct

from treadle.coder import CodingSession
from treadle.coder.follow_ups import FollowUps
from treadle.llm import Block
from treadle.server.saved import SavedState, Unsent

State = Literal["steering", "queued", "paused", "held"]


class Waiting(Struct):
    """A message that the model has not had. `steering` joins the running turn, and `queued` starts
    the next. `paused` is queued behind a turn that did not complete. `held` is steering that an
    interrupt or a restart cut off, and goes nowhere by itself.
    """

    id: str
    state: State
    text: str
    images: int

    @classmethod
    def of(cls, message: Unsent, state: State) -> "Waiting":
        """The message as a list shows it."""
        return cls(message.id, state, message.text, len(message.images))


def stored_listing(saved: SavedState, queued: list[str]) -> list[Waiting]:
    """What waits in a session that is not loaded, with the ids that loading it will give."""
    follow_ups = [Waiting(str(n), "paused", text, 0) for n, text in enumerate(queued, 1)]
    return [*(Waiting.of(message, "held") for message in saved.unsent), *follow_ups]


class WaitingMessages:
    """The session's inbox holds only blocks, and its queue only text. This knows the messages."""

    def __init__(self, session: CodingSession, saved: SavedState) -> None:
        self._inbox = session.steering
        self._queue = session.get(FollowUps)
        self._held = list(saved.unsent)
        self._steering: list[tuple[Unsent, list[Block]]] = []
        texts = {item.text for item in self._queue.items}
        #: The follow-ups that have more to them than their text.
        self.queued = [message for message in saved.queued if message.text in texts]

    def listing(self) -> list[Waiting]:
        """All of them, in the order in which the model would get them."""
        rows = [Waiting.of(message, "held") for message in self._held]
        rows += [Waiting.of(message, "steering") for message, _ in self._unread()]
        state: State = "paused" if self._queue.held else "queued"
        for item in self._queue.items:
            images = len(self.queued_message(item.text).images)
            rows.append(Waiting(str(item.id), state, item.text, images))
        return rows

    def unsent(self) -> list[Unsent]:
        """The steering that would be lost if the server stopped now."""
        return [*self._held, *(message for message, _ in self._unread())]

    def add_steering(self, message: Unsent, blocks: list[Block]) -> None:
        """Note the message that these blocks in the session's inbox came from."""
        if blocks:
            self._steering.append((message, blocks))

    def add_follow_up(self, message: Unsent) -> None:
        """Queue a message for after the running turn."""
        self._queue.add(message.text)
        if message.images or message.literal:
            self.queued.append(message)

    def queued_message(self, text: str) -> Unsent:
        """The whole message that the queue has as this text."""
        return next((message for message in self.queued if message.text == text), Unsent("", text))

    def forget_queued(self, message: Unsent) -> None:
        """It has left the queue."""
        self.queued = [other for other in self.queued if other is not message]

    def hold_steering(self) -> None:
        """Take back the steering that the model has not read, and keep it for the person."""
        for message, blocks in self._unread():
            self._withdraw(blocks)
            self._held.append(message)

    def take_back(self, message_id: str) -> Unsent | None:
        """Remove a message, and return it. None if it is not waiting."""
        for message in self._held:
            if message.id == message_id:
                self._held.remove(message)
                return message
        for message, blocks in self._unread():
            if message.id == message_id:
                self._withdraw(blocks)
                return message
        for item in self._queue.items:
            if str(item.id) == message_id:
                self.forget_queued(message := self.queued_message(item.text))
                self._queue.drop(item.id)
                return message
        return None

    def _unread(self) -> list[tuple[Unsent, list[Block]]]:
        if self._steering:
            blocks = self._inbox.drain()
            self._inbox.send(*blocks)
            present = set(map(id, blocks))
            self._steering = [each for each in self._steering if id(each[1][0]) in present]
        return self._steering

    def _withdraw(self, blocks: list[Block]) -> None:
        unwanted = set(map(id, blocks))
        self._inbox.send(*(block for block in self._inbox.drain() if id(block) not in unwanted))
