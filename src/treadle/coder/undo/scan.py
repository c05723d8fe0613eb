"""Taking a snapshot: a stat of every entry, and a read of those that the last one lacks."""

import hashlib
import os
import stat
import threading
from operator import attrgetter
from pathlib import Path

from msgspec import Struct, msgpack
from msgspec.structs import replace

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.globs import Rules
from treadle.coder.places import cache_dir, data_dir
from treadle.coder.undo.clock import change_barrier, latest
from treadle.coder.undo.disk import OPEN_FOLDER, read_small, save_entry
from treadle.coder.undo.object_store import MissingError, ObjectStore
from treadle.coder.undo.records import Skip, State, Tree
from treadle.coder.undo.repository import DEFAULT_RULES, rules_of_repository
from treadle.errors import TreadleError

MB = 1 << 20
MAX_DEPTH = 100
#: Ignored entries are never saved, but this many are watched, so that a change can be named.
WATCHED_PER_FOLDER = 1_000
WATCHED_IN_ALL = 5_000

# Every change moves the ctime; the others guard against file systems where it does not.
_STAMP = attrgetter("st_ctime_ns", "st_mtime", "st_size", "st_mode")
_REPOSITORY = State(stat.S_IFDIR, 0, 0, 0, 0, None, "a repository")
_EMPTY = Tree(b"", 0, {}, b"")
Listing = dict[bytes, os.stat_result]


class TooLargeError(TreadleError):
    """The message completes "it has ..."."""


class ScanStoppedError(TreadleError):
    pass


class Snapshot(Struct, frozen=True, tag="snapshot"):
    root: State
    at: int  # when the scan began
    entries: int
    unwatched: list[bytes]  # folders that it did not look into
    background: bool = False  # a command was running


def take_snapshot(
    objects: ObjectStore,
    root: Path,
    settings: UndoSettings,
    stop: threading.Event,
    earlier: Snapshot | None = None,
) -> Snapshot:
    """What an `earlier` snapshot of the same turn covers stays covered, whatever the rules say."""
    previous = earlier.root if earlier else objects.load("snapshot", "latest", State)
    scan = _Scan(objects, os.fsencode(root), settings, stop, keep_covered=earlier is not None)
    try:
        state = scan.run(previous)
    except MissingError:
        if previous is None or earlier:
            raise
        scan = _Scan(objects, os.fsencode(root), settings, stop, keep_covered=False)
        state = scan.run(None)
    if state != previous:
        objects.save("snapshot", "latest", state)
    objects.flush()
    return Snapshot(state, scan.started, scan.entries + scan.watched, scan.unwatched)


