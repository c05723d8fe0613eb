"""Undo, redo and diff over a session's stored turns. All of it blocks, under the session lock."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.diffs import diff_of, net_steps, shown
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.object_store import MissingError, ObjectStore, explained
from treadle.coder.undo.plan import Plan
from treadle.coder.undo.recording import recover
from treadle.coder.undo.records import Change, TurnRecord, UndoRecord
from treadle.coder.undo.report import UndoReport
from treadle.coder.undo.repository import head_of
from treadle.coder.undo.scan import MB
from treadle.coder.undo.session_lock import undo_folder
from treadle.coder.undo.wording import account


@contextmanager
def open_history(
    root: Path, settings: UndoSettings, session: str, inherited: dict[str, int]
) -> Iterator["History"]:
    folder = undo_folder(root)
    with explained(folder), closing(ObjectStore(folder, durable=True)) as objects:
        recover(objects, root, settings, [session, *inherited])
        yield History(objects, root, settings, session, inherited)


def note_for(report: UndoReport) -> str | None:
    """What the model needs to know of an undo or redo that was carried out."""
    if not report.changed:
        return None
    return (
        f"The user had Treadle change files, which reported:\n{report.text}\n"
        "Read these files again before you rely on them. Do not reverse this unless asked."
    )


class History:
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
        self._inherited = inherited
        self._disk = Disk(self._root, objects, settings.max_total_mb * MB)

    def undo(self, dry_run: bool, since: int | None = None) -> UndoReport:
        """The latest turn that stands, or all that changed something after `since`."""
        turns: list[TurnRecord] = []
        for turn in self._standing():
            if since is None or turn.ended >= since:
                turns.append(turn)
            if since is None:
                break
        if not turns:
            return UndoReport(text=self._nothing_to_undo(since))
        plan = self._plan([change for turn in turns for change in turn.changes])
        if not dry_run:
            ids = [turn.id for turn in turns]
            # An undo that was cut short becomes part of this one, so one redo reverses both.
            earlier = next((u for u in self._undos() if u.turns == ids and not u.finished), None)
            record = earlier or UndoRecord(
                session=self._session, started=time.time_ns(), turns=ids, changes=[]
            )
            done_before = record.changes
            record.changes = _changes_of(plan) + done_before
            self._objects.save("undo", record.id, record)
            plan.carry_out()
            record.changes = _changes_of(plan) + done_before
            record.finished = True
            self._objects.save("undo", record.id, record)
        return self._report(plan, turns, redo=False, dry_run=dry_run)

    def redo(self, dry_run: bool) -> UndoReport:
        record = next((undo for undo in self._undos() if undo.session == self._session), None)
        if record is None:
            return UndoReport(text="There is nothing to redo.")
        plan = self._plan(record.changes)
        if not dry_run:
            self._objects.flush()
            plan.carry_out()
            self._objects.delete("undo", record.id)
        turns = [t for name in record.turns if (t := self._objects.load("turn", name, TurnRecord))]
        return self._report(plan, turns, redo=True, dry_run=dry_run)

    def diff(self, last_turn: bool) -> str:
        changes: list[Change] = []
        for turn in self._standing():
            changes[:0] = turn.changes
            if last_turn:
                break
        return diff_of(self._objects, net_steps(changes))

    def _plan(self, changes: list[Change]) -> Plan:
        try:
            return Plan(self._objects, self._disk, changes)
        except MissingError as error:
            raise MissingError(f"{error}, so nothing was changed") from error

    def _undos(self) -> Iterator[UndoRecord]:
        """Newest first, of every session: a fork shares turns with its origin."""
        for name in reversed(self._objects.keys("undo")):
            if record := self._objects.load("undo", name, UndoRecord):
                yield record

    def _standing(self) -> Iterator[TurnRecord]:
        """The turns that are not undone, newest first."""
        undone = {name for undo in self._undos() if undo.finished for name in undo.turns}
        for name in reversed(self._objects.keys("turn")):
            started, _, session = name.partition("-")
            ours = session == self._session or int(started) <= self._inherited.get(session, 0)
            if (
                ours
                and name not in undone
                and (turn := self._objects.load("turn", name, TurnRecord))
            ):
                yield turn

    def _nothing_to_undo(self, since: int | None) -> str:
        if not self._settings.enabled:
            return "There is nothing to undo: the `undo.enabled` setting is off."
        subject = "this session has" if since is None else "since then, there is"
        return (
            f"There is nothing to undo: {subject} no saved change that still stands. "
            f"Snapshots are kept for {self._settings.keep_days} days."
        )

    def _report(
        self, plan: Plan, turns: list[TurnRecord], *, redo: bool, dry_run: bool
    ) -> UndoReport:
        copies = {} if dry_run else self._copy_out(plan)
        head = None if redo else head_of(self._root)
        left = sorted(plan.left.items())
        return UndoReport(
            text=account(plan, turns, redo=redo, dry_run=dry_run, copies=copies, head=head),
            changed=[shown(path) for path in sorted(plan.steps)],
            conflicts=[shown(path) for path, why in left if why.kind == "conflict"],
            not_restored=[shown(path) for path, why in left if why.kind != "conflict"],
            diff=diff_of(self._objects, plan.steps) if dry_run else "",
            ok=all(why.reason == "ignored" for _, why in left)
            and (redo or not any(turn.blind for turn in turns)),
        )

    def _copy_out(self, plan: Plan) -> dict[bytes, str]:
        """Put the versions that could not be restored where the user can get at them."""
        folder = os.fsencode(self._objects.folder / "conflicts" / str(time.time_ns()))
        copies: dict[bytes, str] = {}
        for path, why in sorted(plan.left.items()):
            if why.wanted and why.wanted.is_file and why.wanted.content is not None:
                copy = os.path.join(folder, path.removeprefix(b"/"))
                try:
                    os.makedirs(os.path.dirname(copy), exist_ok=True)
                    with open(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                        file.writelines(self._objects.chunks(why.wanted.content))
                except (OSError, MissingError):  # the report matters more than the copy
                    continue
                copies[path] = shown(copy)
        return copies


def _changes_of(plan: Plan) -> list[Change]:
    return [Change(path, [step]) for path, step in plan.steps.items()]
