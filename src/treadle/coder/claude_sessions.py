"""Resuming a session of Claude Code's, as a copy."""

import asyncio

from msgspec.structs import replace

from treadle.coder.session import CodingSession
from treadle.coder.store import list_sessions

BEFORE = ("entering", "store")


async def install(session: CodingSession) -> None:
    """If Treadle has no session that `--resume` or `--continue` could mean, look among Claude's.

    The copy keeps the id, so a script that resumes it again goes on in the copy.
    """
    options = session.options
    project = session.project
    prefix = options.resume or ""
    if not (prefix or options.resume_latest) or options.worktree is not None:
        return
    if list_sessions(project.root, prefix) or 0 < len(prefix) < 8:  # a short one may be a name
        return
    from treadle.coder.dialect.transcript import find_transcript, read_transcript

    if (path := find_transcript([project.cwd, project.root], prefix)) is None:
        return
    messages, damaged = await asyncio.to_thread(read_transcript, path)
    session.conversation.messages = messages
    session_id = options.session_id or (None if options.fork else path.stem)
    session.options = replace(
        options, resume=None, resume_latest=False, fork=False, session_id=session_id
    )
    skipped = f" {damaged:,} damaged lines were skipped." if damaged else ""
    session.warn(
        f"This is a copy of Claude Code's session {path.stem}, which stays as it is.{skipped}"
    )
