"""Deciding what each path should become. Making a plan changes nothing in the project."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from treadle.coder.undo.disk import Disk
from treadle.coder.undo.losses import Loss, is_log, loss_of
from treadle.coder.undo.moves import Moves, ancestors, is_opaque
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.plan import (
    CHANGED_SINCE,
    UNATTRIBUTED,
    CannotRevertError,
    Kind,
    Left,
    Plan,
    revert_step,
)
from treadle.coder.undo.records import Change, State, Step, is_folder, same
from treadle.coder.undo.safety import (
    FROM_STRANDED,
    Circumstances,
    Safety,
    Stranded,
    database_companions,
)


def make_plan(
    objects: ObjectStore,
    disk: Disk,
    changes: Iterable[Change],
    circumstances: Circumstances | None = None,
    chosen: Callable[[bytes], bool] | None = None,
    confirmed: Collection[bytes] = (),
) -> Plan:
    """Plan to take back `changes`, which come newest first, and save all that it would replace.

    Only the `chosen` paths go back. Nothing holds back the `confirmed` ones. With no
    `circumstances` it is a redo, which has no unsaved losses to look for.
    """
    return _Planner(objects, disk, changes, circumstances).plan(chosen, confirmed)


class _Planner:
    def __init__(
        self,
        objects: ObjectStore,
        disk: Disk,
        changes: Iterable[Change],
        circumstances: Circumstances | None,
    ) -> None:
        self._objects = objects
        self._disk = disk
        self._circumstances = circumstances
        self._plan = Plan()
        self._changes: dict[bytes, list[Change]] = {}
        for change in changes:
            self._changes.setdefault(change.path, []).append(change)
        self._chains = {path: _chain(changes) for path, changes in self._changes.items()}
        self._net = {p: Step(c[-1].before, c[0].after) for p, c in self._chains.items() if c}
        self._spellings = Counter(map(_folded, self._changes))
        self._moves = Moves(self._net, disk)
        self._pairs = self._moves.pairs
        for path in self._net:  # it has gained what else is in the moved folders
            self._changes.setdefault(path, [])
        self._carried: dict[bytes, bytes] = {}  # those pairs that only a rename can take back
        self._sources: set[bytes] = set()  # the places that they go back from
        self._losses: list[Loss] = []

    def plan(self, chosen: Callable[[bytes], bool] | None, confirmed: Collection[bytes]) -> Plan:
        plan = self._plan
        plan.chosen = self._moves.with_other_ends(set(filter(chosen, self._changes)))
        self._find_carried()
        carriers = self._carried.keys() | self._sources
        needed = self._folders_needed() if chosen else set()
        for path in sorted(self._changes):
            if path not in plan.chosen and path not in needed:
                self._note_loss_elsewhere(path)
            elif path in carriers or not carriers.isdisjoint(ancestors(path)):
                self._decide_around_rename(path)
            else:
                self._decide(path)
        self._follow_moved_files()
        self._hold_back(confirmed)
        self._move_whole_folders()
        for path, step in plan.steps.items():  # find out now, not halfway, if content is missing
            if step.after and not step.after.is_folder and path not in plan.moves:
                for _ in self._objects.chunks(step.after.content or b""):
                    pass
        return plan

    # Moves

    def _find_carried(self) -> None:
        """Choose the unsaved things that can be renamed back, and see if they are intact."""
        for origin, place in sorted(self._moves.unsaved):
            old = self._net[origin].before
            new = self._net[place].after
            now = self._now(place, self._disk.stat)
            if not (origin in self._plan.chosen and new and now):
                continue
            known_by_name = new.skipped == "a repository"
            if now.is_folder != new.is_folder and not known_by_name:
                continue
            changed = bool(old and not known_by_name) and self._has_changed(place, old, now)
            if changed and not is_opaque(old):
                continue  # the saved version is the one to put back
            goes_along = not self._sources.isdisjoint(ancestors(place))
            if not goes_along and self._carried.keys().isdisjoint(ancestors(origin)):
                self._carried[origin] = place
                self._sources.add(place)
                if changed and old and old.skipped != "generated":
                    self._losses.append(Loss(origin, old.skipped, gone=False))
                    reason = f"{old.skipped}: it moves back with the changes that were made in it"
                    self._plan.left[origin] = Left("not restored", reason)

    def _has_changed(self, place: bytes, old: State | None, now: State) -> bool:
        if self._circumstances is None or old is None or old.skipped == "generated":
            return False
        if now.is_folder:
            return self._disk.changed_within(place, self._circumstances.since)
        return (old.size, old.mtime) != (now.size, now.mtime)

    def _decide_around_rename(self, path: bytes) -> None:
        """For either end of a rename of something unsaved, or a path below one."""
        plan = self._plan
        if path not in self._net:
            return
        wanted = self._net[path].before
        final = self._net[path].after
        above = ancestors(path)
        sources = self._sources
        if path in self._carried:
            wanted = self._opaque_state(self._carried[path])
        elif any(folder in self._carried for folder in above):
            wanted = None  # it comes with its folder
        elif is_opaque(wanted):
            self._leave_unsaved(path, [Step(wanted, None)])
            wanted = None
        if not sources.isdisjoint(above):
            now = None  # it leaves with its folder
        elif path in sources:
            now = self._opaque_state(path)
        elif (now := self._now(path, self._disk.save)) and (is_opaque(now) or not same(now, final)):
            plan.left[path] = Left("conflict", CHANGED_SINCE)
            return
        if path in self._carried:
            plan.moves[path] = self._carried[path]
        if now or wanted:
            plan.steps[path] = Step(now, wanted)

    def _opaque_state(self, path: bytes) -> State | None:
        final = self._net[path].after
        now = self._disk.stat(path)
        return now and replace(now, skipped=(final and final.skipped) or "ignored")

    def _follow_moved_files(self) -> None:
        """A saved file goes back by a rename too, with the edits that were made since."""
        plan = self._plan
        for origin, place in self._pairs.items():
            step = plan.steps.get(origin)
            if origin in self._carried or not (step and step.after) or step.after.is_folder:
                continue
            if (left := plan.left.get(place)) and left.reason == CHANGED_SINCE:
                self._take_edits_along(origin, place)
            wanted = plan.steps[origin].after
            if place in plan.steps and same(plan.steps[place].before, wanted):
                plan.moves[origin] = place

    def _take_edits_along(self, origin: bytes, place: bytes) -> None:
        plan = self._plan
        now = self._disk.save(place)
        final = self._net[place].after
        step = plan.steps[origin]
        if now is None or len(self._chains[place]) > 1:
            return
        try:
            wanted = revert_step(self._objects, now, Step(step.after, final))
        except CannotRevertError:
            return
        del plan.left[place]
        plan.steps[place] = Step(now, self._net[place].before)
        plan.steps[origin] = Step(step.before, wanted)
        plan.merged.add(origin)

    def _move_whole_folders(self) -> None:
        """Where all of a folder's entries move to the same names, one rename does it."""
        plan = self._plan
        inside: dict[bytes, set[bytes]] = {}
        for path in plan.steps:
            folder, name = os.path.split(path)
            inside.setdefault(folder, set()).add(name)
        for origin, place in sorted(self._pairs.items(), reverse=True):
            arrival = plan.steps.get(origin)
            departure = plan.steps.get(place)
            if origin in plan.moves or not (arrival and departure and departure.before):
                continue
            if not (is_folder(arrival.after) and departure.before.is_folder):
                continue
            plan.folder_moves[origin] = place
            names = inside.get(place, set())
            if (
                (arrival.before, departure.after) == (None, None)
                and same(arrival.after, departure.before)
                and names == inside.get(origin, set())
                and all(plan.moves.get(origin + b"/" + n) == place + b"/" + n for n in names)
            ):
                for name in names:
                    del plan.steps[plan.moves.pop(origin + b"/" + name)]
                    del plan.steps[origin + b"/" + name]
                    plan.merged.discard(origin + b"/" + name)
                whole = replace(departure.before, content=None, skipped="ignored")
                plan.steps[origin] = Step(None, whole)
                plan.steps[place] = Step(whole, None)
                plan.moves[origin] = plan.folder_moves.pop(origin)

    # Single paths

    def _folders_needed(self) -> set[bytes]:
        """The folders that came or went with the chosen paths."""
        above = {folder for path in self._plan.chosen for folder in ancestors(path)}
        return {
            folder
            for folder in above & self._net.keys()
            if None in (self._net[folder].before, self._net[folder].after)
        }

    def _now(self, path: bytes, read: Callable[[bytes], State | None]) -> State | None:
        # After `mv a A` on a disk that ignores case, both names would find the one file.
        absent = self._spellings[_folded(path)] > 1 and not self._disk.has_exactly(path)
        return None if absent else read(path)

    def _decide(self, path: bytes) -> None:
        plan = self._plan
        changes = self._changes[path]
        steps = self._chains.get(path, [])
        original = steps[-1].before if steps else None
        if any(map(_why_unsaved, steps)):
            self._leave_unsaved(path, steps)
            return
        state = now = self._now(path, self._disk.save)
        unattributed = any(change.unattributed for change in changes)
        if (steps and same(now, original)) or not (steps or unattributed):
            return
        try:
            if unattributed:
                raise CannotRevertError("conflict", UNATTRIBUTED)
            for step in steps:
                state = revert_step(self._objects, state, step)
        except CannotRevertError as error:
            noise = is_log(path) and any(s.after and s.after.ignored for s in steps)
            left = Left("generated", "a log", harmless=True) if noise else error.left
            plan.left[path] = replace(left, wanted=None if noise else original)
            return
        if not same(now, state):
            plan.steps[path] = Step(now, state)
            if not same(state, original):
                plan.merged.add(path)

    def _leave_unsaved(self, path: bytes, steps: list[Step]) -> None:
        original = steps[-1].before
        reason = next(filter(None, map(_why_unsaved, steps)))
        now = self._disk.stat(path)
        if original is None and now is None:
            return
        if reason == "generated":
            self._plan.left[path] = Left("generated", reason, harmless=True)
            return
        losses = [loss for step in steps if (loss := loss_of(path, step.before, step.after))]
        if original and losses and not loss_of(path, original, now):
            return  # it is back already
        self._losses += losses
        harmless = reason == "ignored" and not losses and not (original and original.content)
        self._plan.left[path] = Left("not restored", reason, original, harmless)

    def _note_loss_elsewhere(self, path: bytes) -> None:
        """What was lost at a path that stays still counts against those that go back."""
        if (step := self._net.get(path)) and is_opaque(step.before):
            now = self._disk.stat(self._pairs.get(path, path)) or self._disk.stat(path)
            if loss := loss_of(path, step.before, now):
                self._losses.append(loss)

    # What holds back other paths

    def _hold_back(self, confirmed: Collection[bytes]) -> None:
        plan = self._plan
        circumstances = self._circumstances or Circumstances()
        # An input is not missed if these very turns made it, or only moved it.
        spared = {path for path, step in self._net.items() if step.before is None}
        spared |= {origin for origin, place in self._pairs.items() if self._disk.has(place)}
        inputs = {path: flag for path, flag in circumstances.inputs.items() if path not in spared}
        circumstances = replace(circumstances, inputs=inputs)
        safety = Safety(self._objects, self._disk, self._changes, circumstances, self._losses)
        for path in list(plan.steps):
            reason = next((c.uncertain for c in self._changes[path] if c.uncertain), "")
            if reason and path not in confirmed:
                self._drop(path, "held", reason)
        planned = None
        while planned != len(plan.steps):  # each path that stays may hold back others
            planned = len(plan.steps)
            self._keep_moves_together()
            self._keep_databases_together()
            for path, reason in list(safety.objections(plan.steps, plan.moves, self._stranded())):
                if path not in confirmed:
                    self._drop(path, "held", reason)
            self._keep_occupied_folders()
            self._require_parents()

    def _drop(self, path: bytes, kind: Kind, reason: str) -> None:
        step = self._plan.steps.pop(path)
        noise = kind == "held" and is_log(path) and any(s and s.ignored for s in self._ends(path))
        left = (
            Left("generated", "a log", harmless=True) if noise else Left(kind, reason, step.after)
        )
        self._plan.left[path] = left

    def _ends(self, path: bytes) -> tuple[State | None, ...]:
        return (self._net[path].before, self._net[path].after) if path in self._net else ()

    def _stranded(self) -> list[Stranded]:
        found = []
        moved = self._plan.moves.keys()
        for path in self._changes:
            if path in self._plan.steps or not moved.isdisjoint(ancestors(path)):
                continue
            unsure = path not in self._plan.chosen
            original = self._net[path].before if path in self._net else None
            saved = original and original.is_file and original.content is not None
            if original and saved and (unsure or path in self._plan.left):
                found.append(Stranded(path, original, unsure))
        return found

    def _keep_moves_together(self) -> None:
        """What cannot go back to where it came from must stay where it is."""
        plan = self._plan
        for origin, place in self._pairs.items():
            if origin in plan.left and origin not in plan.steps and place in plan.steps:
                if not is_folder(plan.steps[place].before) or origin in self._carried:
                    held = plan.left[origin].kind == "held"
                    self._drop(place, "held" if held else "conflict", FROM_STRANDED)
            elif origin in self._carried and origin in plan.steps and place not in plan.steps:
                self._drop(origin, plan.left[place].kind, plan.left[place].reason)
            if origin not in plan.steps or place not in plan.steps:
                plan.moves.pop(origin, None)
        stuck = {place for origin, place in self._carried.items() if origin not in plan.moves}
        for path in list(plan.steps):
            if stuck and not stuck.isdisjoint(ancestors(path)):
                self._drop(path, "conflict", "a folder is in its way")

    def _keep_databases_together(self) -> None:
        plan = self._plan
        for path in list(plan.steps):
            for other in database_companions(path):
                is_log_file = len(other) > len(path) and other not in plan.steps
                stays = other in plan.left or (is_log_file and self._disk.has(other))
                if stays and path in plan.steps and path not in plan.moves.values():
                    self._drop(path, "conflict", "a database that is open, or has changed since")

    def _keep_occupied_folders(self) -> None:
        plan = self._plan
        sources = set(plan.moves.values())
        for path, step in sorted(plan.steps.items(), reverse=True):
            goes = not is_folder(step.after) or path in plan.moves
            if is_folder(step.before) and goes and path not in sources:
                inside = (plan.steps.get(path + b"/" + name) for name in self._disk.names_in(path))
                if not all(child and child.after is None for child in inside):
                    del plan.steps[path]
                    if step.after:
                        plan.left[path] = Left("conflict", "a folder is in its way", step.after)

    def _require_parents(self) -> None:
        plan = self._plan
        folders = {b""}
        for path, step in sorted(plan.steps.items()):
            parent = os.path.dirname(path).removesuffix(b"/")
            if step.after and parent not in folders:
                planned = plan.steps.get(parent)
                if is_folder(planned.after if planned else self._disk.stat(parent)):
                    folders.add(parent)
                else:
                    held = parent in plan.left and plan.left[parent].kind == "held"
                    self._drop(path, "held" if held else "conflict", "its folder is gone")


def _chain(changes: list[Change]) -> list[Step]:
    """A path's steps, newest first. Where one takes up from another, the two become one."""
    chain: list[Step] = []
    for step in (step for change in changes for step in reversed(change.steps)):
        if chain and same(step.after, chain[-1].before):
            step = Step(step.before, chain.pop().after)
        chain.append(step)
    return chain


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
