"""The public face of the loop."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any, Generic, Unpack

from treadle.errors import ConfigError
from treadle.llm.messages import Text
from treadle.llm.provider import Effort, Provider
from treadle.llm.settings import ModelSettings
from treadle.review.types import Reviewer
from treadle.runner.events import RunEvent
from treadle.runner.functions import (
    Callback,
    Function,
    as_gate,
    as_guardrail,
    as_prompt,
    as_reviewer,
    as_sink,
)
from treadle.runner.loop import loop
from treadle.runner.options import (
    NO_MODEL,
    Prompt,
    RunOptions,
    as_provider,
    require_choice,
    require_type,
)
from treadle.runner.output import MAX_CORRECTIONS, outputs_of
from treadle.runner.prefix import Refresh
from treadle.runner.result import Result
from treadle.runner.run import Run
from treadle.runner.seams import Compactor, Gate, Guardrail, Inbox, PromptSource, Sink
from treadle.tools.base import Tool
from treadle.tools.budget import Limits
from treadle.tools.generics import ANY_DEPS, NO_OUTPUT, Deps, Output, TypeForm
from treadle.tools.source import Registry, ToolLike

PromptPart = str | PromptSource | Function


class Runner(Generic[Deps]):
    """An agent: a model with its prompt and tools. Any number of runs can share it.

    Each function below may be plain or async, and may also take the `RunContext`.

    Args:
        model: A `provider/model` name, or a provider. With none, each run needs `model=`, unless
            another runner hands over to this one or calls it, and so lends its own.
        system: The system prompt, or a list of its parts. A function returns a part.
        tools: Functions, tools, or sources of tools such as MCP servers.
        guardrails: They judge each call. A function takes it and returns `Deny`, `Ask` or None.
        reviewer: Answers what guardrails ask. With no answer the run pauses.
        inboxes: They bring messages to a run that is under way.
        compactor: Shortens the history when it has grown too long.
        gates: They may keep a run from finishing. A function takes the reply, and returns text
            for the model or None.
        sinks: They hear every event. A function takes the event.
        limits: On the rounds, time, cost and tokens of each run.
        effort: How hard the model thinks.
        max_output_tokens: The longest reply, unless `model_settings` says.
        name: Needed to be handed a conversation, or to be a tool.
        description: Tells another agent's model what this one is for.
        deps_type: What `deps=` must be, for type checkers and at run time.
        model_settings: Temperature, tool choice and the like.
        handoffs: Runners that the model may hand the conversation to.
        input_guards: Functions of the user's text. `Deny` blocks it before the model sees it.
        output_guards: Functions of each reply's text. `Deny` blocks it before anyone sees it.
        validators: Functions of the output. They may return another, or raise `ModelRetry`.
        output_retries: How often an invalid answer goes back to the model.
        refresh: What to do if the prompt or tools differ from a conversation's own: `warn`,
            `never` look, or take them up at each `run` or each `round`.
    """

    def __init__(
        self,
        model: str | Provider | None = None,
        *,
        system: PromptPart | Sequence[PromptPart] = (),
        tools: ToolLike | Iterable[ToolLike] = (),
        guardrails: Iterable[Guardrail | Function] = (),
        reviewer: Reviewer | Function | None = None,
        inboxes: Iterable[Inbox] = (),
        compactor: Compactor | None = None,
        gates: Iterable[Gate | Function] = (),
        sinks: Iterable[Sink | Function] = (),
        limits: Limits | None = None,
        effort: Effort | None = None,
        max_output_tokens: int | None = None,
        name: str | None = None,
        description: str = "",
        deps_type: TypeForm[Deps] = ANY_DEPS,
        model_settings: ModelSettings | None = None,
        handoffs: Iterable["Runner[Any]"] = (),
        input_guards: Iterable[Function] = (),
        output_guards: Iterable[Function] = (),
        validators: Iterable[Function] = (),
        output_retries: int = MAX_CORRECTIONS,
        refresh: Refresh = "warn",
    ) -> None:
        require_choice("effort", effort, Effort)
        require_choice("refresh", refresh, Refresh)
        require_type("limits", limits, Limits)
        require_type("model_settings", model_settings, ModelSettings)
        if output_retries < 0:
            raise ConfigError(f"output_retries must be 0 or more, not {output_retries}")
        self.provider = NO_MODEL if model is None else as_provider(model)
        several = isinstance(system, Sequence) and not isinstance(system, str)
        parts: Any = system if several else [system]
        self.system = [as_prompt(part) for part in parts if part is not None]
        self.tools = Registry(tools if isinstance(tools, Iterable) else [tools])
        self.guardrails = tuple(map(as_guardrail, guardrails))
        self.reviewer = as_reviewer(reviewer)
        self.inboxes = tuple(inboxes)
        self.compactor = compactor
        self.gates = tuple(map(as_gate, gates))
        self.sinks = tuple(map(as_sink, sinks))
        self.limits = limits or Limits()
        self.effort = effort
        self.max_output_tokens = max_output_tokens
        self.name = name
        self.description = description
        self.deps_type: Any = Any if deps_type is None else deps_type
        self.model_settings = model_settings
        self.input_guards = tuple(Callback(f, "an input guard", "the text") for f in input_guards)
        self.output_guards = tuple(
            Callback(f, "an output guard", "the text") for f in output_guards
        )
        self.validators = tuple(Callback(f, "a validator", "the output") for f in validators)
        self.output_retries = output_retries
        self.refresh = refresh
        self.handoffs: tuple[Runner[Any], ...] = ()
        self.add_handoffs(*handoffs)

    async def run(
        self,
        prompt: Prompt = None,
        *,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]:
        """Work until the model has answered, with a value of the type `output` if one is given.

        A failure is a result with a reason; `result.unwrap()` gives the output or raises. With no
        prompt, resume `conversation`: its pending calls run, and the loop goes on. With a prompt,
        they are reported to the model as not run.
        """
        return await self._begin(prompt, output, options).perform(loop)

    def run_sync(
        self,
        prompt: Prompt = None,
        *,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]:
        """`run`, for scripts that have no event loop."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError("an event loop is running here: use `await runner.run(...)`")
        return asyncio.run(self.run(prompt, output=output, **options))

    def stream(
        self,
        prompt: Prompt = None,
        *,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> AsyncGenerator[RunEvent[Output], None]:
        """`run`, as its events. The last is `done`, with `.result`. Leaving early cancels it."""
        from treadle.runner.stream import stream_events

        run = self._begin(prompt, output, options)

        async def start(reader: Sink) -> None:
            run.sinks.append(reader)
            await run.perform(loop)

        return stream_events(start)

    async def stream_output(
        self,
        prompt: Prompt = None,
        *,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> AsyncGenerator[Output, None]:
        """`run`, as its output while it grows. Raises `RunError` unless the run completes.

        Each value has the type `output`, so one comes only once all required fields have begun.
        Only the last is final, and has passed the validators.
        """
        events = self.stream(prompt, output=output, **options)
        async with contextlib.aclosing(events):
            async for value in outputs_of(events, output):
                yield value

    async def compact(self, focus: str = "", **options: Unpack[RunOptions[Deps]]) -> Result[Any]:
        """Compact `conversation` now. `focus` says what must be kept."""
        run = Run(self, None, None, options)
        run.ctx.prompt = focus
        return await run.perform(_compact_on_request)

    def add_handoffs(self, *runners: "Runner[Any]") -> None:
        """Add to `handoffs`, as for a runner that hands back to one that was made after it."""
        for runner in runners:
            from treadle.runner.agents import handoff_tool

            self.tools.add(handoff_tool(runner))
            self.handoffs += (runner,)

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        output: Any = str,
        read_only: bool = False,
    ) -> Tool:
        """This runner as a tool, which takes a prompt and gives an answer of the type `output`.

        It gets the caller's `deps` and spends from the caller's budget. If it waits for a person,
        the calling run pauses, and both go on from where they were. Calls of a `read_only` one
        run together.
        """
        from treadle.runner.agents import agent_tool

        return agent_tool(self, name, description, output, read_only)

    async def _run_as(
        self, run_id: str, prompt: Prompt, output: Any, options: RunOptions
    ) -> Result[Any]:
        """`run`, under the id of the stored run that it is or belongs to."""
        run = self._begin(prompt, output, options)
        run.ctx.run_id = run_id
        return await run.perform(loop)

    def _begin(self, prompt: Prompt, output: Any, options: RunOptions) -> Run:
        run = Run(self, prompt, output, options)
        if run.outbox and all(isinstance(b, Text) and not b.text.strip() for b in run.outbox):
            raise ConfigError("the prompt is empty")
        if not run.outbox and not run.conversation.messages:
            raise ConfigError("give a prompt, or a conversation to resume")
        if run.outbox and options.get("reviews") and run.conversation.open_calls:
            raise ConfigError(
                "a new prompt calls the waiting calls off, so its reviews would be lost: "
                "resume with the reviews first, and then send the prompt"
            )
        return run


async def _compact_on_request(run: Run) -> None:
    if run.conversation.open_calls:
        await run.send_outbox()
    await run.open_context()
    compacted = await run.compact("request")
    run.ctx.stop("completed", None if compacted else "nothing_to_compact")
