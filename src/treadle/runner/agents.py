"""Several agents in one run: handing the conversation over, and calling an agent as a tool."""

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.llm.conversation import Conversation
from treadle.llm.events import Emit, Event
from treadle.llm.messages import Json
from treadle.review.policies import Policy
from treadle.review.types import Review, ReviewRequest
from treadle.runner.dispatch import REVIEWS
from treadle.runner.events import WRITTEN_AHEAD, Done, ReviewRequested, TaskDone
from treadle.runner.lineup import HANDOFF
from treadle.runner.options import NO_MODEL, RunOptions
from treadle.runner.seams import Sink
from treadle.tools.base import Tool, ToolError
from treadle.tools.context import RunContext

if TYPE_CHECKING:
    from treadle.runner.runner import Runner


def handoff_tool(target: "Runner") -> Tool:
    """The tool that gives the conversation to `target`, once the reply's other calls have run."""
    name = _required_name(target, "to be handed a conversation")

    async def hand_off(arguments: Json, ctx: RunContext) -> str:
        chosen = ctx.state(HANDOFF).setdefault("next", name)
        if chosen != name:
            raise ToolError(f"The conversation is with {chosen} now. It can go to {name} later.")
        return f"The conversation is with {name} now. As {name}, go on with the user's request."

    description = f"Hand the conversation to {name}. {target.description}".rstrip()
    parameters = {"type": "object", "properties": {}}
    return Tool(
        _tool_name(f"transfer_to_{name}"),
        description,
        parameters,
        hand_off,
        read_only=True,
        parallel=False,
    )


def agent_tool(
    runner: "Runner", name: str | None, description: str | None, output: Any, read_only: bool
) -> Tool:
    """See `Runner.as_tool`. The child's conversation is kept in the memory of the call."""
    name = name or _tool_name(_required_name(runner, "to be a tool, or give as_tool one"))

    async def delegate(arguments: Json, ctx: RunContext) -> Any:
        stored = ctx.memory.get("conversation")
        answers = ctx.conversation.state.get(REVIEWS, {}).values()
        options = RunOptions(
            conversation=msgspec.convert(stored, Conversation) if stored else None,
            model=ctx.provider if runner.provider is NO_MODEL else None,
            deps=ctx.deps,
            budget=ctx.budget,
            reviewer=_reviewer(runner, ctx, name),
            reviews=[msgspec.convert(answer, Review) for answer in answers] if stored else (),
            sinks=[ChildRelay(ctx, name)],
        )
        prompt = None if stored else arguments["prompt"]
        result = await runner._run_as(ctx.run_id, prompt, output, options)
        if result.reason == "paused":
            return ctx.pause([replace(each, agent=each.agent or name) for each in result.pending])
        del ctx.memory["conversation"]
        if result.cause == "config":  # the developer's mistake, which the model cannot mend
            ctx.stop("error", "config", f"{name}: {result.error}")
        if result.reason != "completed":
            last_words = f"\nIts last words: {result.text}" if result.text else ""
            raise ToolError(f"{name} stopped early ({result.reason}): {result.error}{last_words}")
        return result.output

    task = {"type": "string", "description": "The task, with all that the agent needs to know."}
    made = Tool(
        name,
        description or runner.description or f"Give a task to the agent {name}.",
        {"type": "object", "properties": {"prompt": task}, "required": ["prompt"]},
        delegate,
        read_only=read_only,
        repeatable=True,  # it goes on from its own record of what it had done
        timeout=None,
    )
    made.deps_type = runner.deps_type
    return made


def _reviewer(runner: "Runner", parent: RunContext, name: str) -> Policy:
    """The child's own reviewer decides first, and then the parent's."""

    async def ask_parent(request: ReviewRequest) -> Review | None:
        named = replace(request, agent=request.agent or name)
        return await parent.reviewer.review(named) if parent.reviewer else None

    asks_parent = Policy(ask_parent)
    return Policy(runner.reviewer.review, asks_parent) if runner.reviewer else asks_parent


class _Parent(Protocol):
    """The context of a call or of a workflow's node."""

    @property
    def emit(self) -> Emit: ...
    @property
    def memory(self) -> Json: ...
    @property
    def save(self) -> Callable[[], Awaitable[None]]: ...


class ChildRelay(Sink):
    """Stores a child's conversation with its parent's, and passes its events on."""

    def __init__(self, ctx: _Parent, name: str) -> None:
        self._ctx = ctx
        self._name = name

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if event.type in WRITTEN_AHEAD and not event.agent:
            self._ctx.memory["conversation"] = msgspec.to_builtins(conversation)
            await self._ctx.save()
        await self._ctx.emit(as_childs(event, self._name))


def as_childs(event: Event, child: str) -> Event:
    """An event as a parent's sinks hear it: marked with the child's name, and never as `done`."""
    if isinstance(event, Done):
        return TaskDone(event.reason, event.cause, event.text, event.error, agent=child)
    if isinstance(event, ReviewRequested) and not event.agent:
        event = replace(event, request=replace(event.request, agent=child))
    if event.agent:
        return event
    marked = replace(event, agent=child)
    if hasattr(event, "__dict__"):  # what it carries only in this process
        vars(marked).update(vars(event))
    return marked


def _required_name(runner: "Runner", purpose: str) -> str:
    if not getattr(runner, "name", None):
        raise ConfigError(f"a runner needs a name {purpose}: Runner(..., name='billing')")
    return str(runner.name)


def _tool_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)
