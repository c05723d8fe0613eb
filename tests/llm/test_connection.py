"""The transport against servers that write raw bytes, with and without TLS."""

import asyncio
import contextlib
import itertools
import random
import socket
import struct
import sys
from urllib.parse import urlsplit

import pytest

from treadle.llm.http import ConnectError, Route, root_cause
from treadle.llm.http_reply import TransportError

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


@contextlib.asynccontextmanager
async def serving(answer, tls=None):
    """`answer(reader, writer)` is called after the head of a connection's first request."""
    tasks = []

    async def handle(reader, writer):
        tasks.append(asyncio.current_task())
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                await reader.readuntil(b"\r\n\r\n")
                await answer(reader, writer)
        finally:
            writer.close()

    server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls)
    try:
        yield f"http{'s' if tls else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)


def saying(*pieces):
    async def answer(reader, writer):
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0)

    return answer


async def get(url, headers=None, body=None):
    async with Route(url).open(headers or {}, body) as reply:
        return reply.status, await reply.read(2**30)


@pytest.fixture(params=["plain", "tls"])
def tls(request, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority[0])
    return authority[1] if request.param == "tls" else None


@pytest.mark.parametrize(
    "raw",
    [
        HELLO,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + HELLO,
        CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: z\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 200\nContent-Length: 5\n\nhello",
        OK + b"X: one\r\n two\r\nY:\r\nZ: \xe9\x01\r\nContent-Length:5 \r\n\r\nhello",
        OK + b"Content-Length: 5\r\nContent-Length: 5\r\n\r\nhello",
        OK + b"Content-Length: 2\r\nTransfer-Encoding: Chunked\r\n\r\n5 \r\nhello\r\n0\r\n\r\n",
        HELLO + HELLO,
        HELLO + b"junk",
    ],
)
async def test_every_framing_is_read_however_it_is_split(raw, tls):
    chance = random.Random(raw)
    for _ in range(5):
        cuts = [0, *sorted(chance.sample(range(1, len(raw)), 6)), None]
        pieces = [raw[start:end] for start, end in itertools.pairwise(cuts)]
        async with serving(saying(*pieces), tls) as url:
            assert await get(url) == (200, b"hello")


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (b"", "hung up"),
        (HELLO[:20], "hung up"),
        (HELLO[:-1], "hung up"),
        (CHUNKED + b"2\r\nhe\r\n", "hung up"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", "not (valid )?HTTP"),
        (b"220 ready\r\n", "not HTTP"),
        (OK + b"Content-Length: 5\r\nContent-Length: 2\r\n\r\nhello", "not valid HTTP"),
        (OK + b"Transfer-Encoding: gzip\r\n\r\nhello", "encoding is gzip"),
        (CHUNKED + b"2\r\nhello\r\n0\r\n\r\n", "not valid HTTP"),
        (CHUNKED + b"0\r\nX: " + b"x" * 2**20, "too long"),
        (b"HTTP/1.1 101 Switching\r\n\r\n", "did not answer"),
        (OK + b"X: " + b"x" * 2**20, "too long"),
    ],
    ids=lambda value: str(value[-30:]),
)
async def test_a_broken_reply_never_passes_for_a_whole_one(raw, words, tls):
    async with serving(saying(raw), tls) as url:
        with pytest.raises(TransportError, match=words):
            await get(url)


async def test_a_refusal_is_heard_while_a_large_request_is_still_being_sent(tls):
    async def refuse(reader, writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig")
        await asyncio.Event().wait()

    async with serving(refuse, tls) as url:
        for _ in range(2):  # the half-used connection is not used again
            assert await get(url, body=b"x" * 2**24) == (413, b"big")


async def test_what_arrived_before_a_reset_is_handed_over():
    reset = asyncio.Event()

    async def answer(reader, writer):
        writer.write(CHUNKED)
        await reset.wait()
        writer.write(b"5\r\nhello\r\n")
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    async with serving(answer) as url, Route(url).open({}) as reply:
        reset.set()
        await asyncio.sleep(0.05)
        assert await anext(reply.chunks) == b"hello"
        with pytest.raises(TransportError) as raised:
            await anext(reply.chunks)
    assert root_cause(raised.value) == "connection reset by peer"


async def test_a_slow_reader_holds_the_server_back_and_loses_nothing(tls):
    sent = 0

    async def flood(reader, writer):
        nonlocal sent
        writer.write(OK + b"\r\n")
        while sent < 64:
            writer.write(b"x" * 2**20)
            await writer.drain()
            sent += 1

    async with serving(flood, tls) as url, Route(url).open({}) as reply:
        await asyncio.sleep(0.3)
        assert sent < 48  # the rest of the room is the kernel's
        assert sum([len(chunk) async for chunk in reply.chunks]) == 64 * 2**20


async def test_bytes_sent_to_an_idle_connection_are_not_taken_for_the_next_reply(tls):
    async def answer(reader, writer):
        writer.write(HELLO)
        await asyncio.sleep(0.01)
        writer.write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
        stray.set()
        await reader.read()

    stray = asyncio.Event()
    async with serving(answer, tls) as url:
        assert await get(url) == (200, b"hello")
        await stray.wait()
        await asyncio.sleep(0.05)
        assert await get(url) == (200, b"hello")


@pytest.mark.parametrize(
    "headers", [{"authorization": "secret\r\nx: y"}, {"x\n": "secret"}, {"x": "secret\0"}]
)
async def test_a_header_cannot_add_another_and_the_error_does_not_quote_it(headers):
    async with serving(saying(HELLO)) as url:
        with pytest.raises(TransportError, match="HTTP bans") as raised:
            await get(url, headers)
    assert "secret" not in str(raised.value)


async def test_a_host_with_two_addresses_is_reached_on_either(monkeypatch, dead_url):
    def resolve(host, port, *args, **kwargs):
        stream = (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "")
        return [(*stream, ("127.0.0.2", port)), (*stream, ("127.0.0.1", port))]

    async with serving(saying(HELLO)) as url:
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        assert await get(f"http://localhost:{urlsplit(url).port}") == (200, b"hello")
        with pytest.raises(ConnectError, match=r"^connection refused$"):
            await get(f"http://localhost:{urlsplit(dead_url).port}")


async def test_a_tunnel_checks_the_name_of_the_server_behind_it(tls, authority, monkeypatch):
    def relay_to(port):
        async def copy(reader, writer):
            while data := await reader.read(2**16):
                writer.write(data)

        async def relay(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(OK + b"\r\n")
            with contextlib.closing(far_writer):
                await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

        return relay

    async with (
        serving(saying(HELLO), authority[1]) as far,
        serving(relay_to(urlsplit(far).port), tls) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        assert await get("https://model.invalid") == (200, b"hello")
        if tls and sys.version_info < (3, 11, 8):
            return  # there asyncio loses the reason when TLS fails inside TLS
        with pytest.raises(ConnectError, match="mismatch"):
            await get("https://other.invalid")


async def test_a_proxys_refusal_is_named(monkeypatch):
    async with serving(saying(b"HTTP/1.1 407 Sign In\r\nContent-Length: 0\r\n\r\n")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        with pytest.raises(ConnectError, match="the proxy answered 407 Sign In"):
            await get("https://model.invalid")
