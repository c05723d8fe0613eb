"""Talking to one endpoint: streams that must keep moving, and small JSON requests."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec

from treadle.errors import ConfigError
from treadle.llm.credentials import Credential, credential_for
from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit
from treadle.llm.failures import ServerError, broken, failed_midway, refused, unreachable
from treadle.llm.http import ConnectError, EncodingError, Response, Route, root_cause
from treadle.llm.http_reply import TransportError
from treadle.llm.messages import Json
from treadle.llm.text import to_json
from treadle.llm.wire.draft import Draft, ReportedError
from treadle.llm.wire.framing import Lines, StreamError

KEEP_ALIVE_FACTOR = 3  # keep-alives alone hold a request for this many stall timeouts
DRAIN_SECONDS = 0.5  # for the end of the body after the last event, to keep the connection
FETCH_SECONDS = 10.0
PROXY_STATUSES = (407, 502, 504)
MAX_ERROR_BYTES = 64 * 2**10
MAX_FETCH_BYTES = 32 * 2**20
MAX_STREAM_BYTES = 512 * 2**20


class Client:
    """Sends authorized requests, and turns every failure into a `ProviderError`."""

    def __init__(self, endpoint: Endpoint, credential: Credential | None = None) -> None:
        self._endpoint = endpoint
        self._credential = credential or credential_for(endpoint)
        self._routes: dict[str, Route] = {}
        for name, value in endpoint.headers.items():
            token = name.isascii() and name.replace("-", "").replace("_", "").isalnum()
            if not (token and value.isprintable()):
                raise ConfigError(
                    f"{name!r}, among the headers of {endpoint.provider}, is not valid"
                )

    async def stream(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        frames: Lines,
        draft: Draft,
        emit: Emit,
        on_accept: Callable[[], None] | None = None,
    ) -> None:
        """Fill `draft` from the reply, which is whole unless this raises `ProviderError`."""
        endpoint = self._endpoint
        timeout = asyncio.timeout(None)
        watch = _Watch(timeout, endpoint.stall_timeout)
        try:
            async with timeout, self._open(url, headers, body) as reply:
                if on_accept:
                    on_accept()
                await self._read(reply, frames, draft, emit, watch)
        except TimeoutError:
            if not timeout.expired():
                raise
            if draft.stop is None and not draft.ended:
                message = f"{endpoint.name} sent nothing for {endpoint.stall_timeout:g} s"
                advice = "if it is just slow, raise its stall_timeout"
                raise ServerError("stall", f"{message}: {advice}", retries=1) from None
        except ConnectError as error:
            raise unreachable(endpoint, root_cause(error), error.proxy) from None
        except EncodingError as error:
            raise ServerError(
                "bad_request", f"cannot read {endpoint.name}'s reply: {error}"
            ) from None
        except (TransportError, StreamError) as error:
            if draft.stop is None and not draft.ended:
                raise broken(endpoint, root_cause(error)) from None
        except ReportedError as error:
            failure = failed_midway(endpoint, error.args[0])
            failure.final |= bool(draft.parts)  # the request itself was accepted
            raise failure from None
        finally:
            watch.stop()
        if draft.stop is None and not draft.ended:
            raise broken(endpoint, "the stream ended early")
        draft.flush()
        for event in draft.events:
            await emit(event)
        draft.events.clear()

    async def fetch(self, url: str, headers: Mapping[str, str], body: Json | None = None) -> Any:
        """GET, or POST `body`, and return the JSON. Raises `ProviderError`."""
        content = None if body is None else to_json(body)
        try:
            async with (
                asyncio.timeout(FETCH_SECONDS + self._credential.patience),
                self._open(url, headers, content) as reply,
            ):
                return msgspec.json.decode(await reply.read(MAX_FETCH_BYTES))
        except TimeoutError:
            message = f"{self._endpoint.address} did not answer in {FETCH_SECONDS:g} s"
            raise ServerError("stall", message) from None
        except TransportError as error:
            proxy = error.proxy if isinstance(error, ConnectError) else None
            raise unreachable(self._endpoint, root_cause(error), proxy) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._not_an_api() from None

    async def lines(self, url: str, headers: Mapping[str, str], body: Json) -> AsyncGenerator[Json]:
        """POST `body`, and yield each line of JSON. Raises `ProviderError`."""
        frames = Lines()
        seconds = self._endpoint.stall_timeout
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(seconds):
                    reply = await stack.enter_async_context(self._open(url, headers, to_json(body)))
                chunks = aiter(reply.chunks)
                while chunk := await asyncio.wait_for(anext(chunks, b""), seconds):
                    for line in frames.feed(chunk):
                        yield msgspec.json.decode(line, type=Json)
                for line in frames.close():
                    yield msgspec.json.decode(line, type=Json)
        except ConnectError as error:
            raise unreachable(self._endpoint, root_cause(error), error.proxy) from None
        except (TransportError, TimeoutError, StreamError, msgspec.DecodeError) as error:
            raise broken(self._endpoint, root_cause(error)) from None

    @asynccontextmanager
    async def _open(
        self, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[Response]:
        """A 2xx reply. Credentials that are refused are obtained afresh, once."""
        headers = {**headers, **self._endpoint.headers}
        for may_renew in (True, False):
            target, sent = await self._credential.authorize(url, headers, body)
            if target not in self._routes:
                self._routes[target] = Route(target)
            async with self._routes[target].open(sent, body) as reply:
                if reply.ok:
                    yield reply
                    return
                try:
                    complaint = await reply.read(MAX_ERROR_BYTES)
                except EncodingError as error:
                    complaint = f"its body is unreadable: {error}".encode()
            # With no tunnel, a proxy's own answers arrive as if they were the server's.
            proxy = self._routes[target].proxy_name if target.startswith("http:") else None
            if proxy and reply.status in PROXY_STATUSES:
                raise unreachable(self._endpoint, f"HTTP {reply.status}", proxy)
            failure = refused(self._endpoint, reply.status, complaint, reply.headers)
            if not (failure.kind == "auth" and self._credential.discard(sent) and may_renew):
                raise failure

    def _not_an_api(self) -> ServerError:
        message = f"{self._endpoint.address} does not answer like a model server: check base_url"
        return ServerError("bad_request", message)

    async def _read(
        self, reply: Response, frames: Lines, draft: Draft, emit: Emit, watch: "_Watch"
    ) -> None:
        events = draft.events
        size = 0
        try:
            async for chunk in reply.chunks:
                if draft.ended:
                    continue
                if (size := size + len(chunk)) > MAX_STREAM_BYTES:
                    raise StreamError(f"it passed {MAX_STREAM_BYTES >> 20} MB")
                progress = False
                watch.paused = True  # a slow listener is not a silent server
                for payload in frames.feed(chunk):
                    progress |= _take(draft, payload)
                    for event in events:
                        await emit(event)
                    events.clear()
                    if draft.ended:
                        break
                if draft.ended and not reply.has_arrived:
                    watch.expire_in(DRAIN_SECONDS)
                watch.heard(progress)
            for payload in () if draft.ended else frames.close():
                _take(draft, payload)
        except StreamError:
            if "html" in reply.headers.get("content-type", ""):
                raise self._not_an_api() from None
            raise


def _take(draft: Draft, payload: bytes) -> bool:
    try:
        return draft.take(payload)
    except (AttributeError, TypeError) as error:  # from the parts that are decoded untyped
        raise StreamError(f"an event has an unexpected shape: {error}") from error


class _Watch:
    """Expires a timeout after a silence. One timer serves a whole stream, not one each chunk."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float) -> None:
        self._timeout = timeout
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._last_byte = self._last_progress = self._loop.time()
        self._timer = self._loop.call_later(seconds, self._check)
        self.paused = False

    def heard(self, progress: bool) -> None:
        self.paused = False
        self._last_byte = self._loop.time()
        if progress:
            self._last_progress = self._last_byte

    def expire_in(self, seconds: float) -> None:
        self.stop()
        self._timeout.reschedule(self._loop.time() + seconds)

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        patience = KEEP_ALIVE_FACTOR * self._seconds
        due = min(self._last_byte + self._seconds, self._last_progress + patience)
        left = self._seconds if self.paused else due - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self.expire_in(0)
