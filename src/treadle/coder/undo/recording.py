"""One turn's journal and snapshots, from the first to the finished record. Its methods block."""

import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.attribution import account_for, differences
from treadle.coder.undo.clock import change_barrier
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.journal import Began, Ended, Header, Journal, NoSnapshot
from treadle.coder.undo.losses import Loss, losses_in
from treadle.coder.undo.neighbours import acts_in, publish
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import State, TurnRecord
from treadle.coder.undo.repository import branch_tips, head_of, stashes_of
from treadle.coder.undo.scan import MB, Snapshot, TooLargeError, take_snapshot
from treadle.coder.undo.session_lock import file_name
from treadle.coder.undo.watcher import WORTH_WATCHING, Watcher
from treadle.llm.text import escape_surrogates

_LONGEST_COMMAND = 20_000
_DELETES_BRANCH = re.compile(r"\bbranch\b[^\n]{0,200} (?:-\w*[dD]|--delete)")


class Recording:
    """A turn in progress, or one that a crash cut short."""

    def __init__(
        self,
        objects: ObjectStore,
        root: Path,
        settings: UndoSettings,
        journal: Journal,
        watcher: Watcher | None = None,
    ) -> None:
        """Without a `watcher`, each scan looks at everything."""
        self._objects = objects
        self._root = root
        self._settings = settings
        self._journal = journal
        self._disk = Disk(os.fsencode(root), objects, settings.max_total_mb * MB)
        self._watcher = watcher or Watcher(os.fsencode(root), enabled=False)
        self._open: dict[int, Began] = {}
        self.last: Snapshot | None = None
        self.no_snapshot = ""
        self.called = False  # a call that may change files has begun
        self.stale = False  # a command has run since the last snapshot
        self.losses: list[Loss] = []  # what commands destroyed unsaved; the reader empties it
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
        watcher: Watcher | None = None,
    ) -> "Recording":
        """Begin a new journal."""
        path = objects.folder / "journals" / f"{started}-{file_name(session)}.jsonl"
        while (journal := Journal.open(path)) is None:  # expiry is looking at it
            time.sleep(0.001)
        try:
            head = head_of(os.fsencode(root))
            stashes = stashes_of(os.fsencode(root))
            journal.append(
                Header(session=session, started=started, prompt=prompt, head=head, stashes=stashes)
            )
        except BaseException:
            journal.close()
            raise
        return cls(objects, root, settings, journal, watcher)

    @property
    def cost_of_scan(self) -> int:
        """About how many entries the next scan will look at."""
        entries = self.last.entries if self.last else 0
        return min(entries, WORTH_WATCHING) if self._watcher.scanned else entries

    def snapshot(
        self, background: bool, stop: threading.Event | None = None, *, late: bool = False
    ) -> None:
        """Scan the project. `background` says that a command is running in the background."""
        if self.no_snapshot:
            return
        earlier = self.last
        after_commands = self.stale
        try:
            stop = stop or threading.Event()
            taken = take_snapshot(
                self._objects, self._root, self._settings, stop, earlier, self._watcher
            )
        except TooLargeError as error:
            self.write(NoSnapshot(f"the project has {error}"))
            return
        self.write(replace(taken, background=background, late=late))
        if earlier and after_commands and earlier.root != taken.root:
            self.losses += losses_in(differences(self._objects, earlier, taken), self._disk)

    def begin_command(self, call: int, text: str = "", cwd: Path | None = None) -> None:
        """Note that a command starts. Its `text` helps to tell its changes from others'."""
        self._journal.mark_time_of_death()
        text = escape_surrogates(text) if len(text) <= _LONGEST_COMMAND else ""
        folder = os.fsencode(os.path.relpath(cwd or self._root, self._root))
        branches = branch_tips(self._disk.root) if _DELETES_BRANCH.search(text) else []
        at = change_barrier(self._journal.fd)
        self.write(Began(call, at, command=text, cwd=folder, branches=branches))

    def end_command(self, call: int) -> None:
        """Note that a command has ended."""
        if call in self._open:
            self.write(Ended(call, change_barrier(self._journal.fd)))

    def begin_edit(self, call: int, targets: Sequence[Path]) -> None:
        """Save the files that a file tool is about to change, and note the folders they lack."""
        self._journal.mark_time_of_death()
        folders = list(dict.fromkeys(folder for target in targets for folder in target.parents))
        missing = [folder for folder in folders if not os.path.lexists(folder)]
        inside = (
            path.relative_to(self._root) if self._root in path.parents else path
            for path in (*targets, *missing)
        )
        files = self._save([os.fsencode(path) for path in inside])
        above = [os.lstat(folder).st_ctime_ns for folder in folders if folder not in missing]
        self.write(Began(call, change_barrier(self._journal.fd), files, above))

    def end_edit(self, call: int) -> None:
        """Save what the file tool has left."""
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
                self.snapshot(background, late=crashed)
            turn = account_for(self._objects, self._disk, header, self._journal.entries)
            publish(self._objects, turn.id, acts_in(self._journal.entries), own_journals=1)
            if turn.has_work:
                self._objects.save("turn", turn.id, turn)
            else:
                turn = None
        self._journal.path.unlink()
        return turn

    def so_far(self) -> TurnRecord | None:
        """What the record would be if the turn ended at its last entry. Nothing is stored."""
        header = next(iter(self._journal.entries), None)
        if not (isinstance(header, Header) and self.called):
            return None
        return account_for(self._objects, self._disk, header, self._journal.entries)

    def close(self) -> None:
        """Let go of the journal. Unless the turn is finished, it then counts as crashed."""
        self._journal.close()

    def write(self, entry: Snapshot | NoSnapshot | Began | Ended) -> None:
        """Add an entry to the journal."""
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
        elif isinstance(entry, NoSnapshot):
            self.no_snapshot = entry.reason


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
