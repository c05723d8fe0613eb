"""Files that the sandbox hides, and that git must not take for deleted or changed ones.

While commands run, the tracked ones are marked `skip-worktree` in the index, and git in the sandbox
ignores the others. A journal in the git folder lists the marks. Each sandbox that needs them holds
a shared lock on it, and the last to leave, or the next after a crash, takes them off.
"""

import contextlib
import fcntl
import os
import re
import time
from pathlib import Path

from treadle.coder.access.programs import inside
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.plain_files import folder_of, read_plain, replace_plain

JOURNAL = "treadle-hidden"
#: How long to wait for another git that holds the index.
LOCK_SECONDS = 2
_MAX_JOURNAL = 64 << 20
#: In a sparse checkout, git would else take the mark off any file that seems to be there.
_KEEP_MARKS = ("sparse.expectFilesOutsideOfPatterns", "true")


class HiddenFiles:
    """One sandbox's hidden files, in a repository and its submodules."""

    def __init__(self, repository: Repository, ignore_file: str) -> None:
        self.settings: list[tuple[str, str]] = []  #: for git in the sandbox
        self._repository = repository
        self._ignore_file = ignore_file
        self._marks = {repository.root: Marks(repository)}
        self._shares: dict[str, list[str]] = {}

    def mark(self, hidden: list[str]) -> list[str]:
        """Get git ready for a command that cannot read these paths. Returns any complaints."""
        top = self._repository
        self._shares = {}
        self.settings = []
        if not any(inside(path, [top.root]) for path in hidden) or not os.path.isdir(top.own):
            return []
        repositories = top.with_submodules()
        self._shares = _share_out(hidden, repositories)
        with contextlib.suppress(OSError):
            replace_plain(self._ignore_file, _exclusions(top, self._shares, hidden), 0o644)
        self.settings = [("core.excludesFile", self._ignore_file), _KEEP_MARKS]
        return [
            f"Git's index in {each.root} could not be changed, so git may take the files that "
            "the sandbox hides for deleted ones. Check `git status` before you commit."
            for each in repositories
            if not self._marks.setdefault(each.root, Marks(each)).put_on(self._shares[each.root])
        ]

    def out_of_step(self) -> list[str]:
        """What to say if git has moved to other versions of hidden files, without writing them."""
        shares = self._shares.items()
        if not (paths := [p for root, own in shares for p in self._marks[root].moved_on(own)]):
            return []
        return [
            f"Git's index now has other versions of files that the sandbox hides, and they could "
            f"not be written: {', '.join(paths[:8])}. The user can update them with `git restore`."
        ]

    def unmark(self) -> None:
        """Give the files back to the user's git."""
        for marks in self._marks.values():
            marks.take_off()


class Marks:
    """The marks that one sandbox needs in one repository."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._journal: int | None = None
        self._checked: object = None  # the index and the paths, when nothing was left to mark
        self._versions: set[tuple[bytes, str]] = set()

    def put_on(self, hidden: list[str]) -> bool:
        """Mark the tracked files at or below these paths. False if that could not be done."""
        repository = self.repository
        if not hidden or self._checked == (repository.index_stamp, hidden):
            return True
        if not repository.indexed("-s", hidden):
            self._checked = (repository.index_stamp, hidden)
            return True
        try:
            journal = self._journal = self._open() if self._journal is None else self._journal
            unmarked = [path for tag, path in repository.indexed("-v", hidden) if tag in b"Hh"]
            os.write(journal, _names(unmarked, repository.root))
        except OSError:
            return False
        self._versions = set(repository.indexed("-s", hidden))
        return self._update("--skip-worktree", unmarked)

    def moved_on(self, hidden: list[str]) -> list[str]:
        """The hidden files whose version in the index has changed, though they could not."""
        if self._journal is None or not hidden:
            return []
        before = self._versions
        self._versions = set(self.repository.indexed("-s", hidden))
        return sorted({path for _, path in before ^ self._versions})

    def take_off(self) -> None:
        """Remove the marks, unless another sandbox still needs them."""
        path = f"{self.repository.own}/{JOURNAL}"
        if self._journal is None and not os.path.lexists(path):
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            journal = self._open() if self._journal is None else self._journal
            self._journal = None
            stack.callback(os.close, journal)
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            names = os.pread(journal, min(os.fstat(journal).st_size, _MAX_JOURNAL), 0).split(b"\0")
            listed = {f"{self.repository.root}/{os.fsdecode(name)}" for name in names if name}
            marked = [path for tag, path in self.repository.indexed("-v") if tag in b"Ss"]
            if self._update("--no-skip-worktree", [path for path in marked if path in listed]):
                os.unlink(path)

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


def _share_out(hidden: list[str], repositories: list[Repository]) -> dict[str, list[str]]:
    """The hidden paths in each work tree, leaving a submodule's to the submodule."""
    roots = sorted((repository.root for repository in repositories), key=len, reverse=True)
    shares: dict[str, list[str]] = {root: [] for root in roots}
    for path in hidden:
        if root := next((root for root in roots if inside(os.path.dirname(path), [root])), None):
            shares[root].append(path)
    return shares


def _exclusions(repository: Repository, shares: dict[str, list[str]], hidden: list[str]) -> bytes:
    """The user's own file of patterns to ignore, with one added for each hidden path."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    named = dict(repository.settings()).get("core.excludesfile")
    file = Path(repository.root, os.path.expanduser(named)) if named else usual
    lines = [b""]
    if not inside(real := os.path.realpath(file), hidden):  # or a link to a secret would show it
        lines = [read_plain(real) or b""]
    for root, paths in shares.items():
        for path in paths:
            pattern = re.sub(r"([\\*?\[ ])", r"\\\1", path[len(root) :]).replace("\n", "?")
            lines.append(os.fsencode(pattern))
    return b"\n".join([*lines, b""])


def _names(paths: list[str], root: str) -> bytes:
    return b"".join(os.fsencode(path[len(root) + 1 :]) + b"\0" for path in paths)
