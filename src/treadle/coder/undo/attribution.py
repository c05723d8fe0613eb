"""From a turn's journal to what the agent did, as apart from what others did meanwhile.

Snapshots cut the turn into intervals. A difference between an interval's two snapshots is the
agent's if its ctime falls within one of the agent's calls, and nothing points to another author.
"""

import fnmatch
import os
import stat
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.undo.clock import latest
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.editors import Editors, is_scratch_file
from treadle.coder.undo.footprint import Footprint, Reach
from treadle.coder.undo.journal import Began, Ended, Entry, Header, NoSnapshot
from treadle.coder.undo.moves import ancestors
from treadle.coder.undo.neighbours import OPEN, Neighbours
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import (
    Change,
    State,
    Step,
    TurnRecord,
    is_folder,
    is_replaced_folder,
    same,
)
from treadle.coder.undo.repository import stashes_of
from treadle.coder.undo.scan import Snapshot
from treadle.coder.undo.session_lock import FORMAT_VERSION

MAX_UNWATCHED = 20
MAX_INPUTS = 1_000

OTHER_SESSION = "another session may have changed it"
NOT_THE_COMMAND = "the command that was running does not touch it"
IN_AN_EDITOR = "your editor may have saved it"
USER_AT_WORK = "you were changing it during the turn"
BACKGROUND_JOB = "a background command may have changed it"


class _Call(Struct):
    start: int
    footprint: Footprint | None  # None for a file tool
    end: int = OPEN


class _Difference(Struct, gc=False):
    """How a path differs between two snapshots."""

    before: State | None
    after: State | None
    times: tuple[int, ...]  # the ctimes that tell when it came about


def account_for(
    objects: ObjectStore, disk: Disk, header: Header, entries: list[Entry]
) -> TurnRecord:
    """The record of a turn, from the entries of its journal."""
    turn = TurnRecord(
        session=header.session,
        started=header.started,
        ended=header.started,
        prompt=header.prompt,
        head=header.head,
        changes=[],
        version=FORMAT_VERSION,
    )
    ledger = _Ledger(objects, disk, header)
    interval = _Interval(ledger, None, {})
    no_snapshot = ""
    began: dict[int, Began] = {}
    commands: list[tuple[Footprint, bytes, Snapshot]] = []
    for entry in entries:
        if isinstance(entry, Began):
            began[entry.call] = entry
            footprint = Footprint(entry.command, disk.root) if entry.files is None else None
            interval.calls[entry.call] = _Call(entry.at, footprint)
            if footprint and interval.start:
                commands.append((footprint, entry.cwd, interval.start))
        elif isinstance(entry, Ended) and entry.call in interval.calls:
            interval.calls[entry.call].end = turn.ended = entry.at
            interval.add_edits(began[entry.call], entry)
        elif isinstance(entry, Snapshot):
            interval.close(entry)
            if interval.commands:
                turn.unwatched = entry.unwatched[:MAX_UNWATCHED]
            turn.background = entry.background
            # A call that ended while the scan ran may have got ahead of it.
            running = {key: call for key, call in interval.calls.items() if call.end > entry.at}
            interval = _Interval(ledger, entry, running)
        elif isinstance(entry, NoSnapshot):
            no_snapshot = entry.reason
    interval.close(None)
    turn.no_snapshot = no_snapshot if interval.commands else ""
    turn.changes = [c for _, c in sorted(ledger.changes.items()) if c.steps or c.unattributed]
    if any(change.by_command for change in turn.changes):
        inputs = (found for command in commands for found in ledger.inputs_of(*command))
        turn.commits = [commit for call in began.values() for commit in call.branches]
        used_stash = any("stash" in call.command for call in began.values())
        remaining = () if used_stash else stashes_of(disk.root)
        turn.commits += [commit for commit in header.stashes if commit not in remaining]
        turn.bystanders = ledger.bystanders
        turn.inputs = dict(list(inputs)[:MAX_INPUTS])
    return turn


