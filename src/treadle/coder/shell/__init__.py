"""Shell commands: the `bash` tool, background jobs, and `Shell` for other features."""

from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.coder.shell.finished import Finished
from treadle.coder.shell.jobs import Job
from treadle.coder.shell.service import Shell

__all__ = ["Finished", "Job", "Shell", "install"]

NEEDS = ("sandbox",)


async def install(session: CodingSession) -> None:
    """Add the `bash` tool, with a description that is true of this session's sandbox."""
    shell = session.provide(Shell(session))
    sandbox = session.get(Sandbox)
    bash = shell.bash  # a copy that is bound to this session
    bash.description += f" {sandbox.summary()}"
    if not sandbox.enabled:
        offered = {k: v for k, v in bash.parameters["properties"].items() if k != "sandbox"}
        bash.parameters = bash.parameters | {"properties": offered}
    session.parts.tools.append(bash)
    session.parts.inboxes.append(shell)
