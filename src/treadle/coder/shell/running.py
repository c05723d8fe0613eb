"""One command, from its start until it ends or becomes a background job."""

import asyncio
import contextlib
import functools
import inspect
import math
import signal
import time
from collections.abc import AsyncIterator, Callable

from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.sandbox.manager import Started
from treadle.coder.sandbox.policy import find_program
from treadle.coder.sandbox.process import Process
from treadle.coder.session import CodingSession
from treadle.coder.shell.finished import Finished, OnOutput
from treadle.coder.shell.invocation import UNATTENDED, shell_argv
from treadle.coder.shell.jobs import Job
from treadle.coder.shell.output import Capture
from treadle.errors import TreadleError

MAX_JOBS = 32
LIVE_SECONDS = 0.1
#: Long enough for a job that cannot start to fail, or for `> >(tee log)` to finish.
SETTLE_SECONDS = 0.2
_NO_ROOM = "The processes that it left were stopped, as there are too many background tasks."
_KILLED = 128 + signal.SIGKILL


class Commands:
    def __init__(
        self, session: CodingSession, on_job_end: Callable[[Workspace, Job], None]
    ) -> None:
        self._session = session
        self._on_job_end = on_job_end
        self._sandboxes = session.get(Sandbox).manager
        self._shell = find_program("bash", [str(session.workspace.root)]) or "/bin/sh"

    async def run(
        self,
        command: str,
        workspace: Workspace,
        variables: dict[str, str],
        *,
        timeout: float | None,
        sandbox: bool,
        on_output: OnOutput | None,
    ) -> Finished:
        capture = Capture()
        async with self._foreground(command, workspace, variables, capture, sandbox) as started:
            process = started.process
            timed_out = not await _watch(process, capture, timeout, on_output)
            settled = not timed_out and await _happens(process.ended, SETTLE_SECONDS)
            if not settled and (timed_out or self._full):
                await process.stop()
                started.notes += [] if timed_out else [_NO_ROOM]
            await _show(capture, on_output)
        output = capture.take()
        code = _KILLED if process.exit_code is None else process.exit_code
        hint = started.hint(output, failed=code != 0)
        notes = (*started.notes, *filter(None, [hint]))
        left = None
        if not process.ended.is_set():
            left = self._add_job(command, workspace, started, capture, None).id
        return Finished(code or (_KILLED if timed_out else 0), output, timed_out, left, notes)

    async def start(
        self,
        command: str,
        workspace: Workspace,
        variables: dict[str, str],
        *,
        timeout: float | None,
        sandbox: bool,
    ) -> tuple[Job, list[str]]:
        """A background job, and notes on what it did to protected paths as it started."""
        if self._full:
            raise TreadleError(f"{MAX_JOBS} background tasks are running; stop one with task_stop")
        capture = Capture()
        async with self._foreground(command, workspace, variables, capture, sandbox) as started:
            await _happens(started.process.ended, SETTLE_SECONDS)
        return self._add_job(command, workspace, started, capture, timeout), started.notes

    @property
    def _full(self) -> bool:
        return len(self._session.tasks.running) >= MAX_JOBS

    @contextlib.asynccontextmanager
    async def _foreground(
        self,
        command: str,
        workspace: Workspace,
        variables: dict[str, str],
        capture: Capture,
        confined: bool,
    ) -> AsyncIterator[Started]:
        """If the block fails or is cancelled, the command is ended."""
        argv = shell_argv(self._shell, command)
        variables = UNATTENDED | variables
        launch = self._sandboxes.foreground(
            argv, workspace, variables, capture.add, confined=confined
        )
        async with launch as started:
            try:
                yield started
            except BaseException:
                await started.process.stop()
                raise

    def _add_job(
        self,
        command: str,
        workspace: Workspace,
        started: Started,
        capture: Capture,
        timeout: float | None,
    ) -> Job:
        tasks = self._session.tasks
        on_end = functools.partial(self._on_job_end, workspace)
        job = Job(tasks.new_id("job"), command, started, capture, timeout=timeout, on_end=on_end)
        tasks.add(job)
        return job


async def _watch(
    process: Process, capture: Capture, timeout: float | None, on_output: OnOutput | None
) -> bool:
    """Pass on its output until it exits. False if the time ran out first."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not await _happens(process.exited, min(LIVE_SECONDS, deadline - time.monotonic())):
        if time.monotonic() >= deadline:
            return False
        await _show(capture, on_output)
    return True


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def _show(capture: Capture, on_output: OnOutput | None) -> None:
    if (
        on_output
        and (text := capture.take_live())
        and inspect.isawaitable(shown := on_output(text))
    ):
        await shown
