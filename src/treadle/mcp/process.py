"""A stdio server's process: its lines in and out, its log, and its end."""

import asyncio
import os
from collections import deque
from typing import Self

from treadle.llm.text import strip_controls
from treadle.mcp.config import ServerConfig
from treadle.mcp.failures import MAX_MESSAGE_BYTES, TOO_LONG, ServerError
from treadle.supervision import supervised_argv

KEPT_LOG_BYTES = 4000

_CHUNK_BYTES = 2**16
_STOP_SECONDS = 5


class Process:
    def __init__(self, supervisor: asyncio.subprocess.Process, lifeline: int) -> None:
        assert supervisor.stdin and supervisor.stdout and supervisor.stderr
        self._supervisor = supervisor
        self._input = supervisor.stdin
        self._output = supervisor.stdout
        self._lifeline = open(lifeline, "wb")  # noqa: SIM115
        self._lines: deque[bytes] = deque()
        self._unfinished = bytearray()
        self._log = b""
        self._logging = asyncio.create_task(self._drain(supervisor.stderr))

    @classmethod
    async def start(cls, config: ServerConfig) -> Self:
        watched, held = os.pipe()
        try:
            started = await asyncio.create_subprocess_exec(
                *map(_encode, supervised_argv(watched, list(config.argv))),
                cwd=config.cwd,
                env={_encode(k): _encode(v) for k, v in config.environment.items()},
                start_new_session=True,
                pass_fds=[watched],
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
        except BaseException:
            os.close(held)
            raise
        finally:
            os.close(watched)
        return cls(started, held)

    @property
    def log(self) -> str:
        """The end of its standard error, with any output that was not the protocol."""
        return strip_controls(self._log.decode(errors="replace")).strip()

    def record(self, noise: bytes | bytearray) -> None:
        self._log = (self._log + noise)[-KEPT_LOG_BYTES:]

    async def send(self, line: bytes) -> None:
        self._input.write(line + b"\n")
        await self._input.drain()

    async def receive(self) -> bytes | None:
        """The next line, or None at the end."""
        while not self._lines:
            if not (chunk := await self._output.read(_CHUNK_BYTES)):
                self.record(self._unfinished)
                return None
            self._unfinished += chunk
            if len(self._unfinished) > MAX_MESSAGE_BYTES:
                raise ServerError(TOO_LONG)
            if b"\n" in chunk:
                *whole, self._unfinished = self._unfinished.split(b"\n")
                self._lines.extend(map(bytes, whole))
        await asyncio.sleep(0)  # a flood of lines must not hold the loop
        return self._lines.popleft()

    async def stop(self) -> int | None:
        """End it with all that it started, and return its exit status."""
        self._input.close()
        self._lifeline.close()
        ending = asyncio.create_task(self._end())
        await asyncio.wait([ending], timeout=_STOP_SECONDS)
        ending.cancel()
        return self._supervisor.returncode

    async def _end(self) -> None:
        while await self._output.read(_CHUNK_BYTES):
            pass
        await asyncio.wait([self._logging])  # a closing loop may have cancelled it
        await self._supervisor.wait()

    async def _drain(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(_CHUNK_BYTES):
            self.record(chunk)


def _encode(text: str) -> bytes:
    """Settings can hold characters that the locale cannot."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")
