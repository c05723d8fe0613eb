"""Bringing closed files to the versions that git has moved them to, as when it switches branches.

Git in the sandbox changes only their entries in the index. Treadle then writes the files from
outside, but only over content that is committed, and only with versions that no command made up.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable
from typing import NamedTuple

from treadle.coder.sandbox.git import versions
from treadle.coder.sandbox.git.lines import COMBINING, runs_git
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.git.versions import CONFLICT, LINK, Past, Version, Versions
from treadle.coder.sandbox.plain_files import folder_of, replace_plain
from treadle.programs import inside

#: Told of a file's path, mode and content just before it is written.
Announce = Callable[[str, int, bytes], None]

_RESET = r"\bgit\b[^\n;&|]*\sreset\b([^\n;&|]*)"


class Move(NamedTuple):
    """One file that must change. None stands for its absence."""

    path: str
    old: Version | None
    new: Version | None


class Moves(NamedTuple):
    """What git did to the closed files."""

    done: list[str]  # git has changed these itself, as it can where nothing is mounted
    due: list[Move]
    doubtful: list[Move]  # only the user can vouch for these
    stuck: list[str]  # they have a conflict, or changes that are not committed


class Follower:
    """The closed files of one work tree, as they were before a command."""

    def __init__(self, repository: Repository, past: Past) -> None:
        self.repository = repository
        self.past = past
        self.paths: list[str] = []
        self.versions: Versions = {}
        self.unmarked: list[str] = []  #: those of them that have no `skip-worktree` mark
        self._stamp: object = None
        self._position = versions.Position()

    def begin(self, paths: list[str]) -> None:
        """Remember the versions that the index has at and below these paths."""
        stamp = self.repository.index_stamp
        if (stamp, paths) != (self._stamp, self.paths):
            found = versions.in_index(self.repository, paths) if paths and stamp else ({}, [])
            self.versions, self.unmarked = found
        self.paths = paths
        self._stamp = stamp
        self._position = versions.position(self.repository) if paths else versions.Position()

    def moves(self, line: str, writable: list[str]) -> Moves:
        """What has happened since `begin`, which it then calls again. `line` is the command's."""
        repository = self.repository
        before = self.versions
        steps = versions.steps_since(repository, self._position)
        self.begin(self.paths)
        moves = Moves([], [], [], [])
        if not (changed := versions.differences(before, self.versions)):
            return moves
        head = self._at("HEAD")
        first = self._at(steps[0][0]) if steps else head
        merged = versions.in_commit(repository, "AUTO_MERGE", self.paths)
        left, unclear = self._left_by(steps, line)
        self.past.search(repository, self.paths)
        for path in sorted(changed - left):
            move = Move(path, before.get(path), self.versions.get(path))
            from_a_merge = merged is not None and move.new == merged.get(path)
            if move.new == CONFLICT:
                moves.stuck.append(path)
            elif versions.is_on_disk(repository, path, move.new) and self._has_mode(move):
                known = self._is_held(move, writable) and self._was_committed(move, first)
                moves.done.extend([path] if known else [])
            elif move.new != head.get(path) and not from_a_merge:
                continue  # only the index was meant, as by `git rm --cached`
            elif move.new == first.get(path) and True not in _resets(line):
                continue  # a change is no longer staged
            elif not self._is_expendable(move, first):
                moves.stuck.append(path)
            elif path not in unclear and self._is_held(move, writable):
                moves.due.append(move)
            else:
                moves.doubtful.append(move)
        return moves

    def apply(self, move: Move, announce: Announce) -> bool:
        """Write or delete the file. False if that cannot be done, or it has changed again."""
        repository = self.repository
        content = self._content(move.path, move.new) if move.new else b""
        if content is None or not versions.is_on_disk(repository, move.path, move.old):
            return False
        try:
            if move.new is None:
                _delete(move.path, repository.root)
            else:
                _write(move.path, move.new[0], content, announce)
        except OSError:
            return False
        self.past.held.update((move.path, version) for version in move[1:] if version)
        return True

    def _at(self, name: str) -> Versions:
        return versions.in_commit(self.repository, name, self.paths) or {}

    def _left_by(self, steps: list[tuple[str, str, str]], line: str) -> tuple[set[str], set[str]]:
        """The files that git would have left as they are, and those of which that is not known.

        The log does not say whether a reset was a hard one, but the command line usually does.
        """
        resets = _resets(line)
        untracks = runs_git(line, "rm") or not runs_git(line, COMBINING)
        left: set[str] = set()
        unclear: set[str] = set()
        for old, new, action in steps:
            after = self._at(new)
            changed = versions.differences(self._at(old), after)
            if action in ("commit", "commit (amend)") and untracks:
                left |= changed - after.keys()
            elif action == "reset" and resets == {False}:
                left |= changed
            else:
                left -= changed
                unclear |= changed if action == "reset" and resets != {True} else set()
        return left, unclear

    def _was_committed(self, move: Move, committed: Versions) -> bool:
        return move.old in (None, committed.get(move.path)) or move[:2] in self.past.held

    def _is_expendable(self, move: Move, committed: Versions) -> bool:
        """Whether what is on the disk is the index's old version, and a commit has that."""
        kept = self._was_committed(move, committed)
        return kept and versions.is_on_disk(self.repository, move.path, move.old)

    def _is_held(self, move: Move, writable: list[str]) -> bool:
        if move.new and (move.path, move.new) not in self.past.held:
            self.past.search_remotes(self.repository, self.paths, writable)
        return move.new is None or (move.path, move.new) in self.past.held

    def _has_mode(self, move: Move) -> bool:
        if not (move.old and move.new) or move.old[0] == move.new[0]:
            return True
        return bool(os.lstat(move.path).st_mode & stat.S_IXUSR) == (move.new[0] == b"100755")

    def _content(self, path: str, version: Version) -> bytes | None:
        """As git would check it out. Commands can write objects, so its id is checked."""
        git = self.repository.git
        blob = version[1].decode()
        raw = git("cat-file", "blob", blob)
        hashed = git("hash-object", "--stdin", "--no-filters", stdin=raw or b"")
        if raw is None or hashed != version[1] + b"\n" or not inside(path, self.paths):
            return None
        if version[0] == LINK:
            return raw
        if versions.is_filtered(self.repository, path):
            return None
        name = os.path.relpath(path, self.repository.root)
        converted = git("cat-file", "--filters", f"--path={name}", blob)
        hashed = git("hash-object", "--stdin", f"--path={name}", stdin=converted or b"")
        return converted if hashed == version[1] + b"\n" else raw


