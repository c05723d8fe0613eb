"""From a turn's journal to what the agent did, as apart from what the user did meanwhile."""

import sys
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.undo.clock import latest
from treadle.coder.undo.journal import Began, Blind, Ended, Entry, Header
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Change, State, Step, TurnRecord, is_folder, same
from treadle.coder.undo.scan import Snapshot

MAX_UNWATCHED = 20
_OPEN = sys.maxsize


class _Call(Struct):
    start: int
    command: bool
    end: int = _OPEN


class _Found(Struct, gc=False):
    """A difference between two snapshots."""

    before: State | None
    after: State | None
    times: tuple[int, ...]  # the ctimes that tell when it came about


def account_for(objects: ObjectStore, header: Header, entries: list[Entry]) -> TurnRecord:
    turn = TurnRecord(
        session=header.session,
        started=header.started,
        ended=header.started,
        prompt=header.prompt,
        head=header.head,
        changes=[],
    )
    changes: dict[bytes, Change] = {}
    stretch = _Stretch(objects, changes, None, {})
    blind = ""
    began: dict[int, Began] = {}
    for entry in entries:
        if isinstance(entry, Began):
            began[entry.call] = entry
            stretch.calls[entry.call] = _Call(entry.at, command=entry.files is None)
        elif isinstance(entry, Ended) and entry.call in stretch.calls:
            stretch.calls[entry.call].end = turn.ended = entry.at
            stretch.add_edits(began[entry.call], entry)
        elif isinstance(entry, Snapshot):
            stretch.close(entry)
            if stretch.commands:
                turn.unwatched = entry.unwatched[:MAX_UNWATCHED]
            turn.background = entry.background
            # A call that ended while the scan ran may have got ahead of it.
            running = {key: call for key, call in stretch.calls.items() if call.end > entry.at}
            stretch = _Stretch(objects, changes, entry, running)
        elif isinstance(entry, Blind):
            blind = entry.reason
    stretch.close(None)
    turn.blind = blind if stretch.commands else ""
    turn.changes = [changes[p] for p in sorted(changes) if changes[p].steps or changes[p].doubt]
    return turn


class _Stretch:
    """The time between two snapshots."""

    def __init__(
        self,
        objects: ObjectStore,
        changes: dict[bytes, Change],
        start: Snapshot | None,
        calls: dict[int, _Call],
    ) -> None:
        self._objects = objects
        self._changes = changes
        self._start = start
        self.calls = calls
        self._edits: dict[bytes, list[tuple[Step, Began]]] = {}  # by file tools

    @property
    def commands(self) -> list[_Call]:
        return [call for call in self.calls.values() if call.command]

    def add_edits(self, began: Began, ended: Ended) -> None:
        after = dict(ended.files or ())
        for path, before in began.files or ():
            state = after[path]
            if not (ended.late and state and state.ctime >= ended.at and not state.is_folder):
                self._edits.setdefault(path, []).append((Step(before, state), began))
            elif not same(before, state):
                self._change(path).doubt = True

    def close(self, end: Snapshot | None) -> None:
        start = self._start
        if not (start and end and (self.commands or start.background)):
            for path, edits in self._edits.items():  # all else is the user's
                for step, _ in edits:
                    self._add_step(path, step)
            return
        found = dict(self._compare(b"", start.root, end.root, start.at, (), ()))
        _follow_renames(found)
        for path, edits in self._edits.items():
            difference = found.pop(path, None)
            known, first = self._look_up(start.root, path)
            for step, began in edits:
                if known:
                    ctimes = (*_time_of(step.before), *began.folders)
                    recent = tuple(ctime for ctime in ctimes if latest(ctime) >= start.at)
                    self._add_found(path, _Found(first, step.before, recent[:1]))
                self._add_step(path, step)
                first = step.after
            known, last = self._look_up(end.root, path)
            if known:
                times = difference.times if difference else _time_of(last)
                self._add_found(path, _Found(first, last, times or self._gone_at(end, path)))
        for path, difference in found.items():
            self._add_found(path, difference)

    def _add_found(self, path: bytes, found: _Found) -> None:
        assert self._start is not None
        if same(found.before, found.after):
            return
        first = min((call.start for call in self.commands), default=_OPEN)
        times = found.times
        if times and first <= latest(max(times)) and all(map(self._during_a_call, times)):
            self._add_step(path, Step(found.before, found.after))
        elif self._start.background or not times or first <= latest(max(times)):
            state = found.after or found.before
            if path in self._changes or not (state and state.skipped):
                self._change(path).doubt = True

    def _during_a_call(self, ctime: int) -> bool:
        return any(c.start <= latest(ctime) and ctime < c.end for c in self.calls.values())

    def _add_step(self, path: bytes, step: Step) -> None:
        steps = self._change(path).steps
        if steps and same(steps[-1].after, step.before):
            step = Step(steps.pop().before, step.after)
        if not same(step.before, step.after):
            steps.append(step)

    def _change(self, path: bytes) -> Change:
        return self._changes.setdefault(path, Change(path))

    def _compare(
        self,
        prefix: bytes,
        old: State | None,
        new: State | None,
        since: int,
        above: tuple[int, ...],
        arrived: tuple[int, ...],
    ) -> Iterator[tuple[bytes, _Found]]:
        """The differences within a folder.

        A deletion has no ctime, and a file keeps its own when its folder is moved. For those,
        `above` has that of the nearest folder that changed. `arrived` has those of new folders.
        """
        if new and new.is_folder and latest(new.ctime) >= since:
            above = (new.ctime,)
            if not (old and old.is_folder):
                arrived += above
        olds = self._objects.entries(old)
        news = self._objects.entries(new)
        for name in olds.keys() | news.keys():
            before = olds.get(name)
            after = news.get(name)
            if before == after:
                continue
            if not same(before, after):
                own = (after.ctime,) if after and latest(after.ctime) >= since else above
                yield prefix + name, _Found(before, after, own + arrived)
            folders = [state for state in (before, after) if state and state.is_folder]
            if folders and all(folder.content is not None for folder in folders):
                yield from self._compare(prefix + name + b"/", before, after, since, above, arrived)

    def _look_up(self, root: State, path: bytes) -> tuple[bool, State | None]:
        """Whether a snapshot knows of a path, and what it has there."""
        if path.startswith(b"/"):
            return False, None
        state: State | None = root
        for name in path.split(b"/"):
            if state and state.is_folder and state.content is None:
                return False, None
            state = self._objects.entries(state).get(name)
        return True, state

    def _gone_at(self, end: Snapshot, path: bytes) -> tuple[int, ...]:
        while path := path.rpartition(b"/")[0]:
            if is_folder(folder := self._look_up(end.root, path)[1]):
                return _time_of(folder)
        return _time_of(end.root)


def _time_of(state: State | None) -> tuple[int, ...]:
    return (state.ctime,) if state else ()


def _follow_renames(found: dict[bytes, _Found]) -> None:
    """An ignored file that was moved into view was saved after all, under its new name."""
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
