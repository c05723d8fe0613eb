"""Downloading a model into Ollama."""

from collections.abc import AsyncIterator, Mapping

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm.config import ProviderConfig
from treadle.llm.endpoint import resolve
from treadle.llm.names import split_spec


class PullProgress(Struct, frozen=True):
    """How far a download has come."""

    status: str  # Ollama's words
    completed: int = 0  # bytes, over all the layers seen so far
    total: int = 0


async def pull(
    model: str, providers: Mapping[str, ProviderConfig] | None = None
) -> AsyncIterator[PullProgress]:
    """Download `ollama/NAME`. It ends once the model is usable, or raises `TreadleError`."""
    from contextlib import aclosing

    from treadle.llm.failures import broken, failed_midway
    from treadle.llm.wire import adapter_for
    from treadle.llm.wire.adapter import number_at

    endpoint = resolve(*split_spec(model, providers or {}), providers or {}, {})
    if endpoint.type != "ollama":
        raise ConfigError(f"only Ollama's models can be pulled, and {model} is not one")
    adapter = adapter_for(endpoint)
    url = endpoint.url("/api/pull")
    headers = adapter.headers(None, adapter.profile)
    layers: dict[str, tuple[int, int]] = {}
    status = ""
    async with aclosing(adapter.client.lines(url, headers, {"model": endpoint.model})) as lines:
        async for line in lines:
            if line.get("error"):
                raise failed_midway(endpoint, line["error"])
            if digest := line.get("digest"):
                layers[digest] = number_at(line, "completed"), number_at(line, "total")
            status = str(line.get("status", ""))
            yield PullProgress(status, *map(sum, zip(*layers.values(), strict=True)))
    if status != "success":
        raise broken(endpoint, "the download ended early; pull again to go on with it")