def _resets(line: str) -> set[bool]:
    """For each reset in a command line, whether it changes the work tree too."""
    found = {bool(re.search("--(hard|keep|merge)", rest)) for rest in re.findall(_RESET, line)}
    return found | ({True} if "--abort" in line else set())


def _write(path: str, git_mode: bytes, content: bytes, announce: Announce) -> None:
    name = os.path.basename(path)
    with folder_of(path, create=True) as folder:
        status = os.lstat(name, dir_fd=folder) if os.path.lexists(path) else None
        if git_mode == LINK:
            announce(path, stat.S_IFLNK | 0o777, content)
            if status:
                os.unlink(name, dir_fd=folder)
            os.symlink(content, name, dir_fd=folder)
            return
        regular = status is not None and stat.S_ISREG(status.st_mode)
        mode = stat.S_IMODE(status.st_mode) & 0o666 if status and regular else 0o644
        mode |= (mode & 0o444) >> 2 if git_mode == b"100755" else 0
        announce(path, stat.S_IFREG | mode, content)
        # In place where a mount may cover it, since a rename would uncover it to running jobs.
        if status and regular and status.st_nlink == 1 and os.access(path, os.W_OK):
            handle = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with open(handle, "wb") as file:
                file.write(content)
                file.truncate()
                os.fchmod(handle, mode)
        else:
            replace_plain(path, content, mode)


def _delete(path: str, root: str) -> None:
    """With the folders that it leaves empty, as git does."""
    with folder_of(path) as folder:
        os.unlink(os.path.basename(path), dir_fd=folder)
    with contextlib.suppress(OSError):
        while (path := os.path.dirname(path)) != root:
            with folder_of(path) as folder:
                os.rmdir(os.path.basename(path), dir_fd=folder)