class _Ledger:
    """A turn's changes so far, and the sources of evidence about their authors."""

    def __init__(self, objects: ObjectStore, disk: Disk, header: Header) -> None:
        self.objects = objects
        self.disk = disk
        self.started = header.started
        self.changes: dict[bytes, Change] = {}
        self.neighbours = Neighbours(objects, disk.root, header)
        self.editors = Editors(disk.root, header.started)
        self.bystanders: dict[bytes, State] = {}
        self.links_changed = False  # so a name may no longer lead where it led a command
        self.vacated: set[int] = set()  # the inodes of what the turn removed or replaced
        self._listings: dict[bytes | None, dict[bytes, State]] = {}

    def change(self, path: bytes) -> Change:
        return self.changes.setdefault(path, Change(path))

    def add_step(self, path: bytes, step: Step) -> None:
        steps = self.change(path).steps
        if steps and same(steps[-1].after, step.before):
            step = Step(steps.pop().before, step.after)
        if not same(step.before, step.after) or is_replaced_folder(step.before, step.after):
            steps.append(step)

    def look_up(self, root: State, path: bytes) -> tuple[bool, State | None]:
        """Whether a snapshot knows of a path, and what it has there."""
        if path.startswith(b"/"):
            return False, None
        state: State | None = root
        for name in path.split(b"/") if path else ():
            if state and state.is_folder and state.content is None:
                return False, None
            state = self._listing(state).get(name)
        return True, state

    def inputs_of(
        self, footprint: Footprint, cwd: bytes, snapshot: Snapshot
    ) -> Iterator[tuple[bytes, bool]]:
        """The paths that a command names and that were there, and whether each is generated."""
        for path in footprint.inputs(cwd):
            folder, pattern = os.path.split(path)
            for above in ancestors(path):  # what is in a folder that was not looked into
                state = self.look_up(snapshot.root, above)[1]
                if state and state.is_folder and state.content is None:
                    yield above, state.skipped == "generated"
            listing = self._listing(self.look_up(snapshot.root, folder)[1])
            for name in [pattern] if pattern in listing else fnmatch.filter(listing, pattern):
                yield os.path.join(folder, name), listing[name].skipped == "generated"

    def _listing(self, folder: State | None) -> dict[bytes, State]:
        key = folder.content if folder and folder.is_folder else None
        if key not in self._listings:
            self._listings[key] = self.objects.entries(folder)
        return self._listings[key]


class _Interval:
    """The time between two snapshots."""

    def __init__(self, ledger: _Ledger, start: Snapshot | None, calls: dict[int, _Call]) -> None:
        self._ledger = ledger
        self.start = start
        self.calls = calls
        self._edits: dict[bytes, list[tuple[Step, Began]]] = {}  # by file tools

    @property
    def commands(self) -> list[_Call]:
        return [call for call in self.calls.values() if call.footprint]

    def add_edits(self, began: Began, ended: Ended) -> None:
        after = dict(ended.files or ())
        for path, before in began.files or ():
            state = after[path]
            if not (ended.late and state and state.ctime >= ended.at and not state.is_folder):
                self._edits.setdefault(path, []).append((Step(before, state), began))
            elif not same(before, state):
                self._ledger.change(path).unattributed = True

    def close(self, end: Snapshot | None) -> None:
        ledger = self._ledger
        start = self.start
        if not (start and end and (self.commands or start.background)):
            for path, edits in self._edits.items():  # all else is the user's
                for step, _ in edits:
                    ledger.add_step(path, step)
            return
        found = dict(_compare(ledger.objects, b"", start.root, end.root, start.at, (), ()))
        _follow_renames(found)
        ledger.vacated |= {d.before.inode for d in found.values() if d.before}
        states = (state for d in found.values() for state in (d.before, d.after) if state)
        ledger.links_changed |= any(stat.S_ISLNK(state.mode) for state in states)
        judge = _Judge(ledger, start, end, list(self.calls.values()))
        for path, edits in self._edits.items():
            difference = found.pop(path, None)
            known, first = ledger.look_up(start.root, path)
            for step, began in edits:
                if known:
                    ctimes = (*_time_of(step.before), *began.folders)
                    recent = tuple(ctime for ctime in ctimes if latest(ctime) >= start.at)
                    judge.consider(path, _Difference(first, step.before, recent[:1]))
                ledger.add_step(path, step)
                first = step.after
            known, last = ledger.look_up(end.root, path)
            if known:
                times = difference.times if difference else _time_of(last)
                judge.consider(path, _Difference(first, last, times or self._gone_at(end, path)))
        for path, difference in found.items():
            judge.consider(path, difference)

    def _gone_at(self, end: Snapshot, path: bytes) -> tuple[int, ...]:
        while path := path.rpartition(b"/")[0]:
            if is_folder(folder := self._ledger.look_up(end.root, path)[1]):
                return _time_of(folder)
        return _time_of(end.root)


