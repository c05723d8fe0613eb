"""What one workspace's commands may touch, whichever backend enforces it."""

import contextlib
import os
from pathlib import Path

from msgspec import Struct

from treadle.coder.access import Access
from treadle.coder.access.protected import IN_A_PROJECT, agent_settings, git_files, personal_paths
from treadle.coder.places import data_dir
from treadle.coder.project import Workspace
from treadle.coder.sandbox import repositories
from treadle.coder.sandbox.git.closed import uncommitted
from treadle.coder.sandbox.git.hooks import hook_folders, make_room_for_husky
from treadle.coder.sandbox.git.repository import Repository
from treadle.programs import inside

_REPLACED = ["/tmp", "/var/tmp", "/run"]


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
    agent_settings: list[str] = []  # protected, but git may put a branch's version in place
    git_configs: list[str] = []  # protected, but commands may change a private copy
    git_hooks: list[str] = []  # folders, likewise
    #: Those of `protected` and `watched` that git runs or takes settings from.
    for_git: list[str] = []

    @property
    def own_folders(self) -> list[str]:
        """The project and the folders beside it, whether or not they are writable just now."""
        return self.visible if self.frozen else self.writable

    def may_write(self, path: str) -> bool:
        return inside(path, self.writable)


def policy_for(
    workspace: Workspace,
    access: Access,
    *,
    network: bool,
    read_only: bool = False,
    loosened: bool = False,
) -> Policy:
    """It reads the disk, so call it in a thread.

    If it is `loosened`, agents' settings that git could add are treated like those that it tracks.
    """
    root = workspace.root
    shared = repositories.shared_git_folder(root)
    folders = filter(None, [root, *access.writable_folders, shared])
    writable = list(dict.fromkeys(str(path) for path in folders if path.exists()))
    unreadable = [str(path) for path in access.unreadable_paths(workspace)]
    # Other places are visible anyway, and each of these takes a mount.
    shown = [
        path
        for path in access.shown_folders
        if inside(path, _REPLACED)
        and not inside(path, [*writable, *unreadable])
        and os.path.isdir(path)
    ]
    if read_only:
        return Policy(writable=[], visible=[*writable, *shown], unreadable=unreadable, frozen=True)
    data = os.path.realpath(data_dir())
    if data_in_reach := inside(data, writable):
        os.makedirs(data, exist_ok=True)
    repository = Repository(str(root), writable)
    if inside(repository.common, writable):
        _make_mount_points(repository)
    protected = list(dict.fromkeys(map(str, access.protected_paths(workspace))))
    fixed = [os.path.normpath(path) for path in access.read_only_paths(workspace)]
    settings = [p for p in map(str, agent_settings(root, workspace.cwd)) if not inside(p, fixed)]
    watched = _tracked(repository, settings)  # git must be able to switch their versions
    if loosened:
        addable = uncommitted(repository, list(filter(os.path.lexists, settings)))
        watched += [
            p for p in settings if p not in watched and any(inside(a, [p]) for a in addable)
        ]
    watched += [p for p in protected if p.endswith("/commondir") and not os.path.lexists(p)]
    if not os.path.lexists(git := str(root / ".git")):  # `git init` must be able to make its files
        watched += [path for path in protected if inside(path, [git]) and path not in watched]
    trees = (root, *access.opened_repositories)
    files = (path for tree in trees for path in git_files(tree))
    hooks = [folder for tree in trees for folder in hook_folders(str(tree), writable)]
    in_git = list(dict.fromkeys(str(path) for path in files if path.name.startswith("config")))
    others = {*fixed, *map(str, personal_paths())}
    names = tuple(f"/{name}" for name in IN_A_PROJECT)
    return Policy(
        writable=writable,
        for_git=[path for path in protected if path not in others and not path.endswith(names)],
        visible=[*repository.local_remotes(), *shown],
        read_only=[data] if data_in_reach else [],
        protected=[path for path in protected if path not in watched],
        watched=watched,
        unreadable=unreadable,
        network=network,
        agent_settings=settings,
        git_configs=[path for path in in_git if not inside(path, [*fixed, *unreadable])],
        git_hooks=[path for path in hooks if not _overlaps(path, [*fixed, *unreadable])],
    )


def parents_to_pin(path: str, policy: Policy) -> list[str]:
    """The folders above `path` that a command could rename, to put another file in its place."""
    parents = map(str, reversed(Path(path).parents))
    return [p for p in parents if policy.may_write(p) and p not in policy.writable]


def _overlaps(folder: str, paths: list[str]) -> bool:
    return inside(folder, paths) or any(inside(path, [folder]) for path in paths)


def _tracked(repository: Repository, paths: list[str]) -> list[str]:
    """Those of these files and folders that are in the index."""
    existing = list(filter(os.path.lexists, paths))
    if not existing or repository.index_stamp is None:
        return []
    names = [name for _, name in repository.indexed("-s", existing)]
    return [path for path in existing if any(inside(name, [path]) for name in names)]


def _make_mount_points(repository: Repository) -> None:
    """Git would use these if a command made them, and a mount can guard only what exists."""
    if os.path.isfile(f"{repository.common}/HEAD"):
        with contextlib.suppress(OSError):
            os.mkdir(f"{repository.common}/hooks")
        make_room_for_husky(repository)
        if "extensions.worktreeconfig" in dict(repository.settings()):
            with contextlib.suppress(OSError):
                open(f"{repository.own}/config.worktree", "x").close()
