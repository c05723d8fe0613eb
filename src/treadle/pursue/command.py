"""A goal that holds when a command exits with status 0."""

import asyncio
import contextlib
import os
import shlex
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.errors import ConfigError
from treadle.llm.text import clip, strip_controls
from treadle.pursue.goal import Done, Goal, Judgement, Retry
from treadle.runner import Result

FEEDBACK_CHARACTERS = 6000
KEPT_BYTES = 32_768  # at each end of the output
DRAIN_SECONDS = 1.0


class CommandGoal(Goal):
    """Runs a shell line or an argument list, unconfined, and feeds back both ends of its output."""

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
    ) -> None:
        self.command = command if isinstance(command, str) else shlex.join(command)
        if not self.command.strip():
            raise ConfigError("the check's command is empty, so it could never fail")
        self._cwd = cwd
        self._env = env
        self._timeout = timeout

    async def judge(self, result: Result[Any] | None = None) -> Judgement:
        transport, capture = await asyncio.get_running_loop().subprocess_shell(
            _Capture,
            self.command,
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.STDOUT,
            cwd=self._cwd,
            env=self._env,
            start_new_session=True,
        )
        try:
            await asyncio.wait([capture.exited], timeout=self._timeout)
            exit_code = transport.get_returncode()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
            try:  # bounded, because a process that left the group may still hold the pipe
                await asyncio.wait([capture.exited, capture.drained], timeout=DRAIN_SECONDS)
            finally:
                transport.close()
        return judge_exit(self.command, exit_code, capture.text, self._timeout)


def judge_exit(command: str, exit_code: int | None, output: str, timeout: float) -> Judgement:
    """The judgement on a command that has run. No `exit_code` means that it ran out of time."""
    shown = " ".join(command.split())
    if exit_code == 0:
        return Done(f"`{shown}` passed")
    failure = f"failed with exit status {exit_code}"
    if exit_code is None:
        failure = f"did not finish in {timeout:g} s"
    output = clip(strip_controls(output).strip(), FEEDBACK_CHARACTERS)
    return Retry(f"`{shown}` {failure}\n{output or '(no output)'}")


class _Capture(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited = loop.create_future()
        self.drained = loop.create_future()
        self._output = bytearray()

    @property
    def text(self) -> str:
        return self._output.decode(errors="replace")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._output += data
        del self._output[KEPT_BYTES:-KEPT_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)
