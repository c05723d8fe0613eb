"""JSON-RPC with a server process, over its standard input and output."""

import asyncio
import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from treadle.llm import Json
from treadle.llm.text import strip_controls, to_json
from treadle.supervision import supervised_argv
from treadle.tools import ToolError

MAX_MESSAGE_BYTES = 64 * 2**20
_KEPT_ERROR_BYTES = 2000
_STOP_SECONDS = 5
_NO_SUCH_METHOD = -32601
_TRY_AGAIN = (-32800, -32801, -32802)  # cancelled, or the content changed meanwhile

#: Takes a method and its parameters, and returns the result. Raises `KeyError` if it is unknown.
Handler = Callable[[str, Any], Any]


class ServerError(ToolError):
    """The server failed, or did not do what was asked."""


class Connection:
    """One server process. Closing the `lifeline` pipe makes its supervisor end it."""

    def __init__(
        self, name: str, process: asyncio.subprocess.Process, lifeline: int, handle: Handler
    ) -> None:
        self.failure = ""  # why it has ended
        self._name = name
        self._process = process
        self._handle = handle
        self._lifeline = open(lifeline, "wb")  # noqa: SIM115
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json | None]] = {}
        self._errors = b""
        self.ended = asyncio.create_task(self._serve())

    @classmethod
    async def open(
        cls, name: str, argv: list[str], cwd: Path, environment: dict[str, str], handle: Handler
    ) -> Self:
        """Start a server. `handle` answers its requests and notifications."""
        theirs, ours = os.pipe()
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *supervised_argv(theirs, argv),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=cwd,
                env=environment,
                pass_fds=[theirs],
                start_new_session=True,
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return cls(name, process, ours, handle)

    async def request(self, method: str, params: Any) -> Any:
        """The caller sets the time limit."""
        while True:
            reply = await self._exchange(method, params)
            if not (error := reply.get("error")):
                return reply.get("result")
            if error.get("code") == _NO_SUCH_METHOD:
                raise ServerError(f"{self._name} does not offer {method}. Use grep.")
            if error.get("code") not in _TRY_AGAIN:
                raise ServerError(f"{self._name} refused: {str(error.get('message'))[:300]}")
            await asyncio.sleep(0.1)

    def notify(self, method: str, params: Any) -> None:
        """Send a message that has no reply."""
        self._send({"method": method, "params": params})

    async def aclose(self) -> None:
        """Stop the server."""
        self._end("was stopped")
        await asyncio.wait([self.ended], timeout=_STOP_SECONDS)

    async def _exchange(self, method: str, params: Any) -> Json:
        number = next(self._ids)
        pending: asyncio.Future[Json | None] = asyncio.get_running_loop().create_future()
        self._waiting[number] = pending
        self._send({"id": number, "method": method, "params": params})
        try:
            reply = None if self.failure else await pending
        except asyncio.CancelledError:
            self.notify("$/cancelRequest", {"id": number})
            raise
        finally:
            del self._waiting[number]
        if reply is None:
            raise ServerError(f"{self._name} {self.failure}")
        return reply

    def _send(self, message: Json) -> None:
        pipe = self._process.stdin
        if self.failure or pipe is None or pipe.is_closing():
            return
        body = to_json({"jsonrpc": "2.0", **message})
        pipe.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        if pipe.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES:
            self._end("stopped reading its input")

    def _end(self, failure: str) -> None:
        self.failure = self.failure or failure
        self._hang_up()
        for pending in self._waiting.values():
            if not pending.done():
                pending.set_result(None)

    def _hang_up(self) -> None:
        """The supervisor then sends TERM, which some servers heed only after their input ends."""
        assert self._process.stdin
        self._process.stdin.close()
        self._lifeline.close()

    async def _serve(self) -> None:
        process = self._process
        assert process.stdout and process.stderr
        listening = asyncio.create_task(self._keep_errors(process.stderr))
        try:
            while True:
                self._receive(await _read_message(process.stdout))
        except asyncio.IncompleteReadError:
            await asyncio.wait([listening], timeout=1)  # its last words, and its own exit
        except (asyncio.LimitOverrunError, ValueError, LookupError, TypeError, AttributeError):
            self._end("sent something that is not the language server protocol")
        finally:
            self._hang_up()
        while await process.stdout.read(2**16):
            pass
        await listening
        status = await process.wait()
        last_words = " ".join(strip_controls(self._errors.decode(errors="replace")).split())[-300:]
        self._end(f"exited with status {status}{': ' if last_words else ''}{last_words}")

    async def _keep_errors(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(2**16):
            self._errors = (self._errors + chunk)[-_KEPT_ERROR_BYTES:]

    def _receive(self, message: Json) -> None:
        if "method" not in message:
            pending = self._waiting.get(message.get("id", 0))
            if pending and not pending.done():
                pending.set_result(message)
            return
        reply: Json = {"error": {"code": _NO_SUCH_METHOD, "message": "not supported"}}
        with contextlib.suppress(KeyError):
            reply = {"result": self._handle(message["method"], message.get("params"))}
        if "id" in message:
            self._send({"id": message["id"], **reply})


async def _read_message(stream: asyncio.StreamReader) -> Json:
    """Stray output before a header, such as a wrapper script's greeting, is passed over."""
    length = None
    while length is None:
        length = re.search(rb"(?i)content-length: *(\d+)", await stream.readuntil(b"\r\n\r\n"))
    if int(length[1]) > MAX_MESSAGE_BYTES:
        raise ValueError("too long")
    message: Json = json.loads((await stream.readexactly(int(length[1]))).decode(errors="replace"))
    return message
