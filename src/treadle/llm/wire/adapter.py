"""What all protocols share: a request from its history to its priced reply."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from treadle.llm.catalog import FREE, USUAL_SEARCH_PRICE, Listing, cost_of, look_up
from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit, Notice
from treadle.llm.failures import ServerError
from treadle.llm.history import Exchange, Rules
from treadle.llm.messages import File, Image, Json, Message, ToolSpec
from treadle.llm.names import default_id
from treadle.llm.profiles import USUAL_OUTPUT_TOKENS, Profile
from treadle.llm.provider import RETRYABLE, ModelInfo, ProviderError, Reply, Request
from treadle.llm.text import strip_controls, to_json
from treadle.llm.tokens import BYTES_PER_TOKEN, estimate_tokens
from treadle.llm.usage import Usage
from treadle.llm.wire.client import Client
from treadle.llm.wire.draft import Draft
from treadle.llm.wire.framing import Events, Lines
from treadle.llm.wire.monitor import Monitor
from treadle.llm.wire.support import supported, with_extra_body
from treadle.llm.wire.tool_list import ToolList
from treadle.llm.wire.transcript import Transcript, Transcripts

if TYPE_CHECKING:
    from treadle.llm.wire.recovery import Recovery

MAX_SEARCHES = 32  # that wait for their request's retry

LEAST_ROOM = 1024  # tokens of output that are asked for, however full the window is
SMALL_OUTPUT_TOKENS = 4096
ESTIMATE_MARGIN = 1.3  # a server may count this many tokens for each one that we estimate
#: A reply that stops at one of these, though no limit was sent, has met a host's own default.
HOST_DEFAULT_LIMITS = (512, 1024, 2048, 4096, 8192)
_WINDOW_FIELDS = (
    *("loaded_context_length", "max_model_len", "context_length", "context_window"),
    "max_context_length",
)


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
        self.profile = endpoint.profile  # amended by what the server turns out to refuse
        self.rules = Rules(origin=endpoint.name)
        # A cache mark finds a prefix only within 20 blocks, so the previous turn is marked too.
        self.recent_exchanges = 2 if self.profile.cache_marks else 1
        self._transcripts = Transcripts()
        self._tools: ToolList | None = None
        self._accepted: tuple[Request, Profile] | None = None  # the latest, without its messages
        self._searches: dict[str | None, Recovery] = {}  # by cache key
        self._allowance: int | None = None  # the account's tokens a minute, once it is known
        self._listing: Listing | None = None
        self._window: int | None = None
        self._asked_window = False

    # What a protocol supplies.

    def url(self) -> str:
        """Where a request for a reply goes."""
        raise NotImplementedError

    def headers(self, request: Request | None, profile: Profile) -> dict[str, str]:
        """Those of the protocol. The client adds the credentials."""
        if request is None or not (request.cache_key and profile.cache_headers):
            return {}
        return dict.fromkeys(profile.cache_headers, cache_id(request.cache_key))

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        """All but the history. Items that must precede it go under `history_field`.

        The request holds only what the profile supports, and its `settings` are never None.
        """
        raise NotImplementedError

    def encode_exchange(self, exchange: Exchange, profile: Profile, recent: bool) -> list[Json]:
        """The history's items for one exchange. A `recent` one may get a cache mark."""
        raise NotImplementedError

    def encode_tool(self, tool: ToolSpec, profile: Profile) -> Json:
        """May raise `UnusableSchemaError`."""
        raise NotImplementedError

    def new_draft(self) -> Draft:
        """A reader for one reply."""
        raise NotImplementedError

    async def model_ids(self) -> list[str]:
        """What the server offers. A cloud lists that only through its management API."""
        if self.endpoint.cloud:
            return [str(default_id(self.endpoint.provider))]
        return [str(entry["id"]) for entry in await self._listed_models()]

    async def ask_window(self) -> int | None:
        """The context window in force, according to the server."""
        models = await self._listed_models()
        entry = next((m for m in models if m["id"] == self.endpoint.model), None)
        entry = entry or (models[0] if len(models) == 1 else {})
        if entry.get("owned_by") == "llamacpp":
            settings = await self.fetch("/props", root=True)
            return number_at(settings, "default_generation_settings", "n_ctx")
        if self.profile.window_list:
            listed = objects_at(await self.fetch(self.profile.window_list, root=True), "data", "id")
            entry = next((m for m in listed if m["id"] == self.endpoint.model), {})
        return next(filter(None, (number_at(entry, name) for name in _WINDOW_FIELDS)), None)

    # The provider.

    async def info(self) -> ModelInfo:
        """The settings come first, then the profile, the catalogue, and the server itself."""
        endpoint = self.endpoint
        price = endpoint.stated.price or (FREE if endpoint.free else None)
        step = None
        if not (price and self._known_window()) and (listing := await self._listed()):
            step = None if price else listing.price_step
            price = price or listing.price()
        if not (self._known_window() or self._asked_window or endpoint.cloud):
            try:
                self._window = await self.ask_window()
                self._asked_window = True
            except ProviderError as error:
                self._asked_window = error.kind != "connection"  # it may yet be started
        window = min(filter(None, (self._known_window(), self._allowance)), default=None)
        return ModelInfo(window, endpoint.stated.max_output_tokens, price, step)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Answer, doing without any optional part of the request that the server rejects."""
        transcript = self._transcript_for(request)
        try:
            await self._check_attachments(request.messages, transcript)
            try:
                reply = await self._send(request, transcript, emit)
            except ServerError as error:
                # History is given up only if that turns out to help.
                reply, transcript = await self._recover(error, request, transcript, emit)
            self._accepted = replace(request, messages=()), transcript.profile
            transcript.monitor.server_errors = 0
            self._searches.pop(request.cache_key, None)
            return reply
        finally:
            self._transcripts.put(request.cache_key, transcript)

    async def stream(
        self, request: Request, profile: Profile, body: bytes, draft: Draft, emit: Emit
    ) -> None:
        """Send `body`, and fill `draft` from the reply."""
        headers = self.headers(request, profile)
        frames = self.framing()
        await self.client.stream(self.url(), headers, body, frames, draft, emit, self._load_prices)

    async def fetch(self, path: str, body: Json | None = None, *, root: bool = False) -> Any:
        """The JSON at `path` under the base URL. It is a POST if there is a `body`."""
        url = self.endpoint.url(path, root=root)
        return await self.client.fetch(url, self.headers(None, self.profile), body)

    async def _listed_models(self) -> list[Json]:
        listed = await self.fetch(self.models_path)
        return objects_at({"data": listed} if isinstance(listed, list) else listed, "data", "id")

    def _transcript_for(self, request: Request) -> Transcript:
        kept = self._transcripts.take(request.cache_key)
        if kept is None:
            return Transcript(self.rules, self.profile, Monitor(self.endpoint))
        if not kept.is_start_of(request.messages):
            kept.monitor.history_changed = True
            return Transcript(self.rules, self.profile, kept.monitor)
        if kept.profile is not self.profile and kept.profile != self.profile:
            return Transcript(kept.rules, self.profile, kept.monitor)
        return kept

    async def _check_attachments(self, messages: Sequence[Message], transcript: Transcript) -> None:
        """What the user is asking about now is sent or refused. Older files may become notes."""
        for block in messages[-1].blocks if messages else ():
            if isinstance(block, Image | File):
                from treadle.llm import attachments

                try:
                    await asyncio.to_thread(attachments.check, block, transcript.profile.files)
                except attachments.UnsendableError as error:
                    what = (isinstance(block, File) and block.name) or "an attachment"
                    message = f"{what} cannot be sent to {self.name}: {error}"
                    raise ProviderError("bad_request", message) from None

    async def _recover(
        self, error: ServerError, request: Request, transcript: Transcript, emit: Emit
    ) -> tuple[Reply, Transcript]:
        """Raises the last error if no form of the request is accepted."""
        from treadle.llm.wire.recovery import Recovery, may_recover

        monitor = transcript.monitor
        if error.status == 500 and not self.endpoint.hosted:
            monitor.server_errors += 1
        if not may_recover(error, request, monitor.server_errors):
            raise error
        recovery = self._searches.pop(request.cache_key, None)
        if recovery is None or not recovery.is_for(request, error):
            recovery = Recovery(
                request, transcript.profile, transcript.rules, self._fingerprint, self._accepted
            )
        try:
            return await self._search(recovery, error, request, monitor, emit)
        except ServerError as failure:
            if failure.kind in RETRYABLE:  # the retry goes on from here, and does not start over
                self._searches[request.cache_key] = recovery
                for key in list(self._searches)[:-MAX_SEARCHES]:
                    self._searches.pop(key, None)
            raise

    async def _search(
        self,
        recovery: "Recovery",
        error: ServerError,
        request: Request,
        monitor: Monitor,
        emit: Emit,
    ) -> tuple[Reply, Transcript]:
        from treadle.llm.wire.recovery import may_recover

        complaint = error
        while recovery.is_cut_short or await asyncio.to_thread(recovery.advance, error):
            recovery.is_cut_short = False
            if recovery.was_hinted:
                await emit(Notice(f"{error}. Trying again {recovery.change}", kind="retry"))
            trial = Transcript(recovery.rules, recovery.profile, monitor)
            try:
                reply = await self._send(request, trial, emit)
            except ServerError as another:
                if another.kind == "rate_limit" and not recovery.was_hinted:
                    raise error from None  # the search itself used up the allowance
                if not may_recover(another, request, monitor.server_errors):
                    recovery.is_cut_short = True
                    raise
                error = another
                continue
            self.profile = recovery.improve(self.profile)
            if not recovery.was_hinted:
                await emit(Notice(f"{complaint}. It worked {recovery.change}", kind="warning"))
            return reply, trial
        raise error

    def _fingerprint(self, request: Request, profile: Profile, rules: Rules) -> int:
        request, _ = supported(request, profile)
        transcript = Transcript(rules, profile, Monitor(self.endpoint))
        tools = self._tool_list(request.tools, profile)
        body, _ = self._encode(request, tools, transcript)
        return hash((body, *self.headers(request, profile).items()))

    async def _send(self, request: Request, transcript: Transcript, emit: Emit) -> Reply:
        profile = transcript.profile
        monitor = transcript.monitor
        request, left_out = supported(request, profile)
        tools = self._tool_list(request.tools, profile)
        monitor.start_request()
        draft, limit = await self._stream_within_limits(request, tools, transcript, emit)
        for name in left_out:
            await monitor.warn(name, f"{self.name} does not take {name}, so it is left out", emit)
        while tools.unusable:  # each is named once
            name, reason = tools.unusable.popitem()
            text = f"The tool {name} is not offered to {self.name}: {reason}"
            await emit(Notice(text, kind="warning"))
        blocks, stop = draft.finish()
        usage = replace(draft.usage, cost=await self._cost(draft))
        if self.endpoint.cloud and not self._known_window():
            text = (
                f"The window and price of {self.name} are unknown: in the `models` setting, give "
                "it a `base_model` or a `context_window`"
            )
            await monitor.warn("unknown model", text, emit)
        if stop == "output_tokens" and not limit and self._met_host_default(usage, profile):
            return await self._send_with_a_limit(request, transcript, usage, emit)
        estimate = estimate_tokens(request.system) + tools.tokens + transcript.tokens
        await monitor.check_length(usage, estimate, self.counts_whole_prompt, emit)
        await monitor.check_cache(request, profile, usage, emit)
        detail = draft.detail and " ".join(strip_controls(draft.detail).split())
        if stop == "output_tokens" and "max_output_tokens" not in profile.lacks:
            size = f"it was {limit:,} tokens, and " if limit else ""
            detail = f"{size}`max_output_tokens` for {self.name} sets it"
        message = Message("assistant", tuple(map(tools.restore, blocks)), self.name)
        return Reply(message, usage, stop, detail, tuple(draft.sources.values()), draft.searches)

    async def _stream_within_limits(
        self, request: Request, tools: ToolList, transcript: Transcript, emit: Emit
    ) -> tuple[Draft, int | None]:
        """Where the output limit counts against the window or an allowance, it gives way first."""
        ceiling = None
        body, limit = self._encode(request, tools, transcript)
        while True:
            draft = self.new_draft()
            try:
                await self.stream(request, transcript.profile, body, draft, emit)
            except ServerError as error:
                if error.token_limit and error.token_limit != self._allowance:
                    self._allowance = error.token_limit
                    text = (
                        f"This account may send {self.name} {error.token_limit:,} tokens a "
                        "minute, so that now serves as its window"
                    )
                    await emit(Notice(text, kind="warning"))
                blames_limit = error.mentions(r"max_(new_)?tokens|completion|output|requested")
                if error.kind not in ("overflow", "quota") or not (limit and blames_limit):
                    raise
                body, lower = self._encode(request, tools, transcript, ceiling)
                if lower == limit and not request.max_output_tokens:
                    ceiling = SMALL_OUTPUT_TOKENS
                    body, lower = self._encode(request, tools, transcript, ceiling)
                if lower is None or lower >= limit:
                    raise
                limit = lower
            else:
                return draft, limit

    def _met_host_default(self, usage: Usage, profile: Profile) -> bool:
        is_optional = "max_output_tokens" not in profile.lacks and not self.endpoint.free
        is_ours = profile.output_tokens or self.endpoint.config.extra_body
        return is_optional and not is_ours and usage.output_tokens in HOST_DEFAULT_LIMITS

    async def _send_with_a_limit(
        self, request: Request, transcript: Transcript, wasted: Usage, emit: Emit
    ) -> Reply:
        text = (
            f"{self.name} cut its reply at a default of {wasted.output_tokens:,} tokens. "
            f"Trying again with a limit of {USUAL_OUTPUT_TOKENS:,}"
        )
        await emit(Notice(text, kind="retry"))
        changes: Json = {"output_tokens": USUAL_OUTPUT_TOKENS, "limit_within_window": True}
        self.profile = replace(self.profile, **changes)
        transcript.profile = replace(transcript.profile, **changes)
        reply = await self._send(request, transcript, emit)
        return replace(reply, usage=reply.usage + Usage(cost=wasted.cost))

    def _encode(
        self, request: Request, tools: ToolList, transcript: Transcript, ceiling: int | None = None
    ) -> tuple[bytes, int | None]:
        """The body, and the output limit in it."""
        profile = transcript.profile
        pieces = transcript.encode(request.messages, self.encode_exchange, self.recent_exchanges)
        prompt = len(request.system) // BYTES_PER_TOKEN + tools.tokens + transcript.tokens
        limit = self._output_limit(request.max_output_tokens, profile, prompt, ceiling)
        body = self.body(replace(request, max_output_tokens=limit), tools.encoded, profile)
        if profile.cache_field and request.cache_key:
            body[profile.cache_field] = cache_id(request.cache_key)
        body = with_extra_body(body, self.endpoint.config.extra_body, request)
        # The history goes last, so that its encoded pieces can be spliced in.
        first = body[self.history_field] = body.pop(self.history_field, [])
        return b"".join([to_json(body)[:-2], b"," if first else b"", *pieces, b"]}"]), limit

    def _output_limit(
        self, asked: int | None, profile: Profile, prompt: int, ceiling: int | None
    ) -> int | None:
        stated = self.endpoint.stated.max_output_tokens
        limit = min(filter(None, (asked, stated)), default=profile.output_tokens)
        if limit is None or "max_output_tokens" in profile.lacks:
            return None
        window = self._known_window() if profile.limit_within_window else None
        if total := min(filter(None, (window, self._allowance)), default=None):
            # Compaction keeps a fifth of the window free, however far off the estimate is.
            room = max(total - int(prompt * ESTIMATE_MARGIN), total // 8, LEAST_ROOM)
            limit = min(limit, room)
        return min(filter(None, (limit, profile.output_ceiling, ceiling)))

    def _tool_list(self, specs: Sequence[ToolSpec], profile: Profile) -> ToolList:
        known = self._tools
        if known is None or known.profile != profile or known.specs != list(specs):
            known = self._tools = ToolList(specs, profile, self.encode_tool)
        return known

    def _known_window(self) -> int | None:
        stated = self.endpoint.stated.context_window or self.profile.context_window
        return stated or (self._listing and self._listing.context_window) or self._window

    def _load_prices(self) -> None:
        """Start on the slow catalogue while the server is busy with the reply."""
        endpoint = self.endpoint
        is_priced = self._listing or endpoint.stated.price or endpoint.free
        if endpoint.catalog and not is_priced:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, look_up, endpoint.catalog, endpoint.base_model)

    async def _listed(self) -> Listing | None:
        if self._listing is None and (catalog := self.endpoint.catalog):
            self._listing = await asyncio.to_thread(look_up, catalog, self.endpoint.base_model)
        return self._listing

    async def _cost(self, draft: Draft) -> float | None:
        usage = draft.usage
        price = self.endpoint.stated.price
        if price is None and (self.endpoint.free or usage.cost is not None):
            return usage.cost or 0.0
        if not usage.total_tokens:  # the server did not count
            return None
        search_price = USUAL_SEARCH_PRICE
        if price is None and (listing := await self._listed()):
            price = listing.price(usage.prompt_tokens)
            search_price = listing.search_price if draft.searches else 0.0
        return cost_of(usage, price) + draft.searches * search_price if price else None


def cache_id(key: str) -> str:
    """A conversation's key, fit for a header or a field of 64 characters."""
    key = key[-64:]
    return key if key.isascii() and key.isidentifier() else "".join(map(_header_safe, key))


def _header_safe(character: str) -> str:
    return character if "!" <= character <= "~" else "_"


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


def data_url(attachment: Image | File) -> str:
    """An attachment as a `data:` URL."""
    return f"data:{attachment.media_type};base64,{attachment.data}"
