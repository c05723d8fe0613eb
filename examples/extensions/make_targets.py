"""A tool that uses a built-in feature: it runs a Makefile's target in the session's sandbox.

Its subject is the command line that it runs, so `bash(...)` rules, plan mode and undo apply.
"""

import shlex
from typing import Any

from treadle import RunContext, ToolOutput, tool
from treadle.coder import CodingSession, Workspace
from treadle.coder.shell import Shell

NEEDS = ("shell",)


def command_line(arguments: dict[str, Any]) -> str:
    return shlex.join(["make", "--", arguments["target"]])


async def install(session: CodingSession) -> None:
    if not (session.workspace.cwd / "Makefile").exists():
        return  # offer a tool only where it can be used
    shell = session.get(Shell)

    @tool(kind="execute", subject=command_line, confined=True, title="Make")
    async def make(ctx: RunContext[Workspace], target: str) -> ToolOutput:
        """Build one target of the Makefile."""
        line = command_line({"target": target})
        finished = await shell.run(line, ctx.deps, on_output=ctx.progress)
        return ToolOutput(finished.output, is_error=finished.exit_code != 0)

    session.add_tool(make)
