"""Deleting sessions. Nothing here runs unless the user asks, by a command or a setting."""

import contextlib
import shutil
import time
from collections.abc import Iterable

from treadle.coder.store.catalog import SessionInfo
from treadle.coder.store.relocation import lock_transcript
from treadle.session import explained

_DAY = 86_400


def old_sessions(sessions: Iterable[SessionInfo], days: int) -> list[SessionInfo]:
    """Those that were last used more than `days` ago, except open ones and those with a name."""
    oldest = time.time() - days * _DAY
    old = (info for info in sessions if info.updated.timestamp() < oldest)
    return [info for info in old if not (info.live or info.card.name)]


def delete_session(info: SessionInfo) -> bool:
    """Delete a session and its subagents' transcripts. False if it is open, and so stays."""
    with explained("delete", info.path), contextlib.ExitStack() as locks:
        if not lock_transcript(info.path, locks):
            return False
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(info.path.with_suffix(""))
        info.path.unlink(missing_ok=True)
    return True
