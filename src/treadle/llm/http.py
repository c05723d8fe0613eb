"""HTTP for the adapters: routes, and kept-alive connections that nobody has to close.

A model request needs none of a full client's cookies, redirects or options, and importing one
would take a third of the time from start to first request.
"""

import asyncio
import functools
import os
import re
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from urllib.parse import SplitResult, unquote, urlsplit

from treadle import __version__
from treadle.errors import ConfigError
from treadle.llm.connection import Connection
from treadle.llm.endpoint import is_loopback
from treadle.llm.http_reply import ReplyParser, TransportError
from treadle.llm.names import variable

CONNECT_SECONDS = 10.0
INFLATED_PIECE_BYTES = 2**20  # so that a reader's own limit stops a body that unpacks to too much
MAX_IDLE_CONNECTIONS = 1024  # to one server

_Idle = dict[tuple[object, ...], list[Connection]]
_idle_by_loop: dict[asyncio.AbstractEventLoop, tuple[_Idle, AsyncGenerator[None]]] = {}


class ConnectError(TransportError):
    """The request was not sent."""

    proxy: str | None = None  # the proxy and its variable, if the fault was the proxy's


class EncodingError(TransportError):
    """The body is compressed in a way that cannot be read."""


class Response:
    """A reply whose body is still to be read."""

    def __init__(self, head: ReplyParser, chunks: AsyncIterable[bytes]) -> None:
        self._head = head
        self.status = head.status
        self.ok = 200 <= self.status < 300
        encoding = head.headers.get(b"content-encoding", b"")
        # Some gateways compress, though the request asks them not to.
        self.chunks = (
            chunks if encoding.lower() in (b"", b"identity") else _inflated(chunks, encoding)
        )

    @property
    def has_arrived(self) -> bool:
        """Whether all of the body is here, so that reading on will not wait."""
        return self._head.complete

    @property
    def headers(self) -> dict[str, str]:
        """By their names in lower case."""
        return {k.decode("latin-1"): v.decode("latin-1") for k, v in self._head.headers.items()}

    async def read(self, limit: int) -> bytes:
        """The body, or its first `limit` bytes."""
        body = bytearray()
        async for chunk in self.chunks:
            body += chunk
            if len(body) > limit:
                break
        return bytes(body[:limit])


async def _inflated(chunks: AsyncIterable[bytes], encoding: bytes) -> AsyncIterator[bytes]:
    import zlib

    name = encoding.decode("latin-1").lower()
    if name not in ("gzip", "x-gzip", "deflate"):
        raise EncodingError(f"it is compressed with {name}, which was not asked for")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes either header
    try:
        async for chunk in chunks:
            while piece := inflater.decompress(chunk, INFLATED_PIECE_BYTES):
                yield piece
                if inflater.eof:  # each event may be a gzip member of its own
                    chunk = inflater.unused_data
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                else:
                    chunk = inflater.unconsumed_tail
    except zlib.error:
        raise EncodingError(f"it is labelled {name}, but is not valid {name}") from None


