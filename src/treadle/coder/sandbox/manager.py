"""A session's sandboxes, and its launcher of unconfined commands.

Each workspace root has one sandbox that takes new commands, and another for read-only ones. When
the settings or the folders change, a new one takes over, and the old one keeps only its jobs.
"""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.sandbox import backends, keys, questions, report
from treadle.coder.sandbox.git.sentry import Refusal
from treadle.coder.sandbox.instance import Purpose, SandboxInstance, open_instance
from treadle.coder.sandbox.network.service import Link, Network
from treadle.coder.sandbox.policy import policy_for
from treadle.coder.sandbox.process import Launcher, LaunchError
from treadle.coder.sandbox.report import Support
from treadle.coder.sandbox.started import Started, private_tmp_note
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.coder.session import CodingSession
from treadle.tools import in_thread

if TYPE_CHECKING:
    from treadle.coder.sandbox.service import Sandbox

T = TypeVar("T")

#: A session that has been idle for this long keeps no process but those of its jobs.
IDLE_SECONDS = 1.0
_STALE = (
    "A secret or protected file has appeared that the sandbox cannot close to the background jobs "
    "that already run in it. New commands cannot reach it."
)


class Findings:
    """What a project's sessions share, so that a hundred of them try the backends once."""

    def __init__(self) -> None:
        self.support: Support | None = None
        self.lock = asyncio.Lock()
        self.temp_folders: list[TempFolder] = []  # of wrapped programs, which outlive a session

    async def aclose(self) -> None:
        while self.temp_folders:
            await in_thread(self.temp_folders.pop().remove)


