"""`Sandbox`: a session's way to start commands. It loads the machinery on first use."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.command import Answer
from treadle.coder.project import Workspace
from treadle.coder.sandbox.temp_files import TempFiles
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.runner import Result

if TYPE_CHECKING:
    from treadle.coder.sandbox.manager import SandboxManager

#: By then the first request is on its way, and the model has yet to ask for a command.
WARM_UP_SECONDS = 0.3


class Sandbox:
    """What a session's commands are confined by. Get it with `session.get(Sandbox)`."""

    def __init__(self, session: CodingSession) -> None:
        self.settings = session.settings.sandbox  #: with the changes made in this session
        self.temp_files = TempFiles(lambda: self.enabled, self.has_private_tmp)
        self._session = session
        self._unconfined = session.get(Access).unconfined
        self._timer: asyncio.TimerHandle | None = None

    @cached_property
    def manager(self) -> "SandboxManager":
        """For `Shell`, which is how other features run commands, and for hooks."""
        from treadle.coder.sandbox.manager import SandboxManager

        return SandboxManager(self._session, self)

    @property
    def enabled(self) -> bool:
        """Whether the user wants a sandbox. `confines` says whether one works."""
        return self.settings.enabled and not self._unconfined

    async def confines(self) -> bool:
        """Whether commands are sandboxed. Once true, a command runs confined or not at all."""
        return self.enabled and (await self.manager.support()).backend is not None

    async def confines_read_only(self) -> bool:
        """Whether a command can be kept from changing the project and from the network."""
        backend = (await self.manager.support()).backend if self.enabled else None
        return backend is not None and backend.closes_network

    def summary(self) -> str:
        """What the model should know about how commands run, in a sentence or two."""
        if not self.enabled:
            return "There is no sandbox."
        network = {
            None: "The network works; a new host asks the user.",
            True: "The network is open.",
            False: "It has no network.",
        }[self.settings.network]
        return f"The sandbox can write only the project and a private $TMPDIR. {network}"

    def has_private_tmp(self) -> bool:
        """Whether commands have a /tmp of their own. Until that is known, the usual is assumed."""
        support = self.manager.known_support if self._loaded else None
        if not self.enabled or support is None:
            return self.enabled and sys.platform == "linux"
        return support.backend is not None and support.backend.namespaces

    def temp_dir(self, workspace: Workspace) -> Path:
        """The folder that `$TMPDIR` names, for commands and file tools alike."""
        return self.temp_files.tmpdir(workspace.root)

    async def change(self, **settings: Any) -> None:
        """Change these settings for the rest of the session, or with none apply new rules now."""
        told = self.summary()
        self.settings = replace(self.settings, **settings)
        if self.summary() != told:
            self._session.note(f"The user changed how commands run. {self.summary()}")
        if self._loaded:
            await self.manager.settings_changed()

    async def wrap(self, argv: Sequence[str], workspace: Workspace) -> list[str]:
        """A command line that runs a long-lived program in a sandbox of its own, without keys."""
        return await self.manager.wrap(list(argv), workspace)

    async def release(self, root: Path) -> None:
        """End the sandbox of a workspace that is done with, with its jobs and temporary files."""
        if self._loaded:
            await self.manager.release(root)
        await self.temp_files.remove(root)

    async def report(self, arguments: str = "") -> Answer:
        """The command `/sandbox`: with no arguments a report, and else a change."""
        from treadle.coder.sandbox.command import sandbox_command

        return await sandbox_command(self._session, self, arguments)

    def check_soon(self) -> None:
        """Find out in the background what works here, so that any warning comes early."""
        self._soon(lambda: self.manager.check())

    async def around_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """Have a sandbox ready for a command, once the session has run one."""
        if self._loaded and self.manager.used:
            self._soon(lambda: self.manager.warm_up())
        try:
            return await proceed(turn)
        finally:
            self._cancel_timer()

    async def aclose(self) -> None:
        """End all commands, and delete the temporary files."""
        self._cancel_timer()
        try:
            if self._loaded:
                await self.manager.aclose()
        finally:
            await self.temp_files.remove()

    @property
    def _loaded(self) -> bool:
        return "manager" in vars(self)

    def _soon(self, start: Callable[[], None]) -> None:
        self._cancel_timer()
        if self.enabled:
            self._timer = asyncio.get_running_loop().call_later(WARM_UP_SECONDS, start)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
