"""A session's children: starting each with the session's own seams, and seeing it to its end."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.agents.child_config import BRIEFING, ChildTools, OnlyCommands, model_for
from treadle.coder.agents.definitions import Definition
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.coder.store import Store
from treadle.coder.tasks import on_behalf_of
from treadle.coder.worktrees import worktrees_of
from treadle.errors import describe_error
from treadle.llm import Conversation, Notice
from treadle.llm.text import clip
from treadle.runner import Result, Runner
from treadle.spawn.child import (
    REPORT_CHARACTERS,
    Child,
    ChildReviewer,
    admit,
    describe_task,
    stop_all,
)
from treadle.spawn.inbox import OWED, ChildInbox, receipt
from treadle.tools import Limits, RunContext, ToolError, ToolOutput

MAX_DEPTH = 2
MAX_RUNNING = 16  # for each parent; also the most calls of one reply that run together


class _Job(Struct, frozen=True):
    definition: Definition
    prompt: str
    isolated: bool
    depth: int
    parent: RunContext


class _Member(Struct, frozen=True):
    child: Child
    parent: str | None  # an agent's id
    depth: int


class SubagentManager:
    def __init__(
        self,
        session: CodingSession,
        on_start: Sequence[Callable[[Workspace], Awaitable[str | None]]],
    ) -> None:
        self.inbox = ChildInbox(self._find, self._must_wait)
        self._session = session
        self._on_start = on_start
        self._members: dict[str, _Member] = {}

    async def delegate(
        self, definition: Definition, prompt: str, background: bool, isolated: bool, ctx: RunContext
    ) -> ToolOutput:
        """Raises `ToolError` if no child may start."""
        session = self._session
        parent = ctx.deps.agent
        depth = self._members[parent].depth + 1 if parent in self._members else 1
        admit(prompt, depth <= MAX_DEPTH, self._children_of(parent), MAX_RUNNING)
        if isolated and session.mode == "plan":
            raise ToolError("Denied: plan mode makes no worktree. Call task without isolation.")
        isolated = isolated or (definition.isolated and session.mode != "plan")
        work = functools.partial(self._work, _Job(definition, prompt, isolated, depth, ctx))
        child = Child(self._new_id(ctx), describe_task(definition.name, prompt), work, session.emit)
        self._members[child.id] = _Member(child, parent, depth)
        if background or definition.background:
            session.tasks.add(child)
            self.inbox.expect(child, ctx)
            if parent is None:
                child.task.add_done_callback(lambda _: self._announce(child))
            return ToolOutput(receipt(child), details={"task": child.id})
        try:
            await child.wait()
        finally:
            await child.stop()
        del self._members[child.id]
        return ToolOutput(child.report(), child.state != "completed", details={"task": child.id})

    async def stop(self) -> None:
        await stop_all([member.child for member in self._members.values()])

    def _announce(self, child: Child) -> None:
        if child.state != "cancelled":  # whoever stopped it does not want a turn for that
            self._session.wake()

    def _must_wait(self, ctx: RunContext) -> bool:
        turn = self._session.turn
        checked = turn is not None and turn.until is not None  # its check is of the children too
        return ctx.deps.agent is not None or checked or not self._session.options.interactive

    def _find(self, ctx: RunContext, child_id: str) -> Child | None:
        member = self._members.get(child_id)
        return member.child if member and member.parent == ctx.deps.agent else None

    def _children_of(self, parent: str | None) -> list[Child]:
        return [member.child for member in self._members.values() if member.parent == parent]

    def _new_id(self, ctx: RunContext) -> str:
        """One that no transcript of this session has, since it may have been resumed."""
        store = self._session.get(Store)
        while True:
            child_id = self._session.tasks.new_id("agent")
            if not (store.child_path(child_id).exists() or child_id in ctx.state(OWED)):
                return child_id

    async def _work(self, job: _Job, child: Child) -> Result[Any]:
        workspace = replace(job.parent.deps, agent=child.id, agent_type=job.definition.name)
        with on_behalf_of(child.id):
            result = await (self._run_in_worktree if job.isolated else self._run)(
                job, child, workspace
            )
        # The transcript is on disk, and the child is remembered for as long as the session is.
        return replace(result, conversation=Conversation(id=result.conversation.id))

    async def _run_in_worktree(self, job: _Job, child: Child, origin: Workspace) -> Result[Any]:
        session = self._session
        message = f"{child.description.partition('] ')[2]}\n\nLeft by the subagent {child.id}.\n"
        async with worktrees_of(session.project).lend(origin.root, message) as lease:
            cwd = (lease.path / origin.cwd.relative_to(origin.root)).resolve()
            inside = cwd.is_dir() and cwd.is_relative_to(lease.path)
            workspace = replace(origin, root=lease.path, cwd=cwd if inside else lease.path)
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
        runner = self._runner(job, child)
        conversation = Conversation(notes=list(notes))
        async with child.cancel.scope(job.parent.budget.seconds_left):
            for callback in self._on_start:
                if context := await callback(workspace):
                    conversation.notes.append(context)
        try:
            return await runner.run(
                job.prompt,
                conversation=conversation,
                deps=workspace,
                budget=job.parent.budget,
                cancel=child.cancel,
            )
        finally:
            await stop_all(self._children_of(child.id))

    def _runner(self, job: _Job, child: Child) -> Runner:
        session = self._session
        parts = self._session.parts
        definition = job.definition
        return Runner(
            model_for(definition, session, job.parent.provider or session.models.get()),
            system=[*parts.system, BRIEFING, definition.prompt],
            tools=ChildTools(session, definition, may_delegate=job.depth < MAX_DEPTH),
            guardrails=[OnlyCommands(definition.commands), *parts.guardrails],
            reviewer=ChildReviewer(child.id, session.reviewer),
            inboxes=parts.inboxes,
            compactor=parts.compactor,
            gates=parts.gates,
            sinks=[session.get(Store).child_sink(child.id), child.sink],
            limits=Limits(rounds=definition.rounds),
            effort=definition.effort or session.effort,
        )
