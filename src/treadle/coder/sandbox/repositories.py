"""The git folders that a workspace has beside its own `.git`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.coder.access.protected import git_files
from treadle.coder.project import Workspace
from treadle.coder.sandbox.git.config import carry

if TYPE_CHECKING:
    from treadle.coder.sandbox.watch import Watch

#: The search for nested repositories looks in this many folders, nearest the top first.
MAX_SEARCHED = 2000
MAX_NESTED = 32
_NOT_SEARCHED = frozenset(("node_modules", "__pycache__", "site-packages", "target"))


def shared_git_folder(root: Path) -> Path | None:
    """The git folder outside its root that a linked worktree or a submodule works in.

    A command may have written the `.git` file, so it counts only if its target points back.
    """
    own = _target(root / ".git", "gitdir:")
    if own is None:
        return None
    if _target(own / "gitdir") == root / ".git":
        common = _target(own / "commondir")
        return common if common == own.parent.parent else None
    configs = (own / "config", own / "config.worktree")
    return own if any(_target(config, "worktree =") == root for config in configs) else None


def nested(workspace: Workspace) -> list[str]:
    """The protected paths of the repositories below the root."""
    folders = [str(workspace.root)]
    found = list[Path]()
    for index, folder in enumerate(folders):
        if index >= MAX_SEARCHED or len(found) >= MAX_NESTED:
            break
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name == ".git" and index:
                        found.append(Path(folder))
                    elif _worth_searching(entry):
                        folders.append(entry.path)
        except OSError:
            continue
    return [str(path) for root in found for path in git_files(root)]


def runnable(watch: "Watch", root: str) -> list[str]:
    """What git could be made to run by, if the watch is on new repositories."""
    return [
        path
        for path, content in watch.contents(["/"])
        if not path.endswith(("/.git", "/gitdir"))
        and not (path.endswith("/commondir") and content == b"../..\n")
        and not (path.endswith(("/config", ".worktree")) and is_inert_config(content, path, root))
    ]


def is_inert_config(content: bytes | None, path: str = "", root: str = "/nowhere") -> bool:
    """Whether a git config has only settings that run nothing."""
    return content is not None and not carry(b"", content, b"", path, root).dropped


def _worth_searching(entry: os.DirEntry[str]) -> bool:
    skipped = entry.name.startswith(".") or entry.name in _NOT_SEARCHED
    return not skipped and entry.is_dir(follow_symlinks=False)


def _target(file: Path, key: str = "") -> Path | None:
    """The path that follows `key` in one of git's small files."""
    try:
        lines = os.fsdecode(file.read_bytes()).split("\n") if file.is_file() else []
    except OSError:
        return None
    for line in map(str.strip, lines):
        if line.startswith(key) and "\0" not in line:
            return Path(os.path.realpath(file.parent / line.removeprefix(key).strip()))
    return None
