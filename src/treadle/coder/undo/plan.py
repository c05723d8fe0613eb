"""What an undo is going to do, and how one change is taken out of a file."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.diff import merge
from treadle.coder.undo.diffs import text_of
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import State, Step, same

CHANGED_SINCE = "changed since"
UNATTRIBUTED = "changed while no tool was running"

Kind = Literal["conflict", "not restored", "held", "generated"]


class Left(Struct, frozen=True):
    """Why a path stays as it is."""

    kind: Kind
    reason: str
    wanted: State | None = None  # what it would have become
    harmless: bool = False  # the undo counts as whole in spite of it


class Plan(Struct):
    """What an undo or a redo does, and what it leaves."""

    steps: dict[bytes, Step] = {}  # from what each path is now to what it becomes
    moves: dict[bytes, bytes] = {}  # for a path that a rename fills, the path that it empties
    folder_moves: dict[bytes, bytes] = {}  # the same for folders that go back entry by entry
    merged: set[bytes] = set()
    left: dict[bytes, Left] = {}
    chosen: set[bytes] = set()  # the paths that it was asked for, with their moves' other ends

    def paths_left(self, kind: Kind) -> list[bytes]:
        """The paths that stay for one kind of reason, in order."""
        return sorted(path for path, why in self.left.items() if why.kind == kind)


class CannotRevertError(Exception):
    """A change cannot be taken back without costing someone's work."""

    def __init__(self, kind: Kind, reason: str) -> None:
        self.left = Left(kind, reason)


def revert_step(objects: ObjectStore, now: State | None, step: Step) -> State | None:
    """What `now` becomes without one step's change. Raises `CannotRevertError`."""
    before = step.before
    after = step.after
    if same(now, before):
        return now
    if now and now.skipped:
        raise CannotRevertError("not restored", now.skipped)
    if same(now, after):
        return before
    if now and before and after and now.is_file and before.is_file and after.is_file:
        return _merge(objects, after, now, before)
    raise CannotRevertError("conflict", CHANGED_SINCE if now else "deleted since")


def _merge(objects: ObjectStore, base: State, now: State, wanted: State) -> State:
    if now.mode != base.mode != wanted.mode != now.mode:
        raise CannotRevertError("conflict", CHANGED_SINCE)
    mode = wanted.mode if now.mode == base.mode else now.mode
    if now.content == base.content:
        return replace(wanted, mode=mode)
    if wanted.content in (base.content, now.content):
        return replace(now, mode=mode)
    old, one, other = (text_of(objects, state) for state in (base, now, wanted))
    merged = None if old is None or one is None or other is None else merge(old, one, other)
    if merged is None:
        raise CannotRevertError("conflict", CHANGED_SINCE)
    return replace(now, mode=mode, size=len(merged), content=objects.put_content(merged))
