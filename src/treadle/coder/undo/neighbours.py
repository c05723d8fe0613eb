"""What the project's other sessions did, so that one never takes back another's work."""

import contextlib
import sys
from functools import cached_property

from msgspec import Struct

from treadle.coder.undo.footprint import Footprint, Reach
from treadle.coder.undo.journal import Began, Ended, Entry, Header, is_alive, read_entries
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Step, same

#: The end of a call that is still running.
OPEN = sys.maxsize


class Act(Struct, omit_defaults=True):
    """A command, a file tool's call or an undo, as other sessions need to know it."""

    start: int
    end: int = OPEN
    command: str | None = None  # its text, or empty if that is unknown. None if it is no command
    edits: dict[bytes, Step] = {}  # all that a finished file tool did
    paths: set[bytes] = set()  # all that an undo or an unfinished file tool may change


def acts_in(entries: list[Entry]) -> list[Act]:
    """The calls in a turn's journal."""
    began: dict[int, Began] = {}
    acts: dict[int, Act] = {}
    for entry in entries:
        if isinstance(entry, Began):
            began[entry.call] = entry
            command = entry.command if entry.files is None else None
            acts[entry.call] = Act(entry.at, command=command, paths=set(dict(entry.files or ())))
        elif isinstance(entry, Ended) and (act := acts.get(entry.call)):
            act.end = entry.at
            before = dict(began[entry.call].files or ())
            act.edits = {path: Step(before[path], state) for path, state in entry.files or ()}
            act.paths = set()
    return list(acts.values())


def publish(objects: ObjectStore, name: str, acts: list[Act], *, own_journals: int) -> None:
    """Keep finished acts for the turns that are in progress in other sessions, if there are any."""
    if acts and len(list(objects.folder.glob("journals/*"))) > own_journals:
        objects.save("activity", f"{max(act.end for act in acts)}-{name}", acts)


class Neighbours:
    """The acts of other sessions since a turn began. They are read on first use."""

    def __init__(self, objects: ObjectStore, root: bytes, turn: Header) -> None:
        self._objects = objects
        self._root = root
        self._turn = turn
        self._footprints: dict[str, Footprint] = {}

    def edits(self, path: bytes, start: int, end: int) -> list[Step]:
        """What their file tools did to a path in this time, in order."""
        steps = (act.edits.get(path) for act in self._during(start, end))
        return [step for step in steps if step and not same(step.before, step.after)]

    def reach(self, path: bytes, start: int, end: int) -> Reach:
        """How likely it is that a command or an undo of theirs changed a path in this time."""
        return max((self._reach(a, path) for a in self._during(start, end)), default=Reach.CANNOT)

    def _reach(self, act: Act, path: bytes) -> Reach:
        if act.command is not None:
            footprint = Footprint(act.command, self._root)
            return self._footprints.setdefault(act.command, footprint).reach(path)
        while path and path not in act.paths:
            path = path.rpartition(b"/")[0]
        return Reach.NAMES if path else Reach.CANNOT

    def _during(self, start: int, end: int) -> list[Act]:
        return [act for act in self._acts if act.start <= end and start < act.end]

    @cached_property
    def _acts(self) -> list[Act]:
        # Journals first: a turn publishes its acts before it removes its journal.
        acts: list[Act] = []
        seen = set()
        for path in self._objects.folder.glob("journals/*"):
            with contextlib.suppress(FileNotFoundError):
                entries = read_entries(path)
                header = next(iter(entries), None)
                if isinstance(header, Header) and header.session != self._turn.session:
                    last = OPEN if is_alive(path) else path.stat().st_mtime_ns + 1
                    for act in acts_in(entries):
                        act.end = min(act.end, last)
                        acts.append(act)
                    seen.add(header.id)
        self._objects.flush()
        for key in self._objects.keys("activity"):
            ended, _, name = key.partition("-")
            own = name.partition("-")[2] == self._turn.session
            if int(ended) >= self._turn.started and name not in seen and not own:
                acts += self._objects.load("activity", key, list[Act]) or []
        return sorted(acts, key=lambda act: act.start)
