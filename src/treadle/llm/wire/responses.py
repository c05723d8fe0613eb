"""OpenAI Responses, stateless: the server stores nothing, and reasoning travels encrypted."""

from typing import Any

from msgspec import Struct

from treadle.llm.endpoint import Endpoint
from treadle.llm.history import Exchange, Rules, wire_name
from treadle.llm.messages import (
    Attachment,
    Block,
    Image,
    Json,
    Opaque,
    Text,
    Thinking,
    ToolSpec,
    ToolUse,
)
from treadle.llm.profiles import Profile
from treadle.llm.provider import Request
from treadle.llm.schema import answer_format
from treadle.llm.text import to_json
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import Adapter, data_url, number_at
from treadle.llm.wire.draft import Draft, Kind, Part, ReportedError, arguments_text
from treadle.llm.wire.framing import Decoder
from treadle.llm.wire.support import NO_SETTINGS, sampling_fields
from treadle.llm.wire.tool_list import FREEFORM_TEXT

MIN_OUTPUT_TOKENS = 16
MAX_ID_LENGTH = 64

_ITEM_KINDS: dict[str, Kind] = {
    "message": "text",
    "reasoning": "thinking",
    "function_call": "call",
    "custom_tool_call": "call",
}
_DELTA_KINDS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "call",
    "response.custom_tool_call_input.delta": "call",
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Responses(Adapter):
    """The adapter for Responses."""

    history_field = "input"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.rules = Rules(origin=self.name, own_ids=f".{{1,{MAX_ID_LENGTH}}}")

    def url(self) -> str:
        return self.endpoint.url("/responses")

    def new_draft(self) -> "ResponsesDraft":
        return ResponsesDraft()

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        settings = request.settings or NO_SETTINGS
        body: Json = {"model": self.endpoint.model_id, "stream": True, "store": False}
        if request.system.strip():
            body["instructions"] = request.system
        if request.max_output_tokens:
            body["max_output_tokens"] = max(request.max_output_tokens, MIN_OUTPUT_TOKENS)
        body |= sampling_fields(settings, temperature="temperature", top_p="top_p")
        if profile.encrypted_reasoning:
            body["include"] = ["reasoning.encrypted_content"]
        if profile.search_sources and profile.search_tool in settings.hosted_tools:
            body["include"] = [*body.get("include", ()), "web_search_call.action.sources"]
        reasoning: Json = {"effort": request.effort} if request.effort else {}
        if profile.summaries and request.effort != "none":
            reasoning["summary"] = "auto"
        if reasoning:
            body["reasoning"] = reasoning
        if request.output_schema and (answer := answer_format(request.output_schema)):
            body["text"] = {"format": {"type": "json_schema", **answer}}
        if offered := [*tools, *settings.hosted_tools]:
            body["tools"] = offered
        if choice := settings.tool_choice:
            is_freeform = any(tool.name == choice and tool.freeform for tool in request.tools)
            kind = "custom" if is_freeform and profile.freeform_tools else "function"
            named = {"type": kind, "name": wire_name(choice)}
            body["tool_choice"] = choice if choice in ("none", "required") else named
        return body

    def encode_tool(self, tool: ToolSpec, profile: Profile) -> Json:
        about = {"name": tool.name, "description": tool.description}
        if tool.freeform and profile.freeform_tools:
            grammar = {"type": "grammar", "syntax": "lark", "definition": tool.freeform.grammar}
            form = grammar if tool.freeform.grammar else {"type": "text"}
            return {"type": "custom", **about, "format": form}
        # Left out, `strict` is taken as true, which makes every optional argument required.
        return {"type": "function", **about, "parameters": tool.parameters, "strict": False}

    def encode_exchange(self, exchange: Exchange, profile: Profile, recent: bool) -> list[Json]:
        # An item's id ties it to the reasoning before it, so the two go together or not at all.
        with_ids = any(isinstance(block, Thinking) for block in exchange.reply)
        items = [_item(block, with_ids, profile) for block in exchange.reply]
        for call, result in exchange.results:
            output = (
                _content([Text(result.output), *result.images]) if result.images else result.output
            )
            kind = "custom_tool_call" if _is_freeform(call, profile) else "function_call"
            items.append({"type": f"{kind}_output", "call_id": call.id, "output": output})
        if exchange.prompt:
            items.append({"type": "message", "role": "user", "content": _content(exchange.prompt)})
        return items


def _is_freeform(call: ToolUse, profile: Profile) -> bool:
    was_freeform = (call.vendor or {}).get("type") == "custom_tool_call"
    return was_freeform and profile.freeform_tools and len(call.input) == 1


def _item(block: Block, with_id: bool, profile: Profile) -> Json:
    if isinstance(block, Thinking | Opaque):
        return block.vendor or {}
    assert isinstance(block, Text | ToolUse)
    vendor = dict(block.vendor or {})
    if not with_id:
        vendor.pop("id", None)
    if isinstance(block, ToolUse):
        call = {"call_id": block.id, "name": block.name}
        if _is_freeform(block, profile):
            return {**call, "input": str(*block.input.values()), **vendor}
        if vendor.pop("type", None):  # its id is that of another type of item
            vendor.pop("id", None)
        arguments = to_json(block.input).decode()
        return {"type": "function_call", **call, "arguments": arguments, **vendor}
    item = {"type": "message", "role": "assistant", **vendor}
    if "id" not in vendor:
        return item | {"content": block.text}
    text = {"type": "output_text", "text": block.text, "annotations": []}
    return item | {"content": [text], "status": "completed"}


