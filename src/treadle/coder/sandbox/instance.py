"""One running sandbox: a confined launcher, with its protection."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from msgspec import Struct

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.sandbox import layout
from treadle.coder.sandbox.backends import Backend, Setup, set_up
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.installations import Installations
from treadle.coder.sandbox.network.sockets import Loopback
from treadle.coder.sandbox.policy import policy_for
from treadle.coder.sandbox.process import Launcher, LaunchError
from treadle.coder.sandbox.protection import Jobs, Protection
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.coder.sandbox.warden_link import WardenLink
from treadle.llm.text import escape_surrogates
from treadle.tools import in_thread

POLL_SECONDS = 0.25
#: Unmounting an overlay flushes the whole disk. The commands have ended, so nobody need wait.
UNMOUNT_SECONDS = 0.1


class Purpose(Struct, frozen=True):
    """What a sandbox is started for, and cannot change while it runs."""

    root: Path
    read_only: bool
    network: bool  # it shares the user's
    #: Its folders, each with its device and inode. A mount stays with a folder that is replaced.
    folders: tuple[tuple[Path, int, int], ...]
    remotes: tuple[Path, ...]  # on this machine, outside the project. In /tmp they need a mount
    denials: frozenset[str | None]  # a mask can be added to a running sandbox, but not taken off

    @classmethod
    def of(
        cls,
        root: Path,
        access: Access,
        *,
        read_only: bool,
        network: bool,
        remotes: tuple[Path, ...] | None = None,
    ) -> "Purpose":
        """The purpose that a command would need now. `remotes` are given if they are known."""
        folders = []
        if remotes is None:
            places = map(Path, Repository(str(root), []).local_remotes())
            remotes = tuple(path for path in places if not path.is_relative_to(root))
        for path in (root, root / ".git", *access.writable_folders, *remotes):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                folders.append((path, status.st_dev, status.st_ino))
        denials = (r.pattern for r in access.rules if (r.effect, r.tool) == ("deny", "read"))
        return cls(root, read_only, network, tuple(folders), remotes, frozenset(denials))


class SandboxInstance:
    """A launcher in a sandbox, and the upkeep of that sandbox while commands run in it."""

    def __init__(
        self,
        backend: Backend,
        purpose: Purpose,
        setup: Setup,
        launcher: Launcher,
        protection: Protection,
        temp_folder: TempFolder,
    ) -> None:
        self.backend = backend
        self.purpose = purpose
        self.launcher = launcher
        self.protection = protection
        self.temp_folder = temp_folder
        self.environment = setup.environment  #: for its commands
        self.slot = setup.slot
        self.installations = Installations(setup.mounts, setup.environment, temp_folder.told)
        isolated = backend.namespaces and not purpose.network
        self.loopback = Loopback(launcher) if isolated else None  #: None if it has the user's
        self.retired = False  #: it takes no more commands, and closes when its jobs have ended
        self._mounts = setup.mounts
        self._commands = 0  # in the foreground
        self._poll: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    @property
    def in_use(self) -> bool:
        """Whether a command or a job runs in it."""
        return bool(self._commands) or self.jobs.any

    @property
    def jobs(self) -> Jobs:
        """What runs in it now."""
        running = self.launcher.running
        return Jobs(bool(running), not all(process.serves for process in running))

    def replaces(self, path: str) -> bool:
        """Whether commands see nothing of the user's `path`, but a stand-in."""
        targets = (target for kind, source, target in self._mounts if source == target)
        leads_somewhere = any(target.startswith(f"{path}/") for target in targets)
        return not (layout.shows(self._mounts, path) or leads_somewhere)

    @contextlib.asynccontextmanager
    async def foreground(self, notes: list[str], line: str) -> AsyncIterator[None]:
        """Answer for all changes to protected paths meanwhile. `notes` gets what was undone."""
        protection = self.protection
        self._commands += 1
        entering = None
        if not protection.enter_at_once(self.jobs, line):
            entering = asyncio.ensure_future(in_thread(protection.before_command, self.jobs, line))
        try:
            notes += await asyncio.shield(entering) if entering else []
            if self._poll is None or self._poll.done():
                self._poll = asyncio.create_task(self._keep_polling())
            yield
        finally:
            if (entering is None or entering.done()) and protection.leave_at_once(self.jobs):
                self._commands -= 1
            else:
                notes += await asyncio.shield(self._leave(entering))

    async def aclose(self, *, for_good: bool) -> None:
        """Unless it is `for_good`, wait until its caches are free for another sandbox."""
        self._closing.set()
        try:
            await asyncio.gather(*(process.stop() for process in self.launcher.running))
            if self._poll:
                await self._poll
            await in_thread(self.protection.close)
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(UNMOUNT_SECONDS if for_good else None):
                    await self.launcher.aclose()

    async def _leave(self, entering: "asyncio.Future[list[str]] | None") -> list[str]:
        try:
            if entering:
                await entering
            return await in_thread(self.protection.after_command, self.jobs)
        finally:
            self._commands -= 1

    async def _keep_polling(self) -> None:
        while self.in_use or self.protection.unreviewed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), POLL_SECONDS)
                return
            if self.in_use or self.protection.unreviewed:
                await in_thread(self.protection.poll, self.jobs)


async def open_instance(
    backends: list[Backend],
    purpose: Purpose,
    workspace: Workspace,
    access: Access,
    temp_folder: TempFolder,
    *,
    slot: int,
    warn: Callable[[str], None],
    failures: dict[str, str],
) -> SandboxInstance | None:
    """A sandbox of the first backend that starts. Why the others did not goes into `failures`.

    Sandboxes that share a temporary folder at one time need different numbers as `slot`.
    """
    loop = asyncio.get_running_loop()

    def warn_from_thread(text: str) -> None:
        loop.call_soon_threadsafe(warn, escape_surrogates(text))

    loosened = bool(temp_folder.history and temp_folder.history.loosened)
    policy = await in_thread(
        policy_for,
        workspace,
        access,
        network=purpose.network,
        read_only=purpose.read_only,
        loosened=loosened,
    )
    protection = await in_thread(
        Protection, workspace, access, policy, temp_folder, warn_from_thread
    )
    for backend in backends:
        try:
            setup = await in_thread(set_up, backend, policy, temp_folder, slot)
            launcher = await _start(backend, setup, protection, temp_folder)
        except (LaunchError, OSError) as error:
            failures[backend.name] = str(error)
        else:
            return SandboxInstance(backend, purpose, setup, launcher, protection, temp_folder)
    protection.release()
    return None


async def _start(
    backend: Backend, setup: Setup, protection: Protection, temp_folder: TempFolder
) -> Launcher:
    launcher = Launcher(setup.prefix, setup.spec, temp_folder.spec(protection.warden_tasks))
    await asyncio.gather(
        launcher.ready(), in_thread(protection.look_around), in_thread(temp_folder.remove_abandoned)
    )
    warden = WardenLink(launcher.warden, launcher.handles, setup.mounts, str(temp_folder.stage))
    if warden.mounts and not await in_thread(warden.add, setup.late_mounts):
        await launcher.aclose()
        raise LaunchError(f"{'overlays' if backend.late else 'files'} cannot be mounted here")
    await in_thread(protection.attach, warden, by_name=backend.name == "seatbelt")
    return launcher
