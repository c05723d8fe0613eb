"""A turn: one prompt, and all that the agent does about it."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct, field

from treadle.llm import Block
from treadle.runner import CancelHandle, Result
from treadle.tools import Budget, Limits


class Turn(Struct, frozen=True):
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


Proceed = Callable[[Turn], Awaitable[Result[Any]]]
#: Wraps each turn. It may change the turn, and call `proceed` once, many times or never.
TurnWrapper = Callable[[Turn, Proceed], Awaitable[Result[Any]]]
