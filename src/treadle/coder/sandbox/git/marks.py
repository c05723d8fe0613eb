"""Making git pass over tracked files that the sandbox hides, or keeps read-only.

While commands run, these files are marked `skip-worktree` in the index, and listed as lying outside
a sparse checkout, which only git in the sandbox heeds. A journal in the git folder lists the marks.
Each sandbox that needs them holds a shared lock on it, and the last to leave, or the next after a
crash, takes them off.
"""

import contextlib
import fcntl
import os
import re
import time
from typing import Any

from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.plain_files import folder_of, read_plain, replace_plain

JOURNAL = "treadle-hidden"
#: How long to wait for another git that holds the index.
LOCK_SECONDS = 2
_MAX_JOURNAL = 64 << 20
_PATTERNS = "info/sparse-checkout"
#: All that follows this in the file of patterns is Treadle's. It starts by including everything.
_HEADING = b"\n# The rest is for Treadle's sandbox, and is removed when its commands end.\n*\n"


class Marks:
    """The marks that one sandbox needs in one repository."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._journal: int | None = None
        self._lines = b""  # its own, in the file of patterns

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_journal": None}

    @property
    def on(self) -> bool:
        """Whether this sandbox relies on marks just now."""
        return self._journal is not None

    def put_on(self, paths: list[str]) -> bool:
        """Mark these tracked files, which have no mark yet. False if that could not be done."""
        try:
            self.record(paths)
        except OSError:
            return False
        return self._update("--skip-worktree", paths)

    def record(self, paths: list[str]) -> None:
        """Note that any marks on these files are not the user's. Raises `OSError`."""
        if self._journal is None:
            self._journal = self._open()
        os.write(self._journal, _names(paths, self.repository.root))

    def recorded(self) -> set[str]:
        """The files whose marks any sandbox has put on."""
        content = read_plain(f"{self.repository.own}/{JOURNAL}") or b""
        return self._listed(content)

    def leave_out(self, paths: list[str], but: list[str]) -> None:
        """List these files and folders as outside the sparse checkout. Raises `OSError`."""
        root = self.repository.root
        lines = [b"!%s\n!%s/**\n" % ((pattern_for(path, root),) * 2) for path in paths]
        lines += [pattern_for(path, root) + b"\n" for path in but]
        self._write_patterns(b"".join(lines))

    def take_off(self) -> None:
        """Remove the marks, unless another sandbox still needs them."""
        path = f"{self.repository.own}/{JOURNAL}"
        if self._journal is None and not os.path.lexists(path):
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            journal = self._open() if self._journal is None else self._journal
            self._journal = None
            stack.callback(os.close, journal)
            with contextlib.suppress(OSError):
                self._write_patterns(b"")
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with contextlib.suppress(OSError):
                self._write_patterns(None)
            listed = self._listed(
                os.pread(journal, min(os.fstat(journal).st_size, _MAX_JOURNAL), 0)
            )
            rows = self.repository.indexed("-v") if listed else []
            marked = [path for tag, path in rows if tag in b"Ss" and path in listed]
            if self._update("--no-skip-worktree", marked):
                os.unlink(path)

    def _listed(self, journal: bytes) -> set[str]:
        names = filter(None, journal.split(b"\0"))
        return {f"{self.repository.root}/{os.fsdecode(name)}" for name in names}

    def _write_patterns(self, lines: bytes | None) -> None:
        """Replace this sandbox's lines, or with None remove those of all sandboxes."""
        path = f"{self.repository.own}/{_PATTERNS}"
        content = read_plain(path) or b""
        users, _, ours = content.partition(_HEADING)
        ours = b"" if lines is None else ours.replace(self._lines, b"", 1) + lines
        self._lines = lines or b""
        wanted = users + _HEADING + ours if ours else users
        if wanted == content:
            return
        with folder_of(path, create=True) as folder:
            if wanted:
                replace_plain(path, wanted, 0o644)
            else:
                os.unlink(os.path.basename(path), dir_fd=folder)

    def _open(self) -> int:
        """The journal, with a shared lock."""
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        deadline = time.monotonic() + LOCK_SECONDS
        while time.monotonic() < deadline:
            with folder_of(f"{self.repository.own}/{JOURNAL}") as folder:
                journal = os.open(JOURNAL, flags, 0o666, dir_fd=folder)
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.fstat(journal).st_nlink == 1:  # else its last holder has just removed it
                    return journal
            os.close(journal)
            time.sleep(0.01)
        raise TimeoutError

    def _update(self, option: str, paths: list[str]) -> bool:
        names = _names(paths, self.repository.root)
        deadline = time.monotonic() + LOCK_SECONDS
        while (
            names
            and self.repository.git("update-index", option, "-z", "--stdin", stdin=names) is None
        ):
            if time.monotonic() > deadline or not os.path.lexists(self.repository.own):
                return False
            time.sleep(0.05)
        return True


def pattern_for(path: str, root: str) -> bytes:
    """The pattern, as in `.gitignore`, that matches just this path of the work tree."""
    return os.fsencode(re.sub(r"([\\*?\[ ])", r"\\\1", path[len(root) :]).replace("\n", "?"))


def _names(paths: list[str], root: str) -> bytes:
    return b"".join(os.fsencode(path[len(root) + 1 :]) + b"\0" for path in paths)
