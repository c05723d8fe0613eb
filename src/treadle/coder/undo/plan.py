"""Taking changes back: first deciding what each path should become, then doing it."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.diff import merge
from treadle.coder.undo.diffs import text_of
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Change, State, Step, is_folder, same

CHANGED_SINCE = "changed since"
DOUBT = "changed while no tool was running"


class Left(Struct, frozen=True):
    """Why a path stays as it is."""

    kind: Literal["conflict", "not restored"]
    reason: str
    wanted: State | None = None  # what it would have become


class _CannotRevertError(Exception):
    def __init__(self, kind: Literal["conflict", "not restored"], reason: str) -> None:
        self.left = Left(kind, reason)


class Plan:
    """Making one changes nothing in the project, and saves all that it would replace."""

    def __init__(self, objects: ObjectStore, disk: Disk, changes: Iterable[Change]) -> None:
        """The changes come newest first."""
        self._objects = objects
        self._disk = disk
        self.steps: dict[bytes, Step] = {}
        self.merged: set[bytes] = set()
        self.left: dict[bytes, Left] = {}
        by_path: dict[bytes, list[Change]] = {}
        for change in changes:
            by_path.setdefault(change.path, []).append(change)
        spellings = Counter(map(_folded, by_path))
        for path in sorted(by_path):
            # After `mv a A` on a disk that ignores case, both names would find the one file.
            absent = spellings[_folded(path)] > 1 and not disk.has_exactly(path)
            self._decide(path, by_path[path], absent)
        planned = None
        while planned != len(self.steps):  # each path that stays may hold back others
            planned = len(self.steps)
            self._keep_moved_files(by_path)
            self._keep_occupied_folders()
            self._require_parents()
        self._wanted = dict(self.steps)
        for step in self.steps.values():  # find out now, and not halfway, if something is missing
            for _ in objects.chunks(_saved_content(step.after)):
                pass

    def carry_out(self) -> None:
        """Afterwards, `steps` has only what was done."""
        for path, step in sorted(self.steps.items(), reverse=True):
            if step.before and (not step.after or step.before.is_folder != step.after.is_folder):
                with self._trying(path):
                    self._require_unchanged(path, step.before)
                    self._disk.remove(path, step.before)
                    if step.after:
                        self.steps[path] = Step(step.before, None)
        for path, step in sorted(self._wanted.items()):
            if path in self.steps and step.after:
                with self._trying(path):
                    self._put(path, step)
        for path, step in sorted(self.steps.items(), reverse=True):
            if step.after and step.after.is_folder:  # last, since the mode may lock us out
                with self._trying(path):
                    self._disk.set_folder_mode(path, step.after.mode)

    def _put(self, path: bytes, step: Step) -> None:
        assert step.after is not None
        now = step.before if self.steps[path].after else None
        self._require_unchanged(path, now, or_else=step.after)
        if not step.after.is_folder:
            self._disk.write(path, step.after)
        elif now is None:
            self._disk.make_folder(path)
        self.steps[path] = step

    def _require_unchanged(
        self, path: bytes, state: State | None, or_else: State | None = None
    ) -> None:
        now = self._disk.save(path)
        if not (same(now, state) or (or_else and same(now, or_else))):
            raise _CannotRevertError("conflict", CHANGED_SINCE)

    @contextmanager
    def _trying(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except (OSError, _CannotRevertError) as error:
            left = (
                Left("not restored", (error.strerror or str(error)).lower())
                if isinstance(error, OSError)
                else error.left
            )
            self.left[path] = replace(left, wanted=self._wanted[path].after)
            if self.steps[path] is self._wanted[path]:  # otherwise, what was in its way is gone
                del self.steps[path]

    def _decide(self, path: bytes, changes: list[Change], absent: bool) -> None:
        steps = [step for change in changes for step in reversed(change.steps)]
        original = steps[-1].before if steps else None
        if reason := next(filter(None, map(_why_unsaved, steps)), ""):
            if original or self._disk.has(path):
                self.left[path] = Left("not restored", reason, original)
            return
        state = now = None if absent else self._disk.save(path)
        if steps and same(now, original):
            return
        try:
            if any(change.doubt for change in changes):
                raise _CannotRevertError("conflict", DOUBT)
            for step in steps:
                state = self._revert(state, step)
        except _CannotRevertError as error:
            self.left[path] = replace(error.left, wanted=original)
            return
        if not same(now, state):
            self.steps[path] = Step(now, state)
            if not same(state, original):
                self.merged.add(path)

    def _revert(self, now: State | None, step: Step) -> State | None:
        before = step.before
        after = step.after
        if same(now, before):
            return now
        if now and now.skipped:
            raise _CannotRevertError("not restored", now.skipped)
        if same(now, after):
            return before
        if now and before and after and now.is_file and before.is_file and after.is_file:
            return self._merge(after, now, before)
        raise _CannotRevertError("conflict", CHANGED_SINCE if now else "deleted since")

    def _merge(self, base: State, now: State, wanted: State) -> State:
        if now.mode != base.mode != wanted.mode != now.mode:
            raise _CannotRevertError("conflict", CHANGED_SINCE)
        mode = wanted.mode if now.mode == base.mode else now.mode
        if now.content == base.content:
            return replace(wanted, mode=mode)
        if wanted.content in (base.content, now.content):
            return replace(now, mode=mode)
        old, one, other = (text_of(self._objects, state) for state in (base, now, wanted))
        merged = None if old is None or one is None or other is None else merge(old, one, other)
        if merged is None:
            raise _CannotRevertError("conflict", CHANGED_SINCE)
        return replace(now, mode=mode, size=len(merged), content=self._objects.put_content(merged))

    def _keep_moved_files(self, by_path: dict[bytes, list[Change]]) -> None:
        """A file that cannot go back to where it came from must stay where it is."""
        stranded = {
            step.before.content
            for path in self.left
            for change in by_path[path]
            for step in change.steps
            if step.before and step.before.is_file and step.before.content
        }
        for path, step in list(self.steps.items()):
            now = step.before
            wanted = step.after
            if now and now.content in stranded and not (wanted and wanted.content == now.content):
                del self.steps[path]
                self.left[path] = Left("conflict", "it came from a file that stays", wanted)

    def _keep_occupied_folders(self) -> None:
        for path, step in sorted(self.steps.items(), reverse=True):
            if is_folder(step.before) and not is_folder(step.after):
                inside = (self.steps.get(path + b"/" + name) for name in self._disk.names_in(path))
                if not all(child and child.after is None for child in inside):
                    del self.steps[path]
                    if step.after:
                        self.left[path] = Left("conflict", "a folder is in its way", step.after)

    def _require_parents(self) -> None:
        folders = {b""}
        for path, step in sorted(self.steps.items()):
            parent = os.path.dirname(path).removesuffix(b"/")
            if step.after and parent not in folders:
                planned = self.steps.get(parent)
                if is_folder(planned.after if planned else self._disk.save(parent)):
                    folders.add(parent)
                else:
                    del self.steps[path]
                    self.left[path] = Left("conflict", "its folder is gone", step.after)


def _saved_content(state: State | None) -> bytes:
    return (state.content or b"") if state and not state.is_folder else b""


def _why_unsaved(step: Step) -> str:
    before = step.before
    after = step.after
    if before and before.skipped:
        return before.skipped
    if after is None or (after.is_file and before and before.is_file):
        return ""
    # Something new that was never saved may be all that is left of something else that never was.
    return after.skipped


def _folded(path: bytes) -> str:
    return unicodedata.normalize("NFC", os.fsdecode(path)).casefold()
