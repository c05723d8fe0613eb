"""Embedders that call a server. Addresses, keys and proxies follow the rules of `connect`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from treadle.llm.endpoint import resolve
from treadle.llm.failures import LONGEST_WAIT, ServerError, refused, unreachable
from treadle.llm.http import Route, root_cause
from treadle.llm.http_reply import TransportError
from treadle.llm.messages import Json
from treadle.llm.provider import RETRYABLE
from treadle.llm.text import to_json
from treadle.retrieval.types import RetrievalError, Vector, check_count

RETRY_WAITS = (0.5, 1.0, 2.0, 4.0)  # seconds, unless the server names a wait
MAX_REPLY_BYTES = 256 * 2**20
T = TypeVar("T")


class PrefixingEmbedder(ABC):
    """Models such as E5 and Nomic want to be told whether a text is a query or a document."""

    def __init__(self, name: str, query_prefix: str, document_prefix: str) -> None:
        self.name = f"{name} after {document_prefix!r}" if document_prefix else name
        self._prefixes = {True: query_prefix, False: document_prefix}

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Sequence[Vector]:
        """A vector for each text, in order. `query` says that they are to search with."""
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts")
        prefixed = [self._prefixes[query] + text for text in texts]
        return await self._embed(prefixed, query) if prefixed else []

    @abstractmethod
    async def _embed(self, texts: Sequence[str], query: bool) -> Sequence[Vector]: ...


class OpenAIEmbedder(PrefixingEmbedder):
    """OpenAI's `/embeddings`, or with `base_url` any server like it, which gets only `api_key`."""

    def __init__(
        self,
        model: str = "text-embedding-3-small",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        dimensions: int | None = None,
        query_prefix: str = "",
        document_prefix: str = "",
    ) -> None:
        self._options: Json = {"encoding_format": "float"}
        name = f"openai/{model}"
        if dimensions is not None:
            check_count("dimensions", dimensions)
            self._options["dimensions"] = dimensions
            name += f" ({dimensions} dimensions)"
        super().__init__(name, query_prefix, document_prefix)
        provider = "chat" if base_url else "openai"
        self._server = _Server(provider, model, base_url, api_key, "/embeddings")

    async def _embed(self, texts: Sequence[str], query: bool) -> Sequence[Vector]:
        reply = await self._server.post({"input": texts, **self._options}, _OpenAIReply)
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]


class OllamaEmbedder(PrefixingEmbedder):
    """Ollama's `/api/embed`, at `base_url` or else `OLLAMA_HOST`."""

    def __init__(
        self,
        model: str = "nomic-embed-text",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        query_prefix: str = "",
        document_prefix: str = "",
    ) -> None:
        super().__init__(f"ollama/{model.removesuffix(':latest')}", query_prefix, document_prefix)
        self._server = _Server("ollama", model, base_url, api_key, "/api/embed")

    async def _embed(self, texts: Sequence[str], query: bool) -> Sequence[Vector]:
        return (await self._server.post({"input": texts}, _OllamaReply)).embeddings


class _OpenAIItem(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _OpenAIReply(msgspec.Struct):
    data: list[_OpenAIItem]


class _OllamaReply(msgspec.Struct):
    embeddings: list[list[float]]


class _Server:
    def __init__(
        self, provider: str, model: str, base_url: str | None, api_key: str | None, path: str
    ) -> None:
        self._endpoint = endpoint = resolve(provider, model, {}, {}, base_url, api_key)
        self._route = Route(endpoint.url(path))
        self._headers = {"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}

    async def post(self, body: Json, reply: type[T]) -> T:
        data = await self._post_with_retries(to_json({"model": self._endpoint.model, **body}))
        try:
            return msgspec.json.decode(data, type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{self._endpoint.address} did not answer with embeddings ({error})"
            raise RetrievalError(f"{message}: check base_url") from None

    async def _post_with_retries(self, content: bytes) -> bytes:
        retry = 0
        while True:
            try:
                return await self._post_once(content)
            except ServerError as error:
                passing = error.kind in RETRYABLE and (error.retry_after or 0) <= LONGEST_WAIT
                if not passing or retry in (error.retries, len(RETRY_WAITS)):
                    raise RetrievalError(str(error)) from error
                wait = RETRY_WAITS[retry] if error.retry_after is None else error.retry_after
            await asyncio.sleep(wait)
            retry += 1

    async def _post_once(self, content: bytes) -> bytes:
        endpoint = self._endpoint
        try:
            async with (
                asyncio.timeout(endpoint.stall_timeout),
                self._route.open(self._headers, content) as response,
            ):
                data = await response.read(MAX_REPLY_BYTES)
        except TimeoutError:
            raise unreachable(endpoint, "timed out") from None
        except TransportError as error:
            raise unreachable(endpoint, root_cause(error)) from None
        if not response.ok:
            raise refused(endpoint, response.status, data, response.headers)
        return data
