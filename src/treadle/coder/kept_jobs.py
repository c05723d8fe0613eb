"""Background commands that outlive their session."""

from contextlib import AsyncExitStack

from treadle.spawn import Task


class KeptJobs:
    """Pass one as `Options.keep_jobs`, and closing the session leaves its jobs running.

    They stay in their sandbox, and their output is still collected, until `aclose`.
    """

    def __init__(self) -> None:
        self.jobs: list[Task] = []
        self.exit_stack = AsyncExitStack()  #: releases what the jobs need, such as their sandbox

    @property
    def running(self) -> list[Task]:
        """The jobs that have not ended."""
        return [job for job in self.jobs if job.state == "running"]

    async def wait(self) -> None:
        """Return when every job has ended."""
        for job in self.jobs:
            await job.wait()

    async def aclose(self) -> None:
        """End the jobs."""
        await self.exit_stack.aclose()
