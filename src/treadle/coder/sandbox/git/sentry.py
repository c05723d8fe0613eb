"""Disarming whatever a command has planted for the user's own git to run.

The warden calls this as soon as the kernel reports a change. It runs there without Treadle's
dependencies, so this module, and those that it imports, use only the standard library.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterable
from typing import Any, NamedTuple

from treadle.coder.access.protected import IN_A_GIT_FOLDER, OF_A_GIT_FOLDER
from treadle.coder.sandbox.git import config, rebase
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.launcher.warden import DISARMED, REDIRECTION
from treadle.coder.sandbox.plain_files import read_plain, replace_plain
from treadle.coder.sandbox.watch import Entry, Watch
from treadle.programs import inside

#: Besides what it protects, the names in a git folder that can bring another one into reach.
_LEADING_FURTHER = ("HEAD", "index", "modules", "worktrees")
_HOOK_NAME = r"update|[a-z4]+(-[a-z]+)+"
_LFS_HOOKS = ("pre-push", "post-checkout", "post-commit", "post-merge")
#: All that Git LFS writes in them: a complaint if it is missing, and a call of itself.
_LFS_HOOK = (
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| "
    rb"""\{ (echo|printf) >&2( "([\w ./'();,-]|\\n|%s)*")+; exit 2; \}\n"""
    rb'git lfs [a-z-]+ "\$@"\n'
)
#: As git writes a `.git` file. It could read any other form differently from Treadle.
_POINTER = rb"gitdir: ([^\s\0](?:[^\n\0]*[^\s\0])?)\n?"


class Refusal(str):
    """A note that part of what git was asked to do did not take effect. Its command fails."""


class Orders(NamedTuple):
    """How things stood when nothing ran in the sandbox."""

    #: Each work tree, the project first, with its own git folder and its common one.
    trees: list[tuple[str, str, str]]
    writable: list[str]
    git_folders: list[str]  # those in which no redirection may appear
    paths: list[str]  # what git may run or read settings from, where no mount guards it
    mounted: list[str]
    known: dict[str, tuple[Any, ...]]  # the entries of a `Watch`
    steps: list[bytes]  # the lines of the user's unfinished rebases
    since_ns: int  # so is any rebase that is older than this


class Finding(NamedTuple):
    path: str
    note: str
    refusal: bool


class Sentry:
    """Compares the git folders within the user's reach with its orders."""

    def __init__(self, orders: tuple[Any, ...]) -> None:
        self.repositories: dict[tuple[str, str, str], Repository] = {}
        self.take_orders(orders)

    def take_orders(self, orders: tuple[Any, ...]) -> None:
        """Take these as the state to keep."""
        self.orders = Orders(*orders)
        self._root = self.orders.trees[0][0]
        self.known = Watch([], self.orders.writable)  #: the user's files
        self.known.entries = {path: Entry(*entry) for path, entry in self.orders.known.items()}
        self._stamps = {entry.stamp for entry in self.known.entries.values()}
        self._steps = set(self.orders.steps)
        for tree in (tree for tree in self.orders.trees if tree not in self.repositories):
            repository = self.repositories[tree] = Repository(tree[0], self.orders.writable)
            repository.own, repository.common = tree[1:]

    def expect(self, path: str, mode: int, content: bytes) -> None:
        """Treadle is about to write this itself."""
        self.known.entries[path] = Entry(mode, content, (0, 0, 0))

    def reached(self) -> list[str]:
        """The git folders, beside those of the work trees, that the user's git may come to use."""
        found = (f for tree in self.orders.trees for f in self.repositories[tree].reached_folders())
        return [f for f in dict.fromkeys(found) if inside(f, self.orders.writable)]

    def places(self) -> list[str]:
        """The paths at which a change calls for another look."""
        names = (*IN_A_GIT_FOLDER, *_LEADING_FURTHER, *rebase.FILES)
        found = list(self.orders.paths)
        for folder in self._all_folders():
            found += [f"{folder}/{name}" for name in names]
            found += _unfinished(f"{folder}/modules") + _unfinished(f"{folder}/worktrees")
        for tree in self.orders.trees:
            posing = os.path.lexists(f"{tree[0]}/HEAD")
            found += [f"{tree[0]}/{name}" for name in (OF_A_GIT_FOLDER if posing else ["HEAD"])]
            found += self.repositories[tree].ways_to_remotes()
            for repository in self.repositories[tree].with_submodules():
                found += repository.ways_in()
        return [path for path in dict.fromkeys(found) if inside(path, self.orders.writable)]

    def planted(self, paths: list[str] | None = None) -> list[str]:
        """What must not stay: within the user's reach, or else at these paths.

        Time does not tell whose a file is, since a command can prepare it and move it into place
        much later. Only what was there when nothing ran is the user's.
        """
        orders = self.orders
        found = []
        if paths is None:
            paths = [*git_paths(self.reached()), *self.pointers(), *orders.paths]
            found += self._redirections()
            found += [path for folder in self._all_folders() for path in rebase.planted(folder)]
        wanted = [path for path in dict.fromkeys(paths) if path not in orders.mounted]
        for path, entry in Watch(wanted, orders.writable, self.known).entries.items():
            if known := self.known.entries.get(path):
                is_new = not known.same_as(entry)
            else:  # unless it was moved with its folder
                is_new = entry.stamp not in self._stamps or inside(path, orders.paths)
            if is_new and path not in orders.mounted and not self._is_inert(path, entry):
                found.append(path)
        return list(dict.fromkeys(found))

    def pointers(self) -> list[str]:
        """The `.git` files of the submodules within the user's reach."""
        trees = (self.repositories[tree].with_submodules()[1:] for tree in self.orders.trees)
        paths = (f"{each.root}/.git" for submodules in trees for each in submodules)
        return [path for path in paths if not os.path.isdir(path)]

    def disarm(self, paths: list[str] | None = None) -> list[Finding]:
        """Set aside all that is `planted`, and put back what was there."""
        findings = []
        for path in self.planted(paths):
            if is_git_config(path):
                notes = filter_config(self.known, path, self._root)
            else:
                notes = [taken_back(self.known, path)]
            name = path.partition(DISARMED)[0] + REDIRECTION * (DISARMED in path)
            findings += [Finding(name, str(note), isinstance(note, Refusal)) for note in notes]
        return findings

    def renew_config(self, path: str, before: bytes) -> list[Finding]:
        """Make it a new file, which nobody has open, with only the harmless changes since then."""
        known = Watch([], self.orders.writable)
        known.entries[path] = Entry(stat.S_IFREG | 0o644, before, (0, 0, 0))
        with contextlib.suppress(OSError):
            mode = stat.S_IMODE(os.lstat(path).st_mode)
            known.entries[path] = known.entries[path]._replace(mode=stat.S_IFREG | mode)
            replace_plain(path, read_plain(path) or before, mode)
        notes = filter_config(known, path, self._root)
        return [Finding(path, str(note), True) for note in notes]

    def confine_rebases(self, folders: Iterable[str] | None = None) -> None:
        """Keep the commands that unfinished rebases have gained for the sandbox alone."""
        for folder in self._all_folders() if folders is None else folders:
            rebase.confine(folder, self._steps, self.orders.since_ns)

    def _all_folders(self) -> list[str]:
        own = (folder for tree in self.orders.trees for folder in tree[1:])
        folders = dict.fromkeys([*own, *self.reached()])
        return [folder for folder in folders if inside(folder, self.orders.writable)]

    def _redirections(self) -> list[str]:
        """Neither git nor people make these files here."""
        found = []
        for folder in self.orders.git_folders:
            with contextlib.suppress(OSError):
                names = os.listdir(folder)
                found += [f"{folder}/{n}" for n in names if n == REDIRECTION or DISARMED in n]
        return found

    def _is_inert(self, path: str, entry: Entry) -> bool:
        if not stat.S_ISREG(entry.mode) or entry.content is None:
            return False
        if path.endswith("/.git"):
            return self._leads_to_a_vetted_place(os.path.dirname(path), entry.content)
        if os.path.basename(path) in _LFS_HOOKS and path not in self.known.entries:
            return entry.content == b"" or is_lfs_hook(path, entry.content)  # empty at first
        if is_git_config(path):
            before = self.known.content(path) or b""
            return config.is_harmless_change(before, entry.content, path, self._root)
        # As git writes it for a linked worktree: empty at first, and then leading to its owner.
        parts = path.split("/")
        of_a_worktree = parts[-3:-2] == ["worktrees"] and parts[-2] != ".git"
        return of_a_worktree and parts[-1] == REDIRECTION and entry.content in (b"", b"../..\n")

    def _leads_to_a_vetted_place(self, tree: str, pointer: bytes) -> bool:
        """Git folders are vetted where commands can write. Those of the work trees are fixed."""
        if tree in (root for root, _, _ in self.orders.trees):
            return False
        named = re.fullmatch(_POINTER, pointer)
        if named is None:
            return not pointer  # git is just writing it
        place = os.path.realpath(os.path.join(tree, os.fsdecode(named[1])))
        return inside(place, self.orders.writable)


