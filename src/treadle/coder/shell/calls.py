"""One call of the `bash` tool: how long it waits, and what the model is told afterwards."""

import asyncio
import functools
import re

from treadle.coder.options import Options
from treadle.coder.output import result_limit
from treadle.coder.shell.finished import Finished
from treadle.coder.shell.invocation import Invocation
from treadle.coder.shell.jobs import Job
from treadle.coder.shell.output import MAX_SHOWN_BYTES
from treadle.coder.shell.running import Run
from treadle.llm.text import escape_surrogates
from treadle.tools import RunContext, ToolError, ToolOutput

PROMPT_SECONDS = 10  # the longest wait for a job with a terminal to answer
_CD = r"""(?:cd|pushd)[ \t]+(?P<to>(?>(?:[^\s;&|()<>'"]+|'[^']*'|"[^"]*")+))"""
_CD_FORGOTTEN = "Each command gets a new shell, so cd does not last. Pass cwd, or cd each time."
_ENDS_BY_SETTING = (
    r"(?:\A|[;\n]|&&)[ \t]*(?:export [^;&|\n]+|(?:source|\.) \S*activate|conda activate \S+)\s*\Z"
)
_SETTING_FORGOTTEN = "Each command gets a new shell, so that does not last. Repeat it each time."


async def in_foreground(
    run: Run, ctx: RunContext, options: Options, timeout: float | None, patience: float | None
) -> ToolOutput:
    """Wait for a command, but not so long that the model has no time left to wrap up."""
    until_warning = ctx.budget.seconds_until_warning
    if until_warning is not None and until_warning > 0:
        patience = min(patience or until_warning, until_warning)
    try:
        finished = await run.finish(
            timeout=timeout,
            patience=patience,
            on_output=ctx.progress,
            output_limit=functools.partial(result_limit, ctx, MAX_SHOWN_BYTES),
        )
    except asyncio.CancelledError:
        # The runner still ends the turn, and keeps this as the call's result.
        remark = "Interrupted, and stopped. It may have done part of its work."
        return ToolOutput(
            _with_remarks(run.capture.take(), [remark]), is_error=True, failure="interrupted"
        )
    remarks = [*_ending(finished, run, timeout), *finished.notes]
    details: dict[str, object] = {} if finished.running else {"exit_code": finished.exit_code}
    if finished.task:
        details |= {"task": finished.task, "output": finished.output}
        remarks += _lifetime(options)
        run.capture.limit = await result_limit(ctx, MAX_SHOWN_BYTES)
    if not finished.exit_code and _relies_on_cd(run.invocation, ctx):
        remarks.append(_CD_FORGOTTEN)
    elif not finished.exit_code and re.search(_ENDS_BY_SETTING, run.invocation.command[-1000:]):
        remarks.append(_SETTING_FORGOTTEN)
    if re.search(r"\bapply_patch: (command )?not found", finished.output):
        remarks.append("No patch was applied: apply_patch works only as a command by itself.")
    if finished.exit_code or not (finished.output or remarks):
        # Displays show the exit code by themselves, so they get the text without that remark.
        shown = [remark for remark in remarks if remark != _exit_remark(finished)]
        details["output"] = _with_remarks(finished.output, shown)
    text = _with_remarks(finished.output, remarks) or "[No output]"
    if finished.refused_hosts:
        details["refused_hosts"] = list(finished.refused_hosts)
    return ToolOutput(text, is_error=finished.exit_code != 0, details=details)


async def in_background(
    run: Run, ctx: RunContext, options: Options, timeout: float | None
) -> ToolOutput:
    """Start a job, and report how it began."""
    run.capture.limit = await result_limit(ctx, MAX_SHOWN_BYTES)
    job, notes = await run.start_job(timeout)
    remarks = list(notes)
    if run.invocation.terminal:
        await job.wait_for_pause(PROMPT_SECONDS)
    if job.state == "running" and run.invocation.terminal:
        remarks.append(f'To type a line, call bash with it as command, and job="{job.id}".')
    elif job.state == "running":
        remarks += _lifetime(options)
    failed = job.state == "failed" or bool(notes)
    return ToolOutput(_with_remarks(job.report(), remarks), failed, details={"task": job.id})


async def typed_into(job: Job, text: str, seconds: float | None) -> ToolOutput:
    """Type a line, or keys such as Ctrl-C, and report what the job answers."""
    if not job.invocation.terminal:
        raise ToolError(f"{job.id} has no terminal. Start it again with tty: true.")
    ends_in_a_key = bool(text) and text[-1] < " "
    job.type(text if ends_in_a_key else text + "\n")
    await job.wait_for_pause(seconds or PROMPT_SECONDS)
    return ToolOutput(_with_remarks(job.report(), []), details={"task": job.id})


def _ending(finished: Finished, run: Run, timeout: float | None) -> list[str]:
    if finished.timed_out:
        after = f"after {timeout:g} s" if timeout else "with no room for another job"
        return [f"Timed out {after}, and was stopped. Raise the timeout, or use background."]
    if finished.running:
        why = "The user sent it to the background" if run.sent_to_background else "Still running"
        return [f"{why}: it goes on as {finished.task}. task_wait gives the rest of its output."]
    remarks = [_exit_remark(finished)] if finished.exit_code else []
    if finished.task:
        remarks.append(f"It left processes running, as {finished.task}; task_stop ends them.")
    return remarks


def _exit_remark(finished: Finished) -> str:
    return f"Exit code {finished.exit_code}"


def _lifetime(options: Options) -> list[str]:
    if options.keep_jobs:
        return ["It will keep running after you finish."]
    if options.interactive:
        return []
    return ["It will be stopped when you finish, even under nohup. If it must stay up, say so."]


def _relies_on_cd(invocation: Invocation, ctx: RunContext) -> bool:
    """True if the command ends with a `cd`, and for the first that starts with one."""
    command = invocation.command.strip()
    if re.search(rf"(?:\A|[;\n]|&&)[ \t]*{_CD}(?:\s*(?:;|&&)\s*pwd)?;?\Z", command[-1000:]):
        return True
    leading = re.match(_CD, command)
    workspace = invocation.workspace
    if not leading or workspace.resolve(leading["to"].strip("'\"")) == workspace.cwd:
        return False
    told = ctx.state("shell").get("told_of_cd") == ctx.conversation.context
    ctx.state("shell")["told_of_cd"] = ctx.conversation.context
    return not told


def _with_remarks(text: str, remarks: list[str]) -> str:
    rows = [text.rstrip("\n"), *(f"[{remark}]" for remark in remarks)]
    return escape_surrogates("\n".join(filter(None, rows)))
