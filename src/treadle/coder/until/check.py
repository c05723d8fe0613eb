"""Running a check. It runs the agent's code, so it is sandboxed, and undo covers what it does."""

from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.shell import Shell
from treadle.coder.undo import Undo
from treadle.pursue import Judgement, judge_exit


async def run_check(
    session: CodingSession, command: str, workspace: Workspace, timeout: float
) -> Judgement:
    """Run `command` as a check: `Done` if it exits with 0, or else `Retry` with its output."""
    async with session.get(Undo).changing():
        finished = await session.get(Shell).run(command, workspace, timeout=timeout)
    exit_code = None if finished.timed_out else finished.exit_code
    return judge_exit(command, exit_code, finished.output, timeout)
