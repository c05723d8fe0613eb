"""A sink that remembers what it heard."""

from typing import TypeVar

from treadle.llm.conversation import Conversation
from treadle.llm.events import Event
from treadle.runner.seams import Sink

E = TypeVar("E", bound=Event)


class Recorder(Sink):
    """A sink that keeps all that it hears in `events`."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    async def emit(self, event: Event, conversation: Conversation) -> None:
        self.events.append(event)

    def of(self, kind: type[E]) -> list[E]:
        """The events of one class, in order."""
        return [event for event in self.events if isinstance(event, kind)]
