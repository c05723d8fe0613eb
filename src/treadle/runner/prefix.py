"""A context's system prompt and tools: listing them, and noticing that they have changed."""

import copy
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from treadle.llm.events import Notice
from treadle.llm.messages import ToolSpec, copy_json
from treadle.llm.text import escape_surrogates, to_json
from treadle.runner.functions import FunctionPrompt
from treadle.runner.seams import PromptSource
from treadle.tools.context import RunContext
from treadle.tools.signature import require_deps
from treadle.tools.source import ToolSource

#: What a runner does when its prompt or tools are not those that a conversation began with.
Refresh = Literal["warn", "never", "run", "round"]
Parts = Sequence[str | PromptSource]


async def list_prefix(parts: Parts, tools: ToolSource, ctx: RunContext) -> None:
    """Give the conversation its prompt and tools."""
    ctx.conversation.tools = await _specs(tools, ctx)
    ctx.conversation.system = "\n\n".join(await _texts(parts, ctx))


async def refresh_prefix(parts: Parts, tools: ToolSource, ctx: RunContext) -> None:
    """Start a new context with the same messages, if the prompt or a tool has changed."""
    conversation = ctx.conversation
    # Sources may note what they have shown in this context, so they are tried on a next one.
    trial = copy.copy(ctx)
    trial.conversation = fresh = replace(
        conversation,
        context=conversation.context + 1,
        system=None,
        notes=[],
        state=copy_json(conversation.state),
    )
    await list_prefix(parts, tools, trial)
    if _changes(fresh.system != conversation.system, conversation.tools, fresh.tools):
        conversation.new_context()
        conversation.system = fresh.system
        conversation.tools = fresh.tools
        conversation.notes += fresh.notes
        for name, section in fresh.state.items():
            if section != conversation.state.get(name):
                conversation.state[name] = section


async def warn_of_changes(parts: Parts, tools: ToolSource, ctx: RunContext) -> None:
    """Name what differs from the conversation's own. A `PromptSource` is not asked again."""
    stored = ctx.conversation.system or ""
    plain = [part for part in parts if isinstance(part, str | FunctionPrompt)]
    texts = await _texts(plain, ctx)
    if len(plain) == len(parts):
        differs = "\n\n".join(texts) != stored
    else:
        differs = any(text not in stored for text in texts)
    if changes := _changes(differs, ctx.conversation.tools, await _specs(tools, ctx)):
        text = (
            "The conversation keeps its own prompt and tools, though these have changed: "
            f"{', '.join(changes)}. To take them up, give the runner refresh='run'."
        )
        await ctx.emit(Notice(text, "warning"))


async def _specs(source: ToolSource, ctx: RunContext) -> list[ToolSpec]:
    tools = await source.list_tools(ctx)
    for tool in tools:
        require_deps(tool.name, tool.deps_type, ctx.deps)
    return [tool.spec for tool in tools]


async def _texts(parts: Parts, ctx: RunContext) -> list[str]:
    texts = [part if isinstance(part, str) else await part.system_prompt(ctx) for part in parts]
    return [escape_surrogates(text) for text in texts if text]


def _changes(prompt_differs: bool, old: list[ToolSpec], new: list[ToolSpec]) -> list[str]:
    changes = ["the system prompt"] if prompt_differs else []
    if old != new:  # compared as JSON too, in which a stored tuple has become a list
        before, after = ({s.name: to_json(s, "sorted") for s in specs} for specs in (old, new))
        changes += [f"the tool {n}" for n in before | after if before.get(n) != after.get(n)]
    return changes
