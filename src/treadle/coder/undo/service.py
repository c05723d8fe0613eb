"""The `Undo` service. It is loaded at every start, so it imports the machinery on first use."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.coder.undo.report import UndoReport
from treadle.coder.undo.session_lock import SessionLock
from treadle.errors import TreadleError, describe_error
from treadle.llm import Event, Text, ToolUse
from treadle.runner import Guardrail, Result
from treadle.runner.events import RequestStart
from treadle.tools import RunContext, ToolError
from treadle.tools.threads import in_thread

if TYPE_CHECKING:
    from treadle.coder.undo.history import History
    from treadle.coder.undo.recorder import Recorder

T = TypeVar("T")

STATE = "undo"
#: The first snapshot shares the interpreter with the first request, which must get away first.
HEAD_START_SECONDS = 0.15
_PROMPT_LENGTH = 60
_CLAIM_SECONDS = 60


class Undo(Guardrail):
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
        self._resting: asyncio.Task[None] | None = None

    async def undo(self, dry_run: bool = False, *, stop_tasks: bool = False) -> UndoReport:
        """Take back the latest turn that changed files.

        Raises `TreadleError` if background tasks are running, unless `stop_tasks` is set.
        """
        return await self._restore(lambda history: history.undo(dry_run), dry_run, stop_tasks)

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

    async def redo(self, dry_run: bool = False, *, stop_tasks: bool = False) -> UndoReport:
        """Reverse the latest undo."""
        return await self._restore(lambda history: history.redo(dry_run), dry_run, stop_tasks)

    async def diff(self, *, last_turn: bool = False) -> str:
        """What the turns that are not undone changed, as a unified diff."""
        return await self._with_history(lambda history: history.diff(last_turn))

    def changing(self) -> AbstractAsyncContextManager[object]:
        """Wrap what changes files outside any tool, such as a check command or a hook.

        While the agent is not at work, as when a session starts or ends, nothing is recorded.
        """
        session = self._session
        working = self._in_turn or any(task.kind == "agent" for task in session.tasks.running)
        return self._recorded(None) if working and session.settings.undo.enabled else nullcontext()

    # Seams

    def around(self, call: ToolUse, ctx: RunContext) -> AbstractAsyncContextManager[object]:
        if (ctx.tool and ctx.tool.read_only) or ctx.deps.root != self._session.workspace.root:
            return nullcontext()
        paths = ctx.tool.paths(call.input) if ctx.tool else []
        targets = {ctx.deps.resolve(path) for path in paths}
        target = targets.pop() if len(targets) == 1 else None
        # Several files, a folder or none named: it is recorded as a command is, by snapshots.
        return self._recorded(None if target is None or target.is_dir() else target)

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        session = self._session
        timer = None

        def on_event(event: Event) -> None:
            nonlocal timer
            if isinstance(event, RequestStart):
                unsubscribe()
                timer = asyncio.get_running_loop().call_later(HEAD_START_SECONDS, self._prepare)

        unsubscribe = session.subscribe(on_event)
        try:
            await self._begin_turn(turn)
            return await proceed(turn)
        finally:
            unsubscribe()
            if timer:
                timer.cancel()
            await self._end_turn()

    async def aclose(self) -> None:
        if self._resting:
            self._resting.cancel()
        try:
            async with self._lock:
                await self._finish()
        finally:
            self._release()

    # Recording

    async def _begin_turn(self, turn: Turn) -> None:
        session = self._session
        words = " ".join(b.text[:1000] for b in turn.blocks if isinstance(b, Text)).split()
        prompt = " ".join(words)
        prompt = prompt[:_PROMPT_LENGTH] + "..." * (len(prompt) > _PROMPT_LENGTH)
        async with self._lock:
            self._in_turn = True
            self._label = prompt, max(time.time_ns(), self._label[1] + 1)  # clocks step back
            known = self._inherited | {session.id: self._label[1]}
            session.conversation.state[STATE] = known
            await self._finish()
            with suppress(OSError, TreadleError):  # a turn that only reads can do without
                for note in (await self._take_session_lock()).take_notes():
                    session.note(note)

    async def _end_turn(self) -> None:
        async with self._lock:
            self._in_turn = False
            await self._finish()
            self._release_idle()

    def _prepare(self) -> None:
        if self._session_lock:
            self._get_recorder().prepare()

    @asynccontextmanager
    async def _recorded(self, target: Path | None) -> AsyncIterator[None]:
        self._calls += 1
        entered = False
        try:
            async with self._lock:
                await self._take_session_lock()
            recorder = self._get_recorder()
            async with recorder.edit(target) if target else recorder.command():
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
            self._release_idle()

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
        deadline = time.monotonic() + _CLAIM_SECONDS
        while self._session_lock is None:
            self._session_lock = SessionLock.take(session.workspace.root, session.id)
            if self._session_lock:
                self._session_lock.inherit(self._inherited)
            elif time.monotonic() > deadline:
                raise TreadleError("another process is still undoing this session's changes")
            else:
                await asyncio.sleep(0.02)
        return self._session_lock

    def _release_idle(self) -> None:
        """Let other processes undo again, once nothing of this session can change a file."""
        if self._session_lock is None or self._in_turn or self._calls or self._resting:
            return
        if self._session.tasks.running or (self._recorder and self._recorder.recording):
            self._resting = asyncio.create_task(self._rest_after_tasks())
        elif not self._restoring:
            self._release()

    async def _rest_after_tasks(self) -> None:
        while running := self._session.tasks.running:
            await running[0].wait()
            await asyncio.sleep(0)
        async with self._lock:
            if not self._in_turn and not self._calls:
                await self._finish()
            self._resting = None
            self._release_idle()

    def _release(self) -> None:
        if self._session_lock:
            self._session_lock.release()
        self._session_lock = None

    # Restoring

    async def _restore(
        self, act: Callable[["History"], UndoReport], dry_run: bool, stop_tasks: bool
    ) -> UndoReport:
        from treadle.coder.undo.history import note_for

        session = self._session
        session.require_idle()
        if not dry_run and (running := session.tasks.running):
            if not stop_tasks:
                names = ", ".join(task.id for task in running)
                raise TreadleError(f"background work could change files again: stop {names} first")
            await session.tasks.stop_all()
        report = await self._with_history(act)
        if not dry_run and (note := note_for(report)):
            session.note(note)
            await session.save()
        return report

    async def _with_history(self, act: Callable[["History"], T]) -> T:
        from treadle.coder.undo.history import open_history

        def work() -> T:
            root = self._session.workspace.root
            settings = self._session.settings.undo
            with open_history(root, settings, self._session.id, self._inherited) as history:
                return act(history)

        async with self._lock:
            if self._in_turn:  # one that background work woke meanwhile
                self._session.require_idle()
            self._restoring = True
            try:
                await self._take_session_lock()
                await self._finish()
                return await in_thread(work)
            finally:
                self._restoring = False
                self._release_idle()
