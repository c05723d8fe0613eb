"""Closed files: those in a work tree that commands cannot write, being hidden or read-only.

Git in the sandbox must neither take them for deleted or changed ones, nor fail halfway when it
moves to a commit where they differ. So it is made to pass over them (`marks`), and Treadle brings
them up to date afterwards (`following`).
"""

import contextlib
import os
from pathlib import Path

from treadle.coder.sandbox.git.following import Announce, Follower, Move
from treadle.coder.sandbox.git.lines import MOVING, runs_git
from treadle.coder.sandbox.git.marks import Marks, pattern_for
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.git.sentry import Refusal
from treadle.coder.sandbox.git.untracked import Untracked
from treadle.coder.sandbox.git.versions import CONFLICT, Past
from treadle.coder.sandbox.plain_files import read_plain, replace_plain
from treadle.programs import inside

#: In a sparse checkout, git would else take the mark off any file that seems to be there.
_KEEP_MARKS = ("sparse.expectFilesOutsideOfPatterns", "true")
_SPARSE = b"[core]\nsparseCheckout = true\nsparseCheckoutCone = false\n[index]\nsparse = false\n"


class Completion(str):
    """A note that Treadle has done what git complained that it could not."""


class ClosedFiles:
    """One sandbox's closed files, in whichever work trees hold them."""

    def __init__(
        self, repository: Repository, writable: list[str], pasts: dict[str, Past], scratch: str
    ) -> None:
        """`scratch` starts the names of files that commands can read, but not change."""
        self.settings: list[tuple[str, str]] = []  #: for git in the sandbox
        self.always_marks = False  #: every command needs marks, not only one that moves HEAD
        self.doubtful: list[tuple[Follower, Move]] = []  #: for the user to decide on
        self.in_step: set[str] = set()  #: those that the last `follow` left as git has them
        self._repository = repository
        self._writable = writable
        self._pasts = pasts
        self._ignore_file = f"{scratch}-ignore"
        self._sparse_file = f"{scratch}-sparse"
        self._trees: dict[str, tuple[Marks, Follower]] = {}
        self._untracked: dict[str, Untracked] = {}
        self.lines = ""  #: of the commands that have run since the marks were last off
        self._tree_of(repository)

    @property
    def marked(self) -> bool:
        """Whether any marks are on."""
        return any(marks.on for marks, _ in self._trees.values())

    @property
    def followed(self) -> list[Repository]:
        """The repositories that have closed files."""
        return [each.repository for _, each in self._trees.values() if each.paths]

    def begin(
        self, hidden: list[str], read_only: list[str], line: str, *, alone: bool, idle: bool
    ) -> list[str]:
        """Get git ready for a command. Returns any complaints.

        Args:
            alone: No other command is in the foreground.
            idle: Nor has a job run since the last `follow`.
        """
        top = self._repository
        self.lines = f"{self.lines}\n{line}" if self.marked or not alone else line
        self.settings = []
        self.always_marks = False
        repositories = self._holders([*hidden, *read_only])
        unseen = share_out(hidden, repositories)
        seen = share_out([p for p in read_only if not inside(p, hidden)], repositories)
        complaints = []
        for each in repositories:
            marks, follower = self._tree_of(each)
            if unseen[each.root] or seen[each.root]:
                follower.past.look(each, trusted=idle)
            if not self._prepare(marks, follower, unseen[each.root], seen[each.root], alone):
                complaints.append(
                    f"Git's index in {each.root} could not be changed, so git may take the files "
                    "that the sandbox hides for deleted ones. Check `git status` before you commit."
                )
        if any(unseen.values()):
            _keep(self._ignore_file, _exclusions(top, unseen, hidden))
            self.settings.append(("core.excludesFile", self._ignore_file))
        if self.marked or any(unseen.values()):
            self.settings.append(_KEEP_MARKS)
        return complaints

    def follow(self, announce: Announce) -> list[str]:
        """Bring the files to the versions that git has moved them to. Returns what to tell."""
        stuck = []
        removed = []
        self.in_step = set()
        for marks, follower in self._trees.values():
            if not follower.paths:
                continue
            follower.past.look(follower.repository, trusted=False)
            before = follower.versions
            moves = follower.moves(self.lines, self._writable)
            if marks.on:  # git marks the files that it leaves out
                with contextlib.suppress(OSError):
                    marks.record([path for path in follower.versions if path not in before])
            due = sorted(moves.due, key=lambda move: move.new is not None)
            stuck += [move.path for move in due if not follower.apply(move, announce)]
            stuck += moves.stuck
            self.in_step.update(moves.done, (m.path for m in due if m.path not in stuck))
            removed += [move.path for move in due if move.new is None and move.path not in stuck]
            self.doubtful += [(follower, move) for move in moves.doubtful]
        why = "They have a conflict or uncommitted changes, or need a filter."
        note = f"Treadle has removed what git could not: {', '.join(removed[:8])}."
        notes = [*_out_of_step(stuck, why), *([Completion(note)] if removed else [])]
        for untracked in self._untracked.values():
            notes += untracked.rescue(self.lines)
        return notes

    def decide(self, announce: Announce, *, approved: bool) -> list[str]:
        """Write the `doubtful` versions, or give them up. Returns what to tell."""
        doubtful = self.doubtful
        self.doubtful = []
        left = [m.path for each, m in doubtful if not (approved and each.apply(m, announce))]
        why = "Treadle cannot tell that the user's own history has them."
        return _out_of_step(left, "They could not be written." if approved else why)

    def unmark(self) -> None:
        """Give the files back to the user's git."""
        if self.marked:
            _keep(self._sparse_file, b"")  # a server that stays may yet run git
        self._untracked.clear()
        for marks, _ in self._trees.values():
            marks.take_off()

    def _holders(self, paths: list[str]) -> list[Repository]:
        """The work trees that these paths lie in: the project, submodules, and any others."""
        roots = set()
        folders = {os.path.dirname(path) for path in paths if "/.git/" not in f"{path}/"}
        while folders := {folder for folder in folders if inside(folder, self._writable)}:
            roots |= {folder for folder in folders if os.path.lexists(f"{folder}/.git")}
            folders = {os.path.dirname(folder) for folder in folders - roots - {"/"}}
        top = self._repository
        found = [top if root == top.root else Repository(root, self._writable) for root in roots]
        found.sort(key=lambda each: each.root)
        # A command can have made a `.git` file lead to a repository that is not open to it.
        return [r for r in found if os.path.isdir(r.own) and inside(r.own, self._writable)]

    def _tree_of(self, repository: Repository) -> tuple[Marks, Follower]:
        root = repository.root
        if root not in self._trees or self._trees[root][0].repository.own != repository.own:
            past = self._pasts.setdefault(root, Past())
            self._trees[root] = (Marks(repository), Follower(repository, past))
        return self._trees[root]

    def _prepare(
        self, marks: Marks, follower: Follower, hidden: list[str], read_only: list[str], alone: bool
    ) -> bool:
        repository = follower.repository
        paths = [*hidden, *read_only]
        if alone or not follower.paths:
            follower.begin(paths)
        if not paths:
            return True
        moving = runs_git(self.lines, MOVING)
        if hidden or moving:  # now, before the command can tamper with git's objects
            follower.past.search(repository, paths)
        held = {path for path, _ in follower.past.held}
        hides = any(inside(path, hidden) for path in (*follower.versions, *held))
        self.always_marks |= hides
        if not (hides or (moving and (follower.versions or held))):
            return True
        # Git sees changes to a read-only file: it may commit them, and refuses to lose them.
        loose = uncommitted(repository, read_only)
        unmarked = [path for path in follower.unmarked if path not in loose]
        # Any script may move HEAD too. But `git status` would announce a sparse checkout.
        needed = moving or CONFLICT in follower.versions.values()  # a conflict takes no mark
        sparse = (needed or not runs_git(self.lines, "status")) and not is_sparse(repository)
        users = _users_marks(marks, paths) if sparse else []
        done = marks.put_on(unmarked)
        if done and sparse:
            try:
                marks.leave_out([*paths, *users], loose)
            except OSError:
                return False
            _keep(self._sparse_file, _SPARSE)
            self._untracked[repository.root] = Untracked(repository, paths)
            place = pattern_for(repository.own, "").decode(errors="surrogateescape")
            self.settings.append((f"includeIf.gitdir:{place}.path", self._sparse_file))
        if alone:
            follower.begin([*paths, *users])
        return done