def _content(blocks: list[Text | Attachment]) -> list[Json]:
    return list(map(_part, blocks))


def _part(block: Text | Attachment) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
    name = block.name or "document.pdf"
    return {"type": "input_file", "filename": name, "file_data": data_url(block)}


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(_Response, gc=False):
    """It has a response's fields too, for a server that did not stream."""

    type: str = ""
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    item: Json | None = None
    response: _Response | None = None
    code: Any = None
    message: Any = None


_decode = Decoder(_Event)


class ResponsesDraft(Draft):
    """Reads a reply in Responses' events."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[tuple[Kind, object], Part] = {}  # by item id, call id or index
        self._done: set[Part] = set()
        self._freeform: set[Part] = set()
        self._refused = False

    def take(self, payload: bytes) -> bool:
        if payload == b"[DONE]":
            return False
        event = _decode(payload)
        if kind := _DELTA_KINDS.get(event.type):
            part = self._find(kind, event.item_id, event.output_index)
            self.write(part or self._unfinished(kind, -1), event.delta)
            self._refused |= event.type == "response.refusal.delta"
        elif event.type == "response.output_item.added" and event.item:
            self._begin(event.item, event.output_index)
        elif event.type == "response.output_item.done" and event.item:
            self._complete(event.item, event.output_index)
        elif event.type in _ENDINGS:
            response = event.response or _Response()
            self._end(response, response.status or event.type.removeprefix("response."))
        elif event.error or event.type == "error":
            raise ReportedError(event.error or {"code": event.code, "message": event.message})
        elif event.output is not None:
            self._end(event, event.status or "completed")
        return event.type not in ("keepalive", "ping")

    def flush(self) -> None:
        for part in self._freeform:
            part.pieces[:] = [arguments_text({FREEFORM_TEXT: part.text})]
            part.vendor = (part.vendor or {}) | {"type": "custom_tool_call"}
            if part not in self._done:  # raw text cannot show whether it is whole
                part.whole = False

    def _find(self, kind: Kind, *keys: object) -> Part | None:
        for key in keys:
            if part := self._known.get((kind, key)):
                return part
        return None

    def _unfinished(self, kind: Kind, which: int) -> Part:
        """For servers that do not say which item an event is about."""
        parts = [part for part in self.parts if part.kind == kind and part not in self._done]
        return parts[which] if parts else self.add(kind)

    def _begin(self, item: Json, index: int | None, part: Part | None = None) -> None:
        part = part or self.add(_ITEM_KINDS.get(item.get("type", ""), "opaque"))
        part.name = item.get("name") or part.name
        part.wire_id = item.get("call_id") or part.wire_id
        if item.get("type") == "custom_tool_call":
            self._freeform.add(part)
        for key in (item.get("id"), item.get("call_id"), index):
            if key is not None:
                self._known[part.kind, key] = part

    def _complete(self, item: Json, index: int | None) -> None:
        """The finished item has the last word: the copy that opened it may lack things."""
        kind = _ITEM_KINDS.get(item.get("type", ""), "opaque")
        part = self._find(kind, item.get("call_id"), item.get("id"))
        if part is None:
            part = self._find(kind, index)
            part = self._unfinished(kind, 0) if part is None or part in self._done else part
        self._begin(item, index, part)
        self._done.add(part)
        if kind == "opaque":
            part.vendor = item
            if item.get("type") == "web_search_call":
                action = item.get("action") or {}
                self.searches += action.get("type", "search") == "search"
                self.cite(action.get("sources"))
        elif kind == "call":
            if arguments := arguments_text(item.get("arguments") or item.get("input")):
                part.pieces[:] = [arguments]
            part.whole = False if item.get("status") == "incomplete" else None
        elif not part.pieces:
            for piece in (item.get("summary") or []) + (item.get("content") or []):
                self.write(part, piece.get("text") or piece.get("refusal"))
                self._refused |= piece.get("type") == "refusal"
        if kind == "text":
            for piece in item.get("content") or ():
                self.cite(piece.get("annotations"))
        if kind != "opaque":
            part.vendor = _replayed_fields(kind, item) or None

    def _end(self, response: _Response, status: str) -> None:
        if response.error or status in ("failed", "cancelled"):
            raise ReportedError(response.error or f"the response was {status}")
        if not self._done:
            for index, item in enumerate(response.output or ()):
                self._complete(item, index)
        if status == "incomplete":
            reason = (response.incomplete_details or {}).get("reason")
            self.stop = "refusal" if reason == "content_filter" else "output_tokens"
        else:
            self.stop = "refusal" if self._refused else "end"
        self.usage = _usage(response.usage or {})
        self.ended = True


def _replayed_fields(kind: Kind, item: Json) -> Json:
    if kind == "thinking":
        # With nothing stored on the server, an id alone would refer to nothing.
        if not (item.get("encrypted_content") or item.get("content")):
            return {}
        kept = {name: value for name, value in item.items() if value and name != "status"}
        return {"summary": [], **kept}
    fields = {name: item[name] for name in ("id", "phase", "namespace") if item.get(name)}
    if len(fields.get("id", "")) > MAX_ID_LENGTH:
        del fields["id"]
    return fields


def _usage(usage: Json) -> Usage:
    read = number_at(usage, "input_tokens_details", "cached_tokens")
    written = number_at(usage, "input_tokens_details", "cache_write_tokens")
    fresh = max(0, number_at(usage, "input_tokens") - read - written)
    cost = usage.get("cost")
    cost = float(cost) if isinstance(cost, int | float) else None
    return Usage(fresh, number_at(usage, "output_tokens"), read, written, cost)
