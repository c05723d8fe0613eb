"""Running a project's undos and redos one at a time, and finishing those that were cut short."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from treadle.coder.undo.diffs import diff_of, shown
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.neighbours import Act, publish
from treadle.coder.undo.object_store import MissingError, ObjectStore
from treadle.coder.undo.plan import Plan
from treadle.coder.undo.records import Step, UndoRecord
from treadle.coder.undo.report import UndoReport
from treadle.coder.undo.repository import head_of
from treadle.coder.undo.session_lock import lock
from treadle.coder.undo.transaction import Execution, Transaction
from treadle.coder.undo.turns import Turns
from treadle.coder.undo.wording import report_of


class Restorer:
    """Carries out plans for one session, and reports on them."""

    def __init__(self, objects: ObjectStore, disk: Disk, turns: Turns, session: str) -> None:
        self._objects = objects
        self._disk = disk
        self._turns = turns
        self._session = session
        self._earlier: list[UndoReport] = []  # of the interrupted undos that it finished first

    def finish_interrupted(self) -> list[UndoReport]:
        """Bring any undo or redo that was cut short to an end, before more work is done."""
        if not self._objects.keys("pending"):
            return []
        with self.alone():
            return [self._run(pending, last=True) for pending in self._pending()]

    def with_earlier(self, report: UndoReport) -> UndoReport:
        """Add to a report those of the interrupted undos that had to be finished before it."""
        texts = [f"First, one that was cut short was finished. {r.text}" for r in self._earlier]
        changed = [path for earlier in self._earlier for path in earlier.changed]
        return replace(
            report, text="\n".join([*texts, report.text]), changed=changed + report.changed
        )

    @contextmanager
    def alone(self) -> Iterator[None]:
        """One undo at a time in a project. So any other that is stored as pending is dead."""
        held = lock(self._objects.folder / "restoring", fcntl.LOCK_EX)
        assert held is not None
        try:
            self._objects.flush()
            yield
        finally:
            os.close(held)

    def _pending(self) -> list[Transaction]:
        found = (
            self._objects.load("pending", n, Transaction) for n in self._objects.keys("pending")
        )
        return [transaction for transaction in found if transaction]

    def resume(self, dry_run: bool, *, redo: bool, skip: bool) -> UndoReport | None:
        """Finish what was cut short. Returns its report, if that is all that was asked for."""
        for pending in self._pending():
            asked = pending.redo == redo and pending.record.session == self._session
            if dry_run:
                verb = "redo" if pending.redo else "undo"
                report = self._report(pending, dry_run=True)
                return replace(report, text=f"An unfinished {verb} comes first. {report.text}")
            report = self._run(pending, last=skip or not asked)
            if asked:
                return report
            self._earlier.append(report)
        return None

    def start(
        self, plan: Plan, record: UndoRecord, *, redo: bool, dry_run: bool, confirmation: str = ""
    ) -> UndoReport:
        """Store a plan as a transaction, and carry it out. Call it within `alone`."""
        transaction = Transaction.of(
            f"{time.time_ns()}-{self._session}", record, redo, plan, self._disk
        )
        transaction.confirmation = confirmation
        if dry_run:
            return self._report(transaction, dry_run=True)
        self._objects.save("pending", transaction.id, transaction)
        return self._run(transaction, last=False)

    def _run(self, transaction: Transaction, *, last: bool) -> UndoReport:
        """Make one attempt. Unless it is the `last`, a failure leaves the transaction pending."""
        plan = transaction.plan
        record = transaction.record
        act = Act(time.time_ns() - 20_000_000, paths=set(plan.steps))  # ctimes lag the clock
        execution = Execution(self._objects, self._disk, transaction)
        execution.run(last_attempt=last)
        act.end = time.time_ns()
        publish(self._objects, transaction.id, [act], own_journals=0)
        undone = execution.conflicts | execution.failures
        steps = {path: step for path, step in plan.steps.items() if path not in undone}
        outcome = replace(transaction, plan=replace(plan, steps=steps, left=plan.left | undone))
        unfinished = bool(execution.failures) and not last
        report = self._report(outcome, dry_run=False, unfinished=unfinished)
        if unfinished:
            return report
        record.finished = True
        for changes in (record.amended or {}).values():
            changes[:] = [change for change in changes if change.path not in undone]
        with self._objects.together():
            if transaction.redo:
                self._objects.delete("undo", record.id)
            elif record.amended is None or record.changes or any(record.amended.values()):
                self._objects.save("undo", record.id, record)
            self._objects.delete("pending", transaction.id)
        return report

    def _report(
        self, transaction: Transaction, *, dry_run: bool, unfinished: bool = False
    ) -> UndoReport:
        plan = transaction.plan
        names = transaction.record.turns
        diff = ""
        if dry_run:
            moved = {*plan.moves, *plan.moves.values()}
            diff = diff_of(self._objects, {p: s for p, s in plan.steps.items() if p not in moved})
            held = {
                p: Step(self._disk.save(p), plan.left[p].wanted) for p in plan.paths_left("held")
            }
            if rest := diff_of(self._objects, held):
                diff += f"# Only if you confirm:\n{rest}"
        report = report_of(
            transaction,
            [turn for name in names if (turn := self._turns.load(name))],
            dry_run=dry_run,
            unfinished=unfinished,
            copies={} if dry_run or unfinished else self._copy_out(plan),
            head=None if transaction.redo else head_of(self._disk.root),
        )
        return replace(report, diff=diff)

    def _copy_out(self, plan: Plan) -> dict[bytes, str]:
        """Put the versions that could not be restored where the user can get at them."""
        folder = os.fsencode(self._objects.folder / "conflicts" / str(time.time_ns()))
        copies: dict[bytes, str] = {}
        for path, why in sorted(plan.left.items()):
            wanted = why.wanted
            if why.kind != "held" and wanted and wanted.is_file and wanted.content is not None:
                copy = os.path.join(folder, path.removeprefix(b"/"))
                try:
                    os.makedirs(os.path.dirname(copy), exist_ok=True)
                    with open(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                        file.writelines(self._objects.chunks(wanted.content))
                except (OSError, MissingError):  # the report matters more than the copy
                    continue
                copies[path] = shown(copy)
        return copies