class _Judge:
    """Decides whose work each difference of one interval is, and enters the agent's."""

    def __init__(self, ledger: _Ledger, start: Snapshot, end: Snapshot, calls: list[_Call]) -> None:
        self._ledger = ledger
        self._start = start
        self._end = end
        self._span = (start.at, max(end.at, end.finished))
        self._calls = calls
        self._footprints = [call.footprint for call in calls if call.footprint]
        self._first_command = min((call.start for call in calls if call.footprint), default=OPEN)

    def consider(self, path: bytes, found: _Difference) -> None:
        if same(found.before, found.after):
            # There is nothing to put back, but it may be one end of a move.
            replaced = is_replaced_folder(found.before, found.after)
            if replaced and all(map(self._during_a_call, found.times)):
                self._ledger.add_step(path, Step(found.before, found.after))
            return
        found, shared = self._without_neighbours_edits(path, found)
        if same(found.before, found.after) or (is_scratch_file(path) and not self._named(path)):
            return
        times = found.times
        possible = not times or self._first_command <= latest(max(times))
        if not (possible or self._start.background):
            return
        own = max((footprint.reach(path) for footprint in self._footprints), default=Reach.CANNOT)
        rival = self._rival(path, found)
        theirs = rival > own and (own == Reach.CANNOT or self._theirs_at_the_time(path, found))
        if not theirs and possible and self._within_a_call(path, found, own):
            contested = shared or self._is_contested(path, found, own, rival)
            self._enter(path, found, OTHER_SESSION if contested else self._sign(path, found, own))
            return
        if not theirs:
            self._enter_unattributed(path, found)
        if found.before and own != Reach.CANNOT:
            self._ledger.bystanders.setdefault(path, found.before)

    def _without_neighbours_edits(
        self, path: bytes, found: _Difference
    ) -> tuple[_Difference, bool]:
        """Take other sessions' edits off both ends. Also says if one is left in the middle."""
        edits = self._ledger.neighbours.edits(path, *self._span)
        while edits and same(edits[-1].after, found.after):
            after = edits.pop().before
            found = _Difference(found.before, after, _time_of(after) or found.times)
        while edits and same(edits[0].before, found.before):
            found = replace(found, before=edits.pop(0).after)
        return found, bool(edits)

    def _is_contested(self, path: bytes, found: _Difference, own: Reach, rival: Reach) -> bool:
        """Whether another session's claim on the change is as good as ours."""
        if rival == Reach.CANNOT or rival >= own:
            return rival != Reach.CANNOT
        # Naming a folder says little about who wrote a file in it.
        written = found.after and found.after.is_file and found.after.mtime >= self._start.at
        return bool(written) and not any(f.names_exactly(path) for f in self._footprints)

    def _named(self, path: bytes) -> bool:
        return any(footprint.reach(path) == Reach.NAMES for footprint in self._footprints)

    def _rival(self, path: bytes, found: _Difference) -> Reach:
        """The strongest claim that another session has on the change."""
        neighbours = self._ledger.neighbours
        claim = neighbours.reach(path, *self._span)
        if claim == Reach.MAY and found.after and found.times:
            return neighbours.reach(path, min(found.times), latest(max(found.times)))
        return claim

    def _theirs_at_the_time(self, path: bytes, found: _Difference) -> bool:
        """Whether the last change came while another session was told to change the path."""
        if not (found.after and found.times):
            return True
        moment = found.times[0]
        return self._ledger.neighbours.reach(path, moment, latest(moment)) == Reach.NAMES

    def _within_a_call(self, path: bytes, found: _Difference, own: Reach) -> bool:
        if found.times and all(map(self._during_a_call, found.times)):
            return True
        # A deletion is dated by its folder, which any later change in that folder dates anew.
        # After a crash, that is too likely to go by.
        return found.after is None and (
            (self._end.late and own >= Reach.MAY)
            or any(footprint.removes(path) for footprint in self._footprints)
        )

    def _during_a_call(self, ctime: int) -> bool:
        return any(call.start <= latest(ctime) and ctime < call.end for call in self._calls)

    def _sign(self, path: bytes, found: _Difference, own: Reach) -> str:
        """Why a change that came during a command may be someone else's. Empty if nothing says."""
        ledger = self._ledger
        state = found.after or found.before
        assert state is not None
        if state.skipped == "generated":
            return ""
        if own == Reach.CANNOT and not (ledger.links_changed or ledger.disk.has_other_names(path)):
            return NOT_THE_COMMAND
        if not (found.after and found.after.is_file):
            return ""
        if ledger.editors.saved(path):
            return IN_AN_EDITOR
        if own == Reach.NAMES:
            return ""
        if state.ignored and (self._start.background or self._end.background):
            return BACKGROUND_JOB
        if found.before and found.before.ctime >= ledger.started and path not in ledger.changes:
            return USER_AT_WORK if found.before.mtime >= ledger.started else ""
        steps = ledger.changes[path].steps if path in ledger.changes else []
        if steps and not same(steps[-1].after, found.before):
            return USER_AT_WORK
        return IN_AN_EDITOR if ledger.editors.have_open(path) else ""

    def _enter(self, path: bytes, found: _Difference, uncertain: str) -> None:
        self._ledger.add_step(path, Step(found.before, found.after))
        change = self._ledger.change(path)
        change.by_command = True
        change.uncertain = change.uncertain or uncertain
        change.moved_in |= self._came_from_unseen_place(path, found)

    def _enter_unattributed(self, path: bytes, found: _Difference) -> None:
        state = found.after or found.before
        assert state is not None
        if path in self._ledger.changes or not (state.skipped or state.ignored):
            self._ledger.change(path).unattributed = True

    def _came_from_unseen_place(self, path: bytes, found: _Difference) -> bool:
        """Whether it is an older file that was moved here from where no snapshot looked."""
        ledger = self._ledger
        state = found.after
        if not (state and state.is_file) or state.inode in ledger.vacated:
            return False
        # Between mounts, as into a sandbox's project, `mv` makes a copy with the old mtime.
        if state.mtime < ledger.started and any(f.moves_from_outside for f in self._footprints):
            return True
        return 0 < ledger.disk.born(path) < ledger.started and not ledger.disk.has_other_names(path)


