"""A turn: one prompt, and all that the agent does about it."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.llm import Block, Text
from treadle.runner import CancelHandle, Result
from treadle.tools import Budget, Limits


class Turn(Struct, frozen=True):
    """What to run: the prompt's blocks, and the check that decides when the work is done."""

    blocks: list[Block]  # empty to go on without a prompt
    until: str | None = None  # a command that must pass
    attempts: int | None = None
    #: The session sets these two when the turn starts.
    budget: Budget = field(default_factory=lambda: Budget(Limits()))
    cancel: CancelHandle = field(default_factory=CancelHandle)
    #: Make an attempt with each of these models at once, and let `until` pick one. The role
    #: `main` stands for the session's model.
    best_of: tuple[str, ...] = ()
    first_pass: bool = False  # with `best_of`: take the first attempt that passes
    #: The part of the prompt in which mentions count, if not all of it: piped text is only data.
    typed: str | None = None
    command: str = ""  # the custom command that the prompt stands for, as it was typed

    def with_piped(self, piped: str) -> "Turn":
        """The turn with `piped` after the prompt's own words."""
        words, *rest = self.blocks or [Text("")]
        if not isinstance(words, Text):
            return replace(self, blocks=[*self.blocks, Text(piped)], typed="")
        joined = Text("\n\n".join(filter(None, [words.text, piped])))
        return replace(self, blocks=[joined, *rest], typed=words.text)


Proceed = Callable[[Turn], Awaitable[Result[Any]]]
#: Wraps each turn. It may change the turn, and call `proceed` once, many times or never.
TurnWrapper = Callable[[Turn, Proceed], Awaitable[Result[Any]]]