def git_paths(folders: Iterable[str]) -> list[str]:
    """The hooks and settings of these git folders."""
    paths = []
    for folder in folders:
        named = [f"{folder}/{name}" for name in IN_A_GIT_FOLDER]
        is_gits_own = folder.endswith(".git") or ".git/" in folder
        paths += named if is_gits_own else _usable(named)
    return paths


def _usable(paths: list[str]) -> list[str]:
    """A command can make any folder pose as a repository. Its other files are still the user's."""
    usable = []
    for path in paths:
        if os.path.islink(path) or not os.path.isdir(path):
            usable.append(path)
        elif path.endswith("/hooks"):
            try:
                usable += [f"{path}/{n}" for n in os.listdir(path) if re.fullmatch(_HOOK_NAME, n)]
            except OSError:
                usable.append(path)
    return usable


def is_git_config(path: str) -> bool:
    """Whether it is a regular file that a git folder takes its settings from."""
    folder, name = os.path.split(path)
    if name not in ("config", "config.worktree"):
        return False
    in_git = folder.endswith("/.git") or os.path.lexists(f"{folder}/HEAD")
    return in_git and read_plain(path) is not None


def is_lfs_hook(path: str, content: bytes | None) -> bool:
    """Whether it is a hook of Git LFS's own. Without one, a push leaves large files behind."""
    name = os.path.basename(path)
    calls_it = (content or b"").endswith(b'git lfs %s "$@"\n' % os.fsencode(name))
    return name in _LFS_HOOKS and calls_it and re.fullmatch(_LFS_HOOK, content or b"") is not None


