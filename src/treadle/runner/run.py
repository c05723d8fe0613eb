"""One run's state, and the only code that changes its conversation's history."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from treadle.errors import ConfigError, describe_error
from treadle.llm.conversation import Conversation
from treadle.llm.events import Event, Notice, TextDelta, ThinkingDelta
from treadle.llm.messages import Block, Message, Text
from treadle.llm.provider import Provider, ProviderError, Reply, Request
from treadle.review.types import ReviewRequest
from treadle.runner import events
from treadle.runner.batch import close_batch
from treadle.runner.control import CancelHandle
from treadle.runner.dispatch import REVIEWS
from treadle.runner.functions import as_sink, objection_of
from treadle.runner.lineup import HANDOFF, Lineup, prepare_guardrails, team_of
from treadle.runner.options import Prompt, RunOptions, blocks_of, check_options
from treadle.runner.output import OutputGate, PartialJson
from treadle.runner.prefix import list_prefix, refresh_prefix, warn_of_changes
from treadle.runner.result import Result
from treadle.runner.seams import Inbox, Sink, Trigger
from treadle.tools.budget import Budget
from treadle.tools.context import RunContext

if TYPE_CHECKING:
    from treadle.runner.runner import Runner

__all__ = ["Prompt", "Run", "RunOptions", "blocks_of", "cause_of", "require_price"]

_log = logging.getLogger(__name__)


class Run:
    """The steps that the loop takes, and what they share."""

    def __init__(self, runner: "Runner", prompt: Prompt, output: Any, options: RunOptions) -> None:
        check_options(options)
        earlier = options.get("conversation")
        self.conversation = earlier.copy() if earlier else Conversation()
        self.outbox = blocks_of(prompt)  # what the next message will carry
        self._first = runner
        self._options = options
        self._team = team_of(runner)
        self._cancel = cancel = options.get("cancel") or CancelHandle()
        self._budget = Budget(options.get("limits") or runner.limits, options.get("budget"))
        self.ctx: RunContext = RunContext(
            self.conversation,
            deps=options.get("deps"),
            prompt=Message("user", tuple(self.outbox)).text,
            emit=self.emit,
            cancelled=lambda: cancel.cancelled,
        )
        self.sinks = [*runner.sinks, *map(as_sink, options.get("sinks", ()))]
        self.text = ""
        self.warned = False
        self.pending: list[ReviewRequest] = []
        self._warnings: list[str] = []
        self._streamed: list[str] = []
        self._partial: PartialJson | None = None
        self._exception: BaseException | None = None
        self._agent_sinks: list[Sink] = []
        self._unguarded = 0  # where the blocks begin, in the outbox, that no input guard has seen
        self._output = OutputGate(output, runner.output_retries)
        self._wants_output = output is not None
        self._check_prefix = True
        self._admitted = False
        self._take_up(self._agent_in_charge())
        # A forced call is made once for each prompt, and not again when the run is resumed.
        last = self.conversation.messages[-1:]
        self._may_force = bool(self.outbox) or not any(m.calls or m.results for m in last)
        for review in options.get("reviews", ()):
            self.ctx.state(REVIEWS)[review.request_id] = msgspec.to_builtins(review)

    async def perform(self, body: Callable[["Run"], Awaitable[None]]) -> Result[Any]:
        """Run `body` between `run_start` and `done`, leaving the conversation fit to go on from."""
        ctx = self.ctx
        cancels = _cancels()
        try:
            await self.emit(
                events.RunStart(ctx.run_id, self.conversation.id, self.lineup.provider.name)
            )
            async with self._cancel.scope(ctx.budget.seconds_left) as scope:
                if not self._cancel.cancelled and await self._admit():
                    await body(self)
            if self._cancel.cancelled:
                ctx.stop("cancelled")
            elif scope.expired():
                ctx.stop("limit", *(ctx.budget.spent() or ("time", "reached the time limit")))
        except asyncio.CancelledError as error:
            if _cancels() > cancels:
                ctx.stop("cancelled")
                await self._settle()
                raise
            self._fail(error, "exception")  # a seam's own: nobody cancelled the run
        except Exception as error:
            self._fail(error, cause_of(error))
        return await self._settle()

    async def emit(self, event: Event) -> None:
        """Every sink hears every event. One that raises is dropped, and ends the run."""
        failure: BaseException | None = None
        if type(event) is Notice and event.kind == "warning":
            self._warnings.append(event.text)
            if not self.sinks:
                _log.warning(event.text)
        for sink in self.sinks:
            try:
                await sink.emit(event, self.conversation)
            except asyncio.CancelledError as error:
                failure = error
            except Exception as error:
                self.sinks = [other for other in self.sinks if other is not sink]
                self._fail(error, "sink")
                failure = failure or error
        if failure:
            raise failure

    async def check_price(self) -> None:
        """Refuse a cost limit that could not be kept with this model."""
        if self.ctx.budget.limits_cost:
            await require_price(self.lineup.provider)

    async def send_outbox(self) -> None:
        """Store the next message: results first, then notes, then what people and children said."""
        conversation = self.conversation
        await self._guard_input()
        notes = [Text(f"<note>\n{note}\n</note>", "note") for note in conversation.notes]
        blocks = (*close_batch(conversation), *notes, *self.outbox)
        conversation.notes = []
        self.outbox = []
        self._unguarded = 0
        if blocks:
            conversation.messages.append(message := Message("user", blocks))
            await self.emit(events.UserMessage(message))

    async def open_context(self) -> None:
        """Settle who answers next, and with what prompt and tools."""
        await self._hand_off()
        agent = self.lineup.agent
        refresh = self.lineup.refresh
        if self.conversation.system is None:
            await list_prefix(agent.system, agent.tools, self.ctx)
        elif self._check_prefix and refresh in ("run", "round"):
            await refresh_prefix(agent.system, agent.tools, self.ctx)
        elif self._check_prefix and refresh == "warn":
            await warn_of_changes(agent.system, agent.tools, self.ctx)
        self._check_prefix = refresh == "round"

    async def compact(self, trigger: Trigger) -> bool:
        """Offer the history to the compactor. True if that began a new context."""
        compactor = self.lineup.compactor
        conversation = self.conversation
        compaction = await compactor.compact(trigger, self.ctx) if compactor else None
        if compaction is None:
            return False
        before = len(conversation.messages)
        conversation.new_context(compaction.messages)
        await self.open_context()
        after = len(conversation.messages)
        await self.emit(events.Compacted(trigger, before, after, compaction.summary))
        return True

    async def request(self) -> Reply | None:
        """Ask the model, and store its reply. None if an output guard blocked that."""
        conversation = self.conversation
        provider = self.ctx.provider or self.lineup.provider  # an inbox may have changed it
        request = self._next_request()
        self.ctx.budget.count_round()
        await self.emit(events.RequestStart(provider.name))
        self._forget_deltas()
        reply = await provider.complete(request, self._on_delta)
        self._forget_deltas()
        try:
            if self.lineup.output_guards and not await self._guard_output(reply.message):
                return None
            self.text = reply.message.text
            self._may_force = self._may_force and not reply.message.calls
            conversation.messages.append(reply.message)
            conversation.context_tokens = reply.usage.total_tokens
            await self.emit(events.AssistantMessage(reply.message, reply.stop))
        finally:  # it is paid for, whatever happens next
            await self.ctx.charge(reply.message.origin or provider.name, reply.usage)
        return reply

    async def wait_for_any(self, expecting: Sequence[Inbox]) -> None:
        """Sleep until one of these inboxes stirs, or one that `wakes` a run does."""
        heard = [i for i in self.inboxes if i in expecting or getattr(i, "wakes", False)]
        waits = [asyncio.ensure_future(inbox.wait(self.ctx)) for inbox in heard]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for wait in waits:
                wait.cancel()

    def _agent_in_charge(self) -> "Runner":
        """The runner that the conversation was last handed to, if this run can reach it."""
        if (wanted := self._options.get("hand_to")) is not None:
            if wanted not in self._team:
                names = ", ".join(filter(None, self._team)) or "none"
                raise ConfigError(f"no hand-off leads to {wanted!r}. The agents are: {names}")
            self.ctx.state(HANDOFF)["next"] = wanted
        return self._team.get(self.conversation.state.get(HANDOFF, {}).get("agent"), self._first)

    def _take_up(self, agent: "Runner") -> None:
        ctx = self.ctx
        self.lineup = lineup = Lineup(self._first, agent, self._options)
        self.inboxes = lineup.inboxes
        self.gates = [*lineup.gates, self._output]
        self._output.validators = lineup.validators
        self.sinks = [sink for sink in self.sinks if sink not in self._agent_sinks]
        self._agent_sinks = [sink for sink in agent.sinks if sink not in self._first.sinks]
        self.sinks += self._agent_sinks
        ctx.provider = lineup.provider
        ctx.reviewer = lineup.reviewer
        ctx.budget = self._budget if agent is self._first else Budget(agent.limits, self._budget)

    async def _admit(self) -> bool:
        """Check the set-up and the prompt, before anything is stored, asked for or run."""
        await prepare_guardrails(self._first, self._team.values(), self.ctx)
        await self._check_agent()
        await self._guard_input()
        await self._output.begin(self.ctx, prompted=bool(self.outbox))
        self._admitted = self.ctx.ending is None
        return self._admitted

    async def _check_agent(self) -> None:
        agent = self.lineup.agent
        self.lineup.check_deps(self.ctx.deps)
        if agent is not self._first:
            await prepare_guardrails(agent, [agent], self.ctx)

    async def _hand_off(self) -> None:
        state = self.conversation.state.get(HANDOFF, {})
        agent = self._team.get(state.pop("next")) if "next" in state else None
        previous = self.lineup.agent
        if agent is None or agent is previous or not await self._may_take_over(agent):
            return
        state["agent"] = agent.name
        self._take_up(agent)
        self._may_force = True
        self.conversation.new_context()
        await self._check_agent()
        await self.check_price()
        await self.emit(events.Handoff(previous.name, agent.name or ""))

    async def _may_take_over(self, agent: "Runner") -> bool:
        """Put the user's latest words to the input guards of a runner that has not seen them."""
        guards = [guard for guard in agent.input_guards if guard not in self.lineup.input_guards]
        said = (_user_words(message.blocks) for message in reversed(self.conversation.messages))
        if guards and (
            objection := await objection_of(guards, next(filter(None, said), ""), self.ctx)
        ):
            self.ctx.note(f"{agent.name} refused the conversation, so you still have it.")
            self.ctx.stop("blocked", "input_guard", objection)
            return False
        return True

    async def _guard_input(self) -> None:
        """Put the user's new words to the input guards. What they refuse is never stored."""
        guards = self.lineup.input_guards
        unseen = self.outbox[self._unguarded :]
        if guards and (words := _user_words(unseen)):
            del self.outbox[self._unguarded :]  # so that a guard that raises lets nothing through
            if objection := await objection_of(guards, words, self.ctx):
                self.ctx.stop("blocked", "input_guard", objection)
                unseen = [b for b in unseen if isinstance(b, Text) and b.source != "user"]
            self.outbox += unseen
        self._unguarded = len(self.outbox)

    async def _guard_output(self, reply: Message) -> bool:
        """Whether the output guards let a reply pass. Its text was held back until now."""
        if not reply.text:
            return True
        if objection := await objection_of(self.lineup.output_guards, reply.text, self.ctx):
            self.ctx.note(f"Your last reply was withheld from the user: {objection}")
            self.ctx.stop("blocked", "output_guard", objection)
            return False
        await self.emit(TextDelta(reply.text))
        return True

    def _next_request(self) -> Request:
        conversation = self.conversation
        agent = self.lineup.agent
        settings = self.lineup.settings
        if settings and settings.forces_a_call:
            self.lineup.check_tool_choice([spec.name for spec in conversation.tools])
            if not self._may_force:  # or the model could never answer
                settings = replace(settings, tool_choice=None)
        return Request(
            system=conversation.system or "",
            messages=list(conversation.messages),
            tools=conversation.tools,
            effort=agent.effort,
            max_output_tokens=(settings and settings.max_output_tokens) or agent.max_output_tokens,
            cache_key=conversation.id,
            settings=settings,
            output_schema=self._output.schema,
        )

    async def _on_delta(self, event: Event) -> None:
        if self.lineup.output_guards and isinstance(event, TextDelta | ThinkingDelta):
            return
        if type(event) is TextDelta:
            self._streamed.append(event.text)
            await self.emit(event)
            if self._partial and (value := self._partial.add(event.text)) is not None:
                await self.emit(events.PartialOutput(value))
            return
        if isinstance(event, Notice) and event.kind == "retry":
            self._forget_deltas()
        await self.emit(event)

    def _forget_deltas(self) -> None:
        self._streamed = []
        self._partial = PartialJson() if self._output.shape and self.sinks else None

    def _fail(self, error: BaseException, cause: str) -> None:
        if self._exception is None:
            self._exception = error
        self.ctx.stop("error", cause, describe_error(error))

    async def _settle(self) -> Result[Any]:
        try:
            for step in (self._keep_partial_reply, self._answer_open_calls):
                with contextlib.suppress(Exception):  # a sink's, which `emit` has recorded
                    await step()
        finally:
            result = await self._report()
        return result

    async def _report(self) -> Result[Any]:
        try:
            await self.emit(events.Done.of(result := self._result()))
        except Exception as error:
            # A result that could not be stored must not pass for a good one.
            result.reason = "error"
            result.cause = "sink"
            result.error = describe_error(error)
        return result

    async def _keep_partial_reply(self) -> None:
        if (partial := "".join(self._streamed)).strip():
            self.text = partial
            self._streamed = []
            self.conversation.messages.append(message := Message.assistant(partial))
            self.ctx.note("Your last reply was interrupted.")
            await self.emit(events.AssistantMessage(message))

    async def _answer_open_calls(self) -> None:
        paused = self.ctx.ending is not None and self.ctx.ending.reason == "paused"
        # A run that was not admitted leaves the calls that wait for a person as they are.
        refused = not self._admitted and not self._cancel.cancelled
        if self.outbox or (self.conversation.open_calls and not paused and not refused):
            await self.send_outbox()

    def _result(self) -> Result[Any]:
        ending = self.ctx.ending
        assert ending is not None
        gate = self._output
        result: Result[Any] = Result(
            reason=ending.reason,
            cause=ending.cause,
            text=self.text,
            error=ending.detail,
            conversation=self.conversation,
            usage=self._budget.usage,
            rounds=self._budget.rounds,
            pending=self.pending if ending.reason == "paused" else [],
            exception=self._exception,
            agent=self.lineup.agent.name,
            warnings=self._warnings,
        )
        if ending.reason == "completed" and (self._wants_output or gate.validators):
            # A tool may have ended the run before there was an answer to check.
            plain = gate.shape is None and not gate.validators
            result.output = self.text if plain else gate.value
            result.answer_in = "output" if plain or gate.passed else None
        return result


def _user_words(blocks: Sequence[Block]) -> str:
    return "\n\n".join(b.text for b in blocks if isinstance(b, Text) and b.source == "user")


async def require_price(provider: Provider) -> None:
    """Refuse a cost limit that could not be kept."""
    if (await provider.info()).price is None:
        raise ConfigError(
            f"{provider.name} has no known price, so a cost limit cannot be kept. Give it one in "
            f'the `models` setting: "{provider.name}": {{"price": {{"input": 3, "output": 15}}}} '
            "(US dollars per million tokens)."
        )


def _cancels() -> int:
    """How often the current task has been asked to cancel."""
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def cause_of(error: Exception) -> str:
    """The `cause` of a result that this exception ended."""
    if isinstance(error, ProviderError):
        return "stream_idle" if error.kind == "stall" else error.kind
    return "config" if isinstance(error, ConfigError) else "exception"
