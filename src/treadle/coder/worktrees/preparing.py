"""Making a worktree ready to work in, as the `worktree` setting says."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.shell import Shell
from treadle.coder.worktrees.copying import mirror
from treadle.coder.worktrees.python_paths import import_path_variables
from treadle.errors import TreadleError
from treadle.llm import ToolUse
from treadle.review import ReviewRequest
from treadle.runner import Deny

SETUP_SECONDS = 1800
_SHOWN_LINES = 10


def workspace_in(worktree: Path, origin: Workspace, checkout: Path) -> Workspace:
    """`origin`, moved to the same folder of a worktree, or to its top if it has no such folder."""
    cwd = (worktree / origin.cwd.relative_to(origin.root)).resolve()
    inside = cwd.is_dir() and cwd.is_relative_to(worktree)
    variables = import_path_variables(checkout, worktree)
    return replace(origin, root=worktree, cwd=cwd if inside else worktree, variables=variables)


async def copy_into(
    session: CodingSession, origin: Workspace, workspace: Workspace, entries: Iterable[str]
) -> None:
    """Copy files to a worktree, but none that the agent could read there and may not here."""
    access = session.get(Access)

    def allowed(path: str) -> bool:
        if access.readable(origin.root / path, origin):
            return True
        return not access.readable(workspace.root / path, workspace)

    await asyncio.to_thread(mirror, origin.root, workspace.root, entries, allowed)


async def run_setup(session: CodingSession, command: str, workspace: Workspace) -> None:
    """Run the set-up command as one of the model's would run. Raises `TreadleError` if it fails.

    A project's own file may name it, and it runs the project's code, so it gets no more trust.
    """
    from treadle.coder.permissions import Permissions

    call = ToolUse("setup", "bash", {"command": command})
    verdict = await session.get(Permissions).judge(call.name, call.input, workspace)
    if isinstance(verdict, Deny):
        raise TreadleError(f"the set-up command `{command}` is denied: {verdict.reason}")
    if verdict is not None:
        summary = f"This sets up the worktree. {verdict.reason}"
        request = ReviewRequest.about(
            call.id, call.name, call.input, summary, verdict.risk, verdict.details
        )
        review = await session.reviewer.review(request) if session.reviewer else None
        if review is None or review.decision == "deny":
            why = review.comment if review else "nobody approved it"
            raise TreadleError(f"the set-up command `{command}` was not run. {why}".strip())
        command = review.patch.get("command", command)
    finished = await session.get(Shell).run(command, workspace, timeout=SETUP_SECONDS)
    if finished.exit_code:
        lines = [*finished.output.strip().splitlines()[-_SHOWN_LINES:], *finished.notes]
        how = "timed out" if finished.timed_out else f"failed with exit status {finished.exit_code}"
        raise TreadleError("\n  ".join([f"the set-up command `{command}` {how}", *lines]))
