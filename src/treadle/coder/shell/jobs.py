"""Commands that go on in the background."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from treadle.spawn import TaskState

if TYPE_CHECKING:
    from treadle.coder.sandbox.started import Started
    from treadle.coder.shell.invocation import Invocation
    from treadle.coder.shell.output import Capture

#: Nobody waits for a job, so one that floods is slowed rather than given a whole core.
BYTES_PER_SECOND = 16 << 20
_DESCRIPTION_LENGTH = 100
_QUIET_SECONDS = 0.3


class Job:
    """A background `Task`. It runs until the last process that its command started has ended."""

    kind: Literal["command"] = "command"

    def __init__(
        self,
        job_id: str,
        invocation: "Invocation",
        started: "Started",
        capture: "Capture",
        *,
        timeout: float | None,
        on_end: Callable[["Job"], None],
    ) -> None:
        self.id = job_id
        self.invocation = invocation  #: what was run, and for which agent
        line = " ".join(invocation.command[: _DESCRIPTION_LENGTH * 4].split())
        self.description = line[:_DESCRIPTION_LENGTH] + "..." * (len(line) > _DESCRIPTION_LENGTH)
        self.end_reported = False  #: the model has been told that it ended
        self._started = started
        self._process = started.process
        self._capture = capture
        self._stopped = False
        self._timed_out = False
        self._process.bytes_per_second = BYTES_PER_SECOND
        self._follower = asyncio.create_task(self._follow(timeout, on_end))

    @property
    def state(self) -> TaskState:
        """`running`, `completed`, `failed` or `cancelled`."""
        if not self._process.ended.is_set():
            return "running"
        if self._stopped:
            return "cancelled"
        return "completed" if self._process.exit_code == 0 and not self._timed_out else "failed"

    @property
    def summary(self) -> str:
        """Its id and state in words, such as "job-1 ended with exit code 2"."""
        if self.state in ("running", "cancelled"):
            return f"{self.id} {'is running' if self.state == 'running' else 'was stopped'}"
        if self._timed_out:
            return f"{self.id} timed out, and was stopped"
        code = self._process.exit_code
        return f"{self.id} {'was killed' if code is None else f'ended with exit code {code}'}"

    @property
    def addresses(self) -> list[str]:
        """The URLs at which the user reaches its servers."""
        return self._started.addresses

    @property
    def confined(self) -> bool:
        """Whether it runs in the sandbox."""
        return self._started.instance is not None

    @property
    def log(self) -> Path:
        """A file with all its output so far, which goes on growing. Asking makes the file."""
        return self._capture.save().path

    def tail(self) -> str:
        """Its latest 30,000 bytes of output, for a display. The model's view is not affected."""
        return self._capture.tail()

    def report(self) -> str:
        """For the model: its state, and the output since the last report."""
        self.end_reported = self.state != "running"
        output = self._capture.take().rstrip("\n")
        hint = self._started.hint(output, failed=self.state == "failed")
        lines = [f"{self.summary}. {'New output:' if output else 'No new output.'}", output]
        remarks = filter(None, [*self._started.take_notes(), hint])
        return "\n".join(filter(None, [*lines, *(f"[{remark}]" for remark in remarks)]))

    def type(self, text: str) -> None:
        """Send keys to a job that was started with a terminal."""
        self._process.write(text.encode(errors="replace"))

    async def wait_for_pause(self, seconds: float) -> None:
        """Return once it has printed something and then gone quiet, as at a prompt, or ended."""
        deadline = time.monotonic() + seconds
        printed = 0
        while self.state == "running" and time.monotonic() < deadline:
            await asyncio.sleep(_QUIET_SECONDS)
            if printed and printed == self._capture.waiting:
                return
            printed = self._capture.waiting

    async def wait(self) -> None:
        """Return when it has ended. Cancelling the wait leaves it running."""
        await self._process.ended.wait()

    async def stop(self) -> None:
        """End it and all that it started."""
        self._stopped = self._stopped or self.state == "running"
        await self._process.stop()

    async def _follow(self, timeout: float | None, on_end: Callable[["Job"], None]) -> None:
        try:
            await asyncio.wait_for(self.wait(), timeout)
        except TimeoutError:
            self._timed_out = True
            await self._process.stop()
        on_end(self)
