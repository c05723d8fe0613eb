"""One command, from its start until it ends or becomes a background job."""

import asyncio
import contextlib
import inspect
import math
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from treadle.coder.output import SMALL_RESULT_BYTES
from treadle.coder.sandbox import Sandbox
from treadle.coder.sandbox.started import Started
from treadle.coder.session import CodingSession
from treadle.coder.shell.finished import Finished, OnOutput
from treadle.coder.shell.invocation import UNATTENDED, Invocation, shell_argv
from treadle.coder.shell.jobs import Job
from treadle.coder.shell.output import Capture
from treadle.errors import TreadleError
from treadle.programs import find_program

MAX_JOBS = 32
LIVE_SECONDS = 0.1
#: Long enough for a job that cannot start to fail, or for `> >(tee log)` to finish.
SETTLE_SECONDS = 0.2
_NO_ROOM = "The processes that it left were stopped, as there are too many background tasks."
_KILLED = 128 + signal.SIGKILL


class Run:
    """One run of a command. Call either `finish` or `start_job`, once."""

    def __init__(
        self, session: CodingSession, invocation: Invocation, on_job_end: Callable[[Job], None]
    ) -> None:
        self.invocation = invocation
        self.capture = Capture(session.project.root)
        self.sent_to_background = False  #: set it, and `finish` returns at once
        self._session = session
        self._on_job_end = on_job_end

    async def finish(
        self,
        *,
        timeout: float | None,
        patience: float | None = None,
        on_output: OnOutput | None = None,
        output_limit: Callable[[], Awaitable[int]] | None = None,
    ) -> Finished:
        """Wait for the command. After `timeout` it is stopped; after `patience` it is a job."""
        waits = [seconds for seconds in (timeout, patience) if seconds is not None]
        async with self._foreground() as started:
            process = started.process
            waited = await self._watch(started, min(waits, default=math.inf), on_output)
            running = not process.exited.is_set()
            timed_out = running and (self._full or (timeout is not None and waited >= timeout))
            if timed_out:
                await process.stop()
            elif not running and not await _happens(process.ended, SETTLE_SECONDS) and self._full:
                await process.stop()
                started.notes.append(_NO_ROOM)
            if not process.ended.is_set():
                await started.find_addresses()
            await self._show(on_output)
            if output_limit and self.capture.waiting > SMALL_RESULT_BYTES:
                self.capture.limit = await output_limit()
        output = self.capture.take()
        running = not process.exited.is_set()
        code = 0 if running else _KILLED if process.exit_code is None else process.exit_code
        hint = started.hint(output, failed=code != 0)
        notes = (*started.notes, *started.take_notes(), *filter(None, [hint]))
        task = None
        if not process.ended.is_set():
            task = self._add_job(started, timeout - waited if running and timeout else None).id
        code = code or (_KILLED if timed_out else 0)
        return Finished(code, output, timed_out, task, notes, running, started.refused_hosts)

    async def start_job(self, timeout: float | None) -> tuple[Job, list[str]]:
        """A background job, and notes on what it did to protected paths as it started."""
        if self._full:
            raise TreadleError(f"{MAX_JOBS} background tasks are running; stop one with task_stop")
        async with self._foreground() as started:
            await _happens(started.process.ended, SETTLE_SECONDS)
        job = self._add_job(started, timeout)
        await started.find_addresses()
        return job, started.notes

    @property
    def _full(self) -> bool:
        return len(self._session.tasks.running) >= MAX_JOBS

    @contextlib.asynccontextmanager
    async def _foreground(self) -> AsyncIterator[Started]:
        """If the block fails or is cancelled, the command is ended."""
        invocation = self.invocation
        shell = find_program("bash", [str(self._session.workspace.root)]) or "/bin/sh"
        launch = self._session.get(Sandbox).manager.foreground(
            shell_argv(shell, invocation.command),
            invocation.workspace,
            UNATTENDED | invocation.variables,
            self.capture.add,
            confined=invocation.sandbox,
            command=invocation.command,
            call_id=invocation.call_id,
            cwd=invocation.cwd,
            terminal=invocation.terminal,
        )
        async with launch as started:
            try:
                yield started
            except BaseException:
                await started.process.stop()
                raise

    async def _watch(self, started: Started, seconds: float, on_output: OnOutput | None) -> float:
        """Pass on its output until it exits, or need not be waited for. Returns its own time."""
        began = time.monotonic()
        while (waited := time.monotonic() - began - started.waited_seconds) < seconds:
            if await _happens(started.process.exited, min(LIVE_SECONDS, seconds - waited)):
                break
            if self.sent_to_background and not self._full:
                break
            await self._show(on_output)
        return waited

    async def _show(self, on_output: OnOutput | None) -> None:
        text = self.capture.take_live() if on_output else ""
        if on_output and text and inspect.isawaitable(shown := on_output(text)):
            await shown

    def _add_job(self, started: Started, timeout: float | None) -> Job:
        tasks = self._session.tasks
        job = Job(
            tasks.new_id("job"),
            self.invocation,
            started,
            self.capture,
            timeout=timeout,
            on_end=self._on_job_end,
        )
        tasks.add(job)
        if kept := self._session.options.keep_jobs:
            tasks.spared.append(job)
            kept.jobs.append(job)
        return job


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    if not event.is_set():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
    return event.is_set()
