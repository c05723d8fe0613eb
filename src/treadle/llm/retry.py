"""The one layer that sends a failed request again."""

import asyncio

from treadle.llm.events import Emit, Notice
from treadle.llm.failures import LONGEST_WAIT, ServerError
from treadle.llm.provider import RETRYABLE, ModelInfo, Provider, ProviderError, Reply, Request

MAX_RETRIES = 4
HOSTED_MAX_RETRIES = 6  # half a minute of backoff, which outlasts most overloads
FIRST_WAIT = 0.5  # seconds, doubling each time
LONGEST_BACKOFF = 16.0


class Retrying:
    """A provider that waits, and tries again, after a failure that may pass."""

    def __init__(self, provider: Provider, max_retries: int) -> None:
        self._provider = provider
        self._max_retries = max_retries

    @property
    def name(self) -> str:
        return self._provider.name

    async def info(self) -> ModelInfo:
        return await self._provider.info()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        retry = 0
        while True:
            try:
                return await self._provider.complete(request, emit)
            except ProviderError as error:
                retry += 1
                allowed = self._retries_for(error)
                wait = _backoff(retry) if error.retry_after is None else error.retry_after
                if retry > allowed or wait > LONGEST_WAIT:
                    raise
                text = f"{error}. Retry {retry} of {allowed} in {wait:.1f} s"
            await emit(Notice(text, kind="retry"))
            await asyncio.sleep(wait)

    def _retries_for(self, error: ProviderError) -> int:
        if isinstance(error, ServerError) and error.retries is not None:
            return min(error.retries, self._max_retries)
        return self._max_retries if error.kind in RETRYABLE else 0


def _backoff(retry: int) -> float:
    from random import uniform

    # Jitter keeps concurrent runs from all coming back at once.
    return min(FIRST_WAIT * 2.0 ** min(retry - 1, 16), LONGEST_BACKOFF) * uniform(0.75, 1)