def filter_config(watch: Watch, path: str, root: str) -> list[str]:
    """Keep only the harmless changes since the watch was set. Returns what to tell."""
    before = watch.content(path)
    after = read_plain(path) or b""
    carried = config.carry(before or b"", after, before or b"", path, root)
    if carried.content == after:
        return []
    outcome = watch.revert(path, carried.content if carried.content != before else None).outcome
    return [Refusal(f"{not_kept(path, carried.dropped)} The file: {outcome}.")]


def taken_back(watch: Watch, path: str) -> str:
    """Put a path back as the watch knew it. Returns what to tell."""
    note = f"A command changed the protected path {path}: {watch.revert(path).outcome}."
    return Refusal(note) if "/.git/hooks/" in path else note


def not_kept(path: str, keys: list[str]) -> str:
    """What to tell of settings that were dropped."""
    return (
        f"The sandbox did not keep a change to {', '.join(keys[:8]) or 'the order of keys'} in "
        f"{path}, since only settings that are known to run no program are kept. All else that the "
        "command did stands. If the task needs the setting, set it with sandbox: false."
    )


def _unfinished(top: str) -> list[str]:
    """The folders at and below `top` that are not git folders yet, but may become ones."""
    found = []
    for folder, subfolders, files in os.walk(top):
        if "HEAD" in files:
            subfolders.clear()
        else:
            found.append(folder)
    return found
