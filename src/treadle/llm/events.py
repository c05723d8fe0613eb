"""The base of all events, and those that a provider sends while it answers."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct

from treadle.llm.text import to_json


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """A subclass names itself with `tag=`, which becomes `type` in Python and in JSON."""

    agent: str | None = None  # set on the events of a child

    if TYPE_CHECKING:  # a subclass narrows it to a `Literal`, so that `if event.type ==` narrows
        type: ClassVar[str]
    else:

        @property
        def type(self) -> str:
            """The event's tag, such as `text_delta`."""
            return str(self.__struct_config__.tag)

    #: Fleeting events are for display only: nothing that stores a run needs them.
    fleeting: ClassVar[bool] = False

    def to_json(self) -> bytes:
        """The event as one line of JSON."""
        return to_json(self)


class TextDelta(Event, tag="text_delta"):
    """The next piece of the reply's text."""

    type: ClassVar[Literal["text_delta"]]
    fleeting: ClassVar[bool] = True
    text: str


class ThinkingDelta(Event, tag="thinking_delta"):
    """The next piece of the model's reasoning."""

    type: ClassVar[Literal["thinking_delta"]]
    fleeting: ClassVar[bool] = True
    text: str


class Notice(Event, tag="notice"):
    """News for the person. A `retry` voids the deltas of the request so far."""

    type: ClassVar[Literal["notice"]]
    text: str
    kind: Literal["info", "warning", "retry"] = "info"


Emit = Callable[[Event], Awaitable[None]]


async def ignore(event: Event) -> None:
    """An `Emit` for when nobody listens."""