class Route:
    """A URL, with the proxy and the certificates that the environment names for it."""

    def __init__(self, url: str) -> None:
        self._url = parts = urlsplit(url)
        self._proxy = proxy_for(parts)
        self._server = (parts.scheme, parts.netloc, self._proxy, _authorities())
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._headers = {
            "host": parts.netloc.rpartition("@")[2],
            "user-agent": f"treadle/{__version__}",
            "accept-encoding": "identity",
            **_login("authorization", parts),
        }
        if self._proxy and parts.scheme == "http":
            self._target = f"http://{self._headers['host']}{self._target}"
            self._headers |= _login("proxy-authorization", self._proxy)

    @property
    def proxy_name(self) -> str | None:
        """The proxy in use and its variable, without its password."""
        address = self._proxy and self._proxy.netloc.rpartition("@")[2]
        return f"the proxy {address} of {_proxy_variable(self._url)}" if address else None

    @asynccontextmanager
    async def open(
        self, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[Response]:
        """POST `body`, or GET. The connection is kept if the reply is read to its end."""
        sent = {**self._headers, **headers}
        if body is not None:
            sent = {"content-type": "application/json", **sent, "content-length": str(len(body))}
        idle = (await _idle_connections()).setdefault(self._server, [])
        connection, head = await self._send(sent, body, idle)
        try:
            async with aclosing(connection.body(head)) as chunks:
                yield Response(head, chunks)
        finally:
            # After a refusal, the server may not have read the whole request.
            if head.status < 300 and connection.rest(head) and len(idle) < MAX_IDLE_CONNECTIONS:
                idle.append(connection)
            else:
                connection.close()

    async def _send(
        self, headers: Mapping[str, str], body: bytes | None, idle: list[Connection]
    ) -> tuple[Connection, ReplyParser]:
        async def over(connection: Connection) -> tuple[Connection, ReplyParser]:
            method = "GET" if body is None else "POST"
            try:
                head = await connection.request(method, self._target, headers, body or b"")
            except BaseException:
                connection.close()
                raise
            return connection, head

        while idle and idle[-1].is_stale:
            idle.pop().close()
        if idle:
            with suppress(TransportError):  # the server closed it just now, which is no news
                return await over(idle.pop())
        return await over(await self._connect())

    async def _connect(self) -> Connection:
        first = self._proxy or self._url
        tls = _tls(*_authorities()) if "https" in (first.scheme, self._url.scheme) else None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                secure = tls if first.scheme == "https" else None
                connection = await Connection.to(*_address(first), secure)
                if tls and self._proxy and self._url.scheme == "https":
                    login = _login("proxy-authorization", self._proxy)
                    try:
                        await connection.tunnel(*_address(self._url), tls, login)
                    except BaseException:
                        connection.close()
                        raise
        except (OSError, ValueError, TransportError) as error:  # a host or port may be malformed
            failure = ConnectError(root_cause(error))
            # A certificate is the server's, unless the proxy itself is reached over TLS.
            if self._proxy and not isinstance(error, ssl.SSLCertVerificationError):
                failure.proxy = self.proxy_name
            raise failure from None
        return connection


def root_cause(error: BaseException) -> str:
    """Why the transport failed, in the system's words where it has any."""
    cause: BaseException | None = error
    words = "timed out" if isinstance(error, TimeoutError) else str(error)
    # asyncio joins the failures of a host's addresses into one text.
    if joined := re.match(r"Multiple exceptions: .*\[Errno (\d+)\]", words):
        return os.strerror(int(joined[1])).lower()
    while cause is not None:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno).lower()
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        else:
            cause = cause.__cause__ or cause.__context__
    return words or "connection lost"


async def _idle_connections() -> _Idle:
    loop = asyncio.get_running_loop()
    if loop not in _idle_by_loop:
        for other in list(_idle_by_loop):
            if other.is_closed():
                _idle_by_loop.pop(other, None)
        idle: _Idle = {}
        closer = _close_with_loop(loop, idle)
        _idle_by_loop[loop] = idle, closer
        await anext(closer)
    return _idle_by_loop[loop][0]


async def _close_with_loop(loop: asyncio.AbstractEventLoop, idle: _Idle) -> AsyncGenerator[None]:
    """A loop has no shutdown hook, but it closes its unfinished async generators as it ends."""
    try:
        yield
    finally:
        _idle_by_loop.pop(loop, None)
        for connections in idle.values():
            while connections:
                connections.pop().close()


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def _login(header: str, url: SplitResult) -> dict[str, str]:
    if not url.username:
        return {}
    from base64 import b64encode

    pair = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return {header: f"Basic {b64encode(pair.encode()).decode()}"}


def proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy that the environment names for `url`, if one applies."""
    if is_loopback(url.hostname or ""):
        return None
    name = _proxy_variable(url)
    if name is None or _exempt(url):
        return None
    address = str(variable(name))
    try:
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise ConfigError(f"{name} must be the URL of an http or https proxy")


def _proxy_variable(url: SplitResult) -> str | None:
    names = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next(filter(variable, names), None)


def _exempt(url: SplitResult) -> bool:
    """Whether NO_PROXY names the host, one of its domains or its network."""
    from ipaddress import ip_address, ip_network

    host, port = _address(url)
    listed = variable("no_proxy") or variable("NO_PROXY") or ""
    for entry in listed.lower().replace(",", " ").split():
        entry = entry.rpartition("://")[2].removesuffix("/").removesuffix(f":{port}").strip("[]")
        try:
            if ip_address(host) in ip_network(entry, strict=False):
                return True
        except ValueError:
            domain = entry.lstrip("*.")
            if entry == "*" or (domain and f".{host}".endswith(f".{domain}")):
                return True
    return False


def _authorities() -> tuple[str | None, str | None]:
    files = map(variable, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    return next(filter(None, files), None), variable("SSL_CERT_DIR")


@functools.cache
def _tls(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not (file or folder or (sys.platform == "linux" and ssl.get_default_verify_paths().cafile)):
        import truststore  # finds the system's authorities where OpenSSL does not

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise ConfigError(f"cannot load the certificates in {file or folder}: {error}") from error