def differences(objects: ObjectStore, start: Snapshot, end: Snapshot) -> dict[bytes, Step]:
    """How two snapshots differ, whoever changed what."""
    found = dict(_compare(objects, b"", start.root, end.root, start.at, (), ()))
    _follow_renames(found)
    return {path: Step(difference.before, difference.after) for path, difference in found.items()}


def _compare(
    objects: ObjectStore,
    prefix: bytes,
    old: State | None,
    new: State | None,
    since: int,
    above: tuple[int, ...],
    arrived: tuple[int, ...],
) -> Iterator[tuple[bytes, _Difference]]:
    """The differences within a folder.

    A deletion has no ctime, and a file keeps its own when its folder is moved. For those,
    `above` has that of the nearest folder that changed. `arrived` has those of new folders.
    """
    if new and new.is_folder and latest(new.ctime) >= since:
        above = (new.ctime,)
        if not (old and old.is_folder and old.inode == new.inode):
            arrived += above
    olds = objects.entries(old)
    news = objects.entries(new)
    for name in olds.keys() | news.keys():
        before = olds.get(name)
        after = news.get(name)
        if before == after:
            continue
        if not (before and after and before.inode == after.inode and same(before, after)):
            own = (after.ctime,) if after and latest(after.ctime) >= since else above
            yield prefix + name, _Difference(before, after, own + arrived)
        folders = [state for state in (before, after) if state and state.is_folder]
        # One folder that was looked into only once cannot be compared. Two different ones can.
        watched = folders and all(folder.content is not None for folder in folders)
        if watched or is_replaced_folder(before, after):
            yield from _compare(objects, prefix + name + b"/", before, after, since, above, arrived)


def _time_of(state: State | None) -> tuple[int, ...]:
    return (state.ctime,) if state else ()


def _follow_renames(found: dict[bytes, _Difference]) -> None:
    """An unsaved file that was moved into view was saved after all, under its new name."""
    saved = {
        (new.inode, new.size, new.mtime): new.content
        for difference in found.values()
        if (new := difference.after) and new.is_file and new.content is not None
    }
    for difference in found.values():
        old = difference.before
        if old and old.is_file and old.content is None:
            content = saved.get((old.inode, old.size, old.mtime))
            if content is not None:
                difference.before = replace(old, content=content, skipped="")
