"""One running sandbox: a confined launcher, with its protection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.sandbox.backends import Backend, set_up
from treadle.coder.sandbox.mount_guard import MountGuard
from treadle.coder.sandbox.policy import policy_for
from treadle.coder.sandbox.process import Launcher, LaunchError
from treadle.coder.sandbox.protection import Protection
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.llm.text import escape_surrogates
from treadle.tools.threads import in_thread

POLL_SECONDS = 0.25
#: Unmounting an overlay flushes the whole disk. The commands have ended, so nobody need wait.
UNMOUNT_SECONDS = 0.1


class SandboxInstance:
    def __init__(
        self,
        backend: Backend,
        launcher: Launcher,
        protection: Protection,
        environment: dict[str, str],
    ) -> None:
        self.backend = backend
        self.launcher = launcher
        self.protection = protection
        self.environment = environment  #: for its commands
        self.had_jobs = self.warned_of_stale = False
        self._commands = 0  # in the foreground
        self._poll: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    @property
    def holds_one_command(self) -> bool:
        return self._commands == 1 and not self._jobs

    @contextlib.asynccontextmanager
    async def foreground(self, notes: list[str]) -> AsyncIterator[None]:
        """Answer for all changes to protected paths meanwhile. `notes` gets what was undone."""
        protection = self.protection
        self._commands += 1
        entering = asyncio.ensure_future(in_thread(protection.before_command, jobs=self._jobs))
        try:
            await asyncio.shield(entering)
            if self._poll is None or self._poll.done():
                self._poll = asyncio.create_task(self._keep_polling())
            yield
        finally:
            notes += await asyncio.shield(self._leave(entering))

    async def aclose(self, *, for_good: bool) -> None:
        """Unless it is `for_good`, wait until its scratch folder is free for another."""
        self._closing.set()
        try:
            await asyncio.gather(*(process.stop() for process in self.launcher.running))
            if self._poll:
                await self._poll
                if self.protection.unreviewed:
                    await in_thread(self.protection.poll, jobs=False)
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(UNMOUNT_SECONDS if for_good else None):
                    await self.launcher.aclose()

    @property
    def _jobs(self) -> bool:
        return bool(self.launcher.running)

    async def _leave(self, entering: "asyncio.Future[None]") -> list[str]:
        try:
            await entering
            self.had_jobs |= self._jobs
            return await in_thread(self.protection.after_command, jobs=self._jobs)
        finally:
            self._commands -= 1

    async def _keep_polling(self) -> None:
        while self._commands or self._jobs or self.protection.unreviewed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), POLL_SECONDS)
                return
            await in_thread(self.protection.poll, jobs=self._jobs)


async def open_instance(
    backends: list[Backend],
    workspace: Workspace,
    access: Access,
    temp_folder: TempFolder,
    *,
    network: bool,
    warn: Callable[[str], None],
    failures: dict[str, str],
) -> SandboxInstance | None:
    """A sandbox of the first backend that starts. Why the others did not goes into `failures`."""
    loop = asyncio.get_running_loop()

    def warn_from_thread(text: str) -> None:
        loop.call_soon_threadsafe(warn, escape_surrogates(text))

    policy = await in_thread(policy_for, workspace, access, network=network)
    protection = await in_thread(Protection, workspace, access, policy, warn_from_thread)
    for backend in backends:
        try:
            instance = await _start(backend, protection, temp_folder)
        except (LaunchError, OSError) as error:
            failures[backend.name] = str(error)
        else:
            return instance
    return None


async def _start(
    backend: Backend, protection: Protection, temp_folder: TempFolder
) -> SandboxInstance:
    setup = await in_thread(set_up, backend, protection.policy, temp_folder)
    launcher = Launcher(setup.prefix, setup.spec, temp_folder.spec({}))
    await asyncio.gather(launcher.ready(), in_thread(temp_folder.remove_abandoned))
    protection.by_name = backend.name == "seatbelt"
    if backend.namespaces:
        protection.mount_guard = MountGuard(launcher.handles, setup.mounts, temp_folder)
    return SandboxInstance(backend, launcher, protection, setup.environment)
