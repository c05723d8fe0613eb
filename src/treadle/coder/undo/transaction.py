"""Carrying out a plan so that running it again finishes it, wherever it was stopped.

The work is stored before it starts, and each operation first looks whether it is done already.
What is moving waits in a staging folder, so that moves may swap places or form chains.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from msgspec import Struct

from treadle.coder.undo.diffs import shown
from treadle.coder.undo.disk import STAGING_PREFIX, Disk
from treadle.coder.undo.losses import is_deletion
from treadle.coder.undo.moves import ancestors
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.plan import CHANGED_SINCE, CannotRevertError, Left, Plan
from treadle.coder.undo.records import State, Step, UndoRecord, is_folder, same
from treadle.coder.undo.safety import FROM_STRANDED


class Transaction(Struct, kw_only=True):
    """An undo or a redo that has begun."""

    id: str
    record: UndoRecord  # to be stored at the end of an undo, or deleted at the end of a redo
    redo: bool
    plan: Plan
    to_clear: list[bytes]  # what must yet be moved aside or removed to make way, deepest first
    modes: dict[bytes, int]  # of the read-only folders that it has to open for a moment
    confirmation: str = ""

    @classmethod
    def of(cls, name: str, record: UndoRecord, redo: bool, plan: Plan, disk: Disk) -> "Transaction":
        """Work out the operations of a plan."""
        sources = set(plan.moves.values())
        blocking = {
            path
            for path, step in plan.steps.items()
            if step.before
            and step.after
            and (path in plan.moves or step.before.is_folder != step.after.is_folder)
        }
        to_clear = sources | {
            path
            for path, step in plan.steps.items()
            if step.before and (path in blocking or not blocking.isdisjoint(ancestors(path)))
        }
        folders = {os.path.dirname(path) for path in plan.steps} | ({b""} if sources else set())
        modes = {
            folder: state.mode
            for folder in folders - plan.steps.keys()
            if (state := disk.stat(folder)) and state.is_folder and not state.mode & stat.S_IWUSR
        }
        ordered = sorted(to_clear, reverse=True)
        return cls(id=name, record=record, redo=redo, plan=plan, to_clear=ordered, modes=modes)


class Execution:
    """One attempt at a transaction."""

    def __init__(self, objects: ObjectStore, disk: Disk, transaction: Transaction) -> None:
        self._objects = objects
        self._disk = disk
        self._transaction = transaction
        self._plan = plan = transaction.plan
        self._staging = STAGING_PREFIX + transaction.id.partition("-")[0].encode()
        self._temporary = self._staging + b".tmp"
        numbered = enumerate(sorted(plan.moves.values()))
        self._staged = {source: b"%s/%d" % (self._staging, n) for n, source in numbered}
        self.conflicts: dict[bytes, Left] = {}  # paths that changed after the plan was made
        self.failures: dict[bytes, Left] = {}  # paths that another attempt may yet put right

    def run(self, *, last_attempt: bool = False) -> None:
        """Do all that can be done. After the `last_attempt`, nothing is left in staging."""
        self._remove_temporary_files()
        self._make_way()
        steps = sorted(self._plan.steps.items())
        self._each([(p, s) for p, s in steps if s.after], self._put)
        missing = self.failures.keys() | {
            path for path in self.conflicts if is_deletion(_reverse(self._plan.steps[path]))
        }
        leftovers = [(p, s) for p, s in reversed(steps) if not (s.after or p in self._staged)]
        if not missing:
            self._each(leftovers, self._remove)
        else:  # they may be all that is left of what could not be put back
            remaining = (p for p, s in leftovers if same(self._disk.save(p), s.before))
            self.conflicts |= dict.fromkeys(remaining, Left("conflict", FROM_STRANDED))
        if last_attempt or not self.failures:
            self._empty_staging()
        self._set_modes()

    def _make_way(self) -> None:
        transaction = self._transaction
        if transaction.to_clear:
            self._each([(p, self._plan.steps[p]) for p in transaction.to_clear], self._clear)
            # From here on those paths hold what was put there, which a replay must not clear.
            transaction.to_clear = [path for path in transaction.to_clear if path in self.failures]
            self._objects.save("pending", transaction.id, transaction)

    def _clear(self, path: bytes, step: Step) -> None:
        if path not in self._staged:
            self._remove(path, step)
        elif not self._disk.has(self._staged[path]):
            if not self._disk.stat(path):
                raise CannotRevertError("conflict", "deleted since")
            if not self._disk.has(self._staging):
                self._disk.make_folder(self._staging)
            self._disk.move(path, self._staged[path])

    def _remove(self, path: bytes, step: Step) -> None:
        assert step.before is not None
        now = self._disk.save(path)
        if now is None:
            return
        if not (same(now, step.before) or (now.is_folder and step.before.is_folder)):
            raise CannotRevertError("conflict", CHANGED_SINCE)
        if now.is_folder and any(path in ancestors(other) for other in self.failures):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        if now.is_folder and self._disk.names_in(path):
            raise CannotRevertError("conflict", "it is not empty")
        self._disk.remove(path, now)

    def _put(self, path: bytes, step: Step) -> None:
        wanted = step.after
        assert wanted is not None
        if path in self.failures:
            return
        source = self._plan.moves.get(path)
        if blocked := next((p for p in (source, *ancestors(path)) if p in self.failures), None):
            self.failures[path] = self.failures[blocked]
        elif not is_folder(self._disk.stat(os.path.dirname(path))):
            raise CannotRevertError("conflict", "its folder is gone")
        elif source and self._disk.has(self._staged[source]):
            if self._disk.stat(path):
                raise CannotRevertError("conflict", CHANGED_SINCE)
            self._disk.move(self._staged[source], path)
        elif source and not self._disk.stat(path) and wanted.content is None:
            raise CannotRevertError("conflict", "deleted since")
        elif not (source and self._disk.stat(path)):
            self._write(path, step, wanted)

    def _write(self, path: bytes, step: Step, wanted: State) -> None:
        now = self._disk.save(path)
        if same(now, wanted) or (is_folder(now) and wanted.is_folder):
            return
        if now and not same(now, step.before) and not self._is_half_written(path, now, wanted):
            raise CannotRevertError("conflict", CHANGED_SINCE)
        if wanted.is_folder:
            self._disk.make_folder(path)
        else:
            self._disk.write(path, wanted, self._temporary)

    def _is_half_written(self, path: bytes, now: State, wanted: State) -> bool:
        """A file with hard links is written in place, so an earlier attempt may have cut it."""
        if not (now.inode == wanted.inode and self._disk.has_other_names(path)):
            return False
        whole = self._objects.read(wanted.content or b"")
        return now.content is not None and whole.startswith(self._objects.read(now.content))

    def _set_modes(self) -> None:
        """Last and deepest first, since a folder's mode may lock us out."""
        modes = dict(self._transaction.modes)
        for path, step in self._plan.steps.items():
            if step.after and step.after.is_folder and path not in self.conflicts:
                modes[path] = step.after.mode
        for path, mode in sorted(modes.items(), reverse=True):
            now = self._disk.stat(path)
            if now and now.is_folder and now.mode != mode:
                with self._trying(path):
                    self._disk.set_folder_mode(path, mode)

    def _remove_temporary_files(self) -> None:
        written = (p for p, s in self._plan.steps.items() if s.after and p not in self._plan.moves)
        for folder in set(map(os.path.dirname, written)):
            path = os.path.join(folder, self._temporary)
            if state := self._disk.stat(path):
                with contextlib.suppress(OSError):
                    self._disk.remove(path, state)

    def _empty_staging(self) -> None:
        """What could not reach its target returns to where it was, or else lands in the root."""
        for target, source in self._plan.moves.items():
            if self._disk.has(staged := self._staged[source]):
                place = staged
                aside = b"%s.recovered-%s" % (
                    os.path.basename(source),
                    os.urandom(3).hex().encode(),
                )
                for candidate in (source, aside):
                    with contextlib.suppress(OSError):
                        self._disk.move(staged, candidate)
                        place = candidate
                        break
                reason = f"it could not be moved here, and is in {shown(place)}"
                self.conflicts[target] = Left("conflict", reason)
                self.conflicts[source] = Left("conflict", FROM_STRANDED)
        if state := self._disk.stat(self._staging):
            with contextlib.suppress(OSError):
                self._disk.remove(self._staging, state)

    def _each(self, steps: list[tuple[bytes, Step]], act: Callable[[bytes, Step], None]) -> None:
        for path, step in steps:
            with self._trying(path):
                act(path, step)

    @contextlib.contextmanager
    def _trying(self, path: bytes) -> Iterator[None]:
        wanted = self._plan.steps[path].after if path in self._plan.steps else None
        try:
            yield
        except OSError as error:
            reason = (error.strerror or str(error)).lower()
            self.failures[path] = Left("not restored", reason, wanted)
        except CannotRevertError as error:
            self.conflicts[path] = Left(error.left.kind, error.left.reason, wanted)


def _reverse(step: Step) -> Step:
    return Step(step.after, step.before)
