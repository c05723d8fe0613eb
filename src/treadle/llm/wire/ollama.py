"""Ollama's own API. Unlike its compatible one, it lets a request set the context window."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit, Notice
from treadle.llm.failures import ServerError
from treadle.llm.history import Exchange
from treadle.llm.messages import Attachment, Block, Image, Json, Text, Thinking, ToolSpec, ToolUse
from treadle.llm.names import variable
from treadle.llm.profiles import Profile
from treadle.llm.provider import ModelInfo, ProviderError, Reply, Request
from treadle.llm.schema import answer_schema
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import number_at, objects_at
from treadle.llm.wire.chat import TaggedAdapter, function_tool
from treadle.llm.wire.draft import Draft, ReportedError
from treadle.llm.wire.framing import Decoder, Lines
from treadle.llm.wire.support import NO_SETTINGS, sampling_fields
from treadle.llm.wire.think_tags import TaggedDraft

WINDOW = 32_768  # Ollama's own default is 4,096 on most machines, too little for an agent
USABLE_WINDOW = 8192
#: A message's images in a body: the base64 of the first bytes of a PNG, JPEG, GIF or WebP.
_IMAGES = rb'"images":\["(iVBOR|/9j/|R0lGOD|UklGR)'


class Ollama(TaggedAdapter):
    """The adapter for Ollama's /api/chat."""

    framing = Lines
    counts_whole_prompt = False

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._asked: int | None = None  # the window that requests ask for
        self._loaded: int | None = None  # the one that the server turned out to use
        self._read_back = False
        self._reads_images: bool | None = None

    def url(self) -> str:
        return self.endpoint.url("/api/chat")

    def new_draft(self) -> "OllamaDraft":
        return OllamaDraft(self.profile.opens_in_thought)

    async def model_ids(self) -> list[str]:
        return [str(m["name"]) for m in objects_at(await self.fetch("/api/tags"), "models", "name")]

    async def ask_window(self) -> int | None:
        """A usable window, within what the model was trained for."""
        shown = await self.fetch("/api/show", {"model": self.endpoint.model})
        shown = shown if isinstance(shown, dict) else {}
        facts = shown.get("model_info") or {}
        most = number_at(facts, f"{facts.get('general.architecture')}.context_length")
        most = most or max(
            (number_at(facts, k) for k in facts if k.endswith(".context_length")), default=0
        )
        if not self.endpoint.free:  # in the cloud, memory is not the user's concern
            return most or None
        modelfile = re.search(r"num_ctx\s+(\d+)", str(shown.get("parameters")))
        wishes = (modelfile[1] if modelfile else "", variable("OLLAMA_CONTEXT_LENGTH") or "")
        usable = (int(wish) for wish in wishes if wish.isdecimal() and int(wish) >= USABLE_WINDOW)
        wanted = next(usable, WINDOW)
        return min(wanted, most or wanted)

    async def info(self) -> ModelInfo:
        info = await super().info()
        self._asked = info.context_window or (WINDOW if self.endpoint.free else None)
        return replace(info, context_window=self._loaded or self._asked)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        await self.info()
        reply = await super().complete(request, emit)
        if not self._read_back and self.endpoint.free:
            self._read_back = True
            await self._read_window_back(emit)
        return reply

    async def stream(
        self, request: Request, profile: Profile, body: bytes, draft: Draft, emit: Emit
    ) -> None:
        """Ollama drops a text-only model's images without a word, so they are refused here."""
        if not self._reads_images and re.search(_IMAGES, body):
            if self._reads_images is None:
                self._reads_images = await self._has_vision()
            if not self._reads_images:
                message = f"{self.name} does not read images"
                raise ServerError("bad_request", message, status=415, said="no vision")
        await super().stream(request, profile, body, draft, emit)

    async def _has_vision(self) -> bool:
        """True unless the server says otherwise. Older ones list no capabilities."""
        try:
            shown = await self.fetch("/api/show", {"model": self.endpoint.model})
        except ProviderError:
            return True
        capabilities = shown.get("capabilities") if isinstance(shown, dict) else None
        return not isinstance(capabilities, list) or "vision" in capabilities

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        settings = request.settings or NO_SETTINGS
        limits = {"num_ctx": self._asked, "num_predict": request.max_output_tokens}
        body: Json = {"model": self.endpoint.model, "stream": True}
        body["options"] = {name: value for name, value in limits.items() if value}
        body["options"] |= sampling_fields(
            settings, temperature="temperature", top_p="top_p", seed="seed", stop="stop"
        )
        body |= {"truncate": False, "shift": False}  # an error, in place of a silent cut
        if request.effort:
            body["think"] = False if request.effort == "none" else request.effort
        if request.output_schema and (schema := answer_schema(request.output_schema)):
            body["format"] = schema
        if (offered := [*tools, *settings.hosted_tools]) and settings.tool_choice != "none":
            body["tools"] = offered
        if request.system.strip():
            body["messages"] = [{"role": "system", "content": request.system}]
        return body

    def encode_tool(self, tool: ToolSpec, profile: Profile) -> Json:
        return function_tool(tool)

    def encode_exchange(self, exchange: Exchange, profile: Profile, recent: bool) -> list[Json]:
        items = [_assistant(exchange.reply)] if exchange.reply else []
        prompt: list[Text | Attachment] = []
        for call, result in exchange.results:
            about = {"tool_name": call.name, "tool_call_id": call.id}
            items.append({"role": "tool", "content": result.output, **about})
            if result.images:  # most templates show only the user's images
                prompt += [Text(f"Images from the call to {call.name}:"), *result.images]
        if prompt := prompt + exchange.prompt:
            text = "\n\n".join(block.text for block in prompt if isinstance(block, Text))
            items.append({"role": "user", "content": text})
            if images := [block.data for block in prompt if isinstance(block, Image)]:
                items[-1]["images"] = images
        return items

    async def _read_window_back(self, emit: Emit) -> None:
        try:
            running = objects_at(await self.fetch("/api/ps"), "models", "name")
        except ProviderError:
            return  # the reply stands, and an oversized prompt is still refused
        names = (self.endpoint.model, f"{self.endpoint.model}:latest")
        loaded = next((number_at(m, "context_length") for m in running if m["name"] in names), 0)
        if self._asked and 0 < loaded < self._asked:
            self._loaded = loaded
            text = (
                f"{self.name} has a window of {loaded:,} tokens, not the {self._asked:,} asked for"
            )
            await emit(Notice(text, kind="warning"))


