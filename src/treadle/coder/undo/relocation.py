"""Taking undo history along when a project's folder has a new path."""

import os
from contextlib import closing
from pathlib import Path

from treadle.coder.undo.object_store import DATABASE, ObjectStore, explained
from treadle.coder.undo.session_lock import SessionLock, file_name, undo_folder


def move_history(old_root: Path, new_root: Path, sessions: list[str], *, whole: bool) -> None:
    """Move these sessions' history. With `whole`, nothing else of the old path is in use.

    If it is cut short, running it again finishes it.
    """
    old = undo_folder(old_root)
    new = undo_folder(new_root)
    if not (old / DATABASE).exists():
        return
    with explained(new):
        if whole and not new.exists():
            old.rename(new)
            return
        wanted = set(sessions)
        for session in sessions:
            if held := SessionLock.take(old_root, session):
                wanted |= held.inherited.keys()
                held.release()
        with closing(ObjectStore(old)), closing(ObjectStore(new, durable=True)) as objects:
            objects.copy_from(old, wanted)
            for name in map(file_name, sessions):
                for path in (
                    *old.glob(f"journals/*-{name}.jsonl"),
                    *old.glob(f"sessions/{name}.json"),
                ):
                    target = new / path.relative_to(old)
                    target.parent.mkdir(0o700, exist_ok=True)
                    if path.stat().st_size:
                        os.replace(path, target)
