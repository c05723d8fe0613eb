"""Watching one conversation's requests for what the user should be warned of, once each."""

from time import time

from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit, Notice
from treadle.llm.profiles import Profile
from treadle.llm.provider import Request
from treadle.llm.usage import Usage

TRUNCATION_FLOOR = 2000  # estimated tokens, below which a low count means little
SMALLEST_CACHED = 5000  # tokens; some models cache no prompt under 4,096
MAX_MISSES = 3  # in a row; caches that need no marks are allowed to miss now and then


class Monitor:
    """Warns of a server that cuts the prompt, or that does not cache it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._warned: set[str] = set()
        self._estimate = 0  # of the previous request's prompt
        self._prompt_tokens = 0  # the same, as the server counted it
        self._opening: tuple[object, ...] = ()  # what preceded the messages in that request
        self._answered_at = 0.0
        self._idle = 0.0  # seconds between the previous reply and this request
        self._misses = 0
        #: Whether messages that were sent before have changed since the previous request.
        self.history_changed = False
        self.server_errors = 0  # HTTP 500s in a row

    def start_request(self) -> None:
        """Note that a request is being sent now."""
        self._idle = time() - self._answered_at

    async def warn(self, topic: str, text: str, emit: Emit) -> None:
        """Say `text`, unless this conversation has had a warning on `topic`."""
        if topic not in self._warned:
            self._warned.add(topic)
            await emit(Notice(text, kind="warning"))

    async def check_length(self, usage: Usage, estimate: int, counts_all: bool, emit: Emit) -> None:
        """Some servers drop the start of a prompt that does not fit, and answer all the same.

        `counts_all` says whether the server's count includes what it had cached.
        """
        expected = estimate if counts_all or self.history_changed else estimate - self._estimate
        self._estimate = estimate
        if self._endpoint.hosted or expected < TRUNCATION_FLOOR:
            return
        if 0 < usage.prompt_tokens < 0.4 * expected:
            text = (
                f"{self._endpoint.name} read {usage.prompt_tokens:,} tokens of about {estimate:,}, "
                "so it may have cut the prompt: raise the server's context size, or set "
                "context_window"
            )
            await self.warn("cut", text, emit)

    async def check_cache(
        self, request: Request, profile: Profile, usage: Usage, emit: Emit
    ) -> None:
        """A request that extends the one before should find most of it in the cache."""
        reusable = min(self._prompt_tokens, usage.prompt_tokens)
        opening = (request.system, request.tools, request.effort)
        if profile.cache_seconds and reusable >= SMALLEST_CACHED:
            missed = usage.cache_read_tokens < reusable / 2
            self._misses = self._misses + 1 if missed else 0
            if self._misses >= MAX_MISSES:
                share = usage.cache_read_tokens / usage.prompt_tokens
                cause = self._cause(profile, usage, opening)
                text = (
                    f"{self._endpoint.name} is not caching: {self._misses} requests in a row "
                    f"missed, and the last read {share:.0%} of {usage.prompt_tokens:,} tokens from "
                    f"the cache, so each round costs more than it should. {cause}"
                )
                await self.warn("cache", text, emit)
        self._prompt_tokens = usage.prompt_tokens
        self._opening = opening
        self._answered_at = time()
        self.history_changed = False

    def _cause(self, profile: Profile, usage: Usage, opening: tuple[object, ...]) -> str:
        endpoint = self._endpoint
        given = endpoint.profile
        parts = ("The system prompt changes", "The tools change", "The effort changes")
        for part, now, before in zip(parts, opening, self._opening, strict=True):
            if now != before:
                return f"{part} between requests."
        if self.history_changed:
            return "Earlier messages change between requests."
        if profile.cache_seconds and self._idle > profile.cache_seconds:
            minutes = profile.cache_seconds // 60
            return f"The requests are further apart than the {minutes} minutes that a cache lasts."
        if endpoint.config.cache_marks is False:
            return "`cache_marks` is off in its settings."
        if given.cache_marks and not profile.cache_marks:
            return "The server refused cache marks, without which this model caches nothing."
        if given.cache_field and not profile.cache_field:
            return (
                f"The server refused `{given.cache_field}`, which routes requests to their cache."
            )
        if usage.cache_write_tokens:
            return "Each request is written anew: a gateway may be alternating between accounts."
        if not endpoint.hosted:
            return "A gateway may be dropping cache marks or keys, or not reporting cached tokens."
        return "Treadle cannot tell why: `treadle doctor --live` tests the cache alone."
