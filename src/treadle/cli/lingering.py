"""`--keep-jobs`: ending the command, while Treadle stays behind for its jobs.

A job needs Treadle for its sandbox, its ports and its output, and ends when Treadle does. So the
process forks before it starts anything. The child does all the work, and the parent only stands in
for it: it passes signals on, and exits when the child gives it a status.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable

from treadle.coder import KeptJobs
from treadle.coder.shell import Job
from treadle.llm.text import strip_controls
from treadle.signals import on_stop_signals


class Lingering:
    """Making one forks, and returns only in the child. No thread or event loop may exist yet."""

    def __init__(self, *, needs_terminal: bool) -> None:
        self.kept = KeptJobs()
        self._released = False
        parents_end, self._channel = socket.socketpair()
        if child := os.fork():
            self._channel.close()
            _stand_in(child, parents_end, shares_terminal=needs_terminal)
        parents_end.close()
        if not needs_terminal:
            os.setsid()
        threading.Thread(target=self._stop_with_parent, daemon=True).start()

    async def run(self, work: Awaitable[int]) -> int:
        """Await a front end. If it leaves jobs, let the command end with its status, and wait."""
        try:
            status = await work
            if self.kept.running:
                self._release(status)
                main = asyncio.current_task()
                assert main is not None
                on_stop_signals(main.cancel)
                await self.kept.wait()
            return status
        finally:
            await self.kept.aclose()

    def _release(self, status: int) -> None:
        lines = [
            f"Left running: {job.description} (output in {job.log})"
            for job in self.kept.running
            if isinstance(job, Job)
        ]
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            print(strip_controls("\n".join(lines)), file=sys.stderr)
            print(f"To stop them: kill {os.getpid()}", file=sys.stderr, flush=True)
        # Whoever reads our output waits until every copy of it is closed.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        with contextlib.suppress(PermissionError):  # it has a session of its own already
            os.setsid()
        self._released = True
        self._channel.sendall(bytes([status]))

    def _stop_with_parent(self) -> None:
        """Killing the command, even with KILL, must still end the turn."""
        with contextlib.suppress(OSError):
            self._channel.recv(1)
        if not self._released:
            os.kill(os.getpid(), signal.SIGTERM)


def _stand_in(child: int, channel: socket.socket, *, shares_terminal: bool) -> None:
    def forward(number: int, frame: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            from_keyboard = shares_terminal and number == signal.SIGINT  # the child gets that too
            signal.signal(number, signal.SIG_IGN if from_keyboard else forward)
    if status := channel.recv(1):
        os._exit(status[0])
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)
