"""The agent's changes by file and by hunk, and what is left of them when a hunk is reverted."""

import time
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.diff import (
    FileDiff,
    apply_edits,
    compare_file,
    hunks_between,
    short_digest,
    split_lines,
)
from treadle.coder.undo.diffs import (
    MAX_DIFF_CHARACTERS,
    MAX_LISTED,
    diff_of,
    is_about_a_file,
    net_steps,
    shown,
    text_of,
)
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.plan import CannotRevertError, revert_step
from treadle.coder.undo.records import Change, State, Step, TurnRecord, is_folder, same
from treadle.coder.undo.turns import Turns
from treadle.errors import ConfigError, TreadleError


class Changes(Struct, frozen=True, kw_only=True):
    """What the agent changed and is not undone, by file and by hunk."""

    scope: str  # `session`, `turn` for the latest, or the id of a turn
    files: list[FileDiff]
    more: int = 0  # changed files beyond those listed


class ChangedFile(Struct, frozen=True):
    """What the agent alone did to a file over some turns."""

    path: bytes
    step: Step
    uncertain: str


class Review:
    """A session's changes, for reading and for marking. It changes no file."""

    def __init__(self, objects: ObjectStore, turns: Turns, session: str) -> None:
        self._objects = objects
        self._turns = turns
        self._session = session

    def diff(
        self,
        scope: str,
        hidden: Callable[[bytes], bool] | None = None,
        running: TurnRecord | None = None,
    ) -> str:
        """The unified diff of a scope, without the `hidden` files, and with a `running` turn."""
        turns = self._turns.scope(scope)
        if running and running.has_work:
            earlier = [] if scope == "turn" else [turn for turn in turns if turn.id != running.id]
            turns = [running, *earlier]
        files = self._files(turns, hidden)
        return diff_of(self._objects, {file.path: file.step for file in files})

    def changes(self, scope: str, hidden: Callable[[bytes], bool] | None = None) -> Changes:
        """The same by file and by hunk."""
        files = self._files(self._turns.scope(scope), hidden)
        kept = self._kept()
        listed: list[FileDiff] = []
        room = MAX_DIFF_CHARACTERS
        for file in files[:MAX_LISTED]:
            if room > 0:
                listed.append(_describe(self._objects, file, kept))
                room -= sum(len(line) for hunk in listed[-1].hunks for line in hunk.lines)
        return Changes(scope=scope, files=listed, more=len(files) - len(listed))

    def keep(self, ids: Sequence[str], scope: str) -> None:
        """Mark files and hunks as reviewed."""
        marks = []
        for _, diff, numbers in self.find(ids, self._turns.scope(scope)):
            marks += [diff.hunks[number].id for number in numbers] or [diff.id]
        self._objects.save("kept", f"{time.time_ns()}-{self._session}", marks)

    def find(
        self, ids: Sequence[str], turns: list[TurnRecord]
    ) -> list[tuple[ChangedFile, FileDiff, list[int]]]:
        """The files that these ids are of, each with the numbers of the hunks that are meant."""
        if not ids:
            raise ConfigError("give the id of at least one file or hunk")
        found = []
        unknown = set(ids)
        for file in self._files(turns, None):
            diff = _describe(self._objects, file, ())
            whole = diff.id in unknown
            numbers = [n for n, hunk in enumerate(diff.hunks) if whole or hunk.id in unknown]
            if whole or numbers:
                found.append((file, diff, numbers))
                unknown -= {diff.id, *(hunk.id for hunk in diff.hunks)}
            if not unknown:
                return found
        raise TreadleError(f"no change has the id {min(unknown)!r}: the diff may be out of date")

    def _files(
        self, turns: list[TurnRecord], hidden: Callable[[bytes], bool] | None
    ) -> list[ChangedFile]:
        files = _changed_files(self._objects, turns)
        return [file for file in files if not (hidden and hidden(file.path))]

    def _kept(self) -> set[str]:
        names = (n for n in self._objects.keys("kept") if n.partition("-")[2] == self._session)
        return {
            mark for name in names for mark in self._objects.load("kept", name, list[str]) or ()
        }


