"""Taking a snapshot: a stat of each entry that may have changed, and a read of those that have."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from msgspec import Struct, msgpack
from msgspec.structs import replace

from treadle.coder.birth import birth_time
from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.globs import Rules
from treadle.coder.places import cache_dir, data_dir
from treadle.coder.undo.clock import change_barrier, latest
from treadle.coder.undo.disk import OPEN_FOLDER, STAGING_PREFIX, read_small, save_entry
from treadle.coder.undo.generated import is_generated_file, is_generated_folder
from treadle.coder.undo.object_store import MissingError, ObjectStore
from treadle.coder.undo.records import Skip, State, Tree
from treadle.coder.undo.repository import DEFAULT_RULES, rules_of_repository
from treadle.coder.undo.session_lock import FORMAT_VERSION
from treadle.coder.undo.watcher import Scanned, Watcher
from treadle.errors import TreadleError

MB = 1 << 20
MAX_DEPTH = 100
#: An ignored folder with more entries than this is not looked into.
WATCHED_PER_FOLDER = 2_000
WATCHED_IN_ALL = 10_000
#: Once a scan has saved this much of ignored files, it saves only tiny ones, such as `.env`.
IGNORED_BYTES = 128 * MB
_TINY = 64 << 10

# Every change moves the ctime; the others guard against file systems where it does not.
_STAMP = attrgetter("st_ctime_ns", "st_mtime", "st_size", "st_mode")
_EMPTY = Tree(b"", 0, {}, b"")
Listing = dict[bytes, os.stat_result]


class TooLargeError(TreadleError):
    """The message completes "it has ..."."""


class ScanStoppedError(TreadleError):
    """The turn ended before anything needed the snapshot."""


class Snapshot(Struct, frozen=True, tag="snapshot"):
    """The project's tree at one moment."""

    root: State
    at: int  # when the scan began
    entries: int
    unwatched: list[bytes]  # folders that it did not look into
    background: bool = False  # a command was running
    finished: int = 0  # when the scan ended
    late: bool = False  # it was taken after the turn's process had died


def take_snapshot(
    objects: ObjectStore,
    root: Path,
    settings: UndoSettings,
    stop: threading.Event,
    earlier: Snapshot | None = None,
    watcher: Watcher | None = None,
) -> Snapshot:
    """What an `earlier` snapshot of the same turn covers stays covered, whatever the rules say.

    With a `watcher` that served the last one, it looks only at folders that have changed.
    """
    previous = earlier.root if earlier else objects.load("snapshot", "latest", State)
    top = os.fsencode(root)
    watcher = watcher or Watcher(top, enabled=False)

    def attempt(start: State | None) -> tuple[_Scan, State]:
        scan = _Scan(objects, top, settings, stop, watcher, keep_covered=earlier is not None)
        try:
            return scan, scan.run(start)
        except BaseException:
            watcher.forget()  # it has handed over notices that were not all followed up
            raise

    try:
        scan, state = attempt(previous)
    except MissingError:
        if previous is None or earlier:
            raise
        scan, state = attempt(None)
    if scan.found_link:  # the file's other names may be in folders that were passed over
        watcher.forget()
        scan, state = attempt(previous)
    if state != previous:
        objects.save("snapshot", "latest", state)
    objects.flush()
    entries = scan.entries + scan.watched
    return Snapshot(state, scan.started, entries, sorted(scan.unwatched), finished=time.time_ns())


