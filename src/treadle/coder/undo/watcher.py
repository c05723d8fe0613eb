"""Change notices from the kernel, so that a scan can pass over folders where nothing happened.

inotify queues a notice within the system call that causes it. Once a command has ended, all of its
notices can be read at once, with no waiting. Libraries that also cover macOS deliver them from a
thread, some time later, and do not tell when notices were lost; so other systems scan in full.
"""

import os
import stat
import sys
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from inotify_simple import INotify

#: A project with fewer entries is scanned about as quickly as it is watched.
WORTH_WATCHING = 1000
#: On other file systems, another machine may change a file with no notice here.
_LOCAL = (b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"f2fs", b"zfs", b"tmpfs", b"overlay")


class Scanned(Struct, frozen=True):
    """What a scan found in a folder and below it. It holds until a notice says otherwise."""

    tree: bytes
    inherited_rules: bytes  # the key of the ignore rules from above
    own_rules: bytes  # and of those with its own added
    rule_files: dict[bytes, os.stat_result]  # its `.git` and `.gitignore`
    entries: int
    watched: int
    unwatched: list[bytes]


class Watcher:
    """Knows which folders need a look. A folder's key is its path and a slash, or empty.

    Whenever it cannot be sure, it forgets, and the folder is scanned as if there were no watcher.
    """

    def __init__(self, root: bytes, *, enabled: bool = True) -> None:
        self.scanned: dict[bytes, Scanned] = {}
        #: The folders whose entries may have changed since the last scan.
        self.changed: set[bytes] = set()
        #: For each folder that needs a look, the names of its subfolders that do too.
        self.due: dict[bytes, set[bytes]] = {}
        self._root = root.rstrip(b"/") + b"/"
        self._identity = (0, 0)  # the root's device and inode
        self._inotify: INotify | None = None
        self._possible = enabled and sys.platform == "linux"
        self._mask = 0
        self._most = 0
        self._folders: dict[int, bytes] = {}  # by watch descriptor
        self._inodes: dict[bytes, int] = {}  # of the folders that are watched
        self._silent: set[bytes] = set()  # their files can change with no notice for them
        self._repositories: set[bytes] = set()  # their rules depend on what is in `.git`
        #: Those that a turn's later scans looked at. These keep covering what the turn began
        #: with, even if it is ignored by now, so the next turn must decide anew.
        self._decided_in_turn: set[bytes] = set()
        self._is_first_scan = True

    @property
    def is_modest(self) -> bool:
        """Whether it holds so few of the user's watches that it may keep them while idle."""
        return len(self._folders) <= self._most // 2

    def begin_scan(self, *, first_of_turn: bool) -> None:
        """Read the notices so far. Those of changes during the scan wait for the next."""
        self._is_first_scan = first_of_turn
        self.changed = set()
        if first_of_turn:
            self.changed = self._decided_in_turn
            self._decided_in_turn = set()
        if self._inotify and not self._read_notices(self._inotify):
            self.forget()
        self.changed |= self._silent
        due = defaultdict[bytes, set[bytes]](set)
        for folder in self.changed | self._repositories:
            due.setdefault(folder, set())
            while folder:
                parent, _, name = folder[:-1].rpartition(b"/")
                folder = parent and parent + b"/"
                due[folder].add(name)
        self.due = dict(due)

    def watch(self, folder: bytes, info: os.stat_result, entries_so_far: int) -> None:
        """Ask for a folder's notices, before it is listed. `info` is what is at its path now."""
        if self._inodes.get(folder) == info.st_ino:
            return
        self._drop(folder)  # another folder may have had this path
        if self._inotify is None and self._possible and entries_so_far > WORTH_WATCHING:
            self._start()
        if self._inotify is None or info.st_dev != self._identity[0]:
            return
        try:
            if len(self._folders) >= self._most:
                raise OSError("the user's editor needs some of the watches too")
            descriptor = self._inotify.add_watch(self._root + folder, self._mask)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return  # its parent gets a notice when that changes
        except OSError:
            self.close()
            return
        if descriptor in self._folders:  # a watch follows its folder when that moves
            self._drop(self._folders[descriptor])
        self._folders[descriptor] = folder
        self._inodes[folder] = info.st_ino

    def remember(self, folder: bytes, found: Scanned) -> None:
        """Keep what a scan found, if a change to it would bring a notice."""
        if folder in self._inodes:
            self.scanned[folder] = found
            if not self._is_first_scan:
                self._decided_in_turn.add(folder)

    def note_listing(self, folder: bytes, listing: dict[bytes, os.stat_result]) -> bool:
        """Note what makes a folder's notices incomplete. Returns whether that is news.

        A file with several names is reported only under the one that it was changed by, and a
        mounted folder may be another machine's.
        """
        if b".git" in listing:
            self._repositories.add(folder)
        device = self._identity[0]
        silent = self._inotify is not None and any(
            info.st_dev != device if stat.S_ISDIR(info.st_mode) else info.st_nlink > 1
            for info in listing.values()
        )
        if not silent or folder in self._silent:
            return False
        self._silent.add(folder)
        return True

    def forget(self) -> None:
        """Have the next scan look at everything."""
        self.scanned.clear()
        self._inodes.clear()

    def close(self) -> None:
        """Give the watches back."""
        self.forget()
        self._folders.clear()
        if self._inotify:
            self._inotify.close()
            self._inotify = None

    def _drop(self, folder: bytes) -> None:
        self._inodes.pop(folder, None)
        self.scanned.pop(folder, None)

    def _start(self) -> None:
        self._possible = False
        with suppress(OSError, ImportError):
            from inotify_simple import INotify, flags

            info = os.stat(self._root)
            if _file_system_of(os.path.realpath(self._root)) in _LOCAL:
                with open("/proc/sys/fs/inotify/max_user_watches") as limit:
                    self._most = int(limit.read()) // 2
                self._identity = (info.st_dev, info.st_ino)
                # A write through mmap has no notice of its own, but closing the file has.
                self._mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.ONLYDIR
                self._mask |= flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
                self._inotify = INotify(nonblocking=True)

    def _read_notices(self, inotify: "INotify") -> bool:
        """False if some were lost, or if the root is another folder now."""
        from inotify_simple import flags

        complete = True
        for notice in inotify.read(timeout=0):
            if notice.mask & (flags.Q_OVERFLOW | flags.UNMOUNT):
                complete = False
            elif (folder := self._folders.get(notice.wd)) is not None:
                self.changed.add(folder)
                if notice.mask & flags.IGNORED:  # it is gone, and its inode may be used again
                    self._drop(self._folders.pop(notice.wd))
        info = os.stat(self._root)
        return complete and (info.st_dev, info.st_ino) == self._identity


def _file_system_of(path: bytes) -> bytes:
    """The type of the innermost mount that holds `path`."""
    found = (-1, b"")
    with open("/proc/self/mounts", "rb") as mounts:
        for line in mounts:
            _, escaped, kind, *_ = line.split(b" ")
            point = escaped.replace(b"\\040", b" ").rstrip(b"/") + b"/"
            if (path + b"/").startswith(point) and len(point) >= found[0]:
                found = (len(point), kind)
    return found[1]
