"""The `Undo` service. It is loaded at every start, so it imports the machinery on first use."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.coder.undo.report import FilesRestored, ModelNote, UndoReport, is_hidden
from treadle.coder.undo.session_lock import SessionLock
from treadle.errors import TreadleError, describe_error
from treadle.llm import Event, Text, ToolUse
from treadle.runner import Guardrail, Result
from treadle.runner.events import RequestStart
from treadle.spawn import Task
from treadle.tools import RunContext, ToolError, in_thread

if TYPE_CHECKING:
    from treadle.coder.undo.history import History
    from treadle.coder.undo.recorder import Recorder
    from treadle.coder.undo.review import Changes, Review

T = TypeVar("T")

STATE = "undo"
#: The first snapshot shares the interpreter with the first request, which must get away first.
HEAD_START_SECONDS = 0.15
_PROMPT_LENGTH = 60
_LOCK_SECONDS = 60


class Undo(Guardrail):
    """Records what each turn changes, and takes it back. Get it with `session.get(Undo)`."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        # For each session that this one descends from, when its last turn before the fork began.
        known = session.conversation.state.get(STATE, {})
        self._inherited: dict[str, int] = {k: int(v) for k, v in known.items() if k != session.id}
        self._session_lock: SessionLock | None = None
        self._recorder: Recorder | None = None
        self._lock = asyncio.Lock()  # orders the edges of turns, and undos
        self._in_turn = False
        self._calls = 0
        self._restoring = False
        self._label = "", 0  # the latest turn's prompt, and when it began
        self._releasing: asyncio.Task[None] | None = None

    async def undo(
        self,
        dry_run: bool = False,
        *,
        stop_tasks: bool = False,
        paths: Sequence[str | Path] = (),
        keep: Sequence[str | Path] = (),
        confirm: str = "",
        skip: bool = False,
    ) -> UndoReport:
        """Take back the latest turn that changed files.

        With `paths`, only those files and folders go back, each to before the latest turn that
        changed it, and the rest can still be undone. Those in `keep` stay as they are. `confirm`
        is an earlier report's `confirmation`, and undoes what that report held back. `skip` ends
        an undo that failed, and leaves the rest of it.

        Background commands may keep running. Raises `TreadleError` if a subagent is at work,
        unless `stop_tasks` is set, which stops all background work first.
        """
        cwd = self._session.workspace.cwd
        chosen = [cwd / os.path.expanduser(path) for path in paths]
        kept = [cwd / os.path.expanduser(path) for path in keep]

        def act(history: "History") -> UndoReport:
            return history.undo(dry_run, paths=chosen, keep=kept, confirm=confirm, skip=skip)

        return await self._restore(act, dry_run, stop_tasks)

    async def undo_since(
        self, moment: float, dry_run: bool = False, *, stop_tasks: bool = False
    ) -> UndoReport:
        """Take back every turn that changed files after `moment`, as one step for `redo`.

        The marker is a time, as from `time.time()`: pass the time at which the prompt was stored.
        Unlike a position in the history, it holds through compaction. A fork knows the turns that
        it inherited from `conversation.state["undo"]`, so it must keep that state, and the times.
        """
        since = int(moment * 1e9)
        return await self._restore(lambda h: h.undo(dry_run, since), dry_run, stop_tasks)

    async def redo(
        self, dry_run: bool = False, *, stop_tasks: bool = False, skip: bool = False
    ) -> UndoReport:
        """Reverse the latest undo or revert. The arguments are as for `undo`."""
        return await self._restore(lambda h: h.redo(dry_run, skip=skip), dry_run, stop_tasks)

    async def diff(self, *, last_turn: bool = False, for_model: bool = False) -> str:
        """What the turns that are not undone changed, as a unified diff. A running turn counts.

        Set `for_model` if a model will read it: that leaves out the files that it may not read.
        """
        scope = "turn" if last_turn else "session"
        hidden = self._is_hidden if for_model else None
        running = await self._recorder.so_far() if self._recorder and self._in_turn else None
        return await self._review(lambda review: review.diff(scope, hidden, running))

    async def changes(self, scope: str = "session", *, for_model: bool = False) -> "Changes":
        """The same as `diff`, by file and by hunk, but without a turn that is still running.

        `scope` is `session`, `turn` for the latest, or the `turn` of a `FilesChanged` event.
        """
        hidden = self._is_hidden if for_model else None
        return await self._review(lambda review: review.changes(scope, hidden))

    async def keep(self, ids: Sequence[str], scope: str = "session") -> "Changes":
        """Mark files and hunks from `changes` as reviewed. An undo still takes them back."""
        await self._review(lambda review: review.keep(ids, scope))
        return await self.changes(scope)

    async def revert(
        self,
        ids: Sequence[str],
        scope: str = "session",
        *,
        dry_run: bool = False,
        confirm: str = "",
    ) -> UndoReport:
        """Take back files and hunks from `changes`. The rest can still be undone afterwards.

        Raises `TreadleError` for an id that the scope no longer has.
        """
        if confirm:
            return await self.undo(dry_run, confirm=confirm)
        return await self._restore(lambda h: h.revert(ids, scope, dry_run), dry_run, False)

    def for_model(self, report: UndoReport) -> str:
        """A report's text, without the files that the model may not read."""
        return ModelNote.of(report).without(self._is_hidden)

    def changing(self) -> AbstractAsyncContextManager[object]:
        """Wrap what changes files outside any tool, such as a check command or a hook.

        While the agent is not at work, as when a session starts or ends, nothing is recorded.
        """
        working = self._in_turn or self._subagents
        return self._recorded() if working and self._enabled else nullcontext()

    @asynccontextmanager
    async def as_turn(self, label: str) -> AsyncIterator[None]:
        """Record all that changes within as one turn that can be undone, named by `label`.

        Within a model's turn, the changes become part of that.
        """
        if self._in_turn or not self._enabled:
            async with self.changing():
                yield
            return
        try:
            await self._begin_turn(label)
            async with self._recorded():
                yield
        finally:
            await self._end_turn()

    # Seams

    def around(
        self, call: ToolUse, ctx: RunContext[Workspace]
    ) -> AbstractAsyncContextManager[object]:
        """Record a call that may change files: by saving those that it names, or by snapshots."""
        tool = ctx.tool
        if (tool and tool.read_only) or ctx.deps.root != self._session.workspace.root:
            return nullcontext()
        targets = sorted(
            {ctx.deps.resolve(path) for path in tool.paths(call.input)} if tool else ()
        )
        if targets and not any(target.is_dir() for target in targets):
            return self._recorded(targets)
        command = "\n".join(tool.subjects(call.input)) if tool and tool.kind == "execute" else ""
        cwd = call.input.get("cwd")
        folder = ctx.deps.resolve(cwd) if isinstance(cwd, str) else ctx.deps.cwd
        return self._recorded((), command, folder)

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """Give each turn a record of its own."""
        session = self._session
        timer = None

        def on_event(event: Event) -> None:
            nonlocal timer
            if isinstance(event, RequestStart):
                unsubscribe()
                timer = asyncio.get_running_loop().call_later(HEAD_START_SECONDS, self._prepare)

        unsubscribe = session.subscribe(on_event)
        try:
            await self._begin_turn(
                " ".join(b.text[:1000] for b in turn.blocks if isinstance(b, Text))
            )
            return await proceed(turn)
        finally:
            unsubscribe()
            if timer:
                timer.cancel()
            await self._end_turn()

    async def aclose(self) -> None:
        """Store what has been recorded, and let other processes undo it."""
        if self._releasing:
            self._releasing.cancel()
        try:
            async with self._lock:
                await self._finish()
                if self._recorder:
                    await self._recorder.aclose()
        finally:
            self._release()

    @property
    def _enabled(self) -> bool:
        return self._session.settings.undo.enabled

    @property
    def _subagents(self) -> list[Task]:
        return [task for task in self._session.tasks.running if task.kind == "agent"]

    def _is_hidden(self, path: bytes | str) -> bool:
        return is_hidden(self._session, path)

    def _tell_model(self, note: ModelNote) -> None:
        self._session.note(note.for_model(self._is_hidden))

    # Recording

    async def _begin_turn(self, label: str) -> None:
        session = self._session
        prompt = " ".join(label.split())
        prompt = prompt[:_PROMPT_LENGTH] + "..." * (len(prompt) > _PROMPT_LENGTH)
        async with self._lock:
            self._in_turn = True
            self._label = prompt, max(time.time_ns(), self._label[1] + 1)  # clocks step back
            known = self._inherited | {session.id: self._label[1]}
            session.conversation.state[STATE] = known
            await self._finish()
            with suppress(OSError, TreadleError):  # a turn that only reads can do without
                for note in (await self._take_session_lock()).take_notes():
                    self._tell_model(note)

    async def _end_turn(self) -> None:
        async with self._lock:
            self._in_turn = False
            await self._finish()
            self._release_if_idle()

    def _prepare(self) -> None:
        if self._session_lock:
            self._get_recorder().prepare()

    @asynccontextmanager
    async def _recorded(
        self, targets: Sequence[Path] = (), command: str = "", cwd: Path | None = None
    ) -> AsyncIterator[None]:
        self._calls += 1
        entered = False
        try:
            async with self._lock:
                await self._take_session_lock()
            recorder = self._get_recorder()
            async with recorder.edit(targets) if targets else recorder.command(command, cwd):
                entered = True
                yield
        except (OSError, TreadleError) as error:
            if entered:
                raise
            raise ToolError(
                f"Not run, since it could not have been undone: {describe_error(error)}. "
                "Tell the user, who can mend that or turn off the `undo.enabled` setting."
            ) from error
        finally:
            self._calls -= 1
            self._release_if_idle()

    def _get_recorder(self) -> "Recorder":
        if self._recorder is None:
            from treadle.coder.undo.recorder import Recorder

            sessions = [self._session.id, *self._inherited]
            self._recorder = Recorder(self._session, sessions, lambda: self._label)
        return self._recorder

    async def _finish(self) -> None:
        try:
            if self._recorder and (event := await self._recorder.finish(busy=self._calls > 0)):
                self._session.publish(event)
        except TreadleError as error:
            self._session.warn(f"This turn's undo record is not finished: {error}")

    # The session lock

    async def _take_session_lock(self) -> SessionLock:
        session = self._session
        deadline = time.monotonic() + _LOCK_SECONDS
        while self._session_lock is None:
            self._session_lock = SessionLock.take(session.workspace.root, session.id)
            if self._session_lock:
                self._session_lock.inherit(self._inherited)
            elif time.monotonic() > deadline:
                raise TreadleError("another process is still undoing this session's changes")
            else:
                await asyncio.sleep(0.02)
        return self._session_lock

    def _release_if_idle(self) -> None:
        """Let other processes undo again, once no agent of this session is at work."""
        if self._session_lock is None or self._in_turn or self._calls or self._releasing:
            return
        if self._subagents or (self._recorder and self._recorder.recording):
            self._releasing = asyncio.create_task(self._release_after_subagents())
        elif not self._restoring:
            self._release()

    async def _release_after_subagents(self) -> None:
        while running := self._subagents:
            await running[0].wait()
            await asyncio.sleep(0)
        async with self._lock:
            if not self._in_turn and not self._calls:
                await self._finish()
            self._releasing = None
            self._release_if_idle()

    def _release(self) -> None:
        if self._session_lock:
            self._session_lock.release()
        self._session_lock = None

    # Restoring

    async def _restore(
        self, act: Callable[["History"], UndoReport], dry_run: bool, stop_tasks: bool
    ) -> UndoReport:
        session = self._session
        session.require_idle()
        if stop_tasks and not dry_run:
            await session.tasks.stop_all()
        elif self._subagents and not dry_run:
            names = ", ".join(task.id for task in self._subagents)
            raise TreadleError(f"background work could change files again: stop {names} first")
        report = await self._with_history(lambda past: past.restorer.with_earlier(act(past)))
        if report.changed and not dry_run:
            self._tell_model(ModelNote.of(report))
            session.publish(FilesRestored(report.changed, report.text))
            await session.save()
        return report

    async def _review(self, act: Callable[["Review"], T]) -> T:
        """Reviewing changes no file, so it need not wait for a turn to end."""

        def work(history: "History") -> T:
            return act(history.review)

        if self._in_turn or self._session.busy:
            return await in_thread(lambda: self._open_history(work, locked=False))
        return await self._with_history(work)

    def _open_history(self, act: Callable[["History"], T], *, locked: bool) -> T:
        from treadle.coder.undo.history import open_history

        session = self._session
        root = session.workspace.root
        settings = session.settings.undo
        with open_history(root, settings, session.id, self._inherited, locked=locked) as history:
            return act(history)

    async def _with_history(self, act: Callable[["History"], T]) -> T:
        async with self._lock:
            if self._in_turn:  # one that background work woke meanwhile
                self._session.require_idle()
            self._restoring = True
            try:
                await self._take_session_lock()
                await self._finish()
                return await in_thread(lambda: self._open_history(act, locked=True))
            finally:
                self._restoring = False
                self._release_if_idle()
