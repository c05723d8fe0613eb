"""When snapshots are taken: the part of a turn's recording that lives on the event loop."""

import asyncio
import itertools
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from treadle.coder.session import CodingSession
from treadle.coder.undo.diffs import summarise
from treadle.coder.undo.expiry import expire_if_due
from treadle.coder.undo.journal import Began, NoSnapshot
from treadle.coder.undo.losses import describe_losses
from treadle.coder.undo.object_store import ObjectStore, explained
from treadle.coder.undo.recording import Recording, recover
from treadle.coder.undo.records import TurnRecord
from treadle.coder.undo.report import FilesChanged, ModelNote, UndoReport, is_hidden
from treadle.coder.undo.session_lock import undo_folder
from treadle.coder.undo.watcher import Watcher
from treadle.errors import TreadleError
from treadle.llm import Notice
from treadle.tools import in_thread

T = TypeVar("T")

#: A project this small is scanned on both sides of every command.
SMALL = 100
#: A larger one is scanned again before a command only after a pause this long for each entry
#: that it will look at, which is over ten times what the scan takes.
PAUSE_PER_ENTRY = 40e-6
#: And it is scanned after a command, once no other has followed for this long.
QUIET_SECONDS = 0.02
#: A full scan of a project this large can outlast the model's thinking, so it stays watched between
#: turns. Only for so long, though: a full scan also finds the rare write that brings no notice.
STAYS_WATCHED = 50_000
WATCHED_SECONDS = 30 * 60
#: A call that has waited this long for a turn's first snapshot says so.
PATIENCE_SECONDS = 3
#: After such a command it is scanned at once, so that the model hears of a loss with the result.
_DESTRUCTIVE = re.compile(r"\b(?:rm|mv|unlink|shred|truncate|gzip|bzip2|xz|clean|delete|rmtree)\b")


