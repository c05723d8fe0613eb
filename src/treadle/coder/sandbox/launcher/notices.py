"""Hearing from the kernel when paths change, so that nobody need look at them again and again."""

import os
import struct
import sys

_ABOUT_NAMES = 0x4 | 0x40 | 0x80 | 0x100 | 0x200  # attributes, moves, creation and deletion
_ABOUT_CONTENT = 0x2 | 0x8 | 0x400 | 0x800  # writes, and the path's own removal or move
_APPEARED = 0x80 | 0x100
_WRITTEN = 0x2
_OVERFLOW = 0x4000
_WATCH_ENDED = 0x8000
_IS_FOLDER = 0x40000000
_NO_FOLLOW_AND_ADD = 0x02000000 | 0x20000000
_EVENT = struct.Struct("iIII")
#: With one of these in it, a folder may have become a repository.
_OF_A_REPOSITORY = (".git", "HEAD", "objects", "refs", "commondir")


class Notices:
    """An inotify instance. Where there is none, or a limit is reached, all may have changed."""

    def __init__(self) -> None:
        self.descriptor = -1
        self.complete = False  #: every watch could be set
        self.changed = True  #: a watched path has. Its reader clears this
        self.grown: list[str] = []  #: the new folders in searched ones. Its reader empties this
        #: How often each counted file was written or replaced. Its reader clears this.
        self.counts: dict[str, int] = {}
        self._counted: dict[tuple[int, str], str] = {}
        self._names: dict[int, set[str] | None] = {}  # those that count in a folder; None for all
        self._searched: dict[int, str] = {}
        self._unreadable: list[str] = []
        if sys.platform == "linux":
            try:
                from .linux import call

                self.descriptor = call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
            except (OSError, ImportError):
                return
            self._call = call
            self.complete = True

    def watch(self, paths: list[str], tops: list[str], *, content: bool = True) -> None:
        """Watch each path, existing or not, and the way to it from the one of `tops` that holds it.

        A folder's entries count as its content. A file has a watch of its own, since it can be
        written through a hard link. Without `content`, only a path's replacement counts.
        """
        self._unreadable.clear()
        ways: dict[str, set[str]] = {}
        prefixes = tuple(f"{top.rstrip('/')}/" for top in tops)
        for step in paths:
            while step != "/":
                step, name = os.path.split(step)
                known = step in ways
                ways.setdefault(step, set()).add(name)
                if known or not (step.startswith(prefixes) or not os.path.isdir(step)):
                    break
        for folder in sorted(ways):  # outer first, so that none appears unnoticed meanwhile
            if (watch := self._add(folder, _ABOUT_NAMES)) is not None:
                names = self._names.setdefault(watch, set())
                if names is not None:
                    names |= ways[folder]
        for path in paths if content else ():
            if (watch := self._add(path, _ABOUT_NAMES | _ABOUT_CONTENT)) is not None:
                self._names[watch] = None
        # Git can use what is in a folder that may be entered but not read, and so not watched.
        self.complete &= not any(path.startswith(prefixes) for path in self._unreadable)

    def search(self, folder: str) -> None:
        """Note in `grown` where a repository may appear directly in this folder."""
        if (watch := self._add(folder, _APPEARED)) is not None:
            self._searched[watch] = folder

    def count(self, path: str) -> None:
        """Keep count of the changes to whichever file has this name."""
        folder, name = os.path.split(path)
        if (watch := self._add(folder, _APPEARED | _WRITTEN)) is not None:
            self._counted[watch, name] = path

    def read(self) -> bool:
        """Take in what the kernel has reported. Returns whether there is anything to look at."""
        if not self.complete:
            self._lose_track()
        while self.descriptor >= 0:
            try:
                events = os.read(self.descriptor, 1 << 16)
            except BlockingIOError:
                break
            start = 0
            while start < len(events):
                watch, kind, _, length = _EVENT.unpack_from(events, start)
                start += _EVENT.size + length
                self._take(watch, kind, os.fsdecode(events[start - length : start].rstrip(b"\0")))
            if len(events) < 1 << 15:  # that was all, and a busy command must not keep us here
                break
        return self.changed or bool(self.grown)

    def close(self) -> None:
        """It takes the kernel several milliseconds."""
        descriptor = self.descriptor
        self.descriptor = -1
        self.complete = False
        if descriptor >= 0:
            os.close(descriptor)

    def _add(self, path: str, kinds: int) -> int | None:
        if not self.complete:
            return None
        try:
            mask = kinds | _NO_FOLLOW_AND_ADD
            return self._call("inotify_add_watch", self.descriptor, path, mask)
        except (FileNotFoundError, NotADirectoryError):
            return None  # the folder above it reports when that changes
        except PermissionError:
            self._unreadable += [path] if os.access(path, os.X_OK) else []
            return None
        except OSError:
            self.complete = False
            return None

    def _take(self, watch: int, kind: int, name: str) -> None:
        if kind & _OVERFLOW:
            self._lose_track()
            return
        names = self._names.get(watch, ())
        self.changed |= names is None or name in names
        if kind & (_APPEARED | _WRITTEN) and (path := self._counted.get((watch, name))):
            self.counts[path] = self.counts.get(path, 0) + 1
        if kind & _WATCH_ENDED:
            self._names.pop(watch, None)
            self._searched.pop(watch, None)
        elif kind & _APPEARED and (folder := self._searched.get(watch)):
            if name in _OF_A_REPOSITORY:
                self.grown.append(folder)
            elif kind & _IS_FOLDER:
                self.grown.append(f"{folder}/{name}")

    def _lose_track(self) -> None:
        self.changed = True
        self.grown = self.grown or [""]
