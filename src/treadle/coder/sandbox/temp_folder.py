"""A sandbox's own folder: its temporary files, its caches and the launcher's specs."""

import contextlib
import fcntl
import itertools
import marshal
import os
import shutil
import stat
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treadle.coder.sandbox.inspection import History
    from treadle.coder.sandbox.repositories import Listing

PREFIX = "treadle-box-"
_SURELY_LOCKED_AFTER = 60  # seconds
#: A socket's path holds 104 bytes on macOS, and the user's own folder there would take 56.
_PARENT = "/private/tmp" if sys.platform == "darwin" else None


class TempFolder:
    """Commands may write in `tmp` and `cache`, but not in the folder that holds them.

    It serves one sandbox after another, so those two may hold whatever a command left there.
    """

    def __init__(self) -> None:
        self.path = Path(os.path.realpath(tempfile.mkdtemp(prefix=PREFIX, dir=_PARENT)))
        self._lock = os.open(self.path, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.tmp = self.folder("tmp")
        self.cache = self.folder("cache")
        self.stage = self.folder("stage")  # stays empty, to be mounted on
        self.created_ns = time.time_ns()
        self.history: History | None = None  #: of the sandboxes that it has served
        self.listings: dict[str, Listing] = {}  #: of the folders that they have searched
        self.told: set[str] = set()  #: what they have warned of, and need not again
        self._numbers = itertools.count()
        self._layers: dict[tuple[str, int], str] = {}

    @property
    def intact(self) -> bool:
        """False once something, such as a cleaner of /tmp, has taken it away."""
        try:
            return os.path.samestat(os.fstat(self._lock), os.lstat(self.path))
        except OSError:
            return False

    def folder(self, name: str) -> Path:
        with contextlib.suppress(FileExistsError):
            (self.path / name).mkdir(parents=True)
        return self.path / name

    def layer(self, cache: str, slot: int) -> Path:
        """Where an overlay keeps the changes to `cache`. Two overlays cannot share one."""
        name = self._layers.setdefault((cache, slot), f"layer-{len(self._layers)}")
        self.folder(f"{name}/upper")
        _remove_tree(str(self.path / name / "work"))  # a volatile overlay refuses a used one
        return self.folder(f"{name}/work").parent

    def clear_way(self, mount_point: str, *, folder: bool) -> None:
        """Remove what would block a mount at this path below `tmp`, or lead it elsewhere."""
        step = self.tmp
        end = self.tmp / mount_point
        for name in Path(mount_point).parts:
            if (mode := step.stat().st_mode) & stat.S_IRWXU != stat.S_IRWXU:
                step.chmod(mode | stat.S_IRWXU)
            if not os.path.lexists(step := step / name):
                return
            if not stat.S_ISDIR(step.lstat().st_mode):
                step.unlink()
                return
        if not folder:
            _remove_tree(str(end))

    def spec(self, content: Any) -> str:
        """Store something for the launcher to read, and return its path."""
        Path(path := self.new_path("spec")).write_bytes(marshal.dumps(content))
        return path

    def new_path(self, kind: str) -> str:
        """A name for a file that commands can read, but not change."""
        return str(self.path / f"{kind}-{next(self._numbers)}")

    def link(self, name: str) -> str:
        """A link to `name` in whichever folder it is mounted in."""
        with contextlib.suppress(FileExistsError):
            os.symlink(name, self.path / f"link-{name}")
        return str(self.path / f"link-{name}")

    def remove(self) -> None:
        if self.intact:
            _remove_tree(str(self.path))
        os.close(self._lock)

    def remove_abandoned(self) -> None:
        """Clear away the folders of Treadle processes that were killed."""
        for folder in self.path.parent.glob(f"{PREFIX}*"):
            with contextlib.suppress(OSError):
                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    status = os.fstat(handle)
                    old = time.time() - status.st_mtime > _SURELY_LOCKED_AFTER
                    if old and status.st_uid == os.getuid():
                        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        _remove_tree(str(folder))
                finally:
                    os.close(handle)


def _remove_tree(top: str) -> None:
    """Go's module cache and overlays' work folders are not writable, even to their owner."""
    for folder, names, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(OSError):
                mode = os.lstat(path).st_mode
                if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)
