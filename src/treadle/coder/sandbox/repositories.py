"""The git folders that a workspace has beside its own `.git`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from treadle.coder.access import git_config
from treadle.coder.access.protected import OF_A_GIT_FOLDER, git_files, is_git_folder
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.git.sentry import git_paths

#: One search for nested repositories looks in this many folders, nearest the top first.
MAX_SEARCHED = 100_000
#: So many of them are watched for new ones. Each takes one of the user's inotify watches.
MAX_WATCHED = 2000
#: Searching the rest again takes at most this share of the time.
_SEARCH_SHARE = 0.02
#: Commands can put any program in these, and nobody goes there to run git.
_NOT_SEARCHED = frozenset((".git", "node_modules", "__pycache__", "site-packages"))
#: A folder that changed this lately can change again, and keep its time.
_TICK_NS = 20_000_000


def shared_git_folder(root: Path) -> Path | None:
    """The git folder outside its root that a linked worktree or a submodule works in.

    A command may have written the `.git` file, so it counts only if its target points back.
    """
    own = _target(root / ".git", "gitdir:")
    if own is None:
        return None
    if _target(own / "gitdir") == root / ".git":
        common = _target(own / "commondir")
        return common if common == own.parent.parent else None
    configs = (own / "config", own / "config.worktree")
    return own if any(_target(config, "worktree =") == root for config in configs) else None


class Listing(NamedTuple):
    """What the search needs of a folder."""

    changed_ns: int
    subfolders: list[str]
    is_work_tree: bool
    is_git_folder: bool


class Nested:
    """The repositories in the writable folders, which the user's git enters if they go there."""

    def __init__(self, tops: list[str], guarded: list[str], listings: dict[str, Listing]) -> None:
        """`guarded` are the work trees that have mounts. `listings` outlasts the sandbox."""
        self.paths: list[str] = []  #: their hooks and settings
        self.git_folders: list[str] = []
        self.all_searched = True
        self._all_watched = True  # else only a whole search finds new ones
        self._owed = False  # something has run since the last such search
        self._next_search = 0.0
        self._tops = tops
        self._guarded = guarded
        self._listings = listings
        self._found: set[str] = set()
        self._ways_to_remotes: list[str] = []

    @property
    def places(self) -> list[str]:
        """Beside `paths`, those at which a change calls for another search."""
        return [*(f"{folder}/hooks" for folder in self.git_folders), *self._ways_to_remotes]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_listings": {}}

    def note_activity(self) -> None:
        """Something runs in the sandbox, and may make one where nothing is watched."""
        self._owed = not self._all_watched

    def catch_up(
        self, grown: list[str], watch: Callable[[str], None], *, worked: bool, last: bool = False
    ) -> list[str]:
        """Search the folders that have `grown`. Returns the `paths` that commands can have changed.

        Args:
            worked: Something has run since the last call.
            last: There will be no more calls, so a whole search that is owed cannot wait.
        """
        known = set(self.paths)
        started = time.monotonic()
        whole = self._owed and (last or started >= self._next_search)
        self.search([""] if whole else grown, watch)
        if whole:
            self._next_search = started + (time.monotonic() - started) / _SEARCH_SHARE
        self._owed = (self._owed or worked) and not (whole or self._all_watched)
        return [path for path in self.paths if worked or (whole and path not in known)]

    def search(self, starts: list[str], watch: Callable[[str], None]) -> None:
        """Look in and below these folders, where "" stands for all.

        `watch` gets each of the nearest folders before it is read.
        """
        folders = list(self._tops) if "" in starts else list(filter(_may_hold_one, set(starts)))
        for index, folder in enumerate(folders):
            if index >= MAX_SEARCHED:
                self.all_searched = False
                break
            if index < MAX_WATCHED:
                watch(folder)
            if listing := self._list(folder):
                folders += [f"{folder}/{name}" for name in listing.subfolders]
                if listing.is_work_tree or listing.is_git_folder:
                    self._found.add(folder)
        self._all_watched &= len(folders) <= MAX_WATCHED
        self._take_stock()

    def _take_stock(self) -> None:
        self.paths = []
        self.git_folders = []
        self._ways_to_remotes = []
        for folder in sorted(self._found):
            listing = self._list(folder)
            if listing is None or not (listing.is_work_tree or listing.is_git_folder):
                self._found.remove(folder)
                continue
            if listing.is_git_folder:
                self.paths += git_paths([folder])
                self.git_folders.append(folder)
            if listing.is_work_tree and folder not in self._guarded:
                self._add_work_tree(folder)

    def _add_work_tree(self, folder: str) -> None:
        files = list(map(str, git_files(Path(folder))))
        # `gitdir` only leads back to a linked worktree, which may move.
        self.paths += [path for path in files if not path.endswith("/gitdir")]
        self.git_folders += [os.path.dirname(p) for p in files if p.endswith(".worktree")]
        repository = Repository(folder, self._tops)
        remotes = repository.remote_folders()  # which may lie where there is no search
        self.paths += git_paths(remotes)
        self.git_folders += remotes
        self._ways_to_remotes += repository.ways_to_remotes()

    def _list(self, folder: str) -> Listing | None:
        """A folder is read again only if its entries have changed."""
        try:
            changed_ns = os.lstat(folder).st_ctime_ns
            if (known := self._listings.get(folder)) and known.changed_ns == changed_ns:
                return known
            names, subfolders = _entries(folder)
        except OSError:
            return None
        if is_git_folder(names):
            subfolders = [name for name in subfolders if name not in OF_A_GIT_FOLDER]
        if folder == os.path.expanduser("~"):  # its hidden folders are other programs' own
            subfolders = [name for name in subfolders if not name.startswith(".")]
        settled_ns = changed_ns if time.time_ns() - changed_ns > _TICK_NS else 0
        listing = Listing(settled_ns, subfolders, ".git" in names, is_git_folder(names))
        self._listings[folder] = listing
        return listing


def _entries(folder: str) -> tuple[set[str], list[str]]:
    """Its names, and those of the subfolders to search."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except PermissionError:  # git needs only to enter it
        return {n for n in (".git", *OF_A_GIT_FOLDER) if os.path.lexists(f"{folder}/{n}")}, []
    folders = (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    return {entry.name for entry in entries}, [n for n in folders if n not in _NOT_SEARCHED]


def _may_hold_one(folder: str) -> bool:
    return os.path.basename(folder) not in _NOT_SEARCHED and os.path.realpath(folder) == folder


def _target(file: Path, key: str = "") -> Path | None:
    """The path that follows `key` in one of git's small files."""
    lines = os.fsdecode(git_config.read_file(file) or b"").split("\n")
    for line in map(str.strip, lines):
        if line.startswith(key) and "\0" not in line:
            return Path(os.path.realpath(file.parent / line.removeprefix(key).strip()))
    return None
