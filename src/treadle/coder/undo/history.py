"""Undo, redo and review over a session's stored turns. All of it blocks."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.diff import short_digest
from treadle.coder.undo.diffs import shown
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.losses import losses_in
from treadle.coder.undo.moves import ancestors
from treadle.coder.undo.object_store import MissingError, ObjectStore, explained
from treadle.coder.undo.plan import Plan
from treadle.coder.undo.planner import make_plan
from treadle.coder.undo.recording import recover
from treadle.coder.undo.records import Change, Step, TurnRecord, UndoRecord
from treadle.coder.undo.report import ModelNote, UndoReport
from treadle.coder.undo.repository import dropped_commit
from treadle.coder.undo.restorer import Restorer
from treadle.coder.undo.review import Review, amend, without_hunks
from treadle.coder.undo.safety import Circumstances
from treadle.coder.undo.scan import MB
from treadle.coder.undo.session_lock import SessionLock, undo_folder
from treadle.coder.undo.turns import Turns
from treadle.errors import ConfigError, TreadleError


class _Request(Struct, kw_only=True):
    """What an undo was asked for. It is stored while a confirmation of it is on offer."""

    turns: list[str]
    chosen: list[bytes] | None = None  # exact paths; None for all
    partial: bool = False  # the turns still stand afterwards
    held: list[bytes] = []


@contextmanager
def open_history(
    root: Path,
    settings: UndoSettings,
    session: str,
    inherited: dict[str, int],
    *,
    locked: bool = True,
) -> Iterator["History"]:
    """Only a caller that holds the session's lock may change files, or finish crashed turns."""
    folder = undo_folder(root)
    with explained(folder), closing(ObjectStore(folder, durable=True)) as objects:
        if locked:
            recover(objects, root, settings, [session, *inherited])
        yield History(objects, root, settings, session, inherited)


def restore_outside_session(
    root: Path,
    settings: UndoSettings,
    session: str,
    act: Callable[["History"], UndoReport],
    *,
    dry_run: bool,
) -> UndoReport:
    """Run an undo or a redo for a session that is closed or idle, and leave word for its model.

    Raises `TreadleError` while the session is at work in another process.
    """
    held = SessionLock.take(root, session)
    if held is None:
        raise TreadleError(
            f"session {session} is running a turn or a subagent in another process: "
            "wait for it, or use /undo and /redo there"
        )
    try:
        with open_history(root, settings, session, held.inherited) as history:
            report = history.restorer.with_earlier(act(history))
        if report.changed and not dry_run:
            held.leave_note(ModelNote.of(report))
        return report
    finally:
        held.release()


