"""All that a branch has changed, committed or not, by file and hunk."""

import asyncio
import os
import stat
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.diff import MAX_TEXT_BYTES, FileDiff, compare_file
from treadle.coder.project import Project
from treadle.coder.worktrees import worktrees_of
from treadle.coder.worktrees.git import Git
from treadle.errors import TreadleError
from treadle.llm.text import escape_surrogates

__all__ = ["BranchChanges", "branch_changes", "read_lines"]

MAX_FILES = 500
_MAIN_BRANCHES = ("origin/HEAD", "main", "master", "trunk")
_ABSENT = "000000"


class BranchChanges(Struct):
    """`base` names what the files are compared with, and `more` counts files beyond the limit."""

    base: str
    files: list[FileDiff]
    more: int = 0


async def branch_changes(project: Project, root: Path) -> BranchChanges:
    """How the files at `root` differ from where their branch began.

    A worktree's began at the checkout's branch, and the checkout's at the main branch. Nothing is
    written to the repository. Raises `TreadleError` if there is no repository or no commit.
    """
    if not os.path.lexists(root / ".git"):
        raise TreadleError("this folder is not a git repository, so it has no branch to show")
    worktrees = worktrees_of(project)
    git = await worktrees.git_in(root)
    if root == project.root:
        name, base = await _fork_point(git, _MAIN_BRANCHES)
    else:
        checkout = await worktrees.git_in(project.root)
        branch = await checkout.ask("symbolic-ref", "-q", "--short", "HEAD")
        name, base = await _fork_point(git, (branch or await checkout("rev-parse", "HEAD"),))

    options = ("--raw", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules=all")
    listing = await git.names("diff", *options, base, "--")
    modes = {path: row[1:].split()[:2] for row, path in zip(*[iter(listing)] * 2, strict=True)}
    for path in await git.names("ls-files", "-z", "--others", "--exclude-standard"):
        if not path.endswith("/"):  # that is a nested repository
            modes.setdefault(path, [_ABSENT, _ABSENT])

    files = []
    for path in sorted(modes)[:MAX_FILES]:
        before, after = modes[path]
        old = None
        if before != _ABSENT:
            # With the line endings that a checkout would give it.
            old = await git.raw("cat-file", "--filters", f"{base}:{path}")
        diff = await asyncio.to_thread(_compare, root, path, old)
        if before != after and _ABSENT not in (before, after):
            diff = replace(diff, note=diff.note or f"mode changed from {before} to {after}")
        files.append(diff)
    return BranchChanges(escape_surrogates(name), files, max(len(modes) - MAX_FILES, 0))


def read_lines(root: Path, path: str) -> list[str]:
    """A text file's lines, as a diff shows them. Raises `TreadleError` for anything else."""
    file = Path(os.path.normpath(root / path))
    try:
        content = _content(file) if file.is_relative_to(root) else None
    except (OSError, ValueError) as error:
        raise TreadleError(f"cannot read {path}: {error}") from error
    diff = compare_file(path, None, content)
    if content is None or diff.note:
        raise TreadleError(f"cannot show {path}: it is {diff.note or 'not a file in the project'}")
    return [line[1:] for hunk in diff.hunks for line in hunk.lines if line.startswith("+")]


async def _fork_point(git: Git, branches: tuple[str, ...]) -> tuple[str, str]:
    """The first of these branches that exists, and the commit at which HEAD left it."""
    for branch in branches:
        if base := await git.ask("merge-base", "--end-of-options", "HEAD", branch):
            return await git.ask("rev-parse", "--abbrev-ref", branch) or branch[:7], base
    if head := await git.ask("rev-parse", "--verify", "-q", "HEAD"):
        return "the last commit", head
    raise TreadleError("this repository has no commit yet, so there is nothing to compare with")


def _compare(root: Path, path: str, old: bytes | None) -> FileDiff:
    name = escape_surrogates(path)
    try:
        return compare_file(name, old, _content(root / path))
    except OSError as error:
        return replace(compare_file(name, old, old or b""), note=f"unreadable: {error.strerror}")


def _content(path: Path) -> bytes | None:
    """As git would see it: a link is its target's name, and is never followed."""
    if not os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
        return None
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return os.fsencode(os.readlink(path))
    if not stat.S_ISREG(mode):
        return None
    with path.open("rb") as file:
        return file.read(MAX_TEXT_BYTES + 1)
