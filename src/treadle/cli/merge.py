"""`treadle merge`."""

import click

from treadle.cli.launch import run_async
from treadle.coder import Project
from treadle.coder.parallel import merge_worktree
from treadle.coder.worktrees import worktrees_of
from treadle.errors import ConfigError
from treadle.llm.text import strip_controls


@click.command()
@click.argument("name", required=False)
@click.option("-m", "--message", default="", help="The commit's message for uncommitted changes.")
def merge(name: str | None, message: str) -> int:
    """Commit what the worktree or session NAME has changed, and merge it into this checkout.

    On a conflict nothing is merged, the files are named, and the exit status is 1.
    """
    return run_async(_merge(name, message))


async def _merge(name: str | None, message: str) -> int:
    project = Project()
    try:
        if name is None:
            names = [worktree.name for worktree in await worktrees_of(project).existing()]
            if len(names) != 1:
                raise ConfigError(
                    f"name the worktree. This project has: {', '.join(names) or 'none'}"
                )
            name = names[0]
        report = await merge_worktree(project, name, message)
    finally:
        await project.aclose()
    click.echo(strip_controls(report.text), err=not report.ok)
    return 0 if report.ok else 1