def share_out(paths: list[str], repositories: list[Repository]) -> dict[str, list[str]]:
    """The paths in each work tree, leaving a submodule's to the submodule."""
    roots = sorted((repository.root for repository in repositories), key=len, reverse=True)
    shares: dict[str, list[str]] = {root: [] for root in roots}
    for path in paths:
        root = next((root for root in roots if inside(os.path.dirname(path), [root])), None)
        if root and "/.git/" not in f"{path[len(root) :]}/":
            shares[root].append(path)
    return shares


def uncommitted(repository: Repository, paths: list[str]) -> list[str]:
    """The files at or below these paths that differ from the index, or that it lacks."""
    options = ("-z", "--modified", "--others", "--exclude-standard")
    names = (paths and repository.git("ls-files", *options, "--", *paths)) or b""
    return [f"{repository.root}/{os.fsdecode(name)}" for name in names.split(b"\0") if name]


def is_sparse(repository: Repository) -> bool:
    """Whether the user has a sparse checkout of their own, whose patterns must stay."""
    value = dict(repository.settings()).get("core.sparsecheckout", "false")
    return (value or "true").lower() not in ("false", "no", "off", "0")


def _users_marks(marks: Marks, closed: list[str]) -> list[str]:
    """Git would take the user's own marks off any file that lies within the sparse checkout."""
    ours = marks.recorded()
    marked = (path for tag, path in marks.repository.indexed("-v") if tag in b"Ss")
    return [path for path in marked if path not in ours and not inside(path, closed)]


def _out_of_step(paths: list[str], why: str) -> list[str]:
    note = (
        "Git has moved to other versions of files that the sandbox hides or protects, but these "
        f"were left as they are: {', '.join(paths[:8])}. {why} The user can see the difference "
        "with `git diff`, and take git's versions with `git restore`."
    )
    return [Refusal(note)] if paths else []


def _keep(path: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        if read_plain(path) != content:
            replace_plain(path, content, 0o644)


def _exclusions(repository: Repository, shares: dict[str, list[str]], hidden: list[str]) -> bytes:
    """The user's own file of patterns to ignore, with one added for each hidden path."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    named = dict(repository.settings()).get("core.excludesfile")
    file = Path(repository.root, os.path.expanduser(named)) if named else usual
    lines = [b""]
    if not inside(real := os.path.realpath(file), hidden):  # or a link to a secret would show it
        lines = [read_plain(real) or b""]
    lines += [pattern_for(path, root) for root, paths in shares.items() for path in paths]
    return b"\n".join([*lines, b""])