class _Scan:
    def __init__(
        self,
        objects: ObjectStore,
        root: bytes,
        settings: UndoSettings,
        stop: threading.Event,
        *,
        keep_covered: bool,
    ) -> None:
        self._objects = objects
        self._root = root.rstrip(b"/") + b"/"
        self._settings = settings
        self._stop = stop
        self._keep_covered = keep_covered
        self._own = {os.fsencode(folder.resolve()) for folder in (data_dir(), cache_dir())}
        self._surveying = False  # only counting, to meet a limit before anything is saved
        self._surveyed = False
        self._old: dict[bytes, Tree] = {}
        self._new_bytes = 0
        self._watch_limit = 0
        self.started = change_barrier(objects.lock)
        self.entries = 0
        self.watched = 0
        self.unwatched: list[bytes] = []

    def run(self, previous: State | None) -> State:
        info = os.stat(self._root)
        if previous and previous.content:
            # Read in one go, they cost a fraction of what they would between system calls.
            self._old = self._objects.trees_from(previous.content)
            return State.of(info, self._tree(None, b"", DEFAULT_RULES, previous.content, False))
        return State.of(info, self._new_tree(None, b"", DEFAULT_RULES))

    def _new_tree(self, parent: int | None, prefix: bytes, rules: Rules) -> bytes:
        if self._surveyed:
            return self._tree(parent, prefix, rules, None, False)
        counts = self.entries, self.watched, self._new_bytes, list(self.unwatched)
        self._surveying = self._surveyed = True
        try:
            try:
                self._tree(parent, prefix, rules, None, False)
            finally:
                self._surveying = False
                self.entries, self.watched, self._new_bytes, self.unwatched = counts
            return self._tree(parent, prefix, rules, None, False)
        finally:
            self._surveyed = False

    def _tree(
        self, parent: int | None, prefix: bytes, rules: Rules, old_id: bytes | None, ignored: bool
    ) -> bytes:
        """Scan one folder and all below it. Returns the id of its tree."""
        if self._stop.is_set():
            raise ScanStoppedError("the snapshot was stopped")
        old = self._old[old_id] if old_id else _EMPTY
        name = prefix[:-1].rpartition(b"/")[2] or self._root
        fd = os.open(name, OPEN_FOLDER, dir_fd=parent)
        try:
            listing = self._list(fd, prefix, ignored)
            if not ignored:
                rules = self._rules(fd, prefix, rules, listing)
            limit = self._settings.max_file_mb
            facts = (rules.key, limit, list(listing), list(map(_STAMP, listing.values())))
            signature = hashlib.sha256(msgpack.encode(facts)).digest()
            if signature == old.signature:
                tree = old
                names = list(old.folders)
            else:
                tree = self._files(fd, prefix, rules, listing, old, signature)
                names = [n for n, info in listing.items() if stat.S_ISDIR(info.st_mode)]
            folders = {
                name: self._folder(fd, prefix, name, listing[name], rules, old, ignored)
                for name in names
                if name != b".git" and self._root + prefix + name not in self._own
            }
        finally:
            os.close(fd)
        if old_id and tree is old and folders == old.folders:
            return old_id
        if self._surveying:
            return b""
        return self._objects.put(msgpack.encode(replace(tree, folders=folders)), "trees")

    def _list(self, fd: int, prefix: bytes, ignored: bool) -> Listing:
        names = os.listdir(self._root + prefix)
        if ignored:
            self.watched += len(names)
            if self.watched > self._watch_limit:
                raise TooLargeError("too many ignored files to watch")
        else:
            self.entries += len(names)
            if self.entries > (most := self._settings.max_files):
                raise TooLargeError(f"more than {most:,} files (the `undo.max_files` setting)")
        listing = {}
        lstat = os.lstat
        for name in names:
            try:
                listing[name] = lstat(name, dir_fd=fd)
            except FileNotFoundError:  # it has just gone
                continue
        return listing

    def _rules(self, fd: int, prefix: bytes, rules: Rules, listing: Listing) -> Rules:
        if b".git" in listing and not rules.excluded:
            rules = rules_of_repository(self._objects, self._root + prefix, prefix)
        if b".gitignore" in listing and stat.S_ISREG(listing[b".gitignore"].st_mode):
            rules = rules.adding(prefix, read_small(b".gitignore", fd))
        return rules

    def _files(
        self, fd: int, prefix: bytes, rules: Rules, listing: Listing, old: Tree, signature: bytes
    ) -> Tree:
        known = self._objects.files(old)
        files = {}
        for name, info in listing.items():
            if name == b".git":
                files[name] = _REPOSITORY
                continue
            if stat.S_ISDIR(info.st_mode):
                continue
            was = known.get(name)
            skipped: Skip = ""
            if rules.excludes(prefix, name, False) and prefix + name not in rules.tracked:
                if self._keep_covered and was and not was.skipped:
                    signature = b""  # the next turn decides anew
                else:
                    skipped = "ignored"
            if not skipped and info.st_size > self._settings.max_file_mb * MB:
                skipped = "too large"
            state = (
                State.of(info, None, skipped)
                if skipped
                else self._file(fd, name, info, was, old.taken)
            )
            if state:
                files[name] = state
            # It may change again within the same tick of the clock, or become readable.
            if latest(info.st_ctime_ns) >= self.started or not state or _unreadable(state):
                signature = b""
        listed = b"" if self._surveying or not files else self._objects.put(msgpack.encode(files))
        return Tree(signature, self.started, {}, listed)

    def _file(
        self, fd: int, name: bytes, info: os.stat_result, was: State | None, taken: int
    ) -> State | None:
        settled = was and was.content is not None and latest(was.ctime) < taken
        if was and settled and was.stamp == State.of(info).stamp:
            return was
        if self._stop.is_set():
            raise ScanStoppedError("the snapshot was stopped")
        self._new_bytes += info.st_size
        if self._new_bytes > (most := self._settings.max_total_mb) * MB:
            raise TooLargeError(f"more than {most:,} MB to save (the `undo.max_total_mb` setting)")
        return None if self._surveying else save_entry(self._objects, fd, name, info)

    def _folder(
        self,
        fd: int,
        prefix: bytes,
        name: bytes,
        info: os.stat_result,
        rules: Rules,
        parent: Tree,
        inside_ignored: bool,
    ) -> State:
        path = prefix + name
        was = parent.folders.get(name)
        ignored = inside_ignored
        if not inside_ignored and rules.excludes(prefix, name, True):
            rules = rules.excluding_all()
            covered = self._keep_covered and was is not None and not was.skipped
            ignored = not covered and path not in rules.tracked
        skipped: Skip = "ignored" if ignored else "too large"
        # What was too large to look into still is, if it has not changed.
        given_up = was and was.content is None and was.skipped == skipped
        given_up = given_up and (ignored or self._keep_covered)
        if not (was and given_up and was.ctime == info.st_ctime_ns) and (
            prefix.count(b"/") < MAX_DEPTH
        ):
            try:
                content = self._descend(fd, path + b"/", rules, was, ignored, inside_ignored)
                if content is not None:
                    return State.of(info, content, "ignored" if ignored else "")
            except OSError:
                skipped = "unreadable"
        self.unwatched.append(path)
        return State.of(info, None, skipped)

    def _descend(
        self, fd: int, prefix: bytes, rules: Rules, was: State | None, ignored: bool, inside: bool
    ) -> bytes | None:
        """None for a folder that is too large, if the snapshot can do without it."""
        old_id = was.content if was else None
        if inside or (not ignored and (self._surveyed or (was and old_id and not was.skipped))):
            return self._tree(fd, prefix, rules, old_id, ignored)
        watched = self.watched
        try:
            if not ignored:
                return self._new_tree(fd, prefix, rules)
            self._watch_limit = min(watched + WATCHED_PER_FOLDER, WATCHED_IN_ALL)
            return self._tree(fd, prefix, rules, old_id, True)
        except TooLargeError:
            self.watched = watched
            return None


def _unreadable(state: State) -> bool:
    return state.skipped == "unreadable"
