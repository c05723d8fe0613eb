"""HTTP to a remote server, with limits that the SDK's own client lacks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from treadle import __version__
from treadle.llm.endpoint import is_loopback
from treadle.mcp.config import ServerConfig
from treadle.mcp.failures import MAX_MESSAGE_BYTES, TOO_LONG, ServerError
from treadle.tools.threads import in_thread

_GOODBYE = httpx2.Timeout(2)


def http_client(url: str, **options: Any) -> httpx2.AsyncClient:
    """No proxy stands between us and this machine."""
    return httpx2.AsyncClient(trust_env=not is_loopback(urlsplit(url).hostname or ""), **options)


class Remote:
    def __init__(self, config: ServerConfig, auth: httpx2.Auth | None) -> None:
        self.status = 0  # of the latest POST; the SDK's errors do not carry it
        self._config = config
        self._auth = auth

    @asynccontextmanager
    async def transport(self, *, sse: bool) -> AsyncIterator[Any]:
        url = self._config.url
        limit = MAX_MESSAGE_BYTES
        client = await in_thread(self._client)  # loading certificates is slow
        if sse:
            factory: Any = lambda **_: client  # noqa: E731
            async with sse_client(url, httpx_client_factory=factory, max_sse_event_size=limit) as s:
                yield s
        else:
            async with (
                client,
                streamable_http_client(url, http_client=client, max_sse_event_size=limit) as s,
            ):
                yield s

    def _client(self) -> httpx2.AsyncClient:
        headers = httpx2.Headers({"User-Agent": f"treadle/{__version__}"})
        headers.update(self._config.headers)
        headers["Accept-Encoding"] = "identity"  # so that the size limit is on what we hold
        return http_client(
            self._config.url,
            headers=headers,
            auth=self._auth,
            timeout=httpx2.Timeout(30, read=None),  # each request has a deadline of its own
            event_hooks={"request": [self._before], "response": [self._after]},
        )

    async def _before(self, request: httpx2.Request) -> None:
        if request.method == "DELETE":
            request.extensions["timeout"] = _GOODBYE.as_dict()

    async def _after(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
        kind = response.headers.get("content-type", "").lower()
        if not (response.is_success and kind.startswith("text/event-stream")):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Limited(response.stream)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise ServerError(TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
