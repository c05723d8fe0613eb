"""A session's sandboxes, one for each workspace root, and its launcher of unconfined commands."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.sandbox import backends, keys, report
from treadle.coder.sandbox.hints import hint
from treadle.coder.sandbox.instance import SandboxInstance, open_instance
from treadle.coder.sandbox.policy import policy_for
from treadle.coder.sandbox.process import Launcher, LaunchError, Process
from treadle.coder.sandbox.report import Support
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.coder.session import CodingSession
from treadle.tools.threads import in_thread

T = TypeVar("T")

#: A session that has been idle for this long keeps no process but those of its jobs.
IDLE_SECONDS = 1.0


class Findings:
    """What a project's sessions share, so that a hundred of them try the backends once."""

    def __init__(self) -> None:
        self.support: Support | None = None
        self.lock = asyncio.Lock()
        self.scratches: list[TempFolder] = []  # of wrapped programs, which may outlive a session

    async def aclose(self) -> None:
        while self.scratches:
            await in_thread(self.scratches.pop().remove)


class Started(Struct):
    process: Process
    notes: list[str]  # for the model, on protected paths; complete once it has left the foreground
    instance: SandboxInstance | None
    cwd: str

    def hint(self, output: str, *, failed: bool) -> str | None:
        if self.instance is None:
            return None
        return hint(
            output, self.instance.backend, self.instance.protection.policy, self.cwd, failed=failed
        )


