"""`Shell`, and the `bash` tool that the model reaches it by."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.shell.finished import Finished, OnOutput
from treadle.llm import Block, Notice, Text
from treadle.llm.text import escape_surrogates
from treadle.runner import Inbox
from treadle.tools import RunContext, ToolError, ToolOutput, tool

if TYPE_CHECKING:
    from treadle.coder.shell.jobs import Job
    from treadle.coder.shell.running import Commands

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 1800


class Shell(Inbox):
    """Runs commands, and as an inbox tells each agent when one of its jobs has ended."""

    def __init__(self, session: CodingSession) -> None:
        self.environment: dict[str, str] = {}  #: added to that of every later command
        self._session = session
        self._ended: dict[str | None, list[Job]] = {}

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
        return await self._commands.run(
            command,
            workspace,
            self.environment | dict(workspace.variables),
            timeout=timeout,
            sandbox=sandbox,
            on_output=on_output,
        )

    @tool(timeout=None)
    async def bash(
        self,
        ctx: RunContext,
        command: str,
        timeout: float | None = None,
        background: bool = False,
        sandbox: bool = True,
    ) -> ToolOutput:
        """Run a command in a new shell in the working directory, with no input.

        The sandbox can write only the project and $TMPDIR, and has no network by default.

        Args:
            timeout: Seconds; default 120, at most 1800.
            background: Return at once with a task id, as for a server.
            sandbox: false asks the user. Use it only after the sandbox blocked the command.
        """
        if not command.strip():
            raise ToolError("The command is empty.")
        if timeout is not None and timeout < 0:
            raise ToolError("The timeout must be a positive number of seconds.")
        if background:
            job, notes = await self._commands.start(
                command,
                ctx.deps,
                self.environment | dict(ctx.deps.variables),
                timeout=timeout or None,
                sandbox=sandbox,
            )
            text = _with_remarks(job.report(), notes)
            return ToolOutput(text, job.state == "failed" or bool(notes), details={"task": job.id})
        limit = min(timeout or DEFAULT_TIMEOUT, MAX_TIMEOUT)
        finished = await self.run(
            command, ctx.deps, timeout=limit, sandbox=sandbox, on_output=ctx.progress
        )
        return _as_output(finished, limit)

    async def take(self, ctx: RunContext) -> Sequence[Block]:
        jobs = [job for job in self._ended.pop(ctx.deps.agent, ()) if not job.end_reported]
        notes = (f"{job.summary}: {job.description}\ntask_status has its output." for job in jobs)
        return [Text(escape_surrogates(f"<note>\n{note}\n</note>"), "note") for note in notes]

    @cached_property
    def _commands(self) -> "Commands":
        from treadle.coder.shell.running import Commands

        return Commands(self._session, self._job_ended)

    def _job_ended(self, workspace: Workspace, job: "Job") -> None:
        if not job.end_reported:
            self._ended.setdefault(workspace.agent, []).append(job)
            if job.state != "cancelled":
                text = escape_surrogates(f"{job.summary}: {job.description}")
                self._session.publish(Notice(text, agent=workspace.agent))


def _as_output(finished: Finished, limit: float) -> ToolOutput:
    remarks = list(finished.notes)
    details: dict[str, object] = {"exit_code": finished.exit_code}
    if finished.timed_out:
        advice = "Raise the timeout, or use background."
        remarks.insert(0, f"Timed out after {limit:g} s, and was stopped. {advice}")
    elif finished.exit_code:
        remarks.insert(0, f"Exit code {finished.exit_code}")
    if finished.task:
        details["task"] = finished.task
        remarks.append(f"It left processes running, as {finished.task}; task_stop ends them.")
    text = _with_remarks(finished.output.rstrip("\n"), remarks) or "[No output]"
    return ToolOutput(text, is_error=finished.exit_code != 0, details=details)


def _with_remarks(text: str, remarks: list[str]) -> str:
    return escape_surrogates(
        "\n".join(filter(None, [text, *(f"[{remark}]" for remark in remarks)]))
    )
