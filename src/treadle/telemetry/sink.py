"""Events as spans."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct
from opentelemetry import context, trace

from treadle import __version__
from treadle.llm import Conversation, Event, Usage
from treadle.runner import Sink, events
from treadle.telemetry.content import bounded, messages_json, model_attributes, text_json
from treadle.workflow import NodeEnd, NodeStart, WorkflowEnd, WorkflowStart

_log = logging.getLogger(__name__)
_FINISH_REASONS: dict[str | None, str] = {"output_tokens": "length", "refusal": "content_filter"}


class _Open(Struct):
    kind: str
    agent: str | None
    span: trace.Span
    token: Any
    answered: bool = False
    run_id: str | None = None
    relayed_as: str | None = None  # the agent whose events repeat this run's
    inner: "dict[int, _Open]" = {}  # of an outermost span: all that are open below it, in any task


class TelemetrySink(Sink):
    """Traces by the GenAI conventions. Prompts, replies and arguments stay out unless `content`.

    Each span is current while its work runs, so the spans of instrumented code nest under it.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("treadle", __version__, tracer_provider)
        self._content = content
        # A span starts and ends in one task, so concurrent runs and calls each see their own.
        self._stack: ContextVar[tuple[_Open, ...]] = ContextVar("spans", default=())

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if not event.fleeting and not self._is_repeat(event):
            try:
                self._trace(event, conversation)
            except Exception:  # tracing must never end a run
                _log.exception("could not trace a %s event", event.type)

    def _is_repeat(self, event: Event) -> bool:
        """A sink that serves both a run and its parent hears that run twice."""
        if event.agent is None:
            return False
        stack = self._stack.get()
        if stack and isinstance(event, events.RunStart) and stack[-1].run_id == event.run_id:
            stack[-1].relayed_as = event.agent
        return any(each.relayed_as == event.agent for each in stack)

    def _trace(self, event: Event, conversation: Conversation) -> None:
        match event:
            case events.RunStart():
                attributes = {"gen_ai.conversation.id": event.conversation_id}
                attributes |= {"gen_ai.agent.name": event.agent} if event.agent else {}
                self._start(
                    "invoke_agent", event, event.agent, attributes | model_attributes(event.model)
                )
            case events.RequestStart() | events.AssistantMessage() | events.UsageReport():
                self._trace_request(event, conversation)
            case events.ToolStart():
                attributes = {"gen_ai.tool.name": event.name, "gen_ai.tool.call.id": event.id}
                self._start("execute_tool", event, event.name, attributes)
                self._record("gen_ai.tool.call.arguments", lambda: bounded(text_json(event.input)))
            case events.ToolEnd():
                self._record("gen_ai.tool.call.result", lambda: bounded(event.output))
                self._end("execute_tool", event, "tool_error" if event.is_error else None)
            case WorkflowStart():
                attributes = {
                    "gen_ai.workflow.name": event.workflow,
                    "treadle.run_id": event.run_id,
                }
                self._start("invoke_workflow", event, event.workflow, attributes)
            case NodeStart():
                self._start("node", event, event.node, {"treadle.attempt": event.attempt})
            case NodeEnd():
                self._end("node", event, event.error and "node_error", event.error)
            case events.Done() | events.TaskDone() | WorkflowEnd():
                kind = "invoke_workflow" if isinstance(event, WorkflowEnd) else "invoke_agent"
                if found := self._find(kind, event):
                    found.span.set_attribute("treadle.reason", event.reason)
                self._end("chat", event, event.cause or event.reason)
                self._end(
                    kind, event, event.cause if event.reason == "error" else None, event.error
                )
            case events.Notice(kind="retry") | events.Compacted() | events.ReviewRequested():
                name = event.kind if isinstance(event, events.Notice) else event.type
                trace.get_current_span().add_event(name)

    def _trace_request(self, event: Event, conversation: Conversation) -> None:
        if isinstance(event, events.RequestStart):
            self._end("chat", event, "overflow")  # the only way that a request follows a failed one
            attributes = model_attributes(event.model)
            self._start("chat", event, attributes["gen_ai.request.model"], attributes)
            if not event.agent:  # a child's events come with its parent's conversation
                self._record("gen_ai.input.messages", lambda: messages_json(conversation.messages))
                system = [{"type": "text", "content": bounded(conversation.system or "")}]
                self._record("gen_ai.system_instructions", lambda: text_json(system))
        elif (request := self._find("chat", event)) is None:
            return
        elif isinstance(event, events.AssistantMessage):
            request.answered = True
            reason = _FINISH_REASONS.get(event.stop, "tool_call" if event.message.calls else "stop")
            request.span.set_attribute("gen_ai.response.finish_reasons", [reason])
            reply = [event.message]
            self._record(
                "gen_ai.output.messages", lambda: messages_json(reply, finish_reason=reason)
            )
        elif isinstance(event, events.UsageReport) and request.answered:
            request.span.set_attribute("gen_ai.response.model", event.model.partition("/")[2])
            request.span.set_attributes(_usage_attributes(event.usage))
            self._end("chat", event, None)

    def _start(self, kind: str, event: Event, name: str | None, attributes: dict[str, Any]) -> None:
        operation = {} if kind == "node" else {"gen_ai.operation.name": kind}
        span = self._tracer.start_span(
            f"{kind} {name}" if name else kind,
            kind=trace.SpanKind.CLIENT if kind == "chat" else trace.SpanKind.INTERNAL,
            attributes=operation | attributes,
        )
        token = context.attach(trace.set_span_in_context(span))
        opened = _Open(kind, event.agent, span, token, run_id=getattr(event, "run_id", None))
        stack = (*self._stack.get(), opened)
        stack[0].inner[id(opened)] = opened
        self._stack.set(stack)

    def _find(self, kind: str, event: Event) -> _Open | None:
        matching = (o for o in self._stack.get()[::-1] if (o.kind, o.agent) == (kind, event.agent))
        return next(matching, None)

    def _end(self, kind: str, event: Event, error: str | None, detail: str | None = None) -> None:
        """Ends the spans inside it too, which an interruption left open."""
        if (found := self._find(kind, event)) is None:
            return
        if error and found.span.is_recording():
            found.span.set_attribute("error.type", error)
            found.span.set_status(trace.StatusCode.ERROR, detail if self._content else None)
        stack = self._stack.get()
        depth = next(index for index, each in enumerate(stack) if each is found)
        # A run that was cut short ends its children's spans, whose own ends may never come.
        cut_short = depth == 0 and getattr(event, "reason", "completed") != "completed"
        for each in reversed(list(found.inner.values()) if cut_short else stack[depth:]):
            if stack[0].inner.pop(id(each), None):
                each.span.end()
        context.detach(found.token)
        self._stack.set(stack[:depth])

    def _record(self, attribute: str, value: Callable[[], str]) -> None:
        if self._content:
            trace.get_current_span().set_attribute(attribute, value())


def _usage_attributes(usage: Usage) -> dict[str, float]:
    return {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        **({} if usage.cost is None else {"treadle.cost_usd": usage.cost}),
    }
