"""Shell commands: the `bash` tool, background jobs, and `Shell` for other features."""

from treadle.coder.session import CodingSession
from treadle.coder.shell.finished import Finished
from treadle.coder.shell.jobs import Job
from treadle.coder.shell.service import Shell

__all__ = ["Finished", "Job", "Shell", "install"]


async def install(session: CodingSession) -> None:
    shell = session.provide(Shell(session))
    session.parts.tools.append(shell.bash)
    session.parts.inboxes.append(shell)
