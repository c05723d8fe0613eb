"""A session's children: starting each with the session's own seams, and seeing it to its end."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.agents.child_config import BRIEFING, ChildTools, OnlyCommands, model_for
from treadle.coder.agents.definitions import Definition
from treadle.coder.habits import Habits
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.coder.store import Store
from treadle.coder.tasks import on_behalf_of
from treadle.coder.worktrees import worktrees_of
from treadle.coder.worktrees.preparing import workspace_in
from treadle.errors import describe_error
from treadle.llm import Conversation, Notice, Provider
from treadle.llm.text import clip
from treadle.runner import Result, Runner
from treadle.spawn import (
    OWED,
    REPORT_CHARACTERS,
    Child,
    ChildInbox,
    ChildRegistry,
    ChildReviewer,
    describe_task,
    receipt,
)
from treadle.tools import Limits, RunContext, ToolDeniedError, ToolOutput

MAX_DEPTH = 2
MAX_RUNNING = 16  # for each parent; also the most calls of one reply that run together
_NO_PARENT = ""  # of a child that a feature launched; None is the main agent


class _Job(Struct, frozen=True):
    definition: Definition
    prompt: str
    isolated: bool
    parent: RunContext


class SubagentManager:
    """Runs a session's subagents, each with the session's tools, rules and hooks."""

    def __init__(
        self,
        session: CodingSession,
        on_start: Sequence[Callable[[Workspace], Awaitable[str | None]]],
    ) -> None:
        self._registry = registry = ChildRegistry(MAX_DEPTH, MAX_RUNNING)
        self.inbox = ChildInbox(lambda ctx, id: registry.find(ctx.deps.agent, id), self._must_wait)
        self._session = session
        self._on_start = on_start
        #: For each child that the main agent waits for, what ends that wait early.
        self._foreground: set[asyncio.Future[None]] = set()

    async def delegate(
        self,
        definition: Definition,
        prompt: str,
        background: bool,
        isolated: bool,
        ctx: RunContext[Workspace],
    ) -> ToolOutput:
        """Raises `ToolError` if no child may start."""
        session = self._session
        parent = ctx.deps.agent
        self._registry.admit(prompt, parent)
        if isolated and session.mode == "plan":
            raise ToolDeniedError("plan mode makes no worktree. Call task without isolation.")
        isolated = isolated or (definition.isolated and session.mode != "plan")
        work = functools.partial(self._work, _Job(definition, prompt, isolated, ctx))
        child = self._start(parent, describe_task(definition.name, prompt), work, ctx.conversation)
        if not (background or definition.background) and await self._wait_for(child, parent):
            self._registry.forget(child)
            failed = child.state != "completed"
            return ToolOutput(child.report(), failed, details={"task": child.id})
        session.tasks.add(child)
        self.inbox.expect(child, ctx)
        if parent is None:
            child.task.add_done_callback(lambda _: self._announce(child))
        return ToolOutput(receipt(child), details={"task": child.id})

    def send_to_background(self) -> bool:
        """Let the main agent go on without the children that it waits for. False if none."""
        waits = [wait for wait in self._foreground if not wait.done()]
        for wait in waits:
            wait.set_result(None)
        return bool(waits)

    def launch(
        self,
        definition: Definition,
        description: str,
        work: Callable[[Child, Runner], Awaitable[Result[Any]]],
        *,
        model: Provider,
        prefix: str,
    ) -> Child:
        """Start a child that no tool call asked for. `work` gets its runner, and may run it often.

        Its id starts with `prefix`. The caller waits for it, or stops it.
        """

        async def live(child: Child) -> Result[Any]:
            with on_behalf_of(child.id):
                return await work(child, self._runner(definition, model, child))

        return self._start(_NO_PARENT, description, live, self._session.conversation, prefix)

    async def opening_notes(self, workspace: Workspace) -> list[str]:
        """What hooks have to tell a child that starts in `workspace`."""
        return [note for callback in self._on_start if (note := await callback(workspace))]

    async def stop(self) -> None:
        """Stop every child, and return when all have ended."""
        await self._registry.stop()

    async def _wait_for(self, child: Child, parent: str | None) -> bool:
        """False if the person sent it to the background first. Cancelling the wait stops it."""
        sent_away: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if parent is None:
            self._foreground.add(sent_away)
        try:
            await asyncio.wait([child.task, sent_away], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            await child.stop()
            raise
        finally:
            self._foreground.discard(sent_away)
        return child.task.done()

    def _announce(self, child: Child) -> None:
        if child.state != "cancelled":  # whoever stopped it does not want a turn for that
            self._session.wake()

    def _must_wait(self, ctx: RunContext[Workspace]) -> bool:
        turn = self._session.turn
        checked = turn is not None and turn.until is not None  # its check is of the children too
        return ctx.deps.agent is not None or checked or not self._session.options.interactive

    def _start(
        self,
        parent: str | None,
        description: str,
        work: Callable[[Child], Awaitable[Result[Any]]],
        conversation: Conversation,
        prefix: str = "agent",
    ) -> Child:
        store = self._session.get(Store)

        def taken(child_id: str) -> bool:  # by a child from before the session was resumed
            owed = conversation.state.get(OWED, {})
            return child_id in owed or store.child_path(child_id).exists()

        emit = self._session.emit
        return self._registry.start(parent, description, work, emit, taken=taken, prefix=prefix)

    async def _work(self, job: _Job, child: Child) -> Result[Any]:
        workspace = replace(job.parent.deps, agent=child.id, agent_type=job.definition.name)
        workspace = replace(workspace, read_only=workspace.read_only or job.definition.read_only)
        with on_behalf_of(child.id):
            run = self._run_in_worktree if job.isolated else self._run
            result = await run(job, child, workspace)
        # The transcript is on disk, and the child is remembered for as long as the session is.
        return replace(result, conversation=Conversation(id=result.conversation.id))

    async def _run_in_worktree(self, job: _Job, child: Child, origin: Workspace) -> Result[Any]:
        session = self._session
        message = f"{child.description.partition('] ')[2]}\n\nLeft by the subagent {child.id}.\n"
        async with worktrees_of(session.project).lend(origin.root, message) as lease:
            workspace = workspace_in(lease.path, origin, session.project.root)
            note = (
                f"You work in your own checkout, on the branch {lease.branch}. For a path below "
                f"{origin.root}, use the same one below {lease.path}. Stay on the branch; what you "
                "leave is committed for you."
            )
            try:
                result = await self._run(job, child, workspace, note)
            except Exception as error:  # the parent must still hear where the work is
                result = Result(reason="error", cause="exception", conversation=Conversation())
                result.error = describe_error(error)
            finally:
                await session.get(Sandbox).release(lease.path)
        if lease.kept:
            news = f"Its work is kept on the branch {lease.branch}, in {lease.path}."
            await session.emit(Notice(news, agent=child.id))
        answer = clip(result.text.strip(), REPORT_CHARACTERS // 2)
        return replace(result, text=f"{answer}\n\n{lease.summary}".lstrip())

    async def _run(self, job: _Job, child: Child, workspace: Workspace, *notes: str) -> Result[Any]:
        session = self._session
        model = model_for(job.definition, session, job.parent.provider or session.models.get())
        runner = self._runner(job.definition, model, child)
        conversation = Conversation(notes=list(notes))
        async with child.cancel.scope(job.parent.budget.seconds_left):
            conversation.notes += await self.opening_notes(workspace)
        return await runner.run(
            job.prompt,
            conversation=conversation,
            deps=workspace,
            budget=job.parent.budget,
            cancel=child.cancel,
        )

    def _runner(self, definition: Definition, model: Provider, child: Child) -> Runner:
        session = self._session
        parts = self._session.parts
        return Runner(
            model,
            system=[*parts.system, BRIEFING, definition.prompt],
            tools=Habits(ChildTools(session, definition, self._registry.may_delegate(child.id))),
            guardrails=[OnlyCommands(definition.commands), *parts.guardrails],
            reviewer=ChildReviewer(child.id, session.reviewer),
            inboxes=parts.inboxes,
            compactor=parts.compactor,
            gates=parts.gates,
            sinks=[session.get(Store).child_sink(child.id), child.sink],
            limits=Limits(rounds=definition.rounds),
            effort=definition.effort or session.effort,
            refresh="never",
        )
