"""The tools with which a model starts children from named profiles, and looks after them."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm import Block, Conversation, Effort, Event, Provider
from treadle.runner import Guardrail, Inbox, PromptSource, Result, Runner, Sink
from treadle.runner.events import TaskDone
from treadle.spawn.child import Child, ChildReviewer, describe_task
from treadle.spawn.inbox import ChildInbox, receipt
from treadle.spawn.registry import ChildRegistry
from treadle.spawn.tasks import OWED, task_tools
from treadle.tools import Limits, RunContext, Tool, ToolError, ToolLike, ToolSource, tool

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


class _Link(Struct):
    """A child's ties to its own conversation, and to the parent's run that gets its events."""

    conversation_id: str
    listener: RunContext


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
        self._registry = ChildRegistry(max_depth, max_running)
        self._guardrails = tuple(guardrails)
        self._sinks = tuple(sinks)
        self._links: WeakKeyDictionary[Child, _Link] = WeakKeyDictionary()
        self._inbox = ChildInbox(self._find)
        self._closed = False
        self._tools = self._make_tools()

    @property
    def children(self) -> list[Child]:
        """All that it has started, running or not."""
        return list(self._registry)

    def spawn(self, profile: str, prompt: str, ctx: RunContext) -> Child:
        """Start a child of the run that `ctx` belongs to. Raises `ToolError`."""
        if self._closed:
            raise ToolError("No more children can be started. Do the work yourself.")
        if profile not in self._profiles:
            raise ToolError(f"There is no agent {profile!r}. Use: {', '.join(self._profiles)}.")
        parent = self._agent_of(ctx)
        self._registry.admit(prompt, parent)
        conversation = Conversation()
        link = _Link(conversation.id, ctx)

        async def emit(event: Event) -> None:
            ending = link.listener.ending
            if ending is None or isinstance(event, TaskDone):
                await link.listener.emit(event)
            elif ending.reason not in ("completed", "paused"):
                child.cancel.cancel()  # nobody is left to want its result

        work = functools.partial(self._run, self._profiles[profile], prompt, conversation, ctx)
        description = describe_task(profile, prompt)
        child = self._registry.start(
            parent, description, work, emit, taken=lambda id: id in ctx.state(OWED)
        )
        self._links[child] = link
        self._inbox.expect(child, ctx)
        return child

    async def aclose(self) -> None:
        """Stop every child, and return when all have ended."""
        self._closed = True
        await self._registry.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        """`spawn`, and the tools that look after children."""
        return self._tools

    async def take(self, ctx: RunContext) -> list[Block]:
        """The results of the children that have ended."""
        ctx.state(_LISTENS)
        return await self._inbox.take(ctx)

    def expecting(self, ctx: RunContext) -> bool:
        """Whether this run is still owed a child's result."""
        return self._inbox.expecting(ctx)

    async def wait(self, ctx: RunContext) -> None:
        """Return once one of this run's children has ended."""
        await self._inbox.wait(ctx)

    async def _run(
        self,
        profile: Profile,
        prompt: str,
        conversation: Conversation,
        parent: RunContext,
        child: Child,
    ) -> Result[Any]:
        model = profile.model or parent.provider
        if model is None:
            raise ConfigError(f"the profile {profile.name!r} needs a model outside a runner")
        own = [self] if self._registry.may_delegate(child.id) else []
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
        return await runner.run(
            prompt,
            conversation=conversation,
            deps=parent.deps,
            budget=parent.budget,
            cancel=child.cancel,
        )

    def _agent_of(self, ctx: RunContext) -> str:
        """Who a run is to the registry: a child by its id, and any other by its conversation's."""
        own = ctx.conversation.id
        return next((c.id for c, link in self._links.items() if link.conversation_id == own), own)

    def _children_of(self, ctx: RunContext) -> list[Child]:
        """A run that goes on with the conversation of one that has ended takes its children."""
        children = self._registry.children_of(self._agent_of(ctx))
        for link in (self._links[child] for child in children):
            if link.listener.ending:
                link.listener = ctx
        return children

    def _find(self, ctx: RunContext, child_id: str) -> Child | None:
        return next((child for child in self._children_of(ctx) if child.id == child_id), None)

    def _make_tools(self) -> list[Tool]:
        kinds = "".join(f"\n- {p.name}: {p.description}" for p in self._profiles.values())
        first = next(iter(self._profiles))

        @tool(
            kind="delegate",
            subject="agent",
            shows="prompt",
            description=f"Start a child agent, which sees only `prompt`. Agents:{kinds}",
        )
        async def spawn(ctx: RunContext, prompt: str, agent: str = first) -> str:
            child = self.spawn(agent, prompt, ctx)
            if _LISTENS in ctx.conversation.state:
                return receipt(child)
            return f"Started {child.id}. Get its result with task_wait."

        return [spawn, *task_tools(self._children_of, "child")]
