"""A runner as a node."""

from collections.abc import Callable
from typing import Any

import msgspec

from treadle.errors import TreadleError
from treadle.llm import Conversation
from treadle.llm.text import to_json
from treadle.review import Policy
from treadle.runner import Runner, RunOptions
from treadle.runner.agents import ChildRelay
from treadle.workflow.node import NodeContext, Waiting


def agent_function(runner: Runner, output: Any) -> Callable[..., Any]:
    """Its conversation is part of the workflow's state, so it resumes in mid-run."""

    async def agent(prompt: Any, ctx: NodeContext) -> Any:
        stored = ctx.memory.get("conversation")
        text = prompt if isinstance(prompt, str) else to_json(prompt).decode()
        options = RunOptions(
            conversation=msgspec.convert(stored, Conversation) if stored else None,
            deps=ctx.deps,
            budget=ctx.budget,
            reviewer=Policy(ctx.reviewer.review, otherwise=runner.reviewer),
            sinks=[ChildRelay(ctx, ctx.step)],
        )
        result = await runner._run_as(ctx.run_id, None if stored else text, output, options)
        if result.reason == "paused":
            raise Waiting(result.pending)
        if result.reason != "completed":
            messages = result.conversation.messages
            if not messages:  # a guard refused the prompt, so a later attempt starts over
                ctx.memory.pop("conversation", None)
            elif messages[-1].role == "assistant":
                # Or a later attempt would take the reply that failed for the answer.
                ctx.memory["conversation"]["notes"].append(f"Try again: {result.error}.")
            raise TreadleError(result.error or result.reason)
        return result.output

    agent.__annotations__["return"] = output
    return agent
