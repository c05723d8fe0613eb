"""`treadle sessions`."""

import itertools
import json
import sys
from pathlib import Path
from typing import Literal

import click

from treadle.coder.places import project_root
from treadle.coder.store import (
    SessionInfo,
    delete_session,
    describe_damage,
    export_session,
    find_session,
    list_all_sessions,
    list_sessions,
    old_sessions,
    search_sessions,
)
from treadle.llm.text import escape_controls
from treadle.session import SessionLockedError, Transcript


@click.command()
@click.argument("words", nargs=-1)
@click.option(
    "--limit", type=click.IntRange(min=1), default=50, metavar="N", help="List at most N (50)."
)
@click.option("--output", type=click.Choice(["text", "json"]), help="With json: an object a line.")
@click.option("--export", metavar="ID", help="Print a session.")
@click.option("--format", "form", type=click.Choice(["markdown", "atif"]), help="For --export.")
@click.option("--all", "everywhere", is_flag=True, help="Those of every project.")
@click.option("--delete", metavar="ID", help="Delete a session.")
@click.option(
    "--prune",
    type=click.IntRange(1, 36_500),
    metavar="DAYS",
    help="Delete those unused for so long.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
def sessions(
    words: tuple[str, ...],
    limit: int,
    output: str | None,
    export: str | None,
    form: Literal["markdown", "atif"] | None,
    everywhere: bool,
    delete: str | None,
    prune: int | None,
    dry_run: bool,
) -> None:
    """List this project's sessions, latest first: all, or those that hold all the WORDS."""
    root = project_root(Path.cwd().resolve())
    query = " ".join(words).strip()
    if delete is not None or prune:
        if query or output or form or export is not None or (delete is not None and prune):
            raise click.UsageError("--delete and --prune take no words, and no other action.")
        if prune:
            _delete(old_sessions(_stored(root, everywhere), prune), dry_run)
        elif not (delete or "").strip():
            raise click.UsageError("--delete takes a session's id.")
        else:
            _delete([find_session(root, delete, anywhere=True)], dry_run)
        return
    if dry_run:
        raise click.UsageError("--dry-run needs --delete or --prune.")
    if export is not None:
        if query or output or not export.strip():
            raise click.UsageError("--export takes a session's id, and no words or --output.")
        _export(find_session(root, export, anywhere=True), form or "markdown")
        return
    if form:
        raise click.UsageError("--format needs --export.")
    stored = _stored(root, everywhere)
    found = search_sessions(stored, query) if query else ((info, "") for info in stored)
    shown = 0
    for info, excerpt in itertools.islice(found, min(limit, len(stored))):
        click.echo(
            _as_json(info, excerpt) if output == "json" else _as_text(info, excerpt, everywhere)
        )
        shown += 1
    if not shown:
        click.echo(
            escape_controls(f"No session in {root}{' has those words' if query else ''}."), err=True
        )
    elif next(found, None):
        click.echo("There are more: raise --limit, or give words to search for.", err=True)


def _stored(root: Path, everywhere: bool) -> list[SessionInfo]:
    return list_all_sessions() if everywhere else list_sessions(root)


def _delete(chosen: list[SessionInfo], dry_run: bool) -> None:
    for info in chosen:
        line = _as_text(info, "", False)
        if not (dry_run or delete_session(info)):
            raise SessionLockedError(info.path, "close it before you delete it")
        click.echo(f"{'Would delete' if dry_run else 'Deleted'} {line}")
    if not chosen:
        click.echo("No session is that old, except open ones and those with a name.", err=True)


def _export(info: SessionInfo, form: Literal["markdown", "atif"]) -> None:
    transcript = Transcript(info.path)
    if transcript.skipped:
        click.echo(
            escape_controls(f"treadle: {describe_damage(info.path, transcript.skipped)}"), err=True
        )
    sys.stdout.buffer.write(export_session(transcript, form))
    sys.stdout.buffer.flush()


def _as_text(info: SessionInfo, excerpt: str, with_project: bool) -> str:
    name = f"{info.card.name}: " if info.card.name else ""
    name = f"[{escape_controls(info.project)}] {name}" if with_project else name
    is_notable = info.live or info.card.worktree or info.card.state == "interrupted"
    facts = f"  ({info.summary})" if is_notable else ""
    line = f"{escape_controls(info.id)}  {info.when}  {name}{info.title}{facts}"
    return f"{line}\n    {excerpt}" if excerpt and excerpt != info.title else line


def _as_json(info: SessionInfo, excerpt: str) -> str:
    updated = info.updated.isoformat(timespec="seconds")
    fields = {"id": info.id, "title": info.title, "updated": updated, "path": str(info.path)}
    about = {"name": info.card.name, "state": info.card.state, "branch": info.card.branch}
    place = {"worktree": info.card.worktree, "live": info.live}
    return json.dumps(fields | about | place | ({"excerpt": excerpt} if excerpt else {}))