class SandboxManager:
    """Starts commands, and starts and stops the sandboxes that they need."""

    def __init__(self, session: CodingSession, sandbox: "Sandbox") -> None:
        self.used = False  #: a command has run confined
        self.network = Network(session, lambda: sandbox.settings)
        self._session = session
        self._sandbox = sandbox
        self._access = session.get(Access)
        self._findings = session.project.shared(Findings, Findings)
        self._keys = keys.key_variables(session.settings)
        self._instances: list[SandboxInstance] = []
        self._plain: Launcher | None = None
        self._lock = asyncio.Lock()  # held to open or close any of those
        self._background_tasks: set[asyncio.Task[Any]] = set()
        self._idle_timer: asyncio.Task[None] | None = None
        self._commands = 0  # in the foreground, or waiting for a launcher
        self._warnings: set[str] = set()
        self._closed = False
        keys.blank_in_proc(self._keys)

    @property
    def known_support(self) -> Support | None:
        """What `support` will return, if the backends have been tried."""
        return self._findings.support

    async def support(self) -> Support:
        """Which backend works here. The first call tries them, and warns of any gaps."""
        if not self._sandbox.enabled:
            return Support(None)
        support = self._findings.support or await self._shielded(self._try_backends())
        for warning in report.warnings(support):
            self._warn_once(warning)
        return support

    def check(self) -> None:
        """Start on `support` in the background. No process stays for that."""

        async def check() -> None:
            await self.support()
            await self._stop(lambda _: not (self.used or self._commands))

        self._in_background(check())

    def warm_up(self) -> None:
        """Start the main sandbox in the background."""
        self._in_background(self._instance(self._session.workspace, self._session.mode == "plan"))

    @contextlib.asynccontextmanager
    async def foreground(
        self,
        argv: list[str],
        workspace: Workspace,
        variables: dict[str, str],
        receive: Callable[[bytes], None],
        *,
        confined: bool,
        read_only: bool = False,
        command: str = "",
        call_id: str = "",
        cwd: Path | None = None,
        terminal: bool = False,
    ) -> AsyncIterator[Started]:
        """Start a command. If it still runs when the block ends, it has become a background job.

        Args:
            receive: Gets its output, as it comes.
            read_only: It may change nothing but temporary files, and has no network. That holds
                in any case in a read-only workspace, and in plan mode.
            command: The shell's command line, for questions and notices. A hook has none, and
                gets neither the session's $TMPDIR nor published ports.
            call_id: The tool call that runs it.
            cwd: Where it starts, if not in the workspace's folder.
            terminal: Its three streams are a pseudo-terminal, which `Process.write` types into.
        """
        read_only |= workspace.read_only or self._session.mode == "plan"
        notes = _restore_folder(workspace) if workspace.cwd == self._session.workspace.cwd else []
        folder = str(cwd or workspace.cwd)
        environment = {name: text for name, text in os.environ.items() if name not in self._keys}
        environment |= {"PWD": folder, **variables}
        async with contextlib.AsyncExitStack() as stack:
            self._commands += 1
            stack.callback(self._count_down)
            instance = (
                await self._enter(stack, workspace, read_only, notes, command) if confined else None
            )
            if instance:
                environment |= instance.environment
                environment |= instance.protection.git_variables(command, environment)
            elif command:
                environment["TMPDIR"] = str(self._sandbox.temp_dir(workspace))
            launcher = instance.launcher if instance else await self._plain_launcher()
            link = None
            if instance or command:
                link = await self._link(instance, workspace, command, call_id, environment)
            try:
                process = await launcher.start(
                    argv, environment, folder, receive, terminal=terminal
                )
            except BaseException:
                if link:
                    await link.aclose()
                raise
            started = Started(process, notes, instance, folder, link)
            try:
                if link:
                    link.suspend_while_asking(process)
                yield started
            finally:
                notes += started.take_notes()
                notes += private_tmp_note(command, folder, instance) if instance else []
                if link:
                    await link.follow(process)
        if instance is None:  # it may have made a remote, say, where no notice comes from
            for other in self._instances:
                other.protection.doubt_everything()
        elif instance.protection.doubtful:
            notes += await self._ask_about_versions(instance, workspace, command, call_id)
        if instance and instance.installations.possible:
            for note in await in_thread(instance.installations.new):
                notes.append(note)
                self._session.warn(note)
        if process.exit_code == 0 and any(isinstance(note, Refusal) for note in notes):
            process.exit_code = 1  # or it would seem to have done all that it was asked

    async def wrap(self, argv: list[str], workspace: Workspace) -> list[str]:
        """See `Sandbox.wrap`."""
        without_keys = ["/usr/bin/env", *(f"-u{name}" for name in sorted(self._keys))]
        if (backend := (await self.support()).backend) is None:
            return [*without_keys, *argv]
        policy = await in_thread(policy_for, workspace, self._access, network=self._shares_network)
        policy = replace(policy, visible=[*policy.visible, os.path.dirname(argv[0])])
        self._findings.temp_folders.append(temp_folder := TempFolder())
        return [*without_keys, *await in_thread(backends.wrap, backend, policy, temp_folder, argv)]

    async def settings_changed(self) -> None:
        """Apply new rules to the sandboxes that run. New folders get a new one, on first use."""
        for instance in list(self._instances):
            await in_thread(instance.protection.survey, instance.jobs)
        await self.network.update_ports()

    @property
    def jobs_on_users_network(self) -> bool:
        """Whether a sandbox with an open network still runs something."""
        return any(instance.purpose.network and instance.in_use for instance in self._instances)

    @property
    def runs_confined_commands(self) -> bool:
        """Whether any command or job is running in a sandbox."""
        return any(instance.in_use for instance in self._instances)

    async def release(self, root: Path) -> None:
        """See `Sandbox.release`."""
        await self._shielded(self._stop(lambda other: other.purpose.root == root, for_good=True))

    async def aclose(self) -> None:
        """End every command, and every launcher."""
        self._closed = True
        if self._idle_timer:
            self._idle_timer.cancel()
        while self._background_tasks:
            await asyncio.wait(self._background_tasks)
        plain = [self._plain.aclose()] if self._plain else []
        self._plain = None
        await asyncio.gather(self._stop(lambda _: True, for_good=True), *plain)
        await self.network.aclose()

    # Starting a command

    async def _enter(
        self,
        stack: contextlib.AsyncExitStack,
        workspace: Workspace,
        read_only: bool,
        notes: list[str],
        command: str,
    ) -> SandboxInstance | None:
        """Put a command in the foreground of a sandbox that closes all that must be closed."""
        for last_try in (False, True):
            if (instance := await self._instance(workspace, read_only)) is None:
                break
            self.used = True
            async with contextlib.AsyncExitStack() as attempt:
                await attempt.enter_async_context(instance.foreground(notes, command))
                protection = instance.protection
                if last_try or not (protection.stale or protection.blocks_git):
                    stack.push_async_exit(attempt.pop_all())
                    return instance
            instance.retired = True
            if instance.in_use and protection.stale:
                self._warn_once(_STALE)
        return None

    async def _link(
        self,
        instance: SandboxInstance | None,
        workspace: Workspace,
        command: str,
        call_id: str,
        environment: dict[str, str],
    ) -> Link:
        """Connect a command to the network, and add the proxy's variables to its environment."""
        network = self.network
        loopback = (instance and instance.loopback) or network.user
        closed = instance is not None and instance.backend.closes_network
        filtered = closed and instance is not None and not instance.purpose.network
        link = Link(network, loopback, workspace, command, call_id, filtered=filtered)
        if instance and instance.purpose.read_only:
            return link
        try:
            if loopback.is_private:
                await network.join(loopback, workspace.root)
            if filtered and self._sandbox.settings.network is not False:
                environment |= await link.open_proxy(environment)
            elif not filtered and network.restricted:
                self._warn_once(report.RULES_ARE_ADVISORY)
                environment |= await link.open_proxy(environment)
        except BaseException as error:
            await link.aclose()
            if isinstance(error, OSError):
                raise LaunchError(f"the sandbox's proxy could not start: {error}") from error
            raise
        return link

    async def _ask_about_versions(
        self, instance: SandboxInstance, workspace: Workspace, command: str, call_id: str
    ) -> list[str]:
        """Let the user vouch for versions of closed files that a command may have made up."""
        protection = instance.protection
        paths = [workspace.show(Path(path)) for path in protection.doubtful]
        approved = False
        try:
            approved = await questions.may_write(self._session, paths, command, call_id, workspace)
        finally:
            notes = await self._shielded(in_thread(protection.decide, approved=approved))
        return notes

    @property
    def _shares_network(self) -> bool:
        return bool(self._sandbox.settings.network) and not self.network.restricted

    def _count_down(self) -> None:
        self._commands -= 1

    # Starting and stopping launchers

    async def _try_backends(self) -> Support:
        findings = self._findings
        async with findings.lock, self._lock:
            if findings.support is None:
                failures: dict[str, str] = {}
                wanted = backends.candidates(self._sandbox.settings.backend)
                workspace = self._session.workspace
                purpose = self._purpose(workspace, read_only=False)
                if instance := await self._open(wanted, purpose, workspace, failures):
                    facts = (instance.launcher.landlock, instance.protection.policy)
                    findings.support = Support(instance.backend, failures, *facts)
                else:
                    findings.support = Support(None, failures)
        return findings.support

    def _purpose(self, workspace: Workspace, read_only: bool) -> Purpose:
        network = self._shares_network and not read_only
        root = workspace.root
        own = (
            other for other in self._instances if other.purpose.root == root and not other.retired
        )
        # A read-only sandbox watches nothing.
        known = (
            o.purpose.remotes for o in own if not o.purpose.read_only and o.protection.is_current
        )
        remotes = next(known, None)
        return Purpose.of(root, self._access, read_only=read_only, network=network, remotes=remotes)

    def _find(self, purpose: Purpose) -> SandboxInstance | None:
        """The sandbox for this purpose. It retires those that an earlier purpose needed."""
        found = None
        for instance in self._instances:
            own = instance.purpose
            if (own.root, own.read_only) == (purpose.root, purpose.read_only):
                usable = own == purpose and instance.launcher.alive and instance.temp_folder.intact
                instance.retired |= not usable
                found = found if instance.retired else instance
        return found

    async def _instance(self, workspace: Workspace, read_only: bool) -> SandboxInstance | None:
        if (backend := (await self.support()).backend) is None:
            return None
        purpose = self._purpose(workspace, read_only)
        return self._find(purpose) or await self._shielded(
            self._reopen(backend, purpose, workspace)
        )

    async def _reopen(
        self, backend: backends.Backend, purpose: Purpose, workspace: Workspace
    ) -> SandboxInstance:
        await self._stop(lambda old: old.retired and not (old.in_use and old.launcher.alive))
        async with self._lock:
            failures: dict[str, str] = {}
            # Only the backend that was reported to the user, so that none weaker slips in.
            wanted = list(dict.fromkeys([backend, replace(backend, overlays=False)]))
            instance = self._find(purpose) or await self._open(wanted, purpose, workspace, failures)
        if instance is None:
            raise LaunchError(f"the sandbox would not start: {failures[backend.name]}")
        return instance

    async def _open(
        self,
        wanted: list[backends.Backend],
        purpose: Purpose,
        workspace: Workspace,
        failures: dict[str, str],
    ) -> SandboxInstance | None:
        self._require_open()
        try:
            temp_folder = self._sandbox.temp_files.folder(workspace.root)
        except OSError as error:
            reason = f"no folder can be made in {tempfile.gettempdir()}: {error.strerror}"
            failures |= dict.fromkeys((backend.name for backend in wanted), reason)
            return None
        taken = {other.slot for other in self._instances if other.temp_folder is temp_folder}
        instance = await open_instance(
            wanted,
            purpose,
            workspace,
            self._access,
            temp_folder,
            slot=min(set(range(len(taken) + 1)) - taken),
            warn=self._session.warn,
            failures=failures,
        )
        if instance:
            self._instances.append(instance)
            self._start_idle_timer()
        return instance

    async def _plain_launcher(self) -> Launcher:
        if self._plain and self._plain.alive:
            return self._plain
        return await self._shielded(self._reopen_plain())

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
                self._start_idle_timer()
            return self._plain

    def _start_idle_timer(self) -> None:
        if not self._closed and (self._idle_timer is None or self._idle_timer.done()):
            self._idle_timer = asyncio.create_task(self._release_when_idle())

    async def _release_when_idle(self) -> None:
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

    async def _stop(
        self, chosen: Callable[[SandboxInstance], bool], *, for_good: bool = False
    ) -> None:
        """End these sandboxes. Unless it is `for_good`, another will use their files."""
        async with self._lock:
            instances = list(filter(chosen, self._instances))
            self._instances = [other for other in self._instances if other not in instances]
            for loopback in filter(None, (instance.loopback for instance in instances)):
                await self.network.leave(loopback)
            await asyncio.gather(*(instance.aclose(for_good=for_good) for instance in instances))

    def _in_background(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Work that must finish even if nobody waits for it, or it would leave a process behind."""
        self._background_tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background_tasks.discard)
        # Whoever needs the result does the work again, and hears of the failure then.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _shielded(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.shield(self._in_background(work))

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._session.warn(text)

    def _require_open(self) -> None:
        if self._closed:
            raise LaunchError("the session has closed")


def _restore_folder(workspace: Workspace) -> list[str]:
    """Make the working folder again if, say, a branch lacks it. Returns what to tell the model.

    Running the command in another folder instead could do harm, as with `rm -r *`.
    """
    cwd = workspace.cwd
    if os.path.lexists(cwd) or not workspace.root.is_dir() or os.path.realpath(cwd) != str(cwd):
        return []
    with contextlib.suppress(OSError):
        cwd.mkdir(parents=True)
        return [f"The working directory {cwd} had been removed, and was made again, empty."]
    return []