class SandboxManager:
    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._settings = session.settings.sandbox
        self._findings = session.project.shared(Findings, Findings)
        self._keys = keys.key_variables(session.settings)
        self._instances: dict[Path, SandboxInstance] = {}
        self._scratches: dict[Path, TempFolder] = {}  # each outlasts its root's boxes
        self._plain: Launcher | None = None
        self._lock = asyncio.Lock()  # held to open or close any of those
        self._background_tasks: set[asyncio.Task[Any]] = set()
        self._resting: asyncio.Task[None] | None = None
        self._unreviewed: set[Path] = set()  # roots that ran a command since the last turn ended
        self._commands = 0  # in the foreground, or waiting for a launcher
        self.used = False  #: a command has run confined
        self._warned = self._closed = False
        keys.blank_in_proc(self._keys)

    async def support(self) -> Support:
        if not self._settings.enabled:
            return Support(None)
        support = self._findings.support or await asyncio.shield(
            self._in_background(self._try_backends())
        )
        if not self._warned:
            self._warned = True
            for warning in report.warnings(support):
                self._session.warn(warning)
        return support

    def check(self) -> None:
        self._in_background(self.support())

    def warm_up(self) -> None:
        self._in_background(self._instance(self._session.workspace))

    @contextlib.asynccontextmanager
    async def foreground(
        self,
        argv: list[str],
        workspace: Workspace,
        variables: dict[str, str],
        receive: Callable[[bytes], None],
        *,
        confined: bool,
        renew: bool = True,
    ) -> AsyncIterator[Started]:
        """Start a command. If it still runs when the block ends, it has become a background job.

        With `renew`, a sandbox that cannot close a new path is replaced, if that ends no job.
        """
        environment = {name: text for name, text in os.environ.items() if name not in self._keys}
        environment |= {"PWD": (cwd := str(workspace.cwd)), **variables}
        self._commands += 1
        try:
            if not (instance := await self._instance(workspace) if confined else None):
                launcher = await self._plain_launcher()
                yield Started(await launcher.start(argv, environment, cwd, receive), [], None, cwd)
                return
            self.used = True
            self._unreviewed.add(workspace.root)
            notes: list[str] = []
            async with instance.foreground(notes):
                if not (instance.protection.stale and instance.holds_one_command and renew):
                    environment |= instance.environment
                    if instance.protection.stale:
                        self._warn_of_stale(instance)
                    process = await instance.launcher.start(argv, environment, cwd, receive)
                    yield Started(process, notes, instance, cwd)
                    return
            await asyncio.shield(self._in_background(self._stop(lambda other: other is instance)))
        finally:
            self._commands -= 1
        fresh = self.foreground(argv, workspace, variables, receive, confined=True, renew=False)
        async with fresh as started:
            yield started

    async def wrap(self, argv: list[str], workspace: Workspace) -> list[str]:
        without_keys = ["/usr/bin/env", *(f"-u{name}" for name in sorted(self._keys))]
        if (backend := (await self.support()).backend) is None:
            return [*without_keys, *argv]
        access = self._session.get(Access)
        network = bool(self._settings.network)
        policy = await in_thread(policy_for, workspace, access, network=network)
        policy = replace(policy, visible=[*policy.visible, os.path.dirname(argv[0])])
        self._findings.scratches.append(temp_folder := TempFolder())
        return [*without_keys, *await in_thread(backends.wrap, backend, policy, temp_folder, argv)]

    async def review_turn(self) -> None:
        """Look at what the turn's commands left, which is too slow to do after each."""
        roots = self._unreviewed
        self._unreviewed = set()
        for instance in filter(None, map(self._instances.get, roots)):
            await in_thread(instance.protection.look_for_repositories)

    async def release(self, root: Path) -> None:
        await asyncio.shield(self._in_background(self._discard(lambda at: at == root)))

    async def aclose(self) -> None:
        self._closed = True
        if self._resting:
            self._resting.cancel()
        while self._background_tasks:
            await asyncio.wait(self._background_tasks)
        closing = [self._discard(lambda _: True), *([self._plain.aclose()] if self._plain else [])]
        self._plain = None
        await asyncio.gather(*closing)

    def _in_background(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Work that must finish even if nobody waits for it, or it would leave a process behind."""
        self._background_tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background_tasks.discard)
        # Whoever needs the result does the work again, and hears of the failure then.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _try_backends(self) -> Support:
        findings = self._findings
        async with findings.lock, self._lock:
            if findings.support is None:
                failures: dict[str, str] = {}
                wanted = backends.candidates(self._settings.backend)
                if instance := await self._open(wanted, self._session.workspace, failures):
                    facts = (instance.launcher.landlock, instance.protection.policy)
                    findings.support = Support(instance.backend, failures, *facts)
                else:
                    findings.support = Support(None, failures)
        return findings.support

    async def _instance(self, workspace: Workspace) -> SandboxInstance | None:
        if (backend := (await self.support()).backend) is None:
            return None
        instance = self._instances.get(workspace.root)
        if instance is None or not instance.launcher.alive:
            instance = await asyncio.shield(self._in_background(self._reopen(backend, workspace)))
        return instance

    async def _reopen(self, backend: backends.Backend, workspace: Workspace) -> SandboxInstance:
        await self._stop(lambda instance: not instance.launcher.alive)
        async with self._lock:
            failures: dict[str, str] = {}
            # Never a weaker one than the person was told of.
            wanted = list(dict.fromkeys([backend, replace(backend, overlays=False)]))
            instance = self._instances.get(workspace.root) or await self._open(
                wanted, workspace, failures
            )
        if instance is None:
            raise LaunchError(f"the sandbox would not start: {failures[backend.name]}")
        return instance

    async def _open(
        self, wanted: list[backends.Backend], workspace: Workspace, failures: dict[str, str]
    ) -> SandboxInstance | None:
        self._require_open()
        try:
            temp_folder = self._temp_folder(workspace.root)
        except OSError as error:
            failures |= dict.fromkeys((backend.name for backend in wanted), str(error))
            return None
        instance = await open_instance(
            wanted,
            workspace,
            self._session.get(Access),
            temp_folder,
            network=bool(self._settings.network),
            warn=self._session.warn,
            failures=failures,
        )
        if instance:
            self._instances[workspace.root] = instance
            self._rest_later()
        return instance

    def _temp_folder(self, root: Path) -> TempFolder:
        if root in self._scratches and not self._scratches[root].intact:
            self._scratches.pop(root).remove()
        if root not in self._scratches:
            self._scratches[root] = TempFolder()
        return self._scratches[root]

    async def _plain_launcher(self) -> Launcher:
        if self._plain and self._plain.alive:
            return self._plain
        return await asyncio.shield(self._in_background(self._reopen_plain()))

    async def _reopen_plain(self) -> Launcher:
        async with self._lock:
            if self._plain and not self._plain.alive:
                dead = self._plain
                self._plain = None
                await dead.aclose()
            if self._plain is None:
                self._require_open()
                await (launcher := Launcher()).ready()
                self._plain = launcher
                self._rest_later()
            return self._plain

    def _rest_later(self) -> None:
        if not self._closed and (self._resting is None or self._resting.done()):
            self._resting = asyncio.create_task(self._rest_when_idle())

    async def _rest_when_idle(self) -> None:
        while self._instances or self._plain:
            await self._session.wait_idle()
            await asyncio.sleep(IDLE_SECONDS)
            await asyncio.wait([self._in_background(self._release_idle())])

    async def _release_idle(self) -> None:
        """Stop the launchers that run nothing. The next sandbox takes the disk as it finds it."""
        await self._stop(lambda instance: self._is_idle(instance.launcher))
        async with self._lock:
            if (plain := self._plain) and self._is_idle(plain):
                self._plain = None
                await plain.aclose()

    def _is_idle(self, launcher: Launcher) -> bool:
        children = any(task.kind == "agent" for task in self._session.tasks.running)
        return not (self._session.busy or children or self._commands or launcher.running)

    async def _stop(self, chosen: Callable[[SandboxInstance], bool]) -> None:
        """End these sandboxes, and keep their files for the next."""
        async with self._lock:
            roots = [root for root, instance in self._instances.items() if chosen(instance)]
            instances = [self._instances.pop(root) for root in roots]
            await asyncio.gather(*(instance.aclose(for_good=False) for instance in instances))
            for root, instance in zip(roots, instances, strict=True):
                if (
                    instance.had_jobs or root in self._unreviewed
                ):  # the next would take them as known
                    await in_thread(instance.protection.look_for_repositories)

    async def _discard(self, chosen: Callable[[Path], bool]) -> None:
        async def discard(instance: SandboxInstance | None, temp_folder: TempFolder) -> None:
            try:
                if instance:
                    await instance.aclose(for_good=True)
            finally:
                await in_thread(temp_folder.remove)

        async with self._lock:
            roots = list(filter(chosen, self._scratches))
            pairs = [(self._instances.pop(root, None), self._scratches.pop(root)) for root in roots]
            await asyncio.gather(*(discard(*pair) for pair in pairs))

    def _warn_of_stale(self, instance: SandboxInstance) -> None:
        if not instance.warned_of_stale:
            instance.warned_of_stale = True
            self._session.warn(
                "A secret or protected file has appeared that the sandbox cannot close while "
                "background jobs run in it. Stop them, and the next command gets a new one."
            )

    def _require_open(self) -> None:
        if self._closed:
            raise LaunchError("the session has closed")