class History:
    """One session's view of a project's undo data."""

    def __init__(
        self,
        objects: ObjectStore,
        root: Path,
        settings: UndoSettings,
        session: str,
        inherited: dict[str, int],
    ) -> None:
        self._objects = objects
        self._root = os.fsencode(root)
        self._settings = settings
        self._session = session
        self._disk = Disk(self._root, objects, settings.max_total_mb * MB)
        self._turns = Turns(objects, session, inherited)
        self.review = Review(objects, self._turns, session)
        self.restorer = Restorer(objects, self._disk, self._turns, session)

    def undo(
        self,
        dry_run: bool,
        since: int | None = None,
        *,
        paths: Sequence[Path] = (),
        keep: Sequence[Path] = (),
        confirm: str = "",
        skip: bool = False,
    ) -> UndoReport:
        """Take back the latest turn that stands, or all that changed something after `since`.

        The other arguments are those of `Undo.undo`, with absolute paths.
        """
        with self.restorer.alone():
            if report := self.restorer.resume(dry_run, redo=False, skip=skip):
                return report
            if confirm:
                return self._confirmed(confirm, dry_run)
            standing = self._turns.standing()
            if paths:
                return self._undo_paths(list(standing), paths, keep, dry_run)
            if since is None:
                turns = [turn] if (turn := next(standing, None)) else []
            else:
                turns = [turn for turn in standing if turn.ended >= since]
            if not turns:
                return UndoReport(text=self._nothing_to_undo(since))
            request = _Request(turns=[turn.id for turn in turns])
            if keep:
                request.chosen = sorted(_paths_of(turns) - self._matching(turns, keep))
            return self._take_back(turns, request, dry_run)

    def redo(self, dry_run: bool, *, skip: bool = False) -> UndoReport:
        """Reverse the session's latest undo."""
        with self.restorer.alone():
            if report := self.restorer.resume(dry_run, redo=True, skip=skip):
                return report
            record = next(
                (undo for undo in self._turns.undos() if undo.session == self._session), None
            )
            if record is None:
                return UndoReport(text="There is nothing to redo.")
            return self.restorer.start(
                self._plan(record.changes), record, redo=True, dry_run=dry_run
            )

    def _undo_paths(
        self, standing: list[TurnRecord], paths: Sequence[Path], keep: Sequence[Path], dry_run: bool
    ) -> UndoReport:
        """Each path goes back to before the latest turn that changed it."""
        self._matching(standing, paths)
        parts: dict[str, set[bytes]] = {}
        for path in paths:
            top = [self._inside(path)]
            for turn in standing:
                if found := {p for p in _paths_of([turn]) if _is_below(p, top)}:
                    parts.setdefault(turn.id, set()).update(found)
                    break
        chosen = set().union(*parts.values())
        turns = [
            replace(
                t, changes=[c for c in t.changes if c.path in parts[t.id] or c.path not in chosen]
            )
            for t in standing
            if t.id in parts
        ]
        chosen -= self._matching(turns, keep)
        request = _Request(turns=[turn.id for turn in turns], chosen=sorted(chosen), partial=True)
        return self._take_back(turns, request, dry_run)

    def _confirmed(self, token: str, dry_run: bool) -> UndoReport:
        request = self._objects.load("confirm", f"{token}-{self._session}", _Request)
        if request is None or self._token(request) != token:
            raise TreadleError(
                f"the confirmation {token!r} is unknown, or the files have changed since it was "
                "offered, so nothing was changed"
            )
        turns = [turn for turn in self._turns.all() if turn.id in request.turns]
        return self._take_back(turns, request, dry_run)

    def _take_back(
        self,
        turns: list[TurnRecord],
        request: _Request,
        dry_run: bool,
        hunks: dict[bytes, tuple[Step, dict[str, Change]]] | None = None,
    ) -> UndoReport:
        """For a file that goes back in part, `hunks` has the part and what the turns keep."""
        hunks = hunks or {}
        changes = [change for turn in turns for change in turn.changes if change.path not in hunks]
        changes += [Change(path, [step]) for path, (step, _) in hunks.items()]
        chosen = None if request.chosen is None else set(request.chosen).__contains__
        plan = self._plan(changes, self._circumstances(turns), chosen, {*request.held, *hunks})
        ids = request.turns
        record = UndoRecord(session=self._session, started=time.time_ns(), turns=ids, changes=[])
        if request.partial:
            done = (plan.chosen | plan.steps.keys()) - plan.left.keys() | plan.moves.keys()
            record.amended = {turn.id: _amendments(turn, done, hunks) for turn in turns}
        else:  # the rest of an undo becomes part of it, so that one redo reverses both
            record = next(
                (u for u in self._turns.undos() if (u.turns, u.amended) == (ids, None)), record
            )
        record.changes = [Change(p, [step]) for p, step in plan.steps.items()] + record.changes
        token = ""
        if held := plan.paths_left("held"):
            folders = {folder for path in held for folder in ancestors(path)} & plan.chosen
            rest = sorted(plan.chosen - hunks.keys() if dry_run else {*held, *folders})
            offer = replace(request, chosen=rest, held=held)
            token = self._token(offer)
            self._objects.save("confirm", f"{token}-{self._session}", offer)
        return self.restorer.start(plan, record, redo=False, dry_run=dry_run, confirmation=token)

    def _token(self, request: _Request) -> str:
        """It stands for the request, and for what the files that were held back hold now."""
        states = (self._disk.stat(path) for path in request.held)
        stamps = repr([state and (state.is_folder or state.stamp) for state in states])
        parts = [repr(request.turns).encode(), stamps.encode(), *(request.chosen or ())]
        return short_digest(*parts)[:6]

    def _circumstances(self, turns: list[TurnRecord]) -> Circumstances:
        later = []
        for turn in self._turns.all():
            if turn.started <= turns[0].started:
                break
            net = {
                c.path: Step(c.steps[0].before, c.steps[-1].after) for c in turn.changes if c.steps
            }
            later += losses_in(net, self._disk)
        return Circumstances(
            since=turns[-1].started,
            inputs={path: made for turn in turns for path, made in turn.inputs.items()},
            unwatched=sorted({path for turn in turns for path in turn.unwatched}),
            later_losses=later,
            dropped_commit=dropped_commit(self._root, [c for t in turns for c in t.commits]),
            bystanders={path: was for turn in turns for path, was in turn.bystanders.items()},
        )

    def _plan(
        self,
        changes: list[Change],
        circumstances: Circumstances | None = None,
        chosen: Callable[[bytes], bool] | None = None,
        confirmed: set[bytes] | None = None,
    ) -> Plan:
        try:
            return make_plan(
                self._objects, self._disk, changes, circumstances, chosen, confirmed or ()
            )
        except MissingError as error:
            raise MissingError(f"{error}, so nothing was changed") from error

    def revert(self, ids: Sequence[str], scope: str, dry_run: bool) -> UndoReport:
        """Take back files and hunks. The rest of their turns still stands."""
        with self.restorer.alone():
            if report := self.restorer.resume(dry_run, redo=False, skip=False):
                return report
            turns = self._turns.scope(scope)
            hunks = {}
            chosen = []
            seen = []
            for file, diff, numbers in self.review.find(ids, turns):
                chosen.append(file.path)
                if diff.id not in ids and (len(numbers) < len(diff.hunks) or diff.note):
                    result = without_hunks(self._objects, file, numbers)
                    amended = amend(self._objects, turns, file, result)
                    hunks[file.path] = (Step(result, file.step.after), amended)
                elif diff.hunks and file.uncertain:
                    seen.append(file.path)
            request = _Request(turns=[t.id for t in turns], chosen=chosen, partial=True, held=seen)
            return self._take_back(turns, request, dry_run, hunks)

    def _inside(self, path: Path) -> bytes:
        """A path as the records have it. Links are followed, except in its last name."""
        location = os.fsencode(path)
        if path.name in ("", ".."):
            location = os.path.realpath(location)
        folder, name = os.path.split(location)
        location = os.path.join(os.path.realpath(folder), name)
        return b"" if location == self._root else location.removeprefix(self._root + b"/")

    def _matching(self, turns: list[TurnRecord], paths: Sequence[Path]) -> set[bytes]:
        """The changed paths that are these or lie in these. Each must match something."""
        changed = _paths_of(turns)
        matched: set[bytes] = set()
        for top in map(self._inside, paths):
            if not (found := {path for path in changed if _is_below(path, [top])}):
                raise ConfigError(f"there is no change to {shown(top or b'.')} that can be undone")
            matched |= found
        return matched

    def _nothing_to_undo(self, since: int | None) -> str:
        if not self._settings.enabled:
            return "There is nothing to undo: the `undo.enabled` setting is off."
        subject = "this session has" if since is None else "since then, there is"
        return (
            f"There is nothing to undo: {subject} no saved change that still stands. "
            f"Snapshots are kept for {self._settings.keep_days} days."
        )


def _paths_of(turns: list[TurnRecord]) -> set[bytes]:
    return {change.path for turn in turns for change in turn.changes}


def _amendments(
    turn: TurnRecord, done: set[bytes], hunks: dict[bytes, tuple[Step, dict[str, Change]]]
) -> list[Change]:
    paths = (change.path for change in turn.changes if change.path in done)
    return [hunks[path][1][turn.id] if path in hunks else Change(path) for path in paths]


def _is_below(path: bytes, tops: Collection[bytes]) -> bool:
    """Whether a path is one of `tops`, or in one of them. The root is the empty path."""
    return any(path == top or path.startswith(os.path.join(top, b"")) for top in tops)
