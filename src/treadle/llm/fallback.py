"""A chain of models, of which the first that works answers."""

from collections.abc import Iterable
from time import monotonic

from treadle.errors import ConfigError
from treadle.llm.events import Emit, Notice
from treadle.llm.provider import RETRYABLE, ModelInfo, Provider, ProviderError, Reply, Request

SHORT_COOLDOWN = 60.0  # seconds, after a failure that tends to pass
LONG_COOLDOWN = 600.0


class Fallback:
    """A model that fails rests for a while, so that later requests do not wait for it again.

    An overflow or a rejected request is the request's fault, and is raised as it is.
    """

    def __init__(self, providers: Iterable[Provider]) -> None:
        self._providers = list(providers)
        if not self._providers:
            raise ConfigError("a fallback chain needs at least one model")
        self._rests_until = [0.0] * len(self._providers)

    @property
    def name(self) -> str:
        """Of the first model. `Message.origin` tells which one wrote a reply."""
        return self._providers[0].name

    async def info(self) -> ModelInfo:
        """Of the model that is next to answer."""
        return await self._providers[self._order()[0]].info()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """The first working model's reply. Raises the last error if all of them fail."""
        order = self._order()
        while True:
            index = order.pop(0)
            try:
                reply = await self._providers[index].complete(request, emit)
            except ProviderError as error:
                if (rest := _rest_after(error)) is None:
                    raise
                self._rests_until[index] = monotonic() + rest
                if not order:
                    raise
                text = f"{error}. Falling back to {self._providers[order[0]].name}"
                await emit(Notice(text, kind="retry"))
            else:
                self._rests_until[index] = 0.0
                return reply

    def _order(self) -> list[int]:
        """Resting models go last: a poor chance is better than none."""
        now = monotonic()
        return sorted(range(len(self._providers)), key=lambda i: self._rests_until[i] > now)


def _rest_after(error: ProviderError) -> float | None:
    if error.kind in RETRYABLE:
        return max(SHORT_COOLDOWN, min(error.retry_after or 0, LONG_COOLDOWN))
    if error.kind in ("auth", "quota", "stall") or error.status == 404:
        return LONG_COOLDOWN
    return None
