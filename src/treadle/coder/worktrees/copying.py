"""Giving a new worktree the files that git does not: ignored ones, and uncommitted changes."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from treadle.coder.frontmatter import DocumentError, read_text
from treadle.coder.worktrees.git import Git, nul_separated
from treadle.coder.worktrees.python_paths import repoint_environment
from treadle.errors import TreadleError

#: Patterns of ignored files to copy, as Claude Code reads them.
INCLUDE_FILE = ".worktreeinclude"
MAX_IGNORED_BYTES = 1 << 30
#: Python would take a copy of its bytecode for that of the new files, and the rest rebuild quickly.
_NEVER_COPIED = frozenset((".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))

#: Says whether a path, relative to the root, may be copied.
Allowed = Callable[[str], bool]


async def matching_ignored(git: Git, patterns: list[str]) -> list[str]:
    """The ignored files that match gitignore `patterns`, or those in `.worktreeinclude`."""
    include_file = git.folder / INCLUDE_FILE
    try:
        lines = read_text(include_file).split("\n") if include_file.exists() else []
    except DocumentError as error:
        raise TreadleError(f"cannot use {include_file}: {error}") from error
    wanted = [line.rstrip() for line in (*lines, *patterns) if line.strip() and line[0] != "#"]
    if not (options := [f"--exclude={pattern}" for pattern in wanted]):
        return []
    matching = await git.names("ls-files", "-z", "--others", "--ignored", *options)
    ignored = await git.ask("check-ignore", "-z", "--stdin", input=nul_separated(matching))
    return (ignored or "").split("\0")[:-1]


async def affordable_ignored(git: Git) -> tuple[list[str], list[str]]:
    """The ignored files and folders that fit the limit, smallest first, and those that do not."""
    status = await git.status("-unormal", "--ignored=matching")
    entries = [path for code, path in status if code == "!!"]

    def weigh() -> list[tuple[int, str]]:
        return sorted((_size(git.folder, entry), entry) for entry in entries)

    fitting: list[str] = []
    too_large: list[str] = []
    total = 0
    for size, entry in await asyncio.to_thread(weigh):
        total += size
        (fitting if total <= MAX_IGNORED_BYTES else too_large).append(entry)
    return fitting, too_large


async def uncommitted(git: Git) -> list[str]:
    """What differs from HEAD or is new, with the submodules, which a worktree has empty."""
    return [*(path for _, path in await git.status("-uall")), *await git.submodules()]


async def filtered_files(git: Git) -> list[str]:
    """The files that a worktree gets as they are stored, since Treadle runs no git filter."""
    return sorted(await git.filtered(await git.names("ls-files", "-z"))) if git.filters else []


def mirror(source: Path, target: Path, entries: Iterable[str], allowed: Allowed) -> None:
    """Make these files and folders below `target` what they are below `source`. It blocks."""
    entries = [entry.rstrip("/") for entry in entries]
    for entry in entries:
        was_file = (target / entry).is_symlink() or (target / entry).is_file()
        if (
            was_file
            and allowed(entry)
            and (target / entry).parent.resolve() == (target / entry).parent
        ):
            (target / entry).unlink()
    copied = [path for entry in entries for path in _files(source, entry) if allowed(path)]
    for path in dict.fromkeys(copied):
        copy = target / path
        if copy.parent.resolve() != copy.parent:  # a link would lead the copy out of the worktree
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if copy.is_symlink():
            copy.unlink()
        elif copy.is_dir():
            shutil.rmtree(copy)
        shutil.copy2(source / path, copy, follow_symlinks=False)
    for path in copied:
        if os.path.basename(path) == "pyvenv.cfg":
            repoint_environment((target / path).parent, source, target)


def _files(root: Path, entry: str) -> Iterator[str]:
    """The files and links at or below `entry`. Sockets and pipes cannot be copied."""
    path = root / entry
    if path.name in _NEVER_COPIED or path.parent.name in _NEVER_COPIED:
        return
    if path.is_symlink() or path.is_file():
        yield entry
    elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
        for name in os.listdir(path):
            yield from _files(root, f"{entry}/{name}")


def _size(root: Path, entry: str) -> int:
    total = 0
    for path in _files(root, entry.rstrip("/")):
        total += (root / path).lstat().st_size
        if total > MAX_IGNORED_BYTES:
            break
    return total
