"""A session's events as the objects that `claude -p --output-format stream-json` prints."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from treadle import __version__
from treadle.coder import CodingSession
from treadle.coder.claude import describe_set_up
from treadle.coder.dialect import claude_content, claude_model, claude_usage
from treadle.llm import Event, Json, Message, ProviderError, Usage
from treadle.llm.text import to_json
from treadle.runner import Result, events

#: Claude Code's name for a turn that ended for this cause.
_ERRORS = {
    "rounds": "error_max_turns",
    "cost": "error_max_budget_usd",
    "invalid_output": "error_max_structured_output_retries",
}


class ClaudeOutput:
    """Give `on_event` each event of a turn, between `begin` and `result`."""

    def __init__(self, session_id: str, write: Callable[[Json], None], *, partial: bool) -> None:
        self.session_id = session_id
        self._write = write
        self._partial = partial
        self._session: CodingSession | None = None
        self._calls: dict[str, Json] = {}
        self._parents: dict[str, str] = {}  # by a child's id, the call that started it
        self._delegations: list[str] = []  # calls whose child has not been heard from
        self._replies: dict[str | None, Message] = {}  # each waits for its usage
        self._open_block: str | None = None
        self._blocks = 0
        self._by_model: dict[str, Usage] = {}
        self.begin(None)

    def begin(self, session: CodingSession | None) -> None:
        """Start the counts of a new turn."""
        self._session = session
        self._started = self._requested = time.monotonic()
        self._api_seconds = 0.0
        self._denials: list[Json] = []
        self._stop_reason: str | None = None
        self._announced = False
        self._requests = 0

    def send(self, kind: str, **fields: Any) -> None:
        """Write one object."""
        self._write(
            {"type": kind, **fields, "session_id": self.session_id, "uuid": str(uuid.uuid4())}
        )

    def on_event(self, event: Event) -> None:
        """Write what Claude Code would for this event, if anything."""
        if isinstance(event, events.RequestStart | events.ToolStart):
            self._announce()
        match event:
            case events.RequestStart(model) if not event.agent:
                self._requested = time.monotonic()
                self._requests += 1
                self._blocks = 0
                self._open_block = None
                self._stream("message_start", message=_message(model, [], Usage(), None))
            case events.TextDelta(text) if not event.agent:
                self._delta("text", text)
            case events.ThinkingDelta(text) if not event.agent:
                self._delta("thinking", text)
            case events.AssistantMessage(message):
                self._replies[event.agent] = message
            case events.UsageReport(model, usage):
                self._by_model[model] = self._by_model.get(model, Usage()) + usage
                self._send_reply(event.agent, usage)
            case events.ToolStart() if event.view and event.view.kind == "delegate":
                self._delegations.append(event.id)
            case events.ToolEnd():
                self._send_tool_result(event)
            case events.Compacted(trigger) if not event.agent:
                metadata = {"trigger": "manual" if trigger == "request" else "auto"}
                self.send("system", subtype="compact_boundary", compact_metadata=metadata)

    def result(self, result: Result[Any], **more: Any) -> bool:
        """Write the turn's `result` object, and say whether it is an error."""
        self._announce()
        self._send_reply(None, Usage())  # one that was interrupted
        # Claude Code counts a turn that a hook stopped as a success, and a failed request too.
        failed = result.reason != "completed" and result.cause != "hook"
        request_failed = result.reason == "error" and isinstance(result.exception, ProviderError)
        if failed and not request_failed:
            subtype = _ERRORS.get(result.cause or "", "error_during_execution")
            fields: Json = {"subtype": subtype, "errors": [result.error or result.reason]}
        else:
            text = result.error if failed else result.text or result.error
            fields = {"subtype": "success", "result": text or "", **more}
        self.send(
            "result",
            **fields,
            is_error=failed,
            num_turns=self._requests,
            duration_ms=round((time.monotonic() - self._started) * 1000),
            duration_api_ms=round(self._api_seconds * 1000),
            stop_reason=self._stop_reason,
            total_cost_usd=sum(usage.cost or 0.0 for usage in self._by_model.values()),
            usage=claude_usage(result.usage),
            modelUsage={claude_model(name): _totals(u) for name, u in self._by_model.items()},
            permission_denials=self._denials,
        )
        return failed

    def _announce(self) -> None:
        """`init` waits for the first request, by when the servers and the tools are known."""
        if self._session and not self._announced:
            self._announced = True
            facts = describe_set_up(self._session)
            self.send("system", subtype="init", **facts, treadle_version=__version__)

    def _send_reply(self, agent: str | None, usage: Usage) -> None:
        if (reply := self._replies.pop(agent, None)) is None or self._session is None:
            return
        content = claude_content(reply, self._session.workspace)
        calls = [block for block in content if block["type"] == "tool_use"]
        self._calls |= {call["id"]: call for call in calls}
        stop_reason = "tool_use" if calls else "end_turn"
        if agent is None:
            self._api_seconds += time.monotonic() - self._requested
            self._stop_reason = stop_reason
            self._finish_stream(calls, usage, stop_reason)
        message = _message(reply.origin or self._session.models.name, content, usage, stop_reason)
        for block in content:  # scripts expect one block in each, as Claude Code sends them
            one = message | {"content": [block]}
            self.send("assistant", message=one, parent_tool_use_id=self._parent(agent))

    def _send_tool_result(self, event: events.ToolEnd) -> None:
        call = self._calls.pop(event.id, {"name": event.name, "input": {}})
        if event.id in self._delegations:
            self._delegations.remove(event.id)
            self._parents.setdefault(str(event.details.get("task")), event.id)
        if event.outcome == "denied":
            denial = {"tool_name": call["name"], "tool_use_id": event.id}
            self._denials.append(denial | {"tool_input": call["input"]})
            self.send("system", subtype="permission_denied", **denial, message=event.output)
        block = {"tool_use_id": event.id, "content": event.output, "is_error": event.is_error}
        self.send(
            "user",
            message={"role": "user", "content": [{"type": "tool_result", **block}]},
            parent_tool_use_id=self._parent(event.agent),
            tool_use_result={"stdout" if call["name"] == "Bash" else "output": event.output},
        )

    def _parent(self, agent: str | None) -> str | None:
        if agent is None:
            return None
        if agent not in self._parents:
            self._parents[agent] = self._delegations.pop(0) if self._delegations else agent
        return self._parents[agent]

    # With --include-partial-messages, any provider's deltas become the Messages API's events.

    def _stream(self, kind: str, **fields: Any) -> None:
        if self._partial:
            self.send("stream_event", event={"type": kind, **fields}, parent_tool_use_id=None)

    def _delta(self, kind: str, text: str) -> None:
        if self._open_block != kind:
            self._next_block({"type": kind, kind: ""})
        delta = {"type": f"{kind}_delta", kind: text}
        self._stream("content_block_delta", index=self._blocks, delta=delta)

    def _next_block(self, block: Json | None) -> None:
        if self._open_block:
            self._stream("content_block_stop", index=self._blocks)
            self._blocks += 1
        self._open_block = block["type"] if block else None
        if block:
            self._stream("content_block_start", index=self._blocks, content_block=block)

    def _finish_stream(self, calls: list[Json], usage: Usage, stop_reason: str) -> None:
        for call in calls if self._partial else ():
            self._next_block(call | {"input": {}})
            delta = {"type": "input_json_delta", "partial_json": to_json(call["input"]).decode()}
            self._stream("content_block_delta", index=self._blocks, delta=delta)
        self._next_block(None)
        ending = {"stop_reason": stop_reason, "stop_sequence": None}
        self._stream("message_delta", delta=ending, usage=claude_usage(usage))
        self._stream("message_stop")


def _message(model: str | None, content: list[Json], usage: Usage, stop: str | None) -> Json:
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": claude_model(model),
        "content": content,
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": claude_usage(usage),
    }


def _totals(usage: Usage) -> Json:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadInputTokens": usage.cache_read_tokens,
        "cacheCreationInputTokens": usage.cache_write_tokens,
        "costUSD": usage.cost or 0.0,
    }
