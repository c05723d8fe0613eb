"""Anthropic Messages."""

import re
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from treadle.llm.endpoint import Endpoint
from treadle.llm.failures import ServerError
from treadle.llm.history import Exchange, Rules
from treadle.llm.messages import Block, Image, Json, Text, Thinking, ToolResult, ToolUse
from treadle.llm.provider import Effort, Request, StopReason
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import Adapter, number_at
from treadle.llm.wire.draft import Draft, Part, ReportedError, arguments_text
from treadle.llm.wire.framing import Decoder

API_VERSION = "2026-10-21"
MIN_BUDGET = 1024

_CACHE = {"type": "ephemeral"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_STOPS: dict[str, StopReason] = {
    "max_tokens": "output_tokens",
    "model_context_window_exceeded": "output_tokens",
    "pause_turn": "pause",
    "refusal": "refusal",
}


class Anthropic(Adapter):
    models_path = "/v1/models?limit=1000"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.rules = Rules(origin=self.name, own_ids="[A-Za-z0-9_-]{1,64}", resumes=True)
        # A mark finds a cached prefix only within 20 blocks, so the previous turn is marked too.
        self.recent_exchanges = 2
        self._version = version = _version(endpoint.model)
        self._most_output = 32_000 if version >= (3, 7) else 4096 if version == (3, 0) else 8192
        self._ceiling: int | None = None
        self._asks_for_summaries = version >= (5, 0)

    def url(self) -> str:
        return self.endpoint.url("/v1/messages")

    async def headers(self, request: Request | None = None) -> dict[str, str]:
        headers = {"anthropic-version": API_VERSION}
        if (self.endpoint.key_variable or "").endswith("AUTH_TOKEN"):
            return headers | await super().headers()
        return headers | ({"x-api-key": self.endpoint.key} if self.endpoint.key else {})

    def new_draft(self) -> "AnthropicDraft":
        return AnthropicDraft()

    async def ask_window(self) -> int | None:
        if not self.endpoint.hosted:
            return await super().ask_window()
        entry = await self.fetch(f"/v1/models/{quote(self.endpoint.model)}")
        return number_at(entry, "max_input_tokens") or None

    def body(self, request: Request, tools: Raw | None) -> Json:
        limit = request.max_output_tokens or self._most_output
        limit = min(limit, self._ceiling or limit)
        body: Json = {"model": self.endpoint.model, "max_tokens": limit, "stream": True}
        body |= self._thinking(request.effort, limit)
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
        if tools:
            body["tools"] = tools
        return body

    def encode_tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def encode_exchange(self, exchange: Exchange, recent: bool) -> list[Json]:
        items: list[Json] = []
        if exchange.reply:
            items.append({"role": "assistant", "content": [_block(b) for b in exchange.reply]})
        content = [_result(call, result) for call, result in exchange.results]
        # An error's content may only be text, so its images follow the results.
        content += [_block(i) for _, r in exchange.results if r.is_error for i in r.images]
        content += [_block(block) for block in exchange.prompt]
        if content:
            if recent:
                content[-1]["cache_control"] = _CACHE
            items.append({"role": "user", "content": content})
        return items

    def adjust_to(self, error: ServerError, request: Request) -> bool:
        if (most := re.search(r"max_tokens: \d+ > (\d+)", error.said)) and not self._ceiling:
            self._ceiling = int(most[1])
        elif self._asks_for_summaries and not request.effort and error.mentions("adaptive|display"):
            self._asks_for_summaries = False
        else:
            return False
        return True

    def _thinking(self, effort: Effort | None, limit: int) -> Json:
        version = self._version
        model = self.endpoint.model
        adaptive: Json = {"type": "adaptive"}
        if version >= (4, 7):
            adaptive["display"] = "summarized"
        if effort is None:  # these think anyway, but unless asked they show nothing of it
            return {"thinking": adaptive} if self._asks_for_summaries else {}
        if effort == "none":
            if version < (5, 0):
                return {}
            if "haiku" in model or (version < (5, 5) and "fable" not in model):
                return {"thinking": {"type": "disabled"}}
            if "sonnet" in model:
                return {"thinking": {"type": "between_tools"}}
        if version < (4, 6):
            budget = min(_BUDGETS.get(effort, limit), limit * 3 // 4)
            enabled = {"type": "enabled", "budget_tokens": budget}
            return {"thinking": enabled} if budget >= MIN_BUDGET else {}
        if effort in ("none", "minimal"):
            effort = "low"
        elif effort == "xhigh" and version == (4, 6):
            effort = "high"
        return {"thinking": adaptive, "output_config": {"effort": effort}}


def _version(model: str) -> tuple[int, int]:
    """(4, 5) for claude-haiku-4-5-20251001, and (0, 0) for what is not a Claude."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)", model)
    if found:
        return int(found[1]), int(found[2] or 0)
    return (5, 5) if "claude" in model else (0, 0)


def _block(block: Block) -> Json:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Image():
            source = {"type": "base64", "media_type": block.media_type, "data": block.data}
            return {"type": "image", "source": source}
        case ToolUse():
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case Thinking() if block.vendor and "signature" in block.vendor:
            return {"type": "thinking", "thinking": block.text, **block.vendor}
        case _:
            assert not isinstance(block, ToolResult)
            return block.vendor or {}


def _result(call: ToolUse, result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call.id, "content": result.output}
    if result.is_error:
        block["is_error"] = True
    elif result.images:
        block["content"] = [_block(Text(result.output)), *map(_block, result.images)]
    return block


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None
    error: Any = None
    content: list[Json] | None = None  # these two come from a server that did not stream
    stop_reason: str | None = None


_decode = Decoder(_Event)


class AnthropicDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int, Part] = {}
        self._inputs: dict[Part, Any] = {}  # what a call started with, in case nothing follows
        self._counts: Json = {}

    def take(self, payload: bytes) -> bool:
        if payload == b"[DONE]":  # some gateways add it
            return False
        event = _decode(payload)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._open[event.index] = self._start(event.content_block)
        elif event.type == "message_start" and isinstance(event.message, dict):
            self._count(event.message.get("usage"))
        elif event.type == "message_delta":
            self._count(event.usage)
            self._stopped(event.delta.stop_reason if event.delta else None)
        elif event.type in ("message_stop", "message"):
            for block in event.content or ():
                self._start(block)
            self._count(event.usage)
            self._stopped(event.stop_reason)
            self.ended = True
        elif event.error or event.type == "error":
            raise ReportedError(event.error or event.message)
        return event.type != "ping"

    def flush(self) -> None:
        for part in self.parts:
            if part.kind == "call" and not part.pieces:
                part.pieces.append(arguments_text(self._inputs[part]))
            elif part.kind == "opaque" and part.pieces and part.vendor:
                try:  # the server's own tools stream their input too
                    part.vendor["input"] = msgspec.json.decode(part.text)
                except msgspec.DecodeError:
                    part.vendor = None  # cut off, so it cannot be replayed

    def _start(self, block: Json) -> Part:
        match block.get("type"):
            case "text":
                self.write(part := self.add("text"), block.get("text"))
            case "thinking":
                signature = block.get("signature")
                part = self.add("thinking", {"signature": signature} if signature else None)
                self.write(part, block.get("thinking"))
            case "redacted_thinking":
                part = self.add("thinking", block)
            case "tool_use":
                part = self.add("call")
                part.name = block.get("name") or ""
                part.wire_id = block.get("id")
                self._inputs[part] = block.get("input")
            case _:
                part = self.add("opaque", block)
        return part

    def _extend(self, index: int, delta: _Delta) -> None:
        part = self._open.get(index)
        if part is None:
            part = self._open[index] = self.add("thinking" if delta.thinking else "text")
        self.write(part, delta.text or delta.thinking or delta.partial_json)
        if delta.signature:
            part.vendor = {"signature": (part.vendor or {}).get("signature", "") + delta.signature}

    def _stopped(self, reason: str | None) -> None:
        if reason:
            self.stop = _STOPS.get(reason, "end")
            self.calls_unsafe = reason in ("schema_enforcement_failed", "refusal")

    def _count(self, usage: Json | None) -> None:
        """Later counts replace earlier ones."""
        self._counts |= {name: count for name, count in (usage or {}).items() if count is not None}
        names = ("input", "output", "cache_read_input", "cache_creation_input")
        read, written, cached, stored = (number_at(self._counts, f"{n}_tokens") for n in names)
        self.usage = Usage(read, written, cached, stored, None)