def _changed_files(objects: ObjectStore, turns: list[TurnRecord]) -> list[ChangedFile]:
    """The files that these turns changed. The turns come newest first."""
    by_path: dict[bytes, list[Change]] = {}
    for turn in turns:
        for change in turn.changes:
            by_path.setdefault(change.path, []).append(change)
    files = []
    for path, step in net_steps([c for turn in reversed(turns) for c in turn.changes]).items():
        uncertain = next((change.uncertain for change in by_path[path] if change.uncertain), "")
        state = step.after
        try:  # this leaves out what others changed between the agent's steps
            for change in by_path[path]:
                for earlier in reversed(change.steps):
                    state = revert_step(objects, state, earlier)
            step = Step(state, step.after)
        except CannotRevertError:
            uncertain = uncertain or "someone else changed it between the agent's changes"
        if is_about_a_file(step) and not same(step.before, step.after):
            files.append(ChangedFile(path, step, uncertain))
    return files


def _describe(objects: ObjectStore, file: ChangedFile, kept: Collection[str]) -> FileDiff:
    """A file's diff. `kept` has the ids of the hunks and files that the user has accepted."""
    before, after = (None if is_folder(s) else s for s in (file.step.before, file.step.after))
    old = text_of(objects, before)
    new = text_of(objects, after)
    notes = []
    if old is None or new is None:
        saved = all(state.content is not None for state in (before, after) if state)
        notes.append("binary or too large to show" if saved else "not saved")
        old = new = b""
    if before and after and before.mode != after.mode:
        notes.append(f"mode {before.mode:o} became {after.mode:o}")
    diff = compare_file(shown(file.path), old if before else None, new if after else None)
    identities = (
        b"%d %s" % (s.mode, s.content or b"%d" % s.mtime) if s else b"" for s in (before, after)
    )
    identity = short_digest(file.path, *identities)
    hunks = [replace(hunk, kept=hunk.id in kept) for hunk in diff.hunks]
    return replace(
        diff,
        id=identity,
        hunks=hunks,
        note="; ".join(notes),
        uncertain=file.uncertain,
        kept=all(hunk.kept for hunk in hunks) if hunks else identity in kept,
    )


def without_hunks(objects: ObjectStore, file: ChangedFile, numbers: Collection[int]) -> State:
    """The file as the agent left it, but for some of its hunks."""
    after = file.step.after
    assert after is not None
    old = split_lines(text_of(objects, file.step.before) or b"")
    hunks = hunks_between(old, split_lines(text_of(objects, after) or b""))
    edits = [edit for n, hunk in enumerate(hunks) if n not in numbers for edit in hunk.edits]
    data = apply_edits(old, edits)
    return replace(after, size=len(data), content=objects.put_content(data))


def amend(
    objects: ObjectStore, turns: list[TurnRecord], file: ChangedFile, result: State
) -> dict[str, Change]:
    """Each turn's change to a file, as if it had never made the hunks that `result` lacks."""
    changes = {turn.id: c for turn in turns for c in turn.changes if c.path == file.path}
    reverted = Step(result, file.step.after)

    def without(state: State | None) -> State | None:
        return revert_step(objects, state, reverted) if state and state.is_file else state

    try:
        return {
            name: replace(
                change,
                steps=_real([Step(without(s.before), without(s.after)) for s in change.steps]),
            )
            for name, change in changes.items()
        }
    except CannotRevertError:  # the hunk grew over several steps, so those become one
        amended = {name: Change(file.path) for name in changes}
        latest = next(iter(changes))
        amended[latest] = replace(changes[latest], steps=_real([Step(file.step.before, result)]))
        return amended


def _real(steps: list[Step]) -> list[Step]:
    return [step for step in steps if not same(step.before, step.after)]
