"""Protected paths that no mount guards: noticing changes, setting them aside, and restoring.

Treadle does this unconfined, on paths that a command controls, so it never follows a link.
The warden uses this too, so it needs only the standard library, and little of that at first.
"""

import contextlib
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from treadle.coder.sandbox.plain_files import folder_of, read_plain
from treadle.programs import inside

#: Of file content, in all. A change to a file past this is set aside, but cannot be restored.
MAX_REMEMBERED = 32 << 20
#: Larger files are read again only when their times change.
_ALWAYS_READ = 1 << 16
_MAX_LINKS = 40


class Entry(NamedTuple):
    """Anything but a folder that can be listed."""

    mode: int
    content: bytes | None  # a link's is where it leads
    stamp: tuple[int, int, int]

    def same_as(self, other: "Entry") -> bool:
        if self.content is None or other.content is None:
            return self.stamp == other.stamp
        return (self.mode, self.content) == (other.mode, other.content)


class Change(NamedTuple):
    path: str
    outcome: str  # what was done about it


class Watch:
    """The state of some paths at one moment. It reads the disk, so use it in a thread."""

    def __init__(
        self, paths: list[str], writable: list[str], earlier: "Watch | None" = None
    ) -> None:
        self._writable = writable
        self._paths = [path for path in paths if inside(path, writable)]
        self._folders: set[str] = set()
        self.entries: dict[str, Entry] = earlier.entries if earlier else {}
        found: dict[str, Entry] = {}
        for index, path in enumerate(self._paths):
            stop = self._scan(path, found)
            if stop and stat.S_ISLNK(found[stop].mode) and index < len(paths) + _MAX_LINKS:
                leads = Path(stop).parent / os.fsdecode(found[stop].content or b"")
                target = os.path.normpath(f"{leads}{path[len(stop) :]}")
                if inside(target, writable):
                    self._paths.append(target)
        self.entries = found

    @property
    def places(self) -> list[str]:
        """The files and folders at which a change can happen."""
        return [*self._paths, *self._folders, *self.entries]

    def changed(self) -> list[str]:
        """The paths that are not as they were, outer before inner."""
        before = self.entries
        now = dict[str, Entry]()
        for path in self._paths:
            self._scan(path, now)
        changed = []
        for path in sorted({*before, *now}):
            old = before.get(path)
            new = now.get(path)
            if old and new:
                differs = not old.same_as(new)
            else:
                differs = bool(new) or not _repository_is_gone(path)
            if differs:
                changed.append(path)
        return changed

    def content(self, path: str) -> bytes | None:
        """What a regular file held."""
        entry = self.entries.get(path)
        return entry.content if entry and stat.S_ISREG(entry.mode) else None

    def contents(self, folders: list[str]) -> list[tuple[str, bytes | None]]:
        """Each file at or below these paths, with what it held."""
        return [(path, self.content(path)) for path in self.entries if inside(path, folders)]

    def revert(self, path: str, content: bytes | None = None) -> Change:
        """Set aside what is at `path`, and put back what was there, or else this `content`."""
        old = self.entries.get(path)
        if content is not None:
            old = Entry(old.mode if old else stat.S_IFREG | 0o644, content, (0, 0, 0))
        done = []
        try:
            with folder_of(path, create=True) as folder:
                if kept := _set_aside(folder, path):
                    done.append(f"the command's version is in {kept}")
                if old and old.content is None:
                    done.insert(0, "the original was too large to restore")
                elif old:
                    _restore(folder, os.path.basename(path), old)
                    done.insert(0, "it has been restored")
                else:
                    done.insert(0, "it has been removed")
        except OSError as error:
            done.insert(0, f"it COULD NOT be put back ({error.strerror or error})")
        return Change(path, ", and ".join(done))

    def keep_original(self, path: str) -> Change:
        """Leave a change that may be the user's own, with a copy of what was there."""
        old = self.entries.get(path)
        if old is None or old.content is None:
            return Change(path, "it was left as it is")
        try:
            (copy := _new_place(path)).write_bytes(old.content)
        except OSError:
            return Change(path, "it was left as it is")
        return Change(path, f"it was left as it is, and the earlier version is in {copy}")

    def _scan(self, path: str, found: dict[str, Entry]) -> str | None:
        """Add all that is at `path`. Returns the file or link where the way to it stops, if any."""
        top = next(folder for folder in self._writable if inside(path, [folder]))
        step = top.rstrip("/")
        for name in path[len(top) :].strip("/").split("/"):
            step = f"{step}/{name}"
            try:
                status = os.lstat(step)
            except OSError:
                return None
            if not stat.S_ISDIR(status.st_mode):
                self._record(step, status, found)
                return step
        self._scan_folder(path, found)
        return None

    def _scan_folder(self, top: str, found: dict[str, Entry]) -> None:
        folders = [top]
        for folder in folders:
            self._folders.add(folder)
            with contextlib.suppress(OSError):
                try:
                    names = os.listdir(folder)
                except PermissionError:  # git could still run what is in it
                    self._record(folder, os.lstat(folder), found)
                    continue
                for path in (f"{folder}/{name}" for name in names if not name.endswith(".sample")):
                    with contextlib.suppress(OSError):
                        if stat.S_ISDIR((status := os.lstat(path)).st_mode):
                            folders.append(path)
                        else:
                            self._record(path, status, found)

    def _record(self, path: str, status: os.stat_result, found: dict[str, Entry]) -> None:
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
        known = self.entries.get(path)
        if known and known.stamp == stamp and status.st_size > _ALWAYS_READ:
            found[path] = known
            return
        large = status.st_size > _ALWAYS_READ
        held = sum(len(entry.content or b"") for entry in found.values()) if large else 0
        fits = held + status.st_size <= MAX_REMEMBERED
        found[path] = Entry(status.st_mode, _read(path, status) if fits else None, stamp)


