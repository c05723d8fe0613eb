"""Which of a session's turns still stand, and what is left of those that are partly undone."""

from collections.abc import Iterator

from msgspec.structs import replace

from treadle.coder.undo.generated import has_generated_name
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Change, State, Step, TurnRecord, UndoRecord
from treadle.errors import ConfigError


class Turns:
    """A session's stored turns, with those that it inherited as a fork."""

    def __init__(self, objects: ObjectStore, session: str, inherited: dict[str, int]) -> None:
        self._objects = objects
        self._session = session
        self._inherited = inherited

    def scope(self, scope: str) -> list[TurnRecord]:
        """The standing turns that `session`, `turn` or a turn's id stands for."""
        standing = self.standing()
        if scope == "session":
            return list(standing)
        if scope == "turn":
            return [turn] if (turn := next(standing, None)) else []
        if not scope.partition("-")[0].isdecimal():
            raise ConfigError(f"the scope is `session`, `turn` or a turn's id, not {scope!r}")
        return [turn for turn in standing if turn.id == scope]

    def undos(self) -> Iterator[UndoRecord]:
        """Newest first, of every session: a fork shares turns with its origin."""
        for name in reversed(self._objects.keys("undo")):
            if record := self._objects.load("undo", name, UndoRecord):
                yield record

    def standing(self) -> Iterator[TurnRecord]:
        """The turns that are not undone, newest first."""
        whole = (undo for undo in self.undos() if undo.finished and undo.amended is None)
        undone = {name for undo in whole for name in undo.turns}
        for turn in self.all(undone):
            if turn.has_work:
                yield turn

    def all(self, but: set[str] | None = None) -> Iterator[TurnRecord]:
        """The session's turns, newest first, each without the parts of it that are undone."""
        amendments: dict[str, dict[bytes, Change]] = {}
        for undo in self.undos():
            for name, changes in (undo.amended or {}).items():
                amendments[name] = {c.path: c for c in changes} | amendments.get(name, {})
        for name in reversed(self._objects.keys("turn")):
            started, _, session = name.partition("-")
            ours = session == self._session or int(started) <= self._inherited.get(session, 0)
            if ours and name not in (but or ()) and (turn := self.load(name)):
                changes = [amendments.get(name, {}).get(c.path, c) for c in turn.changes]
                turn.changes = [c for c in changes if c.steps or c.unattributed]
                yield turn

    def load(self, name: str) -> TurnRecord | None:
        """A turn as it was recorded, of any session."""
        turn = self._objects.load("turn", name, TurnRecord)
        return _upgraded(turn) if turn and turn.version == 1 else turn


def _upgraded(turn: TurnRecord) -> TurnRecord:
    """Format 1 did not tell generated files from other ignored ones, nor commands from tools."""

    def classified(path: bytes, state: State | None) -> State | None:
        generated = state and state.skipped == "ignored" and has_generated_name(path)
        return replace(state, skipped="generated") if state and generated else state

    for change in turn.changes:
        path = change.path
        change.steps = [
            Step(classified(path, s.before), classified(path, s.after)) for s in change.steps
        ]
        change.by_command = True
    turn.unwatched = [path for path in turn.unwatched if not has_generated_name(path)]
    return turn
