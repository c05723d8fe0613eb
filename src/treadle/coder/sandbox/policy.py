"""What one workspace's commands may touch, whichever backend enforces it."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from treadle.coder.access import Access
from treadle.coder.places import data_dir
from treadle.coder.project import Workspace
from treadle.coder.sandbox import repositories

#: With this file, git takes its configuration and hooks from the folder that it names.
REDIRECTION = "/.git/commondir"


class Policy(Struct, frozen=True, kw_only=True):
    """Paths are absolute. All but `protected` and `watched` exist, and are resolved."""

    writable: list[str]  # the project first
    visible: list[str] = []  # to be read even if they lie in a folder that the sandbox replaces
    read_only: list[str] = []  # Treadle's own data, which changes all the time
    protected: list[str] = []  # as they are named, existing or not
    watched: list[str] = []  # protected too, but by detection alone
    unreadable: list[str] = []
    network: bool = False
    frozen: bool = False  # nothing is writable, as in plan mode

    def may_write(self, path: str) -> bool:
        return inside(path, self.writable)


def policy_for(
    workspace: Workspace, access: Access, *, network: bool, read_only: bool = False
) -> Policy:
    """It reads the disk, so call it in a thread."""
    shared, writable_in_shared = repositories.shared_git_folders(workspace.root)
    folders = [workspace.root, *access.writable_folders, *writable_in_shared]
    writable = list(dict.fromkeys(str(path) for path in folders if path.exists()))
    unreadable = [str(path) for path in access.unreadable_paths(workspace)]
    if read_only:
        visible = [*writable, *map(str, shared)]
        return Policy(writable=[], visible=visible, unreadable=unreadable, frozen=True)
    data = os.path.realpath(data_dir())
    if data_in_reach := inside(data, writable):
        os.makedirs(data, exist_ok=True)
    protected = list(dict.fromkeys(map(str, access.protected_paths(workspace))))
    git = str(workspace.root / ".git")
    new_repository = not os.path.lexists(git)  # `git init` must be able to make its files
    watched = [
        p for p in protected if p.endswith(REDIRECTION) or (new_repository and inside(p, [git]))
    ]
    return Policy(
        writable=writable,
        visible=[str(path) for path in shared],
        read_only=[data] if data_in_reach else [],
        protected=[path for path in protected if path not in watched],
        watched=watched,
        unreadable=unreadable,
        network=network,
    )


def inside(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of the folders, or lies below one."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def parents_to_pin(path: str, policy: Policy) -> list[str]:
    """The folders above `path` that a command could rename, to put another file in its place."""
    parents = map(str, reversed(Path(path).parents))
    return [p for p in parents if policy.may_write(p) and p not in policy.writable]


def find_program(name: str, writable: list[str]) -> str | None:
    """Like `which`, but never from a folder where a command may have put its own."""
    untrusted = [folder for folder in writable if not inside("/usr/bin", [folder])]
    folders = [
        folder
        for folder in (*os.get_exec_path(), *os.defpath.split(os.pathsep))
        if os.path.isabs(folder) and not inside(os.path.realpath(folder), untrusted)
    ]
    return shutil.which(name, path=os.pathsep.join(folders))
