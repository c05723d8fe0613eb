"""The git folders that a workspace has beside its own `.git`."""

import contextlib
import os
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from treadle.coder.access.protected import IN_A_GIT_FOLDER, git_files
from treadle.coder.sandbox.git.config import carry
from treadle.coder.sandbox.git.repository import Repository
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


class Nested:
    """The repositories below a root, which the user's git enters only if they go there."""

    def __init__(self, repository: Repository) -> None:
        self.paths: list[str] = []  #: their hooks and settings
        self.git_folders: list[str] = []
        self._repository = repository
        self._found: list[str] = []

    def search(self, starts: list[str], visit: Callable[[str], None]) -> None:
        """Look in and below these folders, where "" is the root.

        `visit` gets each folder before it is read.
        """
        root = self._repository.root
        tops = (start or root for start in dict.fromkeys(starts))
        folders = [top for top in tops if top == root or _may_hold_one(top)]
        found = []
        bare = []
        for index, folder in enumerate(folders):
            if index >= MAX_SEARCHED:
                break
            visit(folder)
            with contextlib.suppress(OSError), os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
                if folder != root and {"HEAD", "objects", "refs"} <= entries.keys():
                    bare.append(folder)
                    continue
                found += [folder] if folder != root and ".git" in entries else []
                folders += [entry.path for entry in entries.values() if _worth_searching(entry)]
        # One that the project tracks, as a test's fixture, is code like the rest of it.
        heads = [f"{folder}/HEAD" for folder in bare]
        tracked = {path for _, path in self._repository.indexed("-s", heads)} if bare else set()
        found += [folder for folder in bare if f"{folder}/HEAD" not in tracked]
        self._found = list(filter(os.path.isdir, dict.fromkeys([*self._found, *found])))
        files = list(map(_git_files, self._found))
        self.paths = list(chain(*files[:MAX_NESTED]))
        self.git_folders = [os.path.dirname(p) for p in chain(*files) if p.endswith(".worktree")]


def _git_files(place: str) -> list[str]:
    if os.path.lexists(f"{place}/.git"):
        return list(map(str, git_files(Path(place))))
    return [f"{place}/{name}" for name in IN_A_GIT_FOLDER]


def _may_hold_one(folder: str) -> bool:
    return os.path.basename(folder) not in _NOT_SEARCHED and os.path.realpath(folder) == folder


def runnable(watch: Watch, root: str) -> list[str]:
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
