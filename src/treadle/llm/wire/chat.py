"""OpenAI Chat Completions, as OpenAI and the many servers that imitate it speak it."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit
from treadle.llm.history import Exchange, Rules, wire_name
from treadle.llm.messages import Attachment, Block, Image, Json, Text, Thinking, ToolSpec, ToolUse
from treadle.llm.profiles import Profile
from treadle.llm.provider import Effort, Request, StopReason
from treadle.llm.schema import answer_format
from treadle.llm.text import to_json
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import Adapter, data_url, number_at
from treadle.llm.wire.draft import Draft, Part, ReportedError, arguments_text, is_unfinished
from treadle.llm.wire.framing import Decoder
from treadle.llm.wire.support import NO_SETTINGS, sampling_fields
from treadle.llm.wire.think_tags import TaggedDraft

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_STOPS: dict[str, StopReason] = {
    "length": "output_tokens",
    "model_length": "output_tokens",
    "max_tokens": "output_tokens",
    "max_output_tokens": "output_tokens",
    "content_filter": "refusal",
}


class TaggedAdapter(Adapter):
    """For protocols whose models may write `<think>` tags. It learns how this one uses them."""

    async def stream(
        self, request: Request, profile: Profile, body: bytes, draft: Draft, emit: Emit
    ) -> None:
        await super().stream(request, profile, body, draft, emit)
        assert isinstance(draft, TaggedDraft)
        if draft.opened_in_thought not in (None, self.profile.opens_in_thought):
            self.profile = replace(self.profile, opens_in_thought=draft.opened_in_thought)


class Chat(TaggedAdapter):
    """The adapter for Chat Completions."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        if self.profile.short_ids:
            self.rules = Rules(origin=self.name, own_ids="[A-Za-z0-9]{9}", short_ids=True)

    def url(self) -> str:
        return self.endpoint.url("/chat/completions")

    def new_draft(self) -> "ChatDraft":
        return ChatDraft(self.profile.opens_in_thought)

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        settings = request.settings or NO_SETTINGS
        body: Json = {"model": self.endpoint.model_id, "stream": True}
        if profile.stream_options:
            body["stream_options"] = {"include_usage": True}
        if request.max_output_tokens:
            body[profile.limit_field] = request.max_output_tokens
        if request.effort:
            body |= _effort_fields(request.effort, profile)
        body |= sampling_fields(
            settings, temperature="temperature", top_p="top_p", seed=profile.seed_field, stop="stop"
        )
        if request.output_schema and (answer := answer_format(request.output_schema)):
            body["response_format"] = {"type": "json_schema", "json_schema": answer}
        if offered := [*tools, *settings.hosted_tools]:
            body["tools"] = offered
            body |= {"tool_stream": True} if profile.eager_tools else {}
        if choice := settings.tool_choice:
            named = {"type": "function", "function": {"name": wire_name(choice)}}
            body["tool_choice"] = choice if choice in ("none", "required") else named
        if request.system.strip():
            body["messages"] = [{"role": "system", "content": request.system}]
            if profile.cache_marks:
                _mark_for_cache(body["messages"][0])
        return body

    def encode_tool(self, tool: ToolSpec, profile: Profile) -> Json:
        return function_tool(tool)

    def encode_exchange(self, exchange: Exchange, profile: Profile, recent: bool) -> list[Json]:
        items = [_assistant(exchange.reply, profile)] if exchange.reply else []
        prompt: list[Text | Attachment] = []
        for call, result in exchange.results:
            items.append({"role": "tool", "tool_call_id": call.id, "content": result.output})
            if result.images:  # tool messages hold only text
                prompt += [Text(f"Images from the call {call.id}:"), *result.images]
        if prompt := prompt + exchange.prompt:
            if exchange.results and not profile.user_after_tool:
                items.append({"role": "assistant", "content": "I have the results."})
            items.append({"role": "user", "content": _content(prompt)})
        if recent and profile.cache_marks:
            _mark_for_cache(items[-1])
        return items


