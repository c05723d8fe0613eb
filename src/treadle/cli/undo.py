"""`treadle undo` and `treadle redo`. They need no model, and leave the transcript alone."""

import click

from treadle.coder import Project
from treadle.coder.store import list_sessions
from treadle.coder.undo.history import note_for, open_history
from treadle.coder.undo.session_lock import SessionLock
from treadle.errors import TreadleError

_dry_run = click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")


@click.command()
@_dry_run
@click.pass_context
def undo(ctx: click.Context, dry_run: bool) -> None:
    """Take back the last turn's changes to files, in this project's latest session."""
    ctx.exit(_restore("undo", dry_run))


@click.command()
@_dry_run
@click.pass_context
def redo(ctx: click.Context, dry_run: bool) -> None:
    """Reverse the last undo, in this project's latest session."""
    ctx.exit(_restore("redo", dry_run))


def _restore(name: str, dry_run: bool) -> int:
    project = Project()
    sessions = list_sessions(project.root)
    if not sessions:
        raise TreadleError(f"there is nothing to {name}: {project.root} has no session")
    session_id = sessions[0].id
    session_lock = SessionLock.take(project.root, session_id)
    if session_lock is None:
        raise TreadleError(
            f"session {session_id} is running a turn or background work in another process: "
            f"wait for it, or use /{name} there"
        )
    try:
        settings = project.settings.undo
        with open_history(project.root, settings, session_id, session_lock.inherited) as history:
            report = history.undo(dry_run) if name == "undo" else history.redo(dry_run)
        if not dry_run and (note := note_for(report)):
            session_lock.leave_note(note)
    finally:
        session_lock.release()
    click.echo(f"{report.text}\n\n{report.diff}".rstrip("\n"))
    return 0 if report.ok else 1
