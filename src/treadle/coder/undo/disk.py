"""Reading and replacing single paths, without ever passing through a symbolic link."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.coder.birth import birth_time
from treadle.coder.undo.clock import latest
from treadle.coder.undo.object_store import CHUNK, ObjectStore
from treadle.coder.undo.records import State

#: The names of an undo's temporary files and of its folder for what it is moving start so.
STAGING_PREFIX = b".treadle-undo-"
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASS_FOLDER = OPEN_FOLDER | getattr(os, "O_PATH", 0)  # needs no read permission
_OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # it may have become a pipe
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_SMALL = 1 << 20
_MAX_WALKED = 200_000
_UNREADABLE = State(0, 0, 0, 0, 0, None, "unreadable")


def read_small(path: bytes, dir_fd: int | None = None) -> bytes:
    """The start of a file of settings. Empty if there is none to read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd)
    except OSError:
        return b""
    try:
        return os.read(fd, _SMALL) if stat.S_ISREG(os.fstat(fd).st_mode) else b""
    finally:
        os.close(fd)


def save_entry(
    objects: ObjectStore, folder: int, name: bytes, info: os.stat_result
) -> State | None:
    """Put a file or a link in the object store. None if it has just gone."""
    try:
        if stat.S_ISLNK(info.st_mode):
            return State.of(info, objects.put(os.readlink(name, dir_fd=folder)))
        if not stat.S_ISREG(info.st_mode):
            return State(info.st_mode, 0, 0, 0, 0, None, "a special file")
        fd = os.open(name, _OPEN_FILE, dir_fd=folder)
        try:
            # No further than it was, or a growing log would never end.
            sizes = (min(CHUNK, info.st_size - at) for at in range(0, info.st_size, CHUNK))
            return State.of(info, b"".join([objects.put(_read(fd, size)) for size in sizes]))
        finally:
            os.close(fd)
    except FileNotFoundError:
        return None
    except OSError:
        return State.of(info, None, "unreadable")


def _read(fd: int, size: int) -> bytes:
    data = os.read(fd, size)
    while len(data) < size and (more := os.read(fd, size - len(data))):
        data += more
    return data


