"""The rule above all: undo removes content only if it restores what that content came from.

Nobody can see where a command got its output from. So when something is lost, or is not going
back, all that could have been made from it is held back until the user confirms.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.undo.diffs import text_of
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.losses import Loss, is_deletion, is_log, loss_of
from treadle.coder.undo.moves import ancestors
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Change, State, Step, same

FROM_LOST = "it may hold what is left of a file that cannot be restored"
FROM_STRANDED = "it came from a file that stays"
FROM_MISSING = "it may be the only copy of something that has since been deleted"
FROM_UNWATCHED = "it may come from a folder that is not saved and has changed"
MOVED_IN = "it was moved here from a place that is not saved"

#: This many lines in common show that text was moved from one file to another.
_TELLING_LINES = 3


class Circumstances(Struct, frozen=True, kw_only=True):
    """What the turns that are being undone say about where their output may have come from."""

    since: int = 0  # when the first of them began
    inputs: dict[bytes, bool] = {}  # the paths that their commands name, and if each is generated
    unwatched: list[bytes] = []
    later_losses: list[Loss] = []  # of the turns that followed them
    bystanders: dict[bytes, State] = {}  # see `TurnRecord`
    dropped_commit: str | None = None  # a stash or a branch that they had, and that is now gone


class Stranded(Struct, frozen=True):
    """Saved content that a turn took from a path, and that this undo does not put back."""

    path: bytes
    original: State
    #: The user can still undo it, or it may not be the turn's doing. It takes stronger evidence
    #: to hold something back for its sake.
    unsure: bool


class Safety:
    """Judges the steps of one plan."""

    def __init__(
        self,
        objects: ObjectStore,
        disk: Disk,
        changes: Mapping[bytes, list[Change]],
        circumstances: Circumstances,
        losses: list[Loss],
    ) -> None:
        self._objects = objects
        self._disk = disk
        self._changes = changes
        self._circumstances = circumstances
        self._losses = losses
        self._removed_lines: dict[bytes, set[bytes] | None] = {}
        self._unwatched_changed: bool | None = None
        self._seen: set[bytes] = set()
        self._contents: set[bytes | None] = set()  # of the stranded files
        self._line_owners: dict[bytes, list[bytes]] = {}  # the stranded files that lack each line
        self._lost_lines: Counter[bytes] = Counter()
        self._deleted: list[Stranded] = []  # by commands
        self._deleted_unsaved = False
        for path, was in circumstances.bystanders.items():
            if loss := loss_of(path, was, disk.stat(path)):
                self._deleted_unsaved |= loss.gone
            elif was.is_file and was.content is not None:
                self._learn(Stranded(path, was, unsure=True), maybe_deleted=True)

    def objections(
        self, steps: Mapping[bytes, Step], moves: Mapping[bytes, bytes], stranded: list[Stranded]
    ) -> Iterator[tuple[bytes, str]]:
        """The steps that could destroy the only copy of something, each with the reason."""
        for item in stranded:
            if item.path not in self._seen:
                self._seen.add(item.path)
                self._learn(item)
        surviving = {step.after.content for step in steps.values() if step.after}
        sources = set(moves.values())
        missing = self._missing_inputs(steps, moves)
        for path, step in list(steps.items()):
            now = step.before
            at_risk = now and now.is_file and now.size and now.content not in surviving
            if at_risk and path not in sources and (reason := self._object(path, step, missing)):
                yield path, reason

    def _object(self, path: bytes, step: Step, missing: dict[bytes, bool]) -> str:
        assert step.before is not None
        changes = self._changes.get(path, [])
        by_command = any(change.by_command for change in changes)
        if step.before.content in self._contents:
            return FROM_STRANDED
        reason = ""
        if any(loss.gone or by_command for loss in self._losses):
            reason = FROM_LOST
        elif by_command and (commit := self._circumstances.dropped_commit):
            reason = f"it may come from a stash or a branch that is gone, at {commit[:8]}"
        elif any(change.moved_in for change in changes):
            reason = MOVED_IN
        elif self._line_owners and self._has_stranded_lines(path, step):
            reason = FROM_STRANDED
        elif by_command and self._is_output(step):
            reason = self._lost_source(path, step, missing)
        return reason if reason and self._lines_that_go(path, step) != set() else ""

    def _lost_source(self, path: bytes, step: Step, missing: dict[bytes, bool]) -> str:
        """Why a command's output may be all that is left of its input."""
        circumstances = self._circumstances
        archive = bool(self._deleted or missing) and self._lines_that_go(path, step) is None
        if any(archive or not item.unsure for item in self._deleted):
            return FROM_STRANDED
        # Anyone may clear out a build folder, but what the turn itself took from one counts.
        if any(archive or not made or name in self._changes for name, made in missing.items()):
            return FROM_STRANDED if missing.keys() <= self._changes.keys() else FROM_MISSING
        if self._deleted_unsaved or any(loss.gone for loss in circumstances.later_losses):
            return FROM_MISSING
        if self._unwatched_changed is None:
            folders = (f for f in circumstances.unwatched if f not in self._changes)
            self._unwatched_changed = any(
                self._disk.changed_within(folder, circumstances.since) for folder in folders
            )
        return FROM_UNWATCHED if self._unwatched_changed else ""

    def _is_output(self, step: Step) -> bool:
        """Whether the file was made or added to, and not edited as a formatter does it."""
        now = step.before
        wanted = step.after
        if not (now and wanted and wanted.is_file and wanted.size):
            return True
        old = text_of(self._objects, wanted)
        new = text_of(self._objects, now)
        return old is None or new is None or old in new or not _lines(old) & _lines(new)

    def _missing_inputs(
        self, steps: Mapping[bytes, Step], moves: Mapping[bytes, bytes]
    ) -> dict[bytes, bool]:
        def comes_back(path: bytes) -> bool:
            step = steps.get(path)
            return bool(step and step.after) or any(a in moves for a in ancestors(path))

        inputs = self._circumstances.inputs
        return {p: inputs[p] for p in inputs if not (self._disk.has(p) or comes_back(p))}

    def _learn(self, item: Stranded, *, maybe_deleted: bool = False) -> None:
        now = self._disk.save(item.path)
        if same(now, item.original) or not item.original.size or is_log(item.path):
            return
        self._contents.add(item.original.content)
        had = _lines(text_of(self._objects, item.original))
        lost = had - _lines(text_of(self._objects, now))
        changes = self._changes.get(item.path, [])
        steps = (step for change in changes if change.by_command for step in change.steps)
        if any(map(is_deletion, steps)):
            self._deleted.append(item)
        elif lost == had and (maybe_deleted or any(change.by_command for change in changes)):
            self._deleted.append(replace(item, unsure=True))  # nothing of it is left
        self._lost_lines[item.path] = len(lost)
        for line in lost:
            self._line_owners.setdefault(line, []).append(item.path)

    def _has_stranded_lines(self, path: bytes, step: Step) -> bool:
        lines = self._lines_that_go(path, step) or ()
        shared = Counter(owner for line in lines for owner in self._line_owners.get(line, ()))
        return any(n >= min(_TELLING_LINES, self._lost_lines[p]) for p, n in shared.items())

    def _lines_that_go(self, path: bytes, step: Step) -> set[bytes] | None:
        """The lines that a step takes out of a file. None unless it is text."""
        if path not in self._removed_lines:
            now = text_of(self._objects, step.before)
            wanted = text_of(self._objects, step.after)
            self._removed_lines[path] = None if now is None else _lines(now) - _lines(wanted)
        return self._removed_lines[path]


def database_companions(path: bytes) -> list[bytes]:
    """The files of an SQLite database that has a log. Putting back only some would corrupt it."""
    base = path.removesuffix(b"-wal").removesuffix(b"-journal").removesuffix(b"-shm")
    if os.path.splitext(base)[1] not in (b".db", b".sqlite", b".sqlite3") and base == path:
        return []
    return [name for name in (base, base + b"-wal", base + b"-journal") if name != path]


def _lines(text: bytes | None) -> set[bytes]:
    return {line.strip() for line in (text or b"").split(b"\n")} - {b""}
