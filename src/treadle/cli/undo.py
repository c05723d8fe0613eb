"""`treadle undo` and `treadle redo`. They need no model, and leave the transcript alone."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import click

from treadle.coder import Project
from treadle.coder.store import SessionInfo, find_session, list_sessions
from treadle.coder.undo import History, UndoReport, restore_outside_session
from treadle.coder.worktrees import worktrees_of
from treadle.errors import TreadleError

_dry_run = click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")
_skip = click.option("--skip", is_flag=True, help="End one that failed, and leave the rest.")
_session = click.option("--session", metavar="ID", help="Act on this session, not the latest.")


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@_dry_run
@click.option("--keep", multiple=True, metavar="PATH", help="Leave this file or folder out.")
@click.option("--confirm", default="", metavar="CODE", help="Also undo what a report held back.")
@_skip
@_session
@click.pass_context
def undo(
    ctx: click.Context,
    paths: tuple[str, ...],
    dry_run: bool,
    keep: tuple[str, ...],
    confirm: str,
    skip: bool,
    session: str | None,
) -> None:
    """Take back the last turn's changes to files, or only those to each PATH."""
    if "" in (*paths, *keep):
        raise click.UsageError("A path is empty.")

    def act(history: History) -> UndoReport:
        chosen, kept = ([Path(name).absolute() for name in names] for names in (paths, keep))
        return history.undo(dry_run, paths=chosen, keep=kept, confirm=confirm, skip=skip)

    ctx.exit(_restore("undo", act, dry_run, session))


@click.command()
@_dry_run
@_skip
@_session
@click.pass_context
def redo(ctx: click.Context, dry_run: bool, skip: bool, session: str | None) -> None:
    """Reverse the last undo, in this project's latest session."""
    ctx.exit(_restore("redo", lambda history: history.redo(dry_run, skip=skip), dry_run, session))


def _restore(
    name: str, act: Callable[[History], UndoReport], dry_run: bool, session: str | None
) -> int:
    project = Project()
    info = _choose(project, name, session)
    root = project.root
    if info.card.worktree and root.name != info.card.worktree:
        root = asyncio.run(worktrees_of(project).named(info.card.worktree)).path
    report = restore_outside_session(root, project.settings.undo, info.id, act, dry_run=dry_run)
    click.echo(f"{report.text}\n\n{report.diff}".rstrip("\n"))
    return 0 if report.ok else 1


def _choose(project: Project, name: str, session: str | None) -> SessionInfo:
    if session is not None:
        return find_session(project.root, session)
    if not (sessions := list_sessions(project.root) or _sessions_in_worktree(project.root)):
        raise TreadleError(f"there is nothing to {name}: {project.root} has no session")
    return sessions[0]


def _sessions_in_worktree(root: Path) -> list[SessionInfo]:
    """A session in a worktree is stored with the checkout, to which the worktree's `.git` leads."""
    try:
        private = Path((root / ".git").read_text().removeprefix("gitdir:").strip())
    except (OSError, ValueError):
        return []
    checkout = (root / private).resolve().parent.parent.parent
    return [info for info in list_sessions(checkout) if info.card.worktree == root.name]
