"""The tools with which a model starts children from named profiles, and looks after them."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm import Block, Conversation, Effort, Event, Provider
from treadle.runner import Guardrail, Inbox, PromptSource, Result, Runner, Sink
from treadle.runner.events import TaskDone
from treadle.spawn.child import Child, ChildReviewer, admit, describe_task, stop_all
from treadle.spawn.inbox import OWED, ChildInbox, receipt
from treadle.tools import Limits, RunContext, Tool, ToolError, ToolLike, ToolSource, tool

MAX_WAIT = 3600
MAX_FINISHED = 1000
_LISTENS = "spawn"  # a section of state, present once the spawner has served as an inbox


class Profile(Struct, frozen=True):
    """A kind of child. It has only the tools listed here, whatever its parent has."""

    name: str
    description: str  # tells the parent when to use it
    system: str | PromptSource = ""
    model: str | Provider | None = None  # None for the parent's
    tools: Sequence[ToolLike] = ()
    guardrails: Sequence[Guardrail] = ()  # after the spawner's
    limits: Limits | None = None  # its own; it spends from its parent's budget as well
    effort: Effort | None = None


class _Entry(Struct):
    child: Child
    conversation_id: str
    parent_id: str  # of a conversation too
    depth: int
    listener: RunContext  # the parent's run, which hears its events

    async def emit(self, event: Event) -> None:
        ending = self.listener.ending
        if ending is None or isinstance(event, TaskDone):
            await self.listener.emit(event)
        elif ending.reason not in ("completed", "paused"):
            self.child.cancel.cancel()  # nobody is left to want its result


class Spawner(ToolSource, Inbox):
    """Owns the children that it starts: use it with `async with`, or call `aclose`.

    Among a runner's `tools` it offers `spawn`, `task_status`, `task_wait` and `task_stop`. Among
    its `inboxes` too, results arrive by themselves, and the run waits for them before it ends.
    `guardrails` and `sinks` serve every child; `max_running` is for each parent.
    """

    def __init__(
        self,
        profiles: Iterable[Profile],
        *,
        max_depth: int = 1,
        max_running: int = 8,
        guardrails: Iterable[Guardrail] = (),
        sinks: Iterable[Sink] = (),
    ) -> None:
        profiles = list(profiles)
        self._profiles = {profile.name: profile for profile in profiles}
        if not profiles or len(self._profiles) < len(profiles):
            raise ConfigError("a spawner needs at least one profile, each with a name of its own")
        if min(max_depth, max_running) < 1:
            raise ConfigError("max_depth and max_running must be at least 1")
        self._max_depth = max_depth
        self._max_running = max_running
        self._guardrails = tuple(guardrails)
        self._sinks = tuple(sinks)
        self._entries: dict[str, _Entry] = {}
        self._numbers = itertools.count(1)
        self._inbox = ChildInbox(self._find)
        self._closed = False
        self._tools = self._make_tools()

    @property
    def children(self) -> list[Child]:
        return [entry.child for entry in self._entries.values()]

    def spawn(self, profile: str, prompt: str, ctx: RunContext) -> Child:
        """Start a child of the run that `ctx` belongs to. Raises `ToolError`."""
        depth = self._depth(ctx) + 1
        self._admit(profile, prompt, depth, ctx)
        ids = (f"agent-{number}" for number in self._numbers)
        child_id = next(id for id in ids if id not in ctx.state(OWED))
        conversation = Conversation()
        work = functools.partial(self._run, self._profiles[profile], prompt, conversation, depth)
        description = describe_task(profile, prompt)
        child = Child(child_id, description, lambda c: work(c, ctx), lambda e: entry.emit(e))
        for old in [c for c in self.children if c.state != "running"][:-MAX_FINISHED]:
            del self._entries[old.id]
        entry: _Entry = _Entry(child, conversation.id, ctx.conversation.id, depth, ctx)
        self._entries[child_id] = entry
        self._inbox.expect(child, ctx)
        return child

    async def aclose(self) -> None:
        """Stop every child, and return when all have ended."""
        self._closed = True
        await stop_all(self.children)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        return self._tools

    async def take(self, ctx: RunContext) -> list[Block]:
        ctx.state(_LISTENS)
        return await self._inbox.take(ctx)

    def expecting(self, ctx: RunContext) -> bool:
        return self._inbox.expecting(ctx)

    async def wait(self, ctx: RunContext) -> None:
        await self._inbox.wait(ctx)

    def _admit(self, profile: str, prompt: str, depth: int, ctx: RunContext) -> None:
        if self._closed:
            raise ToolError("No more children can be started. Do the work yourself.")
        if profile not in self._profiles:
            raise ToolError(f"There is no agent {profile!r}. Use: {', '.join(self._profiles)}.")
        siblings = self._children_of(ctx.conversation.id)
        admit(prompt, depth <= self._max_depth, siblings, self._max_running)

    async def _run(
        self,
        profile: Profile,
        prompt: str,
        conversation: Conversation,
        depth: int,
        child: Child,
        parent: RunContext,
    ) -> Result[Any]:
        model = profile.model or parent.provider
        if model is None:
            raise ConfigError(f"the profile {profile.name!r} needs a model outside a runner")
        own = [self] if depth < self._max_depth else []
        runner = Runner(
            model,
            system=profile.system,
            tools=[*profile.tools, *own],
            guardrails=[*self._guardrails, *profile.guardrails],
            reviewer=ChildReviewer(child.id, parent.reviewer),
            inboxes=own,
            sinks=[*self._sinks, child.sink],
            limits=profile.limits,
            effort=profile.effort,
        )
        try:
            return await runner.run(
                prompt,
                conversation=conversation,
                deps=parent.deps,
                budget=parent.budget,
                cancel=child.cancel,
            )
        finally:
            await stop_all(self._children_of(conversation.id))

    def _depth(self, ctx: RunContext) -> int:
        own = (e for e in self._entries.values() if e.conversation_id == ctx.conversation.id)
        return next((entry.depth for entry in own), 0)

    def _children_of(self, conversation_id: str) -> list[Child]:
        return [e.child for e in self._entries.values() if e.parent_id == conversation_id]

    def _find(self, ctx: RunContext, child_id: str) -> Child | None:
        """A run that goes on with the conversation of one that has ended takes over its child."""
        entry = self._entries.get(child_id)
        if entry is None or entry.parent_id != ctx.conversation.id:
            return None
        if entry.listener.ending:
            entry.listener = ctx
        return entry.child

    def _require(self, ctx: RunContext, child_id: str) -> Child:
        if child := self._find(ctx, child_id):
            return child
        known = ", ".join(child.id for child in self._children_of(ctx.conversation.id))
        raise ToolError(f"You started no child {child_id!r}. Yours are: {known or 'none'}.")

    def _make_tools(self) -> list[Tool]:
        kinds = "".join(f"\n- {p.name}: {p.description}" for p in self._profiles.values())
        first = next(iter(self._profiles))

        @tool(description=f"Start a child agent, which sees only `prompt`. Agents:{kinds}")
        async def spawn(ctx: RunContext, prompt: str, agent: str = first) -> str:
            child = self.spawn(agent, prompt, ctx)
            if _LISTENS in ctx.conversation.state:
                return receipt(child)
            return f"Started {child.id}. Get its result with task_wait."

        @tool(read_only=True)
        async def task_status(ctx: RunContext, id: str | None = None) -> str:
            """A child's state, and its result once it has one. With no id, list your children."""
            if id:
                return self._require(ctx, id).report()
            rows = [f"- {child.headline}" for child in self._children_of(ctx.conversation.id)]
            return "\n".join(rows) or "You have started no children."

        @tool(read_only=True, timeout=None)
        async def task_wait(ctx: RunContext, id: str, timeout: float = 600) -> str:
            """Wait up to `timeout` seconds for a child's result."""
            child = self._require(ctx, id)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), min(timeout, MAX_WAIT))
            return child.report()

        @tool
        async def task_stop(ctx: RunContext, id: str) -> str:
            """Stop a child."""
            await (child := self._require(ctx, id)).stop()
            return child.report()

        return [spawn, task_status, task_wait, task_stop]
