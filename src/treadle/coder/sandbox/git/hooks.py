"""The private copy of a folder of hooks, which commands change in place of the user's.

Many projects write their hooks anew at each install or build. With the folder read-only that would
fail, so it works on a copy. Git in the sandbox runs those hooks, and the user's does not get them.
"""

import contextlib
import os
import shutil
from pathlib import Path

from treadle.coder.places import project_root
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.git.sentry import is_lfs_hook
from treadle.coder.sandbox.plain_files import folder_of, replace_plain
from treadle.coder.sandbox.watch import Entry, Watch, put
from treadle.programs import inside


def hook_folders(tree: str, writable: list[str]) -> list[str]:
    """A work tree's folders of hooks that hold nothing which git tracks."""
    repository = Repository(tree, writable)
    folders = [f"{repository.common}/hooks"]
    if named := _named_folder(repository):
        folders += [named] if inside(named, [repository.common]) else _untracked(named, repository)
    return [f for f in folders if os.path.isdir(f) and os.path.realpath(f) == f]


def make_room_for_husky(repository: Repository) -> None:
    """In a new worktree its folder is named but missing, and only one that exists gets a copy."""
    if (named := _named_folder(repository)) and named.endswith("/_"):
        with contextlib.suppress(OSError), folder_of(named) as parent:
            os.mkdir("_", dir_fd=parent)
            # As husky does. Git would else try to remove the folder, as for `stash -u`.
            replace_plain(f"{named}/.gitignore", b"*", 0o644)


def _named_folder(repository: Repository) -> str | None:
    """The folder that `core.hooksPath` names, if it lies below the top of the work tree."""
    named = os.path.expanduser(dict(repository.settings()).get("core.hookspath") or "")
    folder = os.path.normpath(os.path.join(repository.root, named))
    return folder if inside(os.path.dirname(folder), [repository.root]) else None


def _untracked(folder: str, repository: Repository) -> list[str]:
    """The folder, or else those of its subfolders, where an installer keeps its own scripts."""
    if str(project_root(Path(folder))) != repository.root:  # it is in a submodule
        return []
    tracked = [path for _, path in repository.indexed("-s", [folder])]
    if not tracked:
        return [folder]
    with contextlib.suppress(OSError):
        below = (f"{folder}/{name}" for name in os.listdir(folder))
        return [place for place in below if not any(inside(path, [place]) for path in tracked)]
    return []


class PrivateHooks:
    """One folder of hooks, and the copy that is mounted over it."""

    def __init__(self, path: str, copy: str) -> None:
        """It makes the copy, and raises `OSError` if it cannot."""
        self.path = path
        self.copy = copy
        self._real = _files(path)
        shutil.copytree(path, copy, symlinks=True)
        self._synced = _files(copy)

    def sync(self, *, keep: bool) -> list[str]:
        """Take in the user's changes. Returns the names that commands have changed since last time.

        With `keep` those changes stay, for the sandbox alone. Otherwise they are undone.
        """
        theirs = _files(self.copy)
        changed = _differences(self._synced, theirs)
        for name in changed & theirs.keys():
            self._pass_on(name, theirs[name])
        real = _files(self.path)
        users = _differences(self._real, real)
        left = changed - users
        for name in () if keep else left:
            self._put(name, self._synced.get(name))
        for name in users:
            self._put(name, real.get(name))
        self._real = real
        self._synced = _files(self.copy)
        # Writing them again as the user has them is no change.
        return sorted(left & _differences(real, self._synced) if keep else left)

    def _pass_on(self, name: str, hook: Entry) -> None:
        """Of all hooks, only new ones of Git LFS's reach the user's folder."""
        path = f"{self.path}/{name}"
        if "/" not in name and is_lfs_hook(path, hook.content) and not os.path.lexists(path):
            with contextlib.suppress(OSError):
                replace_plain(path, hook.content or b"", 0o755)

    def _put(self, name: str, entry: Entry | None) -> None:
        with contextlib.suppress(OSError):  # a command has made a mess of its own copy
            put(f"{self.copy}/{name}", entry)


def _files(folder: str) -> dict[str, Entry]:
    entries = Watch([folder], [os.path.dirname(folder)]).entries
    below = (path for path in entries if path.startswith(f"{folder}/"))
    return {path[len(folder) + 1 :]: entries[path] for path in below}


def _differences(one: dict[str, Entry], other: dict[str, Entry]) -> set[str]:
    changed = {name for name in one.keys() & other.keys() if not one[name].same_as(other[name])}
    return changed | (one.keys() ^ other.keys())
