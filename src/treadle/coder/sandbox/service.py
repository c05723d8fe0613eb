"""`Sandbox`: a session's way to start commands. It loads the machinery on first use."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.coder.command import Answer
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.runner import Result

if TYPE_CHECKING:
    from treadle.coder.sandbox.manager import SandboxManager

#: By then the first request is on its way, and the model has yet to ask for a command.
WARM_UP_SECONDS = 0.3


class Sandbox:
    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._enabled = session.settings.sandbox.enabled
        self._timer: asyncio.TimerHandle | None = None
        self._warmed = False

    @cached_property
    def manager(self) -> "SandboxManager":
        """For `Shell`, which is how other features run commands, and for hooks."""
        from treadle.coder.sandbox.manager import SandboxManager

        return SandboxManager(self._session)

    async def confines(self) -> bool:
        """Whether commands are sandboxed. Once true, a command runs confined or not at all."""
        return self._enabled and (await self.manager.support()).backend is not None

    async def wrap(self, argv: Sequence[str], workspace: Workspace) -> list[str]:
        """A command line that runs a long-lived program in a sandbox of its own, without keys."""
        return await self.manager.wrap(list(argv), workspace)

    async def release(self, root: Path) -> None:
        """End the sandbox of a workspace that is done with, and the jobs in it."""
        if self._loaded:
            await self.manager.release(root)

    async def report(self, arguments: str = "") -> Answer:
        if not self._enabled:
            return Answer(text="Backend: none, so commands ask first: the settings turn it off.")
        from treadle.coder.sandbox.report import describe

        return Answer(text=describe(await self.manager.support()))

    def check_soon(self) -> None:
        """Find out in the background what works here, so that any warning comes early."""
        self._soon(lambda: self.manager.check())

    async def around_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """Have a sandbox ready for a command: in the first turn, and once one has been used."""
        if not self._warmed or (self._loaded and self.manager.used):
            self._warmed = True
            self._soon(lambda: self.manager.warm_up())
        try:
            return await proceed(turn)
        finally:
            self._cancel_timer()
            if self._loaded:
                await self.manager.review_turn()

    async def aclose(self) -> None:
        self._cancel_timer()
        if self._loaded:
            await self.manager.aclose()

    @property
    def _loaded(self) -> bool:
        return "manager" in vars(self)

    def _soon(self, start: Callable[[], None]) -> None:
        self._cancel_timer()
        if self._enabled:
            self._timer = asyncio.get_running_loop().call_later(WARM_UP_SECONDS, start)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
