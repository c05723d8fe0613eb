"""The git folders that a workspace has beside its own `.git`."""

import os
import re
from pathlib import Path

from treadle.coder.access import Access
from treadle.coder.project import Workspace

#: The search for nested repositories looks in this many folders, nearest the top first.
MAX_SEARCHED = 2000
MAX_NESTED = 32
_NOT_SEARCHED = frozenset(("node_modules", "__pycache__", "site-packages", "target"))
_SHARED_WITH_A_WORKTREE = ("objects", "refs", "logs", "reftable", "lfs", "rr-cache")
_INERT_LINE = (
    rb'|\[(core|user|init|extensions|(remote|branch) "[\w./-]+")\]'
    rb"|(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    rb"|symlinks|objectformat|refstorage|defaultbranch|name|email|url|fetch|remote|merge)"
    rb" *= *(?!.*::)[^\\\r]*"
)


def shared_git_folders(root: Path) -> tuple[list[Path], list[Path]]:
    """What a linked worktree or a submodule must read, and write, outside its root to commit.

    A command may have written the `.git` file, so it counts only if its target points back.
    """
    own = _target(root / ".git", "gitdir:")
    if own is None:
        return [], []
    if _target(own / "gitdir") == root / ".git":
        common = _target(own / "commondir")
        if common == own.parent.parent:
            shared = (common / name for name in _SHARED_WITH_A_WORKTREE)
            return [common], [own, *(path for path in shared if not path.is_symlink())]
    elif _target(own / "config", "worktree =") == root:
        return [own], [own]
    return [], []


def nested(workspace: Workspace, access: Access) -> list[str]:
    """The protected paths of the repositories below the root, and of its linked worktrees."""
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
    paths = [path for root in found for path in access.protected_paths(Workspace(root, root))]
    for linked in workspace.root.glob(".git/worktrees/*"):
        paths += [linked / "commondir", linked / "config.worktree"]
    return [str(path) for path in paths if ".git" in path.parts]


def is_inert_config(content: bytes) -> bool:
    """Whether a git config has only what `git init` and `git clone` write, which runs nothing."""
    return all(re.fullmatch(_INERT_LINE, line.strip(), re.I) for line in content.split(b"\n"))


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
