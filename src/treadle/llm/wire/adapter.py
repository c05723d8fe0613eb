"""What all protocols share: a request from its history to its priced reply."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Raw
from msgspec.structs import replace

from treadle.llm.catalog import FREE, Listing, cost_of, look_up
from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit, Notice
from treadle.llm.failures import ServerError
from treadle.llm.history import Exchange, Rules, wire_name
from treadle.llm.messages import Block, Image, Json, Message, ToolResult, ToolSpec, ToolUse
from treadle.llm.provider import Effort, ModelInfo, ProviderError, Reply, Request
from treadle.llm.schema import UnusableSchemaError, object_schema
from treadle.llm.text import to_json
from treadle.llm.tokens import BYTES_PER_TOKEN, estimate_tokens
from treadle.llm.usage import Usage
from treadle.llm.wire.client import Client
from treadle.llm.wire.draft import Draft
from treadle.llm.wire.framing import Events, Lines
from treadle.llm.wire.transcript import Transcript, Transcripts

TRUNCATION_FLOOR = 2000  # estimated tokens, below which a low count means little

_BAD_THINKING = (
    r"signature|bound to a different|encrypted.content|of type 'reasoning'|item with id"
    r"|thinking.{0,40} cannot be modified"
)
_BAD_IMAGE = r"image|vision|multi-?modal|inline_?data"
_BAD_EFFORT = r"effort|thinking|reasoning"
_MILDER: dict[Effort, Effort] = {"max": "xhigh", "xhigh": "high", "minimal": "low", "none": "low"}


class Adapter:
    """A subclass supplies the protocol. What it remembers is about the server, or is a cache."""

    history_field: ClassVar[str] = "messages"
    models_path: ClassVar[str] = "/models"
    framing: ClassVar[type[Lines]] = Events
    #: Whether the server's count of the prompt includes what it had cached.
    counts_whole_prompt: ClassVar[bool] = True

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        self.client = Client(endpoint)
        self.rules = Rules(origin=endpoint.name)
        self.recent_exchanges = 1
        self._transcripts = Transcripts()
        self._revision = 0  # counts what rejections have taught us about the server
        self._efforts: dict[Effort, Effort | None] = {}  # what to send in place of a refused level
        self._tools: tuple[list[ToolSpec], Raw | None, dict[str, str]] = ([], None, {})
        self._listing: Listing | None = None
        self._window: int | None = None
        self._asked_window = False

    # What a protocol supplies.

    def url(self) -> str:
        raise NotImplementedError

    async def headers(self, request: Request | None = None) -> dict[str, str]:
        return {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}

    def body(self, request: Request, tools: Raw | None) -> Json:
        """All but the history. Items that must precede it go under `history_field`."""
        raise NotImplementedError

    def encode_exchange(self, exchange: Exchange, recent: bool) -> list[Json]:
        raise NotImplementedError

    def encode_tool(self, name: str, description: str, schema: Json) -> Json:
        """May raise `UnusableSchemaError`."""
        raise NotImplementedError

    def new_draft(self) -> Draft:
        raise NotImplementedError

    def adjust_to(self, error: ServerError, request: Request) -> bool:
        """Learn from a rejection of some option. True if the next request will differ."""
        return False

    async def model_ids(self) -> list[str]:
        return [str(entry["id"]) for entry in await self._listed_models()]

    async def ask_window(self) -> int | None:
        """The context window in force, according to the server."""
        models = await self._listed_models()
        entry = next((m for m in models if m["id"] == self.endpoint.model), None)
        entry = entry or (models[0] if len(models) == 1 else {})
        if entry.get("owned_by") == "llamacpp":
            settings = await self.fetch("/props", root=True)
            return number_at(settings, "default_generation_settings", "n_ctx")
        if self.endpoint.provider == "lmstudio":
            listed = objects_at(await self.fetch("/api/v0/models", root=True), "data", "id")
            entry = next((m for m in listed if m["id"] == self.endpoint.model), {})
        names = ("loaded_context_length", "max_model_len", "context_length", "context_window")
        return next(filter(None, (number_at(entry, name) for name in names)), None)

    # The provider.

    async def info(self) -> ModelInfo:
        stated = self.endpoint.stated
        window = stated.context_window
        price = stated.price or (FREE if self.endpoint.free else None)
        if not (window and price) and (listing := await self._listed()):
            window = window or listing.context_window
            price = price or listing.price()
        if not window and not self._asked_window:
            try:
                self._window = await self.ask_window()
                self._asked_window = True
            except ProviderError as error:
                self._asked_window = error.kind != "connection"  # it may yet be started
        return ModelInfo(window or self._window, stated.max_output_tokens, price)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        transcript = self._transcripts.take(request.cache_key)
        if transcript is None or not transcript.is_start_of(request.messages):
            transcript = Transcript(self.rules, self._revision)
        kept = transcript
        try:
            while True:
                if transcript.revision != self._revision:
                    transcript = Transcript(transcript.rules, self._revision)
                try:
                    reply = await self._send(request, transcript, emit)
                except ServerError as error:
                    if error.kind != "bad_request" or error.retries or error.after_output:
                        raise
                    if transcript.revision != self._revision:
                        continue  # a concurrent request may have found the remedy already
                    rules = await self._remedy(error, request, transcript.rules, emit)
                    if rules is None:
                        raise
                    transcript = Transcript(rules, self._revision)
                else:
                    kept = transcript  # history is given up only if that turned out to help
                    return reply
        finally:
            self._transcripts.put(request.cache_key, kept)

    async def stream(self, request: Request, body: bytes, draft: Draft, emit: Emit) -> None:
        url = self.url()
        headers = await self.headers(request)
        await self.client.stream(url, headers, body, self.framing(), draft, emit, self._load_prices)

    async def fetch(self, path: str, body: Json | None = None, *, root: bool = False) -> Any:
        url = self.endpoint.url(path, root=root)
        return await self.client.fetch(url, await self.headers(), body)

    async def _listed_models(self) -> list[Json]:
        listed = await self.fetch(self.models_path)
        return objects_at({"data": listed} if isinstance(listed, list) else listed, "data", "id")

    async def _send(self, request: Request, transcript: Transcript, emit: Emit) -> Reply:
        request = replace(
            request,
            effort=self._effort(request.effort),
            max_output_tokens=self._output_limit(request.max_output_tokens),
        )
        tools, names = await self._encoded_tools(request.tools, emit)
        body = self._encode(request, tools, transcript)
        draft = self.new_draft()
        await self.stream(request, body, draft, emit)
        blocks, stop = draft.finish()
        if names:
            blocks = [_renamed(block, names) for block in blocks]
        fixed = estimate_tokens(request.system) + len(tools or b"") // BYTES_PER_TOKEN
        await self._warn_if_cut(draft.usage, fixed, transcript, emit)
        usage = replace(draft.usage, cost=await self._cost(draft.usage))
        return Reply(Message("assistant", tuple(blocks), self.name), usage, stop)

    def _encode(self, request: Request, tools: Raw | None, transcript: Transcript) -> bytes:
        body = _merged(self.body(request, tools), self.endpoint.config.extra_body)
        # The history goes last, so that its encoded pieces can be spliced in.
        first = body[self.history_field] = body.pop(self.history_field, [])
        pieces = transcript.encode(request.messages, self.encode_exchange, self.recent_exchanges)
        return b"".join([to_json(body)[:-2], b"," if first else b"", *pieces, b"]}"])

    async def _encoded_tools(
        self, specs: Sequence[ToolSpec], emit: Emit
    ) -> tuple[Raw | None, dict[str, str]]:
        """The tools' JSON, and the real names of those that go by another."""
        known, raw, names = self._tools
        if list(specs) == known:
            return raw, names
        encoded: dict[str, Json] = {}
        for spec in specs:
            try:
                name = wire_name(spec.name)
                schema = object_schema(spec.parameters)
                encoded.setdefault(name, self.encode_tool(name, spec.description, schema))
            except UnusableSchemaError as error:
                text = f"The tool {spec.name} is not offered to {self.name}: {error}"
                await emit(Notice(text, kind="warning"))
        raw = Raw(to_json(list(encoded.values()))) if encoded else None
        names = {wire_name(s.name): s.name for s in specs if wire_name(s.name) != s.name}
        self._tools = list(specs), raw, names
        return raw, names

    def _effort(self, effort: Effort | None) -> Effort | None:
        while effort in self._efforts:
            effort = self._efforts[effort]
        return effort

    def _output_limit(self, asked: int | None) -> int | None:
        return min(filter(None, (asked, self.endpoint.stated.max_output_tokens)), default=None)

    async def _remedy(
        self, error: ServerError, request: Request, rules: Rules, emit: Emit
    ) -> Rules | None:
        """The rules for another try, if the rejection names something that we can do without."""
        count = len(request.messages)
        effort = self._effort(request.effort)
        if error.status == 404 and not error.mentions("item with id|image"):
            return None
        if self.adjust_to(error, replace(request, effort=effort)):
            self._revision += 1
            return rules
        if error.mentions(_BAD_THINKING) and rules.thinking_from < count:
            change = "without its earlier reasoning"
            rules = replace(rules, thinking_from=count)
        elif error.mentions(_BAD_IMAGE) and _has_images(request.messages[rules.images_from :]):
            # Thinking is bound to the prefix that it followed, and the prefix changes here.
            change = "without images"
            rules = replace(rules, images_from=count, thinking_from=count)
        elif error.mentions(_BAD_EFFORT) and effort:
            about_level = re.search(rf"\b{effort}\b|disabled", error.said)
            milder = self._efforts[effort] = _MILDER.get(effort) if about_level else None
            self._revision += 1
            change = f"with effort {milder}" if milder else "with the model's default effort"
        else:
            return None
        await emit(Notice(f"{error}. Trying again {change}", kind="retry"))
        return rules

    async def _warn_if_cut(
        self, usage: Usage, fixed_tokens: int, transcript: Transcript, emit: Emit
    ) -> None:
        """Some servers drop the start of a prompt that does not fit, and answer all the same."""
        sent = fixed_tokens + transcript.tokens
        expected = sent if self.counts_whole_prompt else sent - transcript.tokens_answered
        transcript.tokens_answered = sent
        if transcript.warned or self.endpoint.hosted or expected < TRUNCATION_FLOOR:
            return
        if 0 < usage.prompt_tokens < 0.4 * expected:
            transcript.warned = True
            text = (
                f"{self.name} read {usage.prompt_tokens:,} tokens of about {sent:,}, so "
                "it may have cut the prompt: raise the server's context size, or set context_window"
            )
            await emit(Notice(text, kind="warning"))

    def _load_prices(self) -> None:
        """Start on the slow catalogue while the server is busy with the reply."""
        endpoint = self.endpoint
        if (
            endpoint.catalog
            and self._listing is None
            and not (endpoint.stated.price or endpoint.free)
        ):
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, look_up, endpoint.catalog, endpoint.model)

    async def _listed(self) -> Listing | None:
        if self._listing is None and (catalog := self.endpoint.catalog):
            self._listing = await asyncio.to_thread(look_up, catalog, self.endpoint.model)
        return self._listing

    async def _cost(self, usage: Usage) -> float | None:
        price = self.endpoint.stated.price
        if price is None and (self.endpoint.free or usage.cost is not None):
            return usage.cost or 0.0
        if not usage.total_tokens:  # the server did not count
            return None
        if price is None and (listing := await self._listed()):
            price = listing.price(usage.prompt_tokens)
        return cost_of(usage, price) if price else None


def objects_at(document: Any, key: str, required: str) -> list[Json]:
    """The entries of a list in a server's answer, whatever else the answer turns out to be."""
    entries = document.get(key) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict) and required in entry]


def number_at(document: Any, *path: str) -> int:
    """A count in a server's answer, or 0."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return int(document) if isinstance(document, int | float) and document > 0 else 0


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _has_images(messages: Sequence[Message]) -> bool:
    blocks = (block for message in messages for block in message.blocks)
    return any(isinstance(b, Image) or (isinstance(b, ToolResult) and b.images) for b in blocks)


def _renamed(block: Block, names: dict[str, str]) -> Block:
    if isinstance(block, ToolUse) and block.name in names:
        return replace(block, name=names[block.name])
    return block


def _merged(body: Json, extra: Json) -> Json:
    """Objects merge, `null` removes, and anything else replaces."""
    body = dict(body)
    for key, value in extra.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict) and isinstance(body.get(key), dict):
            body[key] = _merged(body[key], value)
        else:
            body[key] = value
    return body