def _assistant(blocks: list[Block]) -> Json:
    item: Json = {"role": "assistant", "content": ""}
    for block in blocks:
        if isinstance(block, Text):
            item["content"] += block.text
        elif isinstance(block, Thinking):
            item["thinking"] = item.get("thinking", "") + block.text
        elif isinstance(block, ToolUse):
            call = {"id": block.id, "function": {"name": block.name, "arguments": block.input}}
            item.setdefault("tool_calls", []).append(call)
    return item


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Json] | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


_decode = Decoder(_Line)


class OllamaDraft(TaggedDraft):
    """Reads a reply in Ollama's lines."""

    def take(self, payload: bytes) -> bool:
        line = _decode(payload)
        if line.error:
            raise ReportedError(line.error)
        if message := line.message:
            if message.thinking:
                part = self.latest("thinking")
                part.vendor = part.vendor or {"field": "thinking"}
                self.write(part, message.thinking)
            if message.content:
                self.write_content(message.content)
            for call in message.tool_calls or ():
                function = call.get("function") or {}
                self.add_whole_call(
                    function.get("name") or "", function.get("arguments"), call.get("id")
                )
        if line.done:
            self.stop = "output_tokens" if line.done_reason == "length" else "end"
            self.usage = Usage(line.prompt_eval_count or 0, line.eval_count or 0, cost=None)
            self.ended = True
        return True
