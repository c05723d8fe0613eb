"""One run's state, and the only code that changes its conversation's history."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec

from treadle.errors import ConfigError, describe_error
from treadle.llm.conversation import Conversation
from treadle.llm.events import Event, Notice, TextDelta
from treadle.llm.messages import Block, Message, Text
from treadle.llm.provider import Provider, ProviderError, Reply, Request
from treadle.llm.text import escape_surrogates
from treadle.review.types import Review, Reviewer, ReviewRequest
from treadle.runner import events
from treadle.runner.batch import close_batch
from treadle.runner.control import CancelHandle
from treadle.runner.dispatch import REVIEWS, Dispatcher
from treadle.runner.output import OutputGate
from treadle.runner.result import Result
from treadle.runner.seams import Inbox, Sink, Trigger
from treadle.tools.budget import Budget, Limits
from treadle.tools.context import RunContext

if TYPE_CHECKING:
    from treadle.runner.runner import Runner

Prompt = str | Block | Sequence[str | Block] | None


class RunOptions(TypedDict, total=False):
    conversation: Conversation | None  #: go on from this one; the run works on a copy
    deps: Any  #: reaches tools and seams as `ctx.deps`
    limits: Limits | None  #: in place of the runner's
    budget: Budget | None  #: a wider budget that this run also counts against
    cancel: CancelHandle | None
    inboxes: Sequence[Inbox]  #: beside the runner's
    sinks: Sequence[Sink]  #: after the runner's
    reviewer: Reviewer | None  #: in place of the runner's
    reviews: Sequence[Review]  #: answers to the requests of a paused run


class Run:
    def __init__(self, runner: "Runner", prompt: Prompt, output: Any, options: RunOptions) -> None:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"unknown run option: {', '.join(sorted(unknown))}")
        earlier = options.get("conversation")
        self.runner = runner
        self.conversation = earlier.copy() if earlier else Conversation()
        self.outbox = blocks_of(prompt)  # what the next message will carry
        self._cancel = cancel = options.get("cancel") or CancelHandle()
        self.ctx = RunContext(
            self.conversation,
            deps=options.get("deps"),
            prompt=Message("user", tuple(self.outbox)).text,
            emit=self.emit,
            provider=runner.provider,
            reviewer=options.get("reviewer") or runner.reviewer,
            budget=Budget(options.get("limits") or runner.limits, options.get("budget")),
            cancelled=lambda: cancel.cancelled,
        )
        self.dispatcher = Dispatcher(runner.tools, runner.guardrails)
        self.inboxes = [*runner.inboxes, *options.get("inboxes", ())]
        self.sinks = [*runner.sinks, *options.get("sinks", ())]
        self.gates = list(runner.gates)
        self.text = ""
        self.warned = False
        self.pending: list[ReviewRequest] = []
        self._streamed: list[str] = []
        self._exception: BaseException | None = None
        self._output = None if output in (None, str) else OutputGate(output)
        if self._output:
            self.gates.append(self._output)
            if self.outbox:
                self.ctx.note(self._output.instructions)
        self._wants_text = output is str
        for review in options.get("reviews", ()):
            self.ctx.state(REVIEWS)[review.request_id] = msgspec.to_builtins(review)

    async def perform(self, body: Callable[["Run"], Awaitable[None]]) -> Result[Any]:
        """Run `body` between `run_start` and `done`, leaving the conversation fit to go on from."""
        ctx = self.ctx
        cancels = _cancels()
        try:
            await self.emit(
                events.RunStart(ctx.run_id, self.conversation.id, self.runner.provider.name)
            )
            async with self._cancel.scope(ctx.budget.seconds_left) as scope:
                if not self._cancel.cancelled:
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
        if self.ctx.budget.limits_cost:
            await require_price(self.runner.provider)

    async def send_outbox(self) -> None:
        """Store the next message: results first, then notes, then what people and children said."""
        conversation = self.conversation
        notes = [Text(f"<note>\n{note}\n</note>", "note") for note in conversation.notes]
        blocks = (*close_batch(conversation), *notes, *self.outbox)
        conversation.notes = []
        self.outbox = []
        if blocks:
            conversation.messages.append(message := Message("user", blocks))
            await self.emit(events.UserMessage(message))

    async def open_context(self) -> None:
        conversation = self.conversation
        ctx = self.ctx
        if conversation.system is None:
            tools = [tool.spec for tool in await self.runner.tools.list_tools(ctx)]
            conversation.tools = tools
            parts = [
                part if isinstance(part, str) else await part.system_prompt(ctx)
                for part in self.runner.system
            ]
            conversation.system = escape_surrogates("\n\n".join(filter(None, parts)))

    async def compact(self, trigger: Trigger) -> bool:
        compactor = self.runner.compactor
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

    async def request(self) -> Reply:
        runner = self.runner
        conversation = self.conversation
        request = Request(
            system=conversation.system or "",
            messages=list(conversation.messages),
            tools=conversation.tools,
            effort=runner.effort,
            max_output_tokens=runner.max_output_tokens,
            cache_key=conversation.id,
        )
        self.ctx.budget.count_round()
        await self.emit(events.RequestStart(runner.provider.name))
        self._streamed = []
        reply = await runner.provider.complete(request, self._on_delta)
        self._streamed = []
        self.text = reply.message.text
        conversation.messages.append(reply.message)
        conversation.context_tokens = reply.usage.total_tokens
        try:
            await self.emit(events.AssistantMessage(reply.message))
        finally:  # it is paid for, whatever happens next
            await self.ctx.charge(reply.message.origin or runner.provider.name, reply.usage)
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

    async def _on_delta(self, event: Event) -> None:
        if type(event) is TextDelta:
            self._streamed.append(event.text)
        elif isinstance(event, Notice) and event.kind == "retry":
            self._streamed = []
        await self.emit(event)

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
        if self.outbox or (self.conversation.open_calls and not paused):
            await self.send_outbox()

    def _result(self) -> Result[Any]:
        ending = self.ctx.ending
        budget = self.ctx.budget
        assert ending is not None
        output = self.text if self._wants_text else self._output and self._output.value
        return Result(
            reason=ending.reason,
            cause=ending.cause,
            text=self.text,
            error=ending.detail,
            conversation=self.conversation,
            usage=budget.usage,
            rounds=budget.rounds,
            output=output if ending.reason == "completed" else None,
            pending=self.pending if ending.reason == "paused" else [],
            exception=self._exception,
        )


def blocks_of(prompt: Prompt) -> list[Block]:
    parts = [prompt] if isinstance(prompt, str | Block) else prompt or ()
    return [Text(part) if isinstance(part, str) else part for part in parts]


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
    if isinstance(error, ProviderError):
        return "stream_idle" if error.kind == "stall" else error.kind
    return "config" if isinstance(error, ConfigError) else "exception"
