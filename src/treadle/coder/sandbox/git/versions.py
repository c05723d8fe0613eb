"""The versions of files in a repository: in its index, its commits, its work tree and its past."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.plain_files import folder_of, read_plain
from treadle.programs import inside

#: A file's mode and its blob's id, as git prints them.
Version = tuple[bytes, bytes]
Versions = dict[str, Version]

LINK = b"120000"
CONFLICT: Version = (b"", b"conflict")
_GITLINK = b"160000"


def in_index(repository: Repository, paths: list[str]) -> tuple[Versions, list[str]]:
    """The versions at or below these paths, and those of the files that have no mark."""
    versions = {}
    unmarked = []
    for facts, path in repository.indexed("-sv", paths):
        tag, mode, blob, stage = facts.split()
        if mode != _GITLINK and os.path.normpath(path) == path:
            versions[path] = (mode, blob) if stage == b"0" else CONFLICT
            unmarked += [path] if tag in b"Hh" else []
    return versions, unmarked


def in_commit(repository: Repository, name: str, paths: list[str]) -> Versions | None:
    """The versions at or below these paths. None if there is no such commit."""
    listing = repository.git("ls-tree", "-rz", "--end-of-options", name, "--", *paths)
    if listing is None:
        return None
    rows = (row.partition(b"\t") for row in listing.split(b"\0") if row)
    return {
        f"{repository.root}/{os.fsdecode(path)}": (facts.split()[0], facts.split()[2])
        for facts, _, path in rows
        if not facts.startswith(_GITLINK)
    }


class Position(NamedTuple):
    """How far HEAD has come."""

    logged: int = 0  # bytes in the file of its log, or without one the log's entries
    commit: str = ""  # only without that file


def position(repository: Repository) -> Position:
    """Where HEAD is now, for `steps_since`."""
    with contextlib.suppress(OSError):
        return Position(os.lstat(f"{repository.own}/logs/HEAD").st_size)
    return Position(len(_reflog(repository)), _head(repository))


def steps_since(repository: Repository, start: Position) -> list[tuple[str, str, str]]:
    """Each move of HEAD since then: from where, to where, and git's word."""
    if (log := read_plain(f"{repository.own}/logs/HEAD")) is not None:
        text = log[0 if start.commit else start.logged :].decode(errors="replace")
        return re.findall(r"(?m)^([0-9a-f]{40,}) ([0-9a-f]{40,}) [^\t\n]*\t([^:\n]*)", text)
    # The log is in a reftable, or there is none. A reset is a move of which least is known.
    moves = _reflog(repository)[start.logged :]
    if not moves and (head := _head(repository)) != start.commit:
        moves = [(head, "reset")]
    origins = [start.commit, *(commit for commit, _ in moves)]
    return [(old, *move) for old, move in zip(origins, moves, strict=False)]


def _reflog(repository: Repository) -> list[tuple[str, str]]:
    """Each commit that HEAD has come to, the first one first, with git's word."""
    options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD")
    text = (repository.git("log", *options) or b"").decode(errors="replace")
    return re.findall(r"(?m)^([0-9a-f]{40,}) ([^:\n]*)", text)[::-1]


def _head(repository: Repository) -> str:
    return (repository.git("rev-parse", "-q", "--verify", "HEAD") or b"").decode().strip()


def differences(one: Versions, other: Versions) -> set[str]:
    """The files that are not the same in both."""
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def touched(repository: Repository, revisions: str, paths: list[str]) -> set[str]:
    """The files at or below these paths that any of these commits changes."""
    return {path for path, _ in _had(repository, repository.root, paths, f"{revisions}\n".encode())}


def is_on_disk(repository: Repository, path: str, version: Version | None) -> bool:
    """Whether the file has this content, or with None does not exist."""
    if version is None or not os.path.lexists(path):
        return version is None and not os.path.lexists(path)
    content = read_plain(path)
    options = [f"--path={os.path.relpath(path, repository.root)}"]
    if version[0] == LINK:
        options = ["--no-filters"]
        with contextlib.suppress(OSError), folder_of(path) as folder:
            content = os.fsencode(os.readlink(os.path.basename(path), dir_fd=folder))
    if content is None:
        return False
    return repository.git("hash-object", "--stdin", *options, stdin=content) == version[1] + b"\n"


def is_filtered(repository: Repository, path: str) -> bool:
    """Whether checking it out takes a program, such as Git LFS, which Treadle does not run."""
    answer = (repository.git("check-attr", "-z", "filter", "--", path) or b"").split(b"\0")
    return answer[2:3] not in ([b"unspecified"], [b"unset"])


class Past(Struct):
    """The history of one repository that no confined command has made.

    That is all that its refs led to when it was first seen, and what they have gained since while
    nothing ran in the sandbox. A commit of the user's on top of a command's does not vouch for it.
    """

    tips: set[bytes] = set()  # of its refs, at the last look
    ranges: list[bytes] = []  # each as `git rev-list --stdin` takes it
    searched: dict[str, int] = {}  # for each path, in how many of the ranges
    held: set[tuple[str, Version]] = set()
    seen: bool = False

    def look(self, repository: Repository, *, trusted: bool) -> None:
        """Note where the refs are. If `trusted`, no command has run since the last look."""
        listing = repository.git("rev-parse", "--all", "--revs-only", "HEAD")
        if listing is None:
            return
        tips = set(listing.split())
        if (new := tips - self.tips) and (trusted or not self.seen):
            self.ranges.append(b"\n".join([*new, *(b"^" + tip for tip in self.tips), b""]))
        self.tips |= tips
        self.seen = True

    def search(self, repository: Repository, paths: list[str]) -> None:
        """Add to `held` each version that these files and folders have had."""
        start = min((self.searched.get(path, 0) for path in paths), default=len(self.ranges))
        for revisions in self.ranges[start:]:
            self.held.update(_had(repository, repository.root, paths, revisions))
        self.searched |= dict.fromkeys(paths, len(self.ranges))

    def search_remotes(self, repository: Repository, paths: list[str], writable: list[str]) -> None:
        """Add the versions in those remotes on this machine that no command can change."""
        for place in (p for p in repository.local_remotes() if not inside(p, writable)):
            remote = Repository(place, writable)
            if not os.path.lexists(remote.own):
                remote.own = remote.common = place
            if not inside(remote.common, writable):
                tips = remote.git("rev-parse", "--all") or b""
                self.held.update(_had(remote, repository.root, paths, tips))


def _had(
    source: Repository, root: str, paths: list[str], revisions: bytes
) -> Iterable[tuple[str, Version]]:
    names = [os.path.relpath(path, root) for path in paths]
    walk = ("rev-list", "--ignore-missing", "--full-history", "--stdin", "--", *names)
    commits = source.git(*walk, stdin=revisions) or b""
    compare = ("diff-tree", "--stdin", "-r", "-z", "-m", "--root", "--no-commit-id", "--no-renames")
    fields = (commits and source.git(*compare, "--", *names, stdin=commits)) or b""
    parts = fields.split(b"\0")
    for facts, name in zip(parts[::2], parts[1::2], strict=False):
        _, mode, _, blob, _ = facts.split()
        yield f"{root}/{os.fsdecode(name)}", (mode, blob)