def put(path: str, entry: Entry | None) -> None:
    """Replace a file or link with what a watch has recorded, or with nothing. Raises `OSError`."""
    name = os.path.basename(path)
    with folder_of(path, create=True) as folder:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        if entry:
            _restore(folder, name, entry)


def _repository_is_gone(path: str) -> bool:
    """Removing a whole repository makes nothing run, and half of one is of no use."""
    above, separator, rest = path.rpartition("/.git/")
    if not separator:
        return path.endswith("/.git") and not os.path.lexists(os.path.dirname(path))
    folder = os.path.dirname(path) if rest.startswith("worktrees/") else f"{above}/.git"
    return not os.path.lexists(folder)


def _read(path: str, status: os.stat_result) -> bytes | None:
    if not stat.S_ISLNK(status.st_mode):
        return read_plain(path)
    with contextlib.suppress(OSError), folder_of(path) as folder:
        return os.fsencode(os.readlink(os.path.basename(path), dir_fd=folder))
    return None


def _set_aside(folder: int, path: str) -> Path | None:
    """Move whatever is at `path` into Treadle's data folder."""
    import shutil

    name = os.path.basename(path)
    held = f"/proc/self/fd/{folder}" if os.path.isdir("/proc/self/fd") else os.path.dirname(path)
    if not (mode := os.stat(folder).st_mode) & stat.S_IWUSR:
        os.chmod(held, mode | stat.S_IWUSR)
    if not os.path.lexists(source := f"{held}/{name}"):
        return None
    try:
        shutil.move(source, place := _new_place(path))
    except FileNotFoundError:  # the warden has just renamed it
        return None
    except OSError:  # it must not stay in force, even if it cannot be moved or copied
        aside = f"{name}.set-aside-{os.urandom(4).hex()}"
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
        return Path(path).with_name(aside)
    return place


def _restore(folder: int, name: str, entry: Entry) -> None:
    if stat.S_ISLNK(entry.mode):
        os.symlink(entry.content or b"", name, dir_fd=folder)
        return
    handle = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with open(handle, "wb") as file:
        file.write(entry.content or b"")
        os.fchmod(handle, stat.S_IMODE(entry.mode))


def _new_place(path: str) -> Path:
    import tempfile

    from treadle.coder.places import data_dir

    shelf = data_dir() / "set-aside"
    shelf.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=shelf)
    return Path(folder, os.path.basename(path))
