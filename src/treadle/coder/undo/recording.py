"""One turn's journal and snapshots, from the first to the finished record. Its methods block."""

import os
import threading
import time
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.attribution import account_for
from treadle.coder.undo.clock import change_barrier
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.journal import Began, Blind, Ended, Header, Journal
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import State, TurnRecord
from treadle.coder.undo.repository import head_of
from treadle.coder.undo.scan import MB, Snapshot, TooLargeError, take_snapshot
from treadle.coder.undo.session_lock import file_name


class Recording:
    def __init__(
        self, objects: ObjectStore, root: Path, settings: UndoSettings, journal: Journal
    ) -> None:
        self._objects = objects
        self._root = root
        self._settings = settings
        self._journal = journal
        self._disk = Disk(os.fsencode(root), objects, settings.max_total_mb * MB)
        self._open: dict[int, Began] = {}
        self.last: Snapshot | None = None
        self.blind = ""
        self.called = False
        self.stale = False  # a command has run since the last snapshot
        for entry in journal.entries:
            self._follow(entry)

    @classmethod
    def start(
        cls,
        objects: ObjectStore,
        root: Path,
        settings: UndoSettings,
        session: str,
        prompt: str,
        started: int,
    ) -> "Recording":
        path = objects.folder / "journals" / f"{started}-{file_name(session)}.jsonl"
        while (journal := Journal.open(path)) is None:  # expiry is looking at it
            time.sleep(0.001)
        try:
            head = head_of(os.fsencode(root))
            journal.append(Header(session=session, started=started, prompt=prompt, head=head))
        except BaseException:
            journal.close()
            raise
        return cls(objects, root, settings, journal)

    def snapshot(self, background: bool, stop: threading.Event | None = None) -> None:
        if not self.blind:
            stop = stop or threading.Event()
            try:
                taken = take_snapshot(self._objects, self._root, self._settings, stop, self.last)
                self.write(replace(taken, background=background))
            except TooLargeError as error:
                self.write(Blind(f"the project has {error}"))

    def begin_command(self, call: int) -> None:
        self._journal.mark_time_of_death()
        self.write(Began(call, change_barrier(self._journal.fd)))

    def end_command(self, call: int) -> None:
        if call in self._open:
            self.write(Ended(call, change_barrier(self._journal.fd)))

    def begin_edit(self, call: int, target: Path) -> None:
        """Save a file that a file tool is about to change, and note the folders that it lacks."""
        self._journal.mark_time_of_death()
        missing = [folder for folder in target.parents if not os.path.lexists(folder)]
        inside = (
            p.relative_to(self._root) if self._root in p.parents else p for p in (target, *missing)
        )
        files = self._save([os.fsencode(path) for path in inside])
        above = [os.lstat(p).st_ctime_ns for p in target.parents if p not in missing]
        self.write(Began(call, change_barrier(self._journal.fd), files, above))

    def end_edit(self, call: int) -> None:
        if call in self._open:
            self._end(call, change_barrier(self._journal.fd), late=False)

    def finish(self, background: bool, *, crashed: bool = False) -> TurnRecord | None:
        """Store the turn's record, if it has anything to undo. A failure leaves the journal."""
        header = next(iter(self._journal.entries), None)
        turn = None
        if isinstance(header, Header) and self.called:
            end = self._journal.last_alive + 1 if crashed else change_barrier(self._journal.fd)
            for call in list(self._open):
                self._end(call, end, late=crashed)
            if self.stale or (self.last and self.last.background and not crashed):
                self.snapshot(background)
            turn = account_for(self._objects, header, self._journal.entries)
            if turn.changes or turn.blind:
                self._objects.save("turn", turn.id, turn)
            else:
                turn = None
        self._journal.path.unlink()
        return turn

    def close(self) -> None:
        self._journal.close()

    def write(self, entry: Snapshot | Blind | Began | Ended) -> None:
        self._journal.append(entry)
        self._follow(entry)

    def _end(self, call: int, at: int, *, late: bool) -> None:
        files = self._open[call].files
        self.write(Ended(call, at, files and self._save([path for path, _ in files]), late))

    def _save(self, paths: list[bytes]) -> list[tuple[bytes, State | None]]:
        files = [(path, self._disk.save(path)) for path in paths]
        self._objects.flush()
        return files

    def _follow(self, entry: object) -> None:
        if isinstance(entry, Began):
            self._open[entry.call] = entry
            self.called = True
            self.stale |= entry.files is None
        elif isinstance(entry, Ended):
            self._open.pop(entry.call, None)
        elif isinstance(entry, Snapshot):
            self.last = entry
            self.stale = any(call.files is None for call in self._open.values())
        elif isinstance(entry, Blind):
            self.blind = entry.reason


def recover(objects: ObjectStore, root: Path, settings: UndoSettings, sessions: list[str]) -> None:
    """Finish the turns of these sessions that ended with their process."""
    for session in sessions:
        for path in sorted((objects.folder / "journals").glob(f"*-{file_name(session)}.jsonl")):
            if journal := Journal.open(path):
                recording = Recording(objects, root, settings, journal)
                try:
                    recording.finish(background=False, crashed=True)
                finally:
                    recording.close()
