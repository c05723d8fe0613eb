"""The connection's life, on standard input and output."""

import asyncio
import contextlib
import os
import stat
import sys

import acp
from acp.connection import StreamDirection, StreamEvent

from treadle.acp.agent import Agent
from treadle.coder import Options
from treadle.errors import ConfigError
from treadle.signals import on_stop_signals

#: How long open requests get to be answered, once the editor has gone or a signal has come.
GRACE_SECONDS = 10
_READ_BYTES = 1 << 20


async def run_acp(options: Options) -> None:
    """Serve one editor until it closes our input. `options` are the sessions' defaults."""
    agent = Agent(options)
    source, writer = await _private_streams()
    # The SDK drops open requests at the end of its input, so it gets that end only after them.
    reader = asyncio.StreamReader(_READ_BYTES)
    traffic = _Traffic(agent)
    relay = asyncio.create_task(_relay(source, reader))
    _stop_on_signals(relay)
    writer.transport.set_write_buffer_limits(0)  # what counts as sent has left this process
    talk = asyncio.create_task(acp.run_agent(agent, writer, reader, observers=[traffic.observe]))  # type: ignore[arg-type]
    try:
        await asyncio.wait([relay, talk], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0)  # the last requests that were read reach their handlers
        agent.cancel_all()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(traffic.all_answered.wait(), GRACE_SECONDS)
    finally:
        relay.cancel()
        if not writer.is_closing():
            writer.transport.abort()  # an editor that has stopped reading must not hold us up
        reader.feed_eof()
        try:
            await talk
        finally:
            await agent.aclose()


class _Traffic:
    def __init__(self, agent: Agent) -> None:
        self.all_answered = asyncio.Event()
        self.all_answered.set()
        self._agent = agent
        self._open: set[str] = set()

    def observe(self, event: StreamEvent) -> None:
        message = event.message
        incoming = event.direction is StreamDirection.INCOMING
        if "id" not in message or incoming != ("method" in message):
            return  # neither the editor's request nor our response
        if incoming:
            self._open.add(repr(message["id"]))
            self.all_answered.clear()
            return
        self._open.discard(repr(message["id"]))
        if not self._open:
            self.all_answered.set()
        if session_id := (message.get("result") or {}).get("sessionId"):
            self._agent.announced(session_id)


async def _private_streams() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Whatever else writes to standard output, here or in a child, reaches standard error."""
    for stream in (sys.stdin, sys.stdout):
        mode = os.fstat(stream.fileno()).st_mode if stream else 0
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or (stream and stream.isatty())):
            raise ConfigError("an editor starts `treadle acp`: its input and output must be pipes")
    protocol = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with contextlib.redirect_stdout(protocol):
        return await acp.stdio_streams(_READ_BYTES)


async def _relay(source: asyncio.StreamReader, reader: asyncio.StreamReader) -> None:
    with contextlib.suppress(ConnectionError):
        while data := await source.read(_READ_BYTES):
            reader.feed_data(data)
    reader.feed_data(b"\n")  # ends a last line that had no end


def _stop_on_signals(relay: asyncio.Task[None]) -> None:
    """The first signal is like the end of input. A second does not wait."""
    main = asyncio.current_task()
    assert main is not None
    on_stop_signals(lambda: (main if relay.done() else relay).cancel())
