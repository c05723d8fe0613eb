"""Judging what a command did to the protected paths that no mount could guard.

It can be pickled, so that a second process can finish it if Treadle is killed.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct, field

from treadle.coder.access.protected import git_folders
from treadle.coder.sandbox.git import fixtures, rebase
from treadle.coder.sandbox.git.checkouts import Checkouts
from treadle.coder.sandbox.git.closed import ClosedFiles
from treadle.coder.sandbox.git.copies import Copies, Kept
from treadle.coder.sandbox.git.sentry import (
    Orders,
    Refusal,
    Sentry,
    filter_config,
    git_paths,
    is_git_config,
    is_lfs_hook,
    taken_back,
)
from treadle.coder.sandbox.git.versions import Past
from treadle.coder.sandbox.launcher import wire
from treadle.coder.sandbox.launcher.warden import REDIRECTION
from treadle.coder.sandbox.plain_files import read_plain
from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.repositories import Nested
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.coder.sandbox.watch import Watch
from treadle.programs import inside

_RECOVER = (
    "import sys; sys.path[:0] = sys.argv[3:];"
    "from treadle.coder.sandbox.inspection import recover; recover(*sys.argv[1:3])"
)
_MAX_NOTES = 5


class History(Struct):
    """What a session remembers of a root, from one sandbox to the next."""

    began_ns: int
    #: Each version of an agent's settings that has been in place, as after `git stash`.
    versions: set[tuple[str, bytes | None]] = set()
    pasts: dict[str, Past] = {}  # by work tree
    kept: Kept = field(default_factory=Kept)
    loosened: bool = False  # the present command may take untracked agents' settings into git


class Inspection:
    """The state before a command, and what to do about each difference from it."""

    def __init__(self, trees: list[str], policy: Policy, temp_folder: TempFolder) -> None:
        """`trees` are the project's root, and the repositories that were opened beside it."""
        history = temp_folder.history = temp_folder.history or History(temp_folder.created_ns)
        self.policy = policy
        self.history = history
        self.watch = Watch([], policy.writable)
        self.copies = Copies(trees[0], history.kept)
        self.began_ns = 0
        self.working_since_ns = 0  #: since when commands, or jobs that are not servers, have run
        self.git_folders = [  #: those in which no redirection may appear
            os.path.dirname(path)
            for path in map(os.path.realpath, policy.watched)
            if path.endswith(REDIRECTION) and policy.may_write(path) and not os.path.lexists(path)
        ]
        folders = [(tree, *git_folders(Path(tree))) for tree in trees]
        places = [(tree, str(own), str(common)) for tree, own, common in folders]
        #: With the temporary files, into which git can be led too.
        self.writable = [*policy.writable, str(temp_folder.path)] if policy.writable else []
        blank = Orders(places, self.writable, self.git_folders, [], [], {}, [], history.began_ns)
        self.sentry = Sentry(blank)
        self.repository = self.sentry.repositories[places[0]]
        scratch = temp_folder.new_path("git")
        self.closed = ClosedFiles(self.repository, self.writable, history.pasts, scratch)
        tops = [top for top in policy.writable if top != self.repository.common]
        self.nested = Nested(tops, trees, temp_folder.listings)
        self._root = trees[0]
        self._checkouts = Checkouts(self.repository)
        self._reached: list[str] = []  # the other git folders that were known before the command
        self._before_work = self.watch

    @property
    def has_moved_on(self) -> bool:
        """Whether anything has been seen to change since work began."""
        return self.watch is not self._before_work

    def look_around(self, watch: Callable[[str], None]) -> None:
        """Find the nested repositories, and at first the user's history. See `Nested.search`."""
        self.nested.search([""], watch)
        past = self.history.pasts[self._root]
        if not past.seen and self.repository.index_stamp:
            past.look(self.repository, trusted=True)

    def begin_work(self) -> None:
        """Note that a command starts, unless others are at work already."""
        if not self.working_since_ns:
            self.working_since_ns = time.time_ns()
            self._before_work = self.watch

    def begin(self, *, skip: Callable[[str], bool]) -> None:
        """Remember the protected paths, and those of other git folders, but for any to `skip`."""
        policy = self.policy
        self._reached = self.sentry.reached()
        paths = [*policy.protected, *policy.watched, *self.nested.paths, *git_paths(self._reached)]
        paths += self.sentry.pointers()
        redirections = [f"{folder}/{REDIRECTION}" for folder in self.git_folders]
        wanted = [p for p in dict.fromkeys(paths) if not skip(p) and p not in redirections]
        self.watch = Watch(wanted, policy.writable, self.watch)
        self.began_ns = time.time_ns()
        settings = self.watch.contents(policy.agent_settings)
        self._checkouts.begin([path for path, _ in settings])
        self.history.versions.update(settings)
        if not self.working_since_ns:
            self._before_work = self.watch

    def take_orders(self, *, mounted: Callable[[str], bool]) -> Orders:
        """Make what `begin` has just found the state that the sentry keeps."""
        old = self.sentry.orders
        paths = self.policy.for_git
        folders = [*(folder for tree in old.trees for folder in tree[1:]), *self._reached]
        # A command can get its own content into agents' settings, so those vouch for nothing.
        known = (p for p in self.watch.entries if not inside(p, self.policy.agent_settings))
        orders = old._replace(
            paths=[path for path in paths if not mounted(path)],
            mounted=list(filter(mounted, paths)),
            known={path: tuple(self.watch.entries[path]) for path in known},
            steps=[line for folder in dict.fromkeys(folders) for line in rebase.steps(folder)],
        )
        self.sentry.take_orders(orders)
        return orders

    def patrol(self) -> list[str]:
        """Do what the warden does, for when there is none. Returns what to tell."""
        self.sentry.confine_rebases()
        return [Refusal(note) if refusal else note for _, note, refusal in self.sentry.disarm()]

    def settle(self) -> list[str]:
        """Take back the changes that must not stay. Returns what to tell."""
        notes = []
        changed = [path for path in self.watch.changed() if path not in self.closed.in_step]
        reached = self.sentry.reached() if changed else []
        for path in self._but_for_fixtures(changed):
            if is_git_config(path):
                notes += filter_config(self.watch, path, self._root)
            elif self._is_gits_doing(path, reached) or self._is_new_lfs_hook(path):
                continue
            elif self._is_checked_out(path):
                notes.append(f"Git changed {path}. What it grants needs the user's trust again.")
            else:
                notes.append(taken_back(self.watch, path))
        return notes

    def disarm_nested(self, paths: list[str]) -> list[str]:
        """Call it when work has ended, and with it any test that needed its scratch repository."""
        if not paths:
            return []
        folders = {os.path.dirname(path) for path in paths if path.endswith("/commondir")}
        self.sentry.confine_rebases(f for f in folders if inside(f, self.writable))
        planted = self._but_for_fixtures(self.sentry.planted(paths))
        notes = [finding.note for finding in self.sentry.disarm(planted)]
        if (more := len(notes) - _MAX_NOTES) > 0:
            notes[_MAX_NOTES:] = [f"{more} more hooks or settings were set aside in the same way."]
        return notes

    def sync_copies(self) -> list[str]:
        """Bring the private settings and hooks and the user's together. Returns what to tell."""
        return self.copies.sync(self.closed.lines)

    def _but_for_fixtures(self, paths: list[str]) -> list[str]:
        nested = [path for path in paths if inside(path, self.nested.git_folders)]
        if not nested:
            return paths
        past = self.history.pasts[self._root]
        vouched = fixtures.vouched_for(nested, self.sentry.known, self.repository, past)
        return [path for path in paths if path not in vouched]

    def _is_gits_doing(self, path: str, reached: list[str]) -> bool:
        """Removing a submodule or a remote, or pointing a work tree at a vetted git folder."""
        known = (*self._reached, *self.nested.git_folders)
        if any(inside(path, [folder]) and not os.path.lexists(folder) for folder in known):
            return True
        tree, separator, _ = f"{path}/".rpartition("/.git/")
        if not separator or tree == self._root or os.path.isdir(f"{tree}/.git"):
            return False
        return not os.path.lexists(f"{tree}/.git") or str(git_folders(Path(tree))[0]) in reached

    def _is_new_lfs_hook(self, path: str) -> bool:
        return path not in self.watch.entries and is_lfs_hook(path, read_plain(path))

    def _is_checked_out(self, path: str) -> bool:
        if not inside(path, self.policy.agent_settings):
            return False
        content = read_plain(path)
        if content is not None and (path, content) in self.history.versions:
            return True
        return self._checkouts.is_gits(path, self.closed.lines, self.began_ns)


def recovery_argv(state: str, activity: str) -> list[str]:
    """The command line that runs `recover`."""
    search_path = [entry for entry in sys.path if os.path.isabs(entry)]
    package = str(Path(__file__).resolve().parents[3])
    return [sys.executable, "-I", "-c", _RECOVER, state, activity, *search_path, package]


def recover(state: str, activity: str) -> None:
    """Finish for a Treadle that was killed, from the files that say what it knew, and what ran."""
    inspection: Inspection = pickle.loads(Path(state).read_bytes())  # no command can write there
    os.unlink(state)
    doing, since_ns = wire.ACTIVITY.unpack(Path(activity).read_bytes())
    inspection.working_since_ns = since_ns
    inspection.sync_copies()
    if doing != wire.IDLE:
        inspection.patrol()
    if since_ns:
        inspection.closed.follow(lambda *_: None)
    if doing == wire.COMMAND:
        inspection.settle()
    worked = doing != wire.IDLE
    inspection.nested.note_activity()
    grown = [""] if worked else []
    suspects = inspection.nested.catch_up(grown, lambda _: None, worked=worked, last=True)
    inspection.disarm_nested(suspects)
    inspection.copies.remove()
    inspection.closed.unmark()
