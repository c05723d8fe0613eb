"""Making a trial's git repository. No agent has touched any that git runs on here."""

import asyncio
import contextlib
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from treadle.bench.task import Task, write_files
from treadle.coder.worktrees import GitError, run_git

GIT_SECONDS = 1800
_git = functools.partial(run_git, timeout=GIT_SECONDS)


async def create(task: Task, project: Path, environment: Mapping[str, str]) -> str:
    """Make a repository with one commit and no remote, and return that commit."""
    await asyncio.to_thread(write_files, task.start, project)
    await _git(project, environment, "init", "--quiet", "--initial-branch=main", "--template=")
    if task.checkout is None:
        await _git(project, environment, "add", "--all")
        await _git(project, environment, "commit", "--quiet", "--allow-empty", "--message=Start")
        return await _git(project, environment, "rev-parse", "HEAD")
    source = task.checkout.source
    commit = task.checkout.commit
    # A depth of one leaves out every later commit, such as the one with the fix.
    options = ("--quiet", "--depth=1", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
    try:
        await _git(project, _users_environment(), "fetch", *options, "--", source, commit)
    except GitError as error:
        raise GitError(f"cannot clone {source} at {commit[:12]}: {error}") from error
    await _git(project, environment, "reset", "--quiet", "--hard", commit, "--")
    if patch := task.checkout.patch:
        await _git(project, environment, "apply", "--whitespace=nowarn", input=os.fsdecode(patch))
    return commit


async def exclude_untracked(project: Path, environment: Mapping[str, str]) -> None:
    """Keep what a set-up command made out of the agent's patch."""
    made = await _git(project, environment, "ls-files", "-z", "--others", "--directory")
    rules = ["/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in made.split("\0") if name]
    (project / ".git/info").mkdir(exist_ok=True)
    (project / ".git/info/exclude").write_bytes(os.fsencode("".join(f"{r}\n" for r in rules)))


async def read_git(folder: Path, *arguments: str) -> str:
    """The output of git in one of the user's own repositories."""
    return await _git(folder, _users_environment(), *arguments)


async def history_of(folder: Path) -> Path | None:
    """Where git keeps the history of a folder, if it has one."""
    with contextlib.suppress(GitError):
        found = await read_git(folder, "rev-parse", "--git-common-dir")
        return (folder / found).resolve()
    return None


def _users_environment() -> dict[str, str]:
    """With their proxies and credentials, but not the repository of a hook that started us."""
    places = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY")
    dropped = {f"GIT_{name}" for name in places}
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | {"GIT_TERMINAL_PROMPT": "0"}
