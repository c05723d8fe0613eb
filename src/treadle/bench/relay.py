"""Starting a trial's process, and answering its requests to the model."""

import asyncio
import socket
import sys
import tempfile
from collections.abc import Mapping
from typing import IO

import msgspec

from treadle.bench import wire
from treadle.bench.slots import Slot
from treadle.errors import TreadleError, describe_error
from treadle.llm import Event, Notice, Provider, ProviderError, Reply, Request, Usage

#: How long a process has to end its commands and go.
GRACE_SECONDS = 20
Outcome = wire.Worked | wire.Graded
#: Each trial starts two of these, and their imports make many objects and no garbage.
_START = "import gc; gc.disable(); from treadle.bench.child import main; main()"


class Meter:
    """Passes on every request of a trial, its subagents' and summaries' too, and counts them."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.usage = Usage()
        self.replies = 0
        self.peak_context = 0
        self.retrying = ""  # why the latest request is being sent again

    async def answer(self, ask: wire.Ask) -> wire.Answer:
        """The model's reply, its facts, or the error that it gave."""
        try:
            if ask.request is None:
                return wire.Answer(ask.id, info=await self.provider.info())
            return wire.Answer(ask.id, reply=await self._complete(ask.request))
        except Exception as error:
            kind = error.kind if isinstance(error, ProviderError) else None
            return wire.Answer(ask.id, error=describe_error(error), kind=kind)

    async def _complete(self, request: Request) -> Reply:
        reply = await self.provider.complete(request, self._hear)
        self.usage += reply.usage
        self.replies += 1
        self.peak_context = max(self.peak_context, reply.usage.total_tokens)
        self.retrying = ""
        return reply

    async def _hear(self, event: Event) -> None:
        if not isinstance(event, Notice):
            self.retrying = ""
        elif event.kind == "retry":
            self.retrying = event.text


async def run_child(
    order: wire.Order, slot: Slot, environment: Mapping[str, str], meter: Meter | None
) -> Outcome:
    """It returns or raises only when the process, and so every command of it, has ended."""
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as log:
        descriptors = (theirs.fileno(), slot.lock)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", _START, *map(str, descriptors)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C is for us, and we end it in good order
        )
        theirs.close()
        try:
            outcome = await _converse(order, ours, meter)
        finally:
            await _end(process)
        if outcome is None:
            raise TreadleError(f"the trial's process ended with {process.returncode}: {_tail(log)}")
    if isinstance(outcome, wire.Broke):
        raise TreadleError(outcome.error)
    return outcome


async def _converse(
    order: wire.Order, channel: socket.socket, meter: Meter | None
) -> Outcome | wire.Broke | None:
    reader, writer = await asyncio.open_connection(sock=channel)
    decoder = msgspec.json.Decoder(wire.Ask | wire.Withdraw | Outcome | wire.Broke)
    answering: dict[int, asyncio.Task[None]] = {}

    async def answer(ask: wire.Ask) -> None:
        wire.send(writer, await meter.answer(ask) if meter else wire.Answer(ask.id))

    try:
        wire.send(writer, order)
        while True:
            message = await wire.receive(reader, decoder)
            if isinstance(message, wire.Ask):
                answering[message.id] = asyncio.create_task(answer(message))
            elif isinstance(message, wire.Withdraw):
                answering[message.id].cancel()
            else:
                outcome: Outcome | wire.Broke | None = message
                return outcome
    finally:
        writer.transport.abort()
        for task in answering.values():
            task.cancel()
        await asyncio.gather(*answering.values(), return_exceptions=True)


async def _end(process: asyncio.subprocess.Process) -> None:
    try:
        await asyncio.wait_for(process.wait(), GRACE_SECONDS)
    except TimeoutError:
        pass
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


def _tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, 2) - 300))
    return " ".join(log.read().decode(errors="replace").split())
