"""Removing what is older than `undo.keep_days`, and the content that nothing refers to."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.clock import SECOND
from treadle.coder.undo.journal import Began, Ended, read_entries
from treadle.coder.undo.object_store import MissingError, ObjectStore, ids_in
from treadle.coder.undo.records import Change, State, TurnRecord, UndoRecord
from treadle.coder.undo.scan import Snapshot
from treadle.coder.undo.session_lock import lock

DAY = 86_400 * SECOND
#: A project's `keep_days`, for the sessions of other projects, which cannot read its settings.
_KEEP_DAYS = "keep-days"


def expire_if_due(objects: ObjectStore, keep_days: int) -> None:
    """At most once a day, and only when nobody else is using the object store."""
    now = time.time_ns()
    if _stated_days(objects.folder) != keep_days:
        (objects.folder / _KEEP_DAYS).write_text(f"{keep_days}\n")
    if abs(now - (objects.load("expiry", "last", int) or 0)) < DAY:
        return
    try:
        fcntl.flock(objects.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if objects.keys("pending"):  # an unfinished undo needs all that it refers to
            return
        objects.save("expiry", "last", now)
        _remove_abandoned_projects(objects.folder, now)
        with contextlib.suppress(MissingError):  # what a damaged record needs is unknown
            _expire(objects, now - keep_days * DAY)
    except BlockingIOError:
        pass
    finally:
        fcntl.flock(objects.lock, fcntl.LOCK_SH)


def _expire(objects: ObjectStore, oldest: int) -> None:
    for kind in ("turn", "undo", "activity", "kept"):
        for name in objects.keys(kind):
            if int(name.partition("-")[0]) < oldest:
                objects.delete(kind, name)
    for kind in ("git", "confirm"):
        for name in objects.keys(kind):
            objects.delete(kind, name)
    for path in (*objects.folder.glob("journals/*"), *objects.folder.glob("sessions/*")):
        with _if_abandoned(path, oldest) as abandoned:
            if abandoned:
                path.unlink()
    for folder in objects.folder.glob("conflicts/*"):
        if folder.stat().st_mtime_ns < oldest:
            shutil.rmtree(folder, ignore_errors=True)
    objects.keep_only(_wanted(objects))


def _remove_abandoned_projects(own: Path, now: int) -> None:
    """Those that nobody works on any more, each by its own setting."""
    for path in own.parent.glob("*/lock"):
        if path.parent != own:
            with _if_abandoned(path, now - _stated_days(path.parent) * DAY) as abandoned:
                if abandoned:
                    shutil.rmtree(path.parent, ignore_errors=True)


def _stated_days(folder: Path) -> int:
    try:
        return int((folder / _KEEP_DAYS).read_text())
    except (OSError, ValueError):
        return UndoSettings().keep_days


@contextlib.contextmanager
def _if_abandoned(path: Path, oldest: int) -> Iterator[bool]:
    """Whether a file is old and nobody holds it. If so, nobody can until the block ends."""
    fd = None
    with contextlib.suppress(OSError):
        fd = lock(path) if path.stat().st_mtime_ns < oldest else None
    try:
        yield fd is not None
    finally:
        if fd is not None:
            os.close(fd)


def _wanted(objects: ObjectStore) -> set[bytes]:
    wanted: set[bytes] = set()
    trees: set[bytes] = set()

    def keep(state: State | None, whole: bool) -> None:
        if state and state.content and not state.is_folder:
            wanted.update(ids_in(state.content))
        elif state and state.content and whole and state.content not in trees:
            trees.update((state.content, objects.tree(state.content).files))
            for entry in objects.entries(state).values():
                keep(entry, whole)

    keep(objects.load("snapshot", "latest", State), True)
    for path in objects.folder.glob("journals/*"):
        for entry in read_entries(path):
            if isinstance(entry, Snapshot):
                keep(entry.root, True)
            elif isinstance(entry, Began | Ended):
                for _, state in entry.files or ():
                    keep(state, False)
    wanted.update(trees)
    for kind in ("turn", "undo"):
        for name in objects.keys(kind):
            wanted.update(content_of(objects, kind, name))
    return wanted


def content_of(objects: ObjectStore, kind: str, name: str) -> Iterator[bytes]:
    """The ids of the saved content that a record of a turn or of an undo refers to."""
    changes: list[Change] = []
    states: list[State | None] = []
    if kind == "turn" and (turn := objects.load(kind, name, TurnRecord)):
        changes = turn.changes
        states += turn.bystanders.values()
    elif kind == "undo" and (undo := objects.load(kind, name, UndoRecord)):
        changes = undo.changes + [c for part in (undo.amended or {}).values() for c in part]
    states += (s for change in changes for step in change.steps for s in (step.before, step.after))
    for state in states:
        if state and state.content and not state.is_folder:
            yield from ids_in(state.content)
