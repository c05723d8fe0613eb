"""Anthropic Messages."""

from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from treadle.llm.endpoint import Endpoint
from treadle.llm.history import Exchange, Rules, wire_name
from treadle.llm.messages import (
    Block,
    File,
    Image,
    Json,
    Text,
    Thinking,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from treadle.llm.profiles import USUAL_OUTPUT_TOKENS, Profile
from treadle.llm.provider import Effort, Request, StopReason
from treadle.llm.schema import closed_schema
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import Adapter, number_at
from treadle.llm.wire.draft import Draft, Part, ReportedError, arguments_text
from treadle.llm.wire.framing import Decoder
from treadle.llm.wire.support import NO_SETTINGS, sampling_fields

MIN_BUDGET = 1024

_CACHE = {"cache_control": {"type": "ephemeral"}}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_CHOICES = {"none": {"type": "none"}, "required": {"type": "any"}}
_STOPS: dict[str, StopReason] = {
    "max_tokens": "output_tokens",
    "model_context_window_exceeded": "output_tokens",
    "pause_turn": "pause",
    "refusal": "refusal",
}


class Anthropic(Adapter):
    """The adapter for Messages."""

    models_path = "/v1/models?limit=1000"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.rules = Rules(origin=self.name, own_ids="[A-Za-z0-9_-]{1,64}", resumes=True)

    def url(self) -> str:
        return self.endpoint.url("/v1/messages")

    def headers(self, request: Request | None, profile: Profile) -> dict[str, str]:
        version = api_version(request, profile) if request else profile.api_version
        return super().headers(request, profile) | {"anthropic-version": version}

    def new_draft(self) -> "AnthropicDraft":
        return AnthropicDraft()

    async def ask_window(self) -> int | None:
        if not self.endpoint.hosted:
            return await super().ask_window()
        entry = await self.fetch(f"/v1/models/{quote(self.endpoint.model)}")
        return number_at(entry, "max_input_tokens") or None

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        settings = request.settings or NO_SETTINGS
        limit = request.max_output_tokens or USUAL_OUTPUT_TOKENS
        body: Json = {"model": self.endpoint.model_id, "max_tokens": limit, "stream": True}
        body |= sampling_fields(
            settings, temperature="temperature", top_p="top_p", stop="stop_sequences"
        )
        # A forced call cannot follow a thinking budget.
        if not (settings.forces_a_call and profile.thinking == "budget"):
            body |= _thinking(request.effort, limit, profile)
        if request.output_schema and (
            schema := closed_schema(request.output_schema, all_required=False)
        ):
            answer = {"format": {"type": "json_schema", "schema": schema}}
            body["output_config"] = body.get("output_config", {}) | answer
        if request.system.strip():
            mark = _CACHE if profile.cache_marks else {}
            body["system"] = [{"type": "text", "text": request.system, **mark}]
        if offered := [*tools, *settings.hosted_tools]:
            body["tools"] = offered
        if choice := settings.tool_choice:
            body["tool_choice"] = _CHOICES.get(choice, {"type": "tool", "name": wire_name(choice)})
        return body

    def encode_tool(self, tool: ToolSpec, profile: Profile) -> Json:
        encoded = {"name": tool.name, "description": tool.description}
        # Otherwise a long write is silent until it is whole, which looks like a stall.
        eager = {"eager_input_streaming": True} if profile.eager_tools else {}
        return {**encoded, "input_schema": tool.parameters, **eager}

    def encode_exchange(self, exchange: Exchange, profile: Profile, recent: bool) -> list[Json]:
        items: list[Json] = []
        if exchange.reply:
            items.append({"role": "assistant", "content": [_block(b) for b in exchange.reply]})
        content = [_result(call, result) for call, result in exchange.results]
        # An error's content may only be text, so its images follow the results.
        content += [_block(i) for _, r in exchange.results if r.is_error for i in r.images]
        content += [_block(block) for block in exchange.prompt]
        if content:
            if recent and profile.cache_marks:
                content[-1] |= _CACHE
            items.append({"role": "user", "content": content})
        return items


def api_version(request: Request, profile: Profile) -> str:
    """The current version rejects sampling fields, even for a model that takes them."""
    settings = request.settings or NO_SETTINGS
    samples = settings.temperature is not None or settings.top_p is not None
    return profile.old_api_version if samples else profile.api_version


def _thinking(effort: Effort | None, limit: int, profile: Profile) -> Json:
    adaptive = {"type": "adaptive"} | ({"display": "summarized"} if profile.summaries else {})
    if effort is None:  # some think anyway, but unless asked they show nothing of it
        return {"thinking": adaptive} if profile.thinks_by_default and profile.summaries else {}
    if effort == "none":
        return {"thinking": profile.thinking_off} if profile.thinking_off else {}
    if profile.thinking == "adaptive":
        return {"thinking": adaptive, "output_config": {"effort": effort}}
    budget = min(_BUDGETS.get(effort, limit), limit * 3 // 4)
    enabled = {"type": "enabled", "budget_tokens": budget}
    return {"thinking": enabled} if budget >= MIN_BUDGET else {}


def _block(block: Block) -> Json:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Image() | File():
            source = {"type": "base64", "media_type": block.media_type, "data": block.data}
            if isinstance(block, Image):
                return {"type": "image", "source": source}
            title = {"title": block.name} if block.name else {}
            return {"type": "document", "source": source, **title}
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
    stop_details: Json | None = None
    citation: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None
    error: Any = None
    content: list[Json] | None = None  # these three come from a server that did not stream
    stop_reason: str | None = None
    stop_details: Json | None = None


_decode = Decoder(_Event)


class AnthropicDraft(Draft):
    """Reads a reply in Messages' events."""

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
            self._stopped(event.delta or event)
        elif event.type in ("message_stop", "message"):
            for block in event.content or ():
                self._start(block)
            self._count(event.usage)
            self._stopped(event)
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
                if block.get("type") == "web_search_tool_result":
                    self.cite(block.get("content"))
        return part

    def _extend(self, index: int, delta: _Delta) -> None:
        part = self._open.get(index)
        if part is None:
            part = self._open[index] = self.add("thinking" if delta.thinking else "text")
        self.write(part, delta.text or delta.thinking or delta.partial_json)
        if delta.citation:
            self.cite([delta.citation])
        if delta.signature:
            part.vendor = {"signature": (part.vendor or {}).get("signature", "") + delta.signature}

    def _stopped(self, ending: _Delta | _Event) -> None:
        if details := ending.stop_details:
            category = details.get("category")
            words = (details.get("explanation"), category and f"(category: {category})")
            self.detail = " ".join(map(str, filter(None, words)))
        if reason := ending.stop_reason:
            self.stop = _STOPS.get(reason, "end")
            self.calls_unsafe = reason in ("schema_enforcement_failed", "refusal")

    def _count(self, usage: Json | None) -> None:
        """Later counts replace earlier ones."""
        self._counts |= {name: count for name, count in (usage or {}).items() if count is not None}
        names = ("input", "output", "cache_read_input", "cache_creation_input")
        read, written, cached, stored = (number_at(self._counts, f"{n}_tokens") for n in names)
        self.usage = Usage(read, written, cached, stored, None)
        self.searches = number_at(self._counts, "server_tool_use", "web_search_requests")