def function_tool(tool: ToolSpec) -> Json:
    """A tool as Chat Completions, and Ollama, define it."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _effort_fields(effort: Effort, profile: Profile) -> Json:
    if profile.thinking == "nested_effort":
        return {"reasoning": {"effort": effort}}
    if profile.thinking not in ("switch", "switch_and_effort"):
        return {"reasoning_effort": effort}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    level = {"reasoning_effort": effort} if profile.thinking == "switch_and_effort" else {}
    return {"thinking": {"type": "enabled"}, **level}


def _assistant(blocks: list[Block], profile: Profile) -> Json:
    text = "".join([block.text for block in blocks if isinstance(block, Text)])
    item: Json = {"role": "assistant", "content": text}
    for block in blocks:
        if isinstance(block, ToolUse):
            function = {"name": block.name, "arguments": to_json(block.input).decode()}
            call = {"id": block.id, "type": "function", "function": function}
            item.setdefault("tool_calls", []).append(call | (block.vendor or {}))
        elif isinstance(block, Thinking) and block.vendor and profile.replay_reasoning != "never":
            if details := block.vendor.get("reasoning_details"):
                item["reasoning_details"] = item.get("reasoning_details", []) + details
            elif field := block.vendor.get("field"):
                item[field] = item.get(field, "") + block.text
    if profile.replay_reasoning == "required":
        item.setdefault("reasoning_content", "")
    if "tool_calls" in item and profile.signed_calls:
        item["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    return item


def _content(blocks: list[Text | Attachment]) -> str | list[Json]:
    """A plain string where possible, since not every server takes a list."""
    texts = [block.text for block in blocks if isinstance(block, Text)]
    return "\n\n".join(texts) if len(texts) == len(blocks) else list(map(_part, blocks))


def _part(block: Text | Attachment) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "image_url", "image_url": {"url": data_url(block)}}
    if block.media_type.startswith("audio/"):
        kind = "wav" if block.media_type == "audio/wav" else "mp3"
        return {"type": "input_audio", "input_audio": {"data": block.data, "format": kind}}
    file = {"filename": block.name or "document.pdf", "file_data": data_url(block)}
    return {"type": "file", "file": file}


def _mark_for_cache(item: Json) -> None:
    if isinstance(item["content"], str):
        item["content"] = [{"type": "text", "text": item["content"]}]
    item["content"][-1]["cache_control"] = {"type": "ephemeral"}


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Json] | None = None
    function_call: Json | None = None
    annotations: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None  # from a server that did not stream
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # a gateway may call a cut-off reply `tool_calls`
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Json | None = None
    error: Any = None
    message: Any = None  # of an error, on servers that put it at the top


_decode = Decoder(_Chunk)


class ChatDraft(TaggedDraft):
    """Reads a reply in Chat Completions' chunks."""

    def __init__(self, opens_in_thought: bool = False) -> None:
        super().__init__(opens_in_thought)
        self._calls: list[Part] = []
        self._by_index: dict[Any, Part] = {}
        self._refused = False

    def take(self, payload: bytes) -> bool:
        if payload == b"[DONE]":
            self.ended = True
            return True
        chunk = _decode(payload)
        if chunk.error or (chunk.message and chunk.choices is None):
            raise ReportedError(chunk.error or chunk.message)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            self.usage = _usage(usage)
        if not chunk.choices:
            return False
        choice = chunk.choices[0]
        if choice.error or choice.finish_reason in ("error", "insufficient_system_resource"):
            raise ReportedError(choice.error or f"the model stopped with {choice.finish_reason}")
        delta = choice.delta or choice.message
        progress = delta is not None and self._take_delta(delta)
        reason = choice.finish_reason or (choice.delta is None and choice.message and "stop")
        if reason and self.stop in (None, "end"):
            native = (choice.native_finish_reason or "").lower()
            reason = native if native in _STOPS else reason
            self.stop = "refusal" if self._refused else _STOPS.get(reason, "end")
        return progress

    def _take_delta(self, delta: _Delta) -> bool:
        if delta.reasoning_content:
            self._think(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._think(delta.reasoning, "reasoning")
        if delta.reasoning_details:
            self._take_details(delta.reasoning_details, delta.reasoning or delta.reasoning_content)
        if content := delta.content:
            if isinstance(content, str):
                self.write_content(content)
            else:
                self._take_chunks(content)
        if delta.annotations:
            self.cite([each.get("url_citation") for each in delta.annotations])
        if delta.refusal:
            self._refused = True
            self.write(self.latest("text"), delta.refusal)
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._take_call(fragment)
        elif delta.function_call:
            self._take_call({"function": delta.function_call})
        return bool(self.events or content or delta.tool_calls or delta.reasoning_details)

    def _thinking(self) -> Part:
        """One part, and the first, however the server interleaves it with the rest."""
        if not self.parts or self.parts[0].kind != "thinking":
            self.parts.insert(0, Part("thinking"))
        return self.parts[0]

    def _think(self, piece: str, field: str) -> None:
        part = self._thinking()
        if part.vendor is None:
            part.vendor = {"field": field}
        self.write(part, piece)

    def _take_details(self, fragments: list[Json], shown: Any) -> None:
        part = self._thinking()
        part.vendor = part.vendor or {}
        details = part.vendor.setdefault("reasoning_details", [])
        for fragment in fragments:
            field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
                fragment.get("type", "")
            )
            piece = (fragment.get(field) or "") if field else ""
            if not shown:
                self.write(part, piece)
            last = details[-1] if details else {}
            if field and all(last.get(key) == fragment.get(key) for key in ("type", "index")):
                joined = (last.get(field) or "") + piece
                last |= {key: value for key, value in fragment.items() if value} | {field: joined}
            else:
                details.append(fragment)

    def _take_chunks(self, chunks: list[Json]) -> None:
        for chunk in chunks:
            if chunk.get("type") == "thinking":
                inner = chunk.get("thinking") or []
                for piece in [inner] if isinstance(inner, str) else [p.get("text") for p in inner]:
                    self.write(self._thinking(), piece)
            elif text := chunk.get("text"):
                self.write_content(text)

    def _take_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        name = function.get("name") or ""
        wire_id = str(fragment.get("id") or "") or None
        arguments = arguments_text(function.get("arguments"))
        part = self._continued(fragment.get("index"), wire_id, name, arguments)
        if part is None:
            if not (name or wire_id or arguments):
                return
            self._calls.append(part := self.add("call"))
        self._by_index[fragment.get("index")] = part
        part.wire_id = part.wire_id or wire_id
        if name != part.name:  # some repeat the name in every fragment, and a few split it
            part.name = name if name.startswith(part.name) else part.name + name
        if arguments.startswith("{") and _replaces(arguments, part):
            part.pieces.clear()
        self.write(part, arguments)
        extra = {k: v for k, v in fragment.items() if k not in ("index", "id", "type", "function")}
        if extra := {key: value for key, value in extra.items() if value}:
            part.vendor = (part.vendor or {}) | extra

    def _continued(self, index: Any, wire_id: str | None, name: str, arguments: str) -> Part | None:
        """The call that a fragment belongs to. Indexes may be absent, or 0 for every call."""
        part = self._by_index.get(index)
        if part is None:
            return self._calls[-1] if self._calls and not (name or wire_id) else None
        if wire_id and part.wire_id and wire_id != part.wire_id:
            known = next((call for call in self._calls if call.wire_id == wire_id), None)
            return known or (None if name else part)
        if not (name and part.name):
            return part
        if name != part.name:  # another call, unless it is the rest of a name
            return None if part.pieces or arguments else part
        if not arguments.lstrip().startswith("{") or (wire_id and arguments == part.text):
            return part
        return part if part.text.strip() in ("", "{}") or is_unfinished(part.text) else None


def _replaces(arguments: str, part: Part) -> bool:
    """Some servers open with a placeholder `{}`, and some close by repeating the whole."""
    return bool(part.pieces) and part.text in ("{}", arguments) and not is_unfinished(part.text)


def _usage(usage: Json) -> Usage:
    prompt = number_at(usage, "prompt_tokens")
    output = number_at(usage, "completion_tokens")
    read = number_at(usage, "prompt_tokens_details", "cached_tokens")
    read = read or number_at(usage, "prompt_cache_hit_tokens") or number_at(usage, "cached_tokens")
    written = number_at(usage, "prompt_tokens_details", "cache_write_tokens")
    # xAI and Gemini leave reasoning out of the completion, but not out of the total.
    output = max(output, number_at(usage, "total_tokens") - prompt) if prompt else output
    cost = usage.get("cost")
    cost = float(cost) if isinstance(cost, int | float) else None
    return Usage(max(0, prompt - read - written), output, read, written, cost)