class _Scan:
    def __init__(
        self,
        objects: ObjectStore,
        root: bytes,
        settings: UndoSettings,
        stop: threading.Event,
        watcher: Watcher,
        *,
        keep_covered: bool,
    ) -> None:
        self._objects = objects
        self._root = root.rstrip(b"/") + b"/"
        self._settings = settings
        self._stop = stop
        self._watcher = watcher
        self._keep_covered = keep_covered
        self._own = {os.fsencode(folder.resolve()) for folder in (data_dir(), cache_dir())}
        self._surveying = False  # only counting, to meet a limit before anything is saved
        self._surveyed = False
        self._old: dict[bytes, Tree] = {}
        self._new_bytes = 0
        self._ignored_bytes = 0
        self._too_large: set[bytes] = set()
        self._watch_limit = 0
        self.started = change_barrier(objects.lock)
        watcher.begin_scan(first_of_turn=not keep_covered)
        self._partial = bool(watcher.scanned)  # it may pass over folders
        self.found_link = False
        self.entries = 0
        self.watched = 0
        self.unwatched: list[bytes] = []

    def run(self, previous: State | None) -> State:
        info = os.stat(self._root)
        self._watcher.watch(b"", info, 0)
        if previous and previous.content:
            if not self._partial:
                # Read in one go, they cost a fraction of what they would between system calls.
                self._old = self._objects.trees_from(previous.content)
            return State.of(info, self._tree(None, b"", DEFAULT_RULES, previous.content, False))
        return State.of(info, self._new_tree(None, b"", DEFAULT_RULES, False))

    def _new_tree(self, parent: int | None, prefix: bytes, rules: Rules, ignored: bool) -> bytes:
        """Scan a folder that no earlier snapshot has, after a survey of its size."""
        if self._surveyed:
            return self._tree(parent, prefix, rules, None, ignored)
        counts = self.entries, self.watched, self._new_bytes, list(self.unwatched)
        self._surveying = self._surveyed = True
        try:
            try:
                self._tree(parent, prefix, rules, None, ignored)
            finally:
                self._surveying = False
                self.entries, self.watched, self._new_bytes, self.unwatched = counts
            return self._tree(parent, prefix, rules, None, ignored)
        finally:
            self._surveyed = False

    def _tree(
        self, parent: int | None, prefix: bytes, rules: Rules, old_id: bytes | None, ignored: bool
    ) -> bytes:
        """Scan one folder and all below it. Returns the id of its tree."""
        if self._stop.is_set():
            raise ScanStoppedError("the snapshot was stopped")
        watcher = self._watcher
        known = watcher.scanned.get(prefix)
        if known and (known.tree, known.inherited_rules) != (old_id, rules.key):
            known = None
        if known and prefix not in watcher.due:
            self._count_again(known)
            return known.tree
        old = (self._old.get(old_id) or self._objects.tree(old_id)) if old_id else _EMPTY
        before = (self.entries, self.watched, len(self.unwatched))
        name = prefix[:-1].rpartition(b"/")[2] or self._root
        fd = os.open(name, OPEN_FOLDER, dir_fd=parent)
        try:
            if known and not self._only_subfolders_changed(prefix, old):
                known = None
            listing = known.rule_files if known else self._list(fd, prefix, ignored)
            own_rules = rules if ignored else self._rules(fd, prefix, rules, listing)
            if known and known.own_rules == own_rules.key:
                tree = self._revisit(fd, prefix, own_rules, old, known, ignored)
            else:
                listing = self._list(fd, prefix, ignored) if known else listing
                tree = self._visit(fd, prefix, own_rules, old, listing, ignored)
        finally:
            os.close(fd)
        if self._surveying:
            return b""
        tree_id = (
            old_id if old_id and tree == old else self._objects.put(msgpack.encode(tree), "trees")
        )
        found = Scanned(
            tree_id,
            rules.key,
            own_rules.key,
            {name: listing[name] for name in (b".git", b".gitignore") if name in listing},
            self.entries - before[0],
            self.watched - before[1],
            self.unwatched[before[2] :],
        )
        watcher.remember(prefix, found)
        return tree_id

    def _visit(
        self, fd: int, prefix: bytes, rules: Rules, old: Tree, listing: Listing, ignored: bool
    ) -> Tree:
        """Look at every entry of a folder."""
        if not self._surveying and self._watcher.note_listing(prefix, listing):
            self.found_link |= self._partial
        limits = (FORMAT_VERSION, self._settings.max_file_mb, self._settings.max_ignored_mb)
        facts = (rules.key, limits, list(listing), list(map(_STAMP, listing.values())))
        signature = hashlib.sha256(msgpack.encode(facts)).digest()
        if signature == old.signature:
            tree = old
            names = list(old.folders)
        else:
            tree = self._files(fd, prefix, rules, listing, old, signature)
            names = [name for name, info in listing.items() if stat.S_ISDIR(info.st_mode)]
        folders = {
            name: self._folder(fd, prefix, name, listing[name], rules, old, ignored)
            for name in names
            if name != b".git" and not self._is_own(prefix, name)
        }
        return replace(tree, folders=folders)

    def _only_subfolders_changed(self, prefix: bytes, old: Tree) -> bool:
        """Whether `_revisit` will do. It needs the earlier counts of the due subfolders."""
        watcher = self._watcher
        due = watcher.due[prefix] & old.folders.keys()
        entered = (prefix + name + b"/" for name in due if old.folders[name].content)
        return prefix not in watcher.changed and all(each in watcher.scanned for each in entered)

    def _revisit(
        self, fd: int, prefix: bytes, rules: Rules, old: Tree, known: Scanned, ignored: bool
    ) -> Tree:
        """A folder's own entries are as they were: look only at the subfolders that are due."""
        due = sorted(self._watcher.due[prefix] & old.folders.keys())
        self._count_again(known, but=[prefix + name + b"/" for name in due])
        for name in due:  # each is about to be counted anew
            if old.folders[name].content:
                inner = self._watcher.scanned[prefix + name + b"/"]
                self.entries -= inner.entries
                self.watched -= inner.watched
        folders = dict(old.folders)
        for name in due:
            with suppress(FileNotFoundError):  # it has just gone, and the next scan will hear so
                info = os.lstat(name, dir_fd=fd)
                if stat.S_ISDIR(info.st_mode):
                    folders[name] = self._folder(fd, prefix, name, info, rules, old, ignored)
        return replace(old, folders=folders)

    def _count_again(self, known: Scanned, but: Sequence[bytes] = ()) -> None:
        self.entries += known.entries
        self.watched += known.watched
        below = tuple(but)
        self.unwatched += [path for path in known.unwatched if not (path + b"/").startswith(below)]

    def _is_own(self, prefix: bytes, name: bytes) -> bool:
        return name.startswith(STAGING_PREFIX) or self._root + prefix + name in self._own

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
                files[name] = self._repository(prefix, info)
                continue
            if stat.S_ISDIR(info.st_mode):
                continue
            was = known.get(name)
            ignored = rules.excludes(prefix, name, False) and prefix + name not in rules.tracked
            if ignored and self._still_covered(was):
                ignored = False
                signature = b""  # the next turn decides anew
            state: State | None
            if ignored:
                state = self._ignored_file(fd, prefix + name, info, was, old.taken)
            elif info.st_size > self._settings.max_file_mb * MB:
                state = State.of(info, None, "too large")
            else:
                state = self._file(fd, name, info, was, old.taken)
            if state:
                files[name] = state
            # It may change again within the same tick of the clock, or become readable.
            if latest(info.st_ctime_ns) >= self.started or not state or _unreadable(state):
                signature = b""
        listed = b"" if self._surveying or not files else self._objects.put(msgpack.encode(files))
        return Tree(signature, self.started, {}, listed)

    def _repository(self, prefix: bytes, info: os.stat_result) -> State:
        """Only what identifies a `.git`, which stays the same while git works in it."""
        if not stat.S_ISDIR(info.st_mode):
            return State(stat.S_IFDIR, 0, 0, 0, 0, None, "a repository")
        born = birth_time(self._root + prefix + b".git")
        return State(stat.S_IFDIR, 0, born, 0, info.st_ino, None, "a repository")

    def _still_covered(self, was: State | None) -> bool:
        """Whether an earlier snapshot of this turn had it, before a rule came to ignore it."""
        return self._keep_covered and was is not None and not (was.skipped or was.ignored)

    def _file(
        self, fd: int, name: bytes, info: os.stat_result, was: State | None, taken: int
    ) -> State | None:
        if was and _is_current(was, info, taken):
            return replace(was, ignored=False) if was.ignored else was
        if self._stop.is_set():
            raise ScanStoppedError("the snapshot was stopped")
        self._new_bytes += info.st_size
        if self._new_bytes > (most := self._settings.max_total_mb) * MB:
            raise TooLargeError(f"more than {most:,} MB to save (the `undo.max_total_mb` setting)")
        return None if self._surveying else save_entry(self._objects, fd, name, info)

    def _ignored_file(
        self, fd: int, path: bytes, info: os.stat_result, was: State | None, taken: int
    ) -> State | None:
        if is_generated_file(path):
            return State.of(info, None, "generated")
        most = min(self._settings.max_ignored_mb, self._settings.max_file_mb) * MB
        if not most or info.st_size > most or self._surveying:
            return State.of(info, None, "ignored")
        if was and _is_current(was, info, taken):
            return replace(was, ignored=True)
        if info.st_size > _TINY:
            self._ignored_bytes += info.st_size
            if self._ignored_bytes > IGNORED_BYTES:
                return State.of(info, None, "ignored")
        state = save_entry(self._objects, fd, os.path.basename(path), info)
        return state and replace(state, ignored=True)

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
        if not self._surveying:
            self._watcher.watch(path + b"/", info, self.entries)
        was = parent.folders.get(name)
        ignored = inside_ignored
        kept = path in rules.tracked or self._still_covered(was)
        if not inside_ignored and rules.excludes(prefix, name, True):
            rules = rules.excluding_all()
            ignored = not kept
        if not kept and is_generated_folder(self._root + path, ignored=ignored):
            return State.of(info, None, "generated")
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
                    state = State.of(info, content)
                    return replace(state, ignored=True) if ignored else state
            except OSError:
                skipped = "unreadable"
        self.unwatched.append(path)
        return State.of(info, None, skipped)

    def _descend(
        self, fd: int, prefix: bytes, rules: Rules, was: State | None, ignored: bool, inside: bool
    ) -> bytes | None:
        """None for a folder that is too large, if the snapshot can do without it."""
        old_id = was.content if was else None
        covered = was and old_id and not (was.skipped or was.ignored)
        if inside or (not ignored and (self._surveyed or covered)):
            return self._tree(fd, prefix, rules, old_id, ignored)
        if prefix in self._too_large:  # the survey found that out
            return None
        watched = self.watched
        if ignored:
            self._watch_limit = min(watched + WATCHED_PER_FOLDER, WATCHED_IN_ALL)
        try:
            if ignored and old_id:
                return self._tree(fd, prefix, rules, old_id, True)
            return self._new_tree(fd, prefix, rules, ignored)
        except TooLargeError:
            self.watched = watched
            self._too_large.add(prefix)
            return None


def _is_current(was: State, info: os.stat_result, taken: int) -> bool:
    """Whether what a scan saved at the time `taken` is still the file's content."""
    settled = was.content is not None and latest(was.ctime) < taken
    return settled and was.stamp == State.of(info).stamp


def _unreadable(state: State) -> bool:
    return state.skipped == "unreadable"