class Recorder:
    """It records from `prepare` or the first call until `finish`, and can then start again."""

    def __init__(
        self, session: CodingSession, sessions: list[str], label: Callable[[], tuple[str, int]]
    ) -> None:
        """It recovers the crashed turns of `sessions`. `label` gives a turn's prompt and start."""
        self._label = label
        self._started = 0
        self._session = session
        self._sessions = sessions
        self._root = session.workspace.root
        self._folder = undo_folder(self._root)
        self._loop = asyncio.get_running_loop()
        self._lock = asyncio.Lock()
        self._job: asyncio.Future[Any] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._held = ExitStack()
        self._open: tuple[ObjectStore, Recording] | None = None
        self._stop = threading.Event()
        self._numbers = itertools.count(1)
        self._commands: set[int] = set()  # those that are running
        self._quiet: asyncio.TimerHandle | None = None
        self._paused_at = 0.0
        self._no_snapshot = ""
        self._watcher: Watcher | None = None
        self._watched_until = 0.0
        self._unwatching: asyncio.TimerHandle | None = None

    @property
    def recording(self) -> bool:
        """Whether a journal is open."""
        return self._open is not None

    def prepare(self) -> None:
        """Take the first snapshot in the background."""
        self._in_background(first=True)

    @asynccontextmanager
    async def command(self, text: str, cwd: Path | None) -> AsyncIterator[None]:
        """Record a call that may change any file. `text` is its command line, if it has one."""
        call = next(self._numbers)
        async with self._ready(before_command=True) as recording:
            with explained(self._folder):
                recording.begin_command(call, text, cwd)
            self._commands.add(call)
        try:
            yield
        finally:
            self._commands.discard(call)
            async with self._alone():
                if self._open:
                    recording = self._open[1]
                    with explained(self._folder):
                        recording.end_command(call)
                    small = recording.last and recording.last.entries <= SMALL
                    if small or _DESTRUCTIVE.search(text):
                        await self._snapshot(recording)
                    self._pause(recording)

    @asynccontextmanager
    async def edit(self, targets: Sequence[Path]) -> AsyncIterator[None]:
        """Record a call that changes only these files."""
        call = next(self._numbers)
        async with self._ready(before_command=False) as recording:
            try:
                await self._do(recording.begin_edit, call, targets)
                yield
            finally:
                await self._do(recording.end_edit, call)
                self._pause(recording)

    async def so_far(self) -> TurnRecord | None:
        """The running turn's changes, up to the last call that has ended."""
        async with self._alone():
            if self._open is None:
                return None
            recording = self._open[1]
            if recording.stale and not self._commands:
                await self._snapshot(recording)
            return await self._do(recording.so_far)

    async def finish(self, *, busy: bool) -> FilesChanged | None:
        """Store what has been recorded. Commands that are still running go on in a new record."""
        for task in self._tasks:
            task.cancel()
        if not busy:
            self._stop.set()  # if no call has needed the first snapshot, none will
            self._stop = threading.Event()
        async with self._alone():
            if self._quiet:
                self._quiet.cancel()
            if self._open is None:
                return None
            recording = self._open[1]
            try:
                return await self._do(self._finish, self._background(), set(self._commands))
            finally:
                self._report_losses(recording)
                self._unwatch_in_time(recording)

    async def aclose(self) -> None:
        """Give the kernel's watches back, after `finish`."""
        if self._unwatching:
            self._unwatching.cancel()
        async with self._alone():
            if self._watcher and self._open is None:
                self._watcher.close()
                self._watcher = None

    def _unwatch_in_time(self, recording: Recording) -> None:
        is_large = recording.last is not None and recording.last.entries >= STAYS_WATCHED
        if not (is_large and self._watcher and self._watcher.is_modest):
            self._watched_until = 0.0
        if self._unwatching:
            self._unwatching.cancel()
        wait = self._watched_until - time.monotonic()
        self._unwatching = self._loop.call_later(wait, lambda: self._spawn(self.aclose()))

    def _fresh_watcher(self) -> Watcher:
        if self._watcher and time.monotonic() < self._watched_until:
            return self._watcher
        if self._watcher:
            self._watcher.close()
        self._watcher = Watcher(os.fsencode(self._root))
        self._watched_until = time.monotonic() + WATCHED_SECONDS
        return self._watcher

    def _finish(self, background: bool, commands: set[int]) -> FilesChanged | None:
        assert self._open is not None
        objects, recording = self._open
        self._open = None
        with self._held.pop_all():
            turn = recording.finish(background)
            if commands:
                following = self._start()
                if recording.last:
                    following.write(recording.last)
                for call in commands:
                    following.write(Began(call, recording.last.at if recording.last else 0))
            return summarise(objects, turn) if turn else None

    @asynccontextmanager
    async def _ready(self, *, before_command: bool) -> AsyncIterator[Recording]:
        """The recording alone, with a snapshot from just before the call."""
        notice = self._loop.call_later(PATIENCE_SECONDS, self._explain_wait)
        try:
            async with self._alone():
                recording = await self._up_to_date(before_command)
                notice.cancel()
                yield recording
        finally:
            notice.cancel()

    def _explain_wait(self) -> None:
        if self._open is None or self._open[1].last is None:
            text = "Saving the project for undo. In a large one, the first time takes a while."
            self._session.publish(Notice(text))

    async def _up_to_date(self, before_command: bool) -> Recording:
        if self._quiet:
            self._quiet.cancel()
        recording = self._open[1] if self._open else await self._do(self._start)
        if recording.last is None:
            await self._snapshot(recording)
        elif before_command or recording.stale:
            # What the user has changed meanwhile must not pass for the work of this call.
            entries = recording.last.entries
            pause = time.monotonic() - self._paused_at
            if entries <= SMALL or pause >= recording.cost_of_scan * PAUSE_PER_ENTRY:
                await self._snapshot(recording)
        return recording

    def _start(self) -> Recording:
        session = self._session
        settings = self._session.settings.undo
        with ExitStack() as held:
            objects = held.enter_context(closing(ObjectStore(self._folder)))
            recover(objects, self._root, settings, self._sessions)
            if objects.keys("pending"):
                self._finish_interrupted_undo()
            expire_if_due(objects, settings.keep_days)
            prompt, started = self._label()
            if started <= self._started:  # that turn has had its record
                prompt = "(background work)"
                started = time.time_ns()
            self._started = started
            recording = Recording.start(
                objects, self._root, settings, session.id, prompt, started, self._fresh_watcher()
            )
            held.callback(recording.close)
            if self._no_snapshot:
                recording.write(NoSnapshot(self._no_snapshot))
            self._held = held.pop_all()
            self._open = (objects, recording)
        return recording

    def _finish_interrupted_undo(self) -> None:
        """New work must not start on a tree that is half undone."""
        from treadle.coder.undo.history import open_history

        session = self._session
        with open_history(self._root, session.settings.undo, session.id, {}, locked=False) as past:
            for report in past.restorer.finish_interrupted():
                self._loop.call_soon_threadsafe(self._report_finished, report)

    def _report_finished(self, report: UndoReport) -> None:
        session = self._session
        session.warn(f"An undo or redo that was cut short is now finished. {report.text}")
        session.note(ModelNote.of(report).for_model(lambda path: is_hidden(session, path)))

    async def _snapshot(self, recording: Recording) -> None:
        if recording.no_snapshot:
            return
        stop = None if recording.called else self._stop
        await self._do(recording.snapshot, self._background(), stop)
        self._paused_at = time.monotonic()
        self._report_losses(recording)
        if recording.no_snapshot:
            self._no_snapshot = recording.no_snapshot
            self._session.warn(
                f"No undo snapshot: {recording.no_snapshot}. What file tools change can "
                "be undone here; what commands change cannot."
            )

    def _report_losses(self, recording: Recording) -> None:
        """Say at once what cannot be undone, while the user or the model may still save it."""
        losses = recording.losses
        recording.losses = []
        if not losses:
            return
        self._session.warn(describe_losses(losses))
        if told := [loss for loss in losses if not is_hidden(self._session, loss.path)]:
            advice = "If that was not meant, keep whatever is left of it, and tell the user."
            self._session.note(f"{describe_losses(told)} {advice}")

    def _pause(self, recording: Recording) -> None:
        self._paused_at = time.monotonic()
        if recording.stale and recording.last and not self._commands:
            self._quiet = self._loop.call_later(QUIET_SECONDS, self._in_background, False)

    def _in_background(self, first: bool) -> None:
        self._spawn(self._catch_up(first))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _catch_up(self, first: bool) -> None:
        with suppress(TreadleError):  # whoever needs the snapshot will meet the failure again
            async with self._alone():
                if first and self._open is None:
                    await self._do(self._start)
                if self._open and not self._commands:
                    recording = self._open[1]
                    if recording.stale or recording.last is None:
                        await self._snapshot(recording)

    def _background(self) -> bool:
        return any(task.kind == "command" for task in self._session.tasks.running)

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self._lock:
            await self._outlast_job()
            yield

    async def _outlast_job(self) -> None:
        """A thread goes on when whoever waits for it is cancelled."""
        if self._job and not self._job.done():
            await asyncio.wait([self._job])

    async def _do(self, work: Callable[..., T], *arguments: Any) -> T:
        def explaining() -> T:
            with explained(self._folder):
                return work(*arguments)

        await self._outlast_job()
        self._job = job = asyncio.ensure_future(in_thread(explaining))
        job.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(job)
