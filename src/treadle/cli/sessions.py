"""`treadle sessions`."""

import itertools
import json
import sys
from pathlib import Path
from typing import Literal

import click

from treadle.coder.places import project_root
from treadle.coder.store import SessionInfo, export_session, find_session, list_sessions
from treadle.coder.store.search import search_sessions
from treadle.coder.store.service import describe_damage
from treadle.llm.text import escape_controls
from treadle.session import Transcript


@click.command()
@click.argument("words", nargs=-1)
@click.option(
    "--limit", type=click.IntRange(min=1), default=50, metavar="N", help="List at most N (50)."
)
@click.option("--output", type=click.Choice(["text", "json"]), help="With json: an object a line.")
@click.option("--export", metavar="ID", help="Print a session.")
@click.option("--format", "form", type=click.Choice(["markdown", "atif"]), help="For --export.")
def sessions(
    words: tuple[str, ...],
    limit: int,
    output: str | None,
    export: str | None,
    form: Literal["markdown", "atif"] | None,
) -> None:
    """List this project's sessions, latest first: all, or those that hold all the WORDS."""
    root = project_root(Path.cwd().resolve())
    query = " ".join(words).strip()
    if export is not None:
        if query or output or not export.strip():
            raise click.UsageError("--export takes a session's id, and no words or --output.")
        _export(find_session(root, export), form or "markdown")
        return
    if form:
        raise click.UsageError("--format needs --export.")
    stored = list_sessions(root)
    found = search_sessions(stored, query) if query else ((info, "") for info in stored)
    shown = 0
    for info, excerpt in itertools.islice(found, min(limit, len(stored))):
        click.echo(_as_json(info, excerpt) if output == "json" else _as_text(info, excerpt))
        shown += 1
    if not shown:
        click.echo(
            escape_controls(f"No session in {root}{' has those words' if query else ''}."), err=True
        )
    elif next(found, None):
        click.echo("There are more: raise --limit, or give words to search for.", err=True)


def _export(info: SessionInfo, form: Literal["markdown", "atif"]) -> None:
    transcript = Transcript(info.path)
    if transcript.skipped:
        click.echo(
            escape_controls(f"treadle: {describe_damage(info.path, transcript.skipped)}"), err=True
        )
    sys.stdout.buffer.write(export_session(transcript, form))
    sys.stdout.buffer.flush()


def _as_text(info: SessionInfo, excerpt: str) -> str:
    name = f"{info.card.name}: " if info.card.name else ""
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
