"""`Shell`, and the `bash` tool that the model reaches it by."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.coder.files.paths import resolve as resolve_path
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.coder.shell.finished import Finished, OnOutput
from treadle.coder.shell.invocation import Invocation
from treadle.coder.shell.jobs import Job
from treadle.llm import Block, Notice, Text
from treadle.llm.text import escape_surrogates
from treadle.runner import Inbox
from treadle.spawn import find_task
from treadle.tools import RunContext, ToolDeniedError, ToolError, ToolOutput, tool

if TYPE_CHECKING:
    from treadle.coder.shell.running import Run

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 1800
_NOTED_CHARACTERS = 1500  # of a failed job's output


class Shell(Inbox):
    """Runs commands, and as an inbox tells each agent when one of its jobs has ended."""

    def __init__(self, session: CodingSession) -> None:
        self.environment: dict[str, str] = {}  #: added to that of every later command
        self._session = session
        self._ended: dict[str | None, list[Job]] = {}
        self._calls: list[Run] = []  # those that the model is waiting for

    async def run(
        self,
        command: str,
        workspace: Workspace,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        sandbox: bool = True,
        on_output: OnOutput | None = None,
    ) -> Finished:
        """Run a command, asking no permission. Raises `TreadleError` if it cannot be started."""
        run = self._prepare(Invocation(command, workspace, self._variables(workspace), sandbox))
        return await run.finish(timeout=timeout, on_output=on_output)

    @property
    def jobs(self) -> list[Job]:
        """The session's background commands, running or ended, oldest first."""
        return [task for task in self._session.tasks if isinstance(task, Job)]

    def send_to_background(self, call_id: str | None = None) -> bool:
        """Let a running `bash` call return now, while its command goes on as a job.

        With no `call_id` it applies to every running call. Returns whether there was one.
        """
        chosen = [run for run in self._calls if call_id in (None, run.invocation.call_id)]
        for run in chosen:
            run.sent_to_background = True
        return bool(chosen)

    @tool(kind="execute", confined=True, title="Bash", timeout=None)
    async def bash(
        self,
        ctx: RunContext[Workspace],
        command: str,
        timeout: float | None = None,
        background: bool = False,
        sandbox: bool = True,
        cwd: str = "",
        tty: bool = False,
        job: str = "",
    ) -> ToolOutput:
        """Run a command in a new shell, with no input.

        Args:
            timeout: Seconds until it is stopped. With none, it becomes a task after 120.
            background: Return at once with a task id, as for a server.
            sandbox: false asks the user. Only for what the sandbox blocks.
            tty: Run as a task that takes input.
            job: Type command into this tty task.
        """
        from treadle.coder.shell import calls

        if timeout is not None and timeout < 0:
            raise ToolError("The timeout must be a positive number of seconds.")
        if job:
            return await calls.typed_into(await self._typable(job, ctx, sandbox), command, timeout)
        if not command.strip():
            raise ToolError("The command is empty.")
        invocation = Invocation(
            command,
            ctx.deps,
            self._variables(ctx.deps),
            sandbox,
            cwd=_folder(cwd, ctx.deps) if cwd else None,
            terminal=tty,
            call_id=ctx.call.id if ctx.call else "",
        )
        run = self._prepare(invocation)
        options = self._session.options
        if background or tty:
            return await calls.in_background(run, ctx, options, timeout or None)
        patience = MAX_TIMEOUT if timeout else DEFAULT_TIMEOUT
        self._calls.append(run)
        try:
            return await calls.in_foreground(run, ctx, options, timeout or None, patience)
        finally:
            self._calls.remove(run)

    async def take(self, ctx: RunContext[Workspace]) -> Sequence[Block]:
        """A note on each of this agent's jobs that has ended since it last heard."""
        jobs = [job for job in self._ended.pop(ctx.deps.agent, ()) if not job.end_reported]
        return [Text(f"<note>\n{_news_of(job)}\n</note>", "note") for job in jobs]

    def expecting(self, ctx: RunContext[Workspace]) -> bool:
        """A job that has failed is news that must not wait for the next prompt."""
        jobs = self._ended.get(ctx.deps.agent, ())
        return any(job.state == "failed" and not job.end_reported for job in jobs)

    async def _typable(self, job_id: str, ctx: RunContext[Workspace], sandbox: bool) -> Job:
        """Typing is judged as a command is, so it may not reach further than that could."""
        own = [job for job in self.jobs if job.invocation.workspace.agent == ctx.deps.agent]
        job = find_task(job_id, own, "job")
        assert isinstance(job, Job)
        if self._session.mode == "plan":
            raise ToolDeniedError("plan mode is read-only, and typing could make a job write.")
        if sandbox and not job.confined and await self._session.get(Sandbox).confines():
            raise ToolError(f"{job.id} runs outside the sandbox: type with sandbox: false.")
        return job

    def _variables(self, workspace: Workspace) -> dict[str, str]:
        return self.environment | dict(workspace.variables)

    def _prepare(self, invocation: Invocation) -> "Run":
        from treadle.coder.shell.running import Run

        return Run(self._session, invocation, self._job_ended)

    def _job_ended(self, job: Job) -> None:
        if job.end_reported:
            return
        agent = job.invocation.workspace.agent
        self._ended.setdefault(agent, []).append(job)
        if job.state != "cancelled":
            text = escape_surrogates(f"{job.summary}: {job.description}")
            self._session.publish(Notice(text, agent=agent))
        if job.state == "failed" and agent is None:
            self._session.wake()


def _folder(cwd: str, workspace: Workspace) -> Path:
    folder = resolve_path(cwd, workspace)
    if not os.path.isdir(folder):
        raise ToolError(f"cwd is not a folder: {workspace.show(folder)}")
    return folder


def _news_of(job: Job) -> str:
    news = f"{job.summary}: {job.description}\ntask_status has its output."
    if job.state != "failed" or not (ending := job.tail()[-_NOTED_CHARACTERS:].strip()):
        return news
    # A note speaks for Treadle, so no output may close it and go on in that voice.
    return f"{news} It ends:\n<output>\n{ending.replace('</', '< /')}\n</output>"
