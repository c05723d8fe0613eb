"""Git worktrees, in which agents work without touching the user's checkout."""

import functools
from typing import TYPE_CHECKING

from treadle.coder.command import Answer, Command
from treadle.coder.project import Project
from treadle.errors import ConfigError
from treadle.lazy import lazy_exports

if TYPE_CHECKING:
    from treadle.coder.worktrees.git import Git, GitError, run_git
    from treadle.coder.worktrees.merging import MergeReport
    from treadle.coder.worktrees.service import Worktrees
else:
    __getattr__ = lazy_exports(
        __name__, git=["Git", "GitError", "run_git"], merging=["MergeReport"], service=["Worktrees"]
    )

__all__ = [
    "Git",
    "GitError",
    "MergeReport",
    "Worktrees",
    "run_git",
    "worktrees_command",
    "worktrees_of",
]

_HINT = "[list | remove [NAME [--force]]]"


def worktrees_of(project: Project) -> "Worktrees":
    """The worktrees that Treadle made of a project."""
    from treadle.coder.worktrees.service import Worktrees

    return project.shared(Worktrees, lambda: Worktrees(project.root))


def worktrees_command(project: Project) -> Command:
    """/worktrees."""
    run = functools.partial(_run, project)
    return Command("worktrees", "List or remove worktrees", run, _HINT, True)


async def _run(project: Project, arguments: str) -> Answer:
    worktrees = worktrees_of(project)
    match arguments.split():
        case [] | ["list"]:
            return Answer(text=await worktrees.listing())
        case ["remove"]:
            return Answer(text=await worktrees.remove(None, force=False))
        case ["remove", name, "--force"] | ["remove", "--force", name]:
            return Answer(text=await worktrees.remove(name, force=True))
        case ["remove", name] if name != "--force":
            return Answer(text=await worktrees.remove(name, force=False))
    raise ConfigError(f"write /worktrees {_HINT}")