class Disk:
    """The project's files. Paths are from its root, or absolute."""

    def __init__(self, root: bytes, objects: ObjectStore, max_size: int) -> None:
        self.root = root
        self._objects = objects
        self._max_size = max_size

    def save(self, path: bytes) -> State | None:
        """What is at a path now, with its content stored. Behind a link there is nothing."""
        try:
            with self._parent(path) as (folder, name):
                info = os.lstat(name, dir_fd=folder)
                if stat.S_ISDIR(info.st_mode):
                    return State.of(info, b"")
                if info.st_size > self._max_size:
                    return State.of(info, None, "too large")
                return save_entry(self._objects, folder, name, info)
        except OSError as error:
            return None if error.errno in _NOTHING_THERE else _UNREADABLE

    def stat(self, path: bytes) -> State | None:
        """What is at a path now, without its content."""
        try:
            with self._parent(path) as (folder, name):
                return State.of(os.lstat(name or b".", dir_fd=folder))
        except OSError as error:
            return None if error.errno in _NOTHING_THERE else _UNREADABLE

    def born(self, path: bytes) -> int:
        """When the file at a path was made, or 0 if that is unknown."""
        return birth_time(os.path.join(self.root, path))

    def has_other_names(self, path: bytes) -> bool:
        """Whether it is a file with hard links."""
        try:
            info = os.lstat(os.path.join(self.root, path))
        except OSError:
            return False
        return stat.S_ISREG(info.st_mode) and info.st_nlink > 1

    def changed_within(self, path: bytes, since: int) -> bool:
        """Whether anything in a folder may have changed since then. Moving it is no change."""
        top = self.stat(path)
        if top is None or not top.is_folder or latest(top.mtime) >= since:
            return True
        waiting = [os.path.join(self.root, path)]
        seen = 0
        while waiting:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    seen += 1
                    ctime = entry.stat(follow_symlinks=False).st_ctime_ns
                    if seen > _MAX_WALKED or latest(ctime) >= since:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        return False

    def names_in(self, path: bytes) -> list[bytes]:
        """The names in a folder, or none if it cannot be listed."""
        try:
            return os.listdir(os.path.join(self.root, path))
        except OSError:  # removing the folder will fail too, and say why
            return []

    def has(self, path: bytes) -> bool:
        """Whether anything is there, even a broken link."""
        return os.path.lexists(os.path.join(self.root, path))

    def has_exactly(self, path: bytes) -> bool:
        """Whether it is there with this very spelling."""
        parent, name = os.path.split(path)
        return not name or (name in self.names_in(parent) and self.has_exactly(parent))

    def remove(self, path: bytes, state: State) -> None:
        """Remove a file, a link or an empty folder."""
        with self._parent(path) as (folder, name), _writable(folder):
            (os.rmdir if state.is_folder else os.unlink)(name, dir_fd=folder)

    def move(self, source: bytes, target: bytes) -> None:
        """Rename anything, to a path where there is nothing."""
        with contextlib.ExitStack() as stack:
            old_folder, old_name = stack.enter_context(self._parent(source))
            new_folder, new_name = stack.enter_context(self._parent(target))
            if self.stat(target):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            stack.enter_context(_writable(old_folder))
            stack.enter_context(_writable(new_folder))
            if stat.S_ISDIR(os.lstat(old_name, dir_fd=old_folder).st_mode):  # its `..` changes
                moved = stack.enter_context(_opened(old_name, _PASS_FOLDER, old_folder))
                stack.enter_context(_writable(moved))
            os.rename(old_name, new_name, src_dir_fd=old_folder, dst_dir_fd=new_folder)

    def make_folder(self, path: bytes) -> None:
        """Make a folder that only its owner can use, until `set_folder_mode`."""
        with self._parent(path) as (folder, name), _writable(folder):
            os.mkdir(name, 0o700, dir_fd=folder)

    def set_folder_mode(self, path: bytes, mode: int) -> None:
        """The root's path is empty."""
        with (
            self._parent(path) as (folder, name),
            _opened(name or b".", _PASS_FOLDER, folder) as fd,
        ):
            os.chmod(".", stat.S_IMODE(mode), dir_fd=fd)

    def write(self, path: bytes, state: State, temporary: bytes) -> None:
        """Put a file or a link in place, whole or not at all, by way of a temporary name."""
        assert state.content is not None
        with self._parent(path) as (folder, name), _writable(folder):
            try:
                old = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                old = None
            if state.is_file and old and old.st_nlink > 1 and old.st_ino == state.inode:
                # Its other names took part in the change, so they must take part in this.
                with _opened(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_TRUNC, folder) as fd:
                    self._fill(fd, state)
                return
            try:
                if state.is_file:
                    with _opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as fd:
                        if old and stat.S_ISREG(old.st_mode):
                            _copy_identity(folder, name, old, fd)
                        self._fill(fd, state)
                else:
                    os.symlink(self._objects.read(state.content), temporary, dir_fd=folder)
                os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(temporary, dir_fd=folder)
                raise

    def _fill(self, fd: int, state: State) -> None:
        with open(fd, "wb", closefd=False) as file:
            file.writelines(self._objects.chunks(state.content or b""))
        os.fchmod(fd, stat.S_IMODE(state.mode))  # last, since writing clears set-user-id

    @contextmanager
    def _parent(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        *folders, name = path.removeprefix(b"/").split(b"/")
        fd = os.open(b"/" if path.startswith(b"/") else self.root, _PASS_FOLDER)
        try:
            for folder in folders:
                inner = os.open(folder, _PASS_FOLDER, dir_fd=fd)
                os.close(fd)
                fd = inner
            yield fd, name
        finally:
            os.close(fd)


@contextmanager
def _opened(name: bytes, flags: int, folder: int) -> Iterator[int]:
    fd = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """Open a read-only folder of our own for a moment."""
    info = os.fstat(folder)
    if info.st_mode & stat.S_IWUSR or info.st_uid != os.geteuid():
        yield
        return
    os.chmod(".", stat.S_IMODE(info.st_mode) | stat.S_IWUSR, dir_fd=folder)
    try:
        yield
    finally:
        os.chmod(".", stat.S_IMODE(info.st_mode), dir_fd=folder)


def _copy_identity(folder: int, name: bytes, old: os.stat_result, new: int) -> None:
    """The owner and the extended attributes, as far as the system allows."""
    with contextlib.suppress(OSError):
        os.fchown(new, old.st_uid, old.st_gid)
    if hasattr(os, "listxattr"):
        with contextlib.suppress(OSError), _opened(name, _OPEN_FILE, folder) as fd:
            for attribute in os.listxattr(fd):
                os.setxattr(new, attribute, os.getxattr(fd, attribute))
