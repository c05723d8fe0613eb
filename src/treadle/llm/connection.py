"""One HTTP/1.1 connection, over asyncio."""

import asyncio
import re
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from typing import cast

from treadle.llm.http_reply import MAX_HEAD_BYTES, ReplyParser, TransportError

IDLE_SECONDS = 60.0
NEXT_ADDRESS_SECONDS = 0.25  # before a host's other addresses are tried too
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-zA-Z]+")


class Connection(asyncio.Protocol):
    """Unlike asyncio's streams, it hands over what arrived before a reset, such as a 413."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport
        self._unread: deque[bytes] = deque()
        self._changed = asyncio.Event()
        self._ended = False  # nothing more will arrive
        self._closed = False
        self._error: Exception | None = None
        self._idle_since = 0.0

    @classmethod
    async def to(cls, host: str, port: int, tls: ssl.SSLContext | None) -> "Connection":
        _, connection = await asyncio.get_running_loop().create_connection(
            cls, host, port, ssl=tls, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS
        )
        return connection

    async def tunnel(
        self, host: str, port: int, tls: ssl.SSLContext, headers: Mapping[str, str]
    ) -> None:
        """Have the proxy at the other end pass TLS through to `host`."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        head = await self.request("CONNECT", target, {"host": target, **headers})
        if not 200 <= head.status < 300:
            reason = head.reason.decode("ascii", "ignore")
            raise TransportError(f"the proxy answered {head.status} {reason}".rstrip())
        self._unread.clear()  # nothing sent in the clear may pass for the server's reply
        loop = asyncio.get_running_loop()
        secured = await loop.start_tls(self._transport, self, tls, server_hostname=host)
        self._transport = cast(asyncio.Transport, secured)

    async def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes = b""
    ) -> ReplyParser:
        """Returns at the head of the reply."""
        self._transport.write(_request_head(method, target, headers))
        self._transport.write(memoryview(body))  # a long history is not copied
        while (reply := ReplyParser(await self._next_head())).status < 200:
            if reply.status == 101:
                raise TransportError("the server did not answer the request")
        return reply

    async def body(self, reply: ReplyParser) -> AsyncGenerator[bytes]:
        """All that has arrived comes as one piece, so a reader that is behind catches up."""
        while not reply.complete:
            if not (data := await self._receive()):
                if reply.ends_with_connection:
                    return
                raise TransportError("the server hung up")
            try:
                reply.feed(data)
            except TransportError:
                if reply.body:
                    yield b"".join(reply.body)
                raise
            if reply.body:
                arrived = b"".join(reply.body)
                reply.body.clear()
                yield arrived

    def rest(self, reply: ReplyParser) -> bool:
        """Make ready for another request. False if this reply's end does not allow that."""
        self._idle_since = time.monotonic()
        return reply.reusable and not self._ended

    @property
    def is_stale(self) -> bool:
        expired = time.monotonic() - self._idle_since > IDLE_SECONDS
        return expired or self._ended or bool(self._unread)

    def close(self) -> None:
        if not self._closed:
            self._transport.abort()

    async def _next_head(self) -> bytes:
        data = b""
        while not (end := _END_OF_HEAD.search(data, 0, MAX_HEAD_BYTES)):
            if not b"HTTP/".startswith(data[:5]):
                raise TransportError("it is not HTTP")
            if len(data) >= MAX_HEAD_BYTES:
                raise TransportError("its headers are too long")
            if not (more := await self._receive()):
                raise TransportError("the server hung up")
            data = (data + more).lstrip(b"\r\n")
        if rest := data[end.end() :]:
            self._unread.appendleft(rest)
        return data[: end.end()]

    async def _receive(self) -> bytes:
        """Empty at the end."""
        while not self._unread:
            if self._error:
                raise TransportError(str(self._error)) from self._error
            if self._ended:
                return b""
            self._changed.clear()
            self._transport.resume_reading()
            await self._changed.wait()
        return self._unread.popleft()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._unread:  # the reader is behind, so the server must wait
            self._transport.pause_reading()
        self._unread.append(data)
        self._changed.set()

    def eof_received(self) -> None:
        self._ended = True
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._error = None if self._ended else exc
        self._ended = self._closed = True
        self._changed.set()


def _request_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    """Raises `TransportError`, which quotes nothing, since a header may hold a key."""
    valid = target.isascii() and target.isprintable() and " " not in target
    valid = valid and all(map(_HEADER_NAME.fullmatch, headers))
    if not (valid and "".join(headers.values()).replace("\t", " ").isprintable()):
        raise TransportError("the URL or a header holds a character that HTTP bans")
    lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
    return "".join([f"{method} {target} HTTP/1.1\r\n", *lines, "\r\n"]).encode()
