"""`treadle doctor`."""

import platform
import shutil
import textwrap

import click

from treadle import __version__
from treadle.cli.launch import run_async
from treadle.coder import CodingSession, open_session
from treadle.coder.places import config_dir, data_dir
from treadle.errors import TreadleError, describe_error
from treadle.llm import discover
from treadle.llm.text import strip_controls


@click.command()
def doctor() -> None:
    """Show all that Treadle finds here, where it came from, and what failed."""
    run_async(_examine())


async def _examine() -> None:
    async with await open_session() as session:
        _section("Treadle", _installation(session))
        _section("Model", await _model(session))
        for command in session.commands.values():
            if command.doctor:
                try:
                    text = (await command.run("")).text
                except Exception as error:  # one broken part must not hide the others
                    text = f"Failed: {describe_error(error)}"
                _section(command.name.capitalize(), text)


def _installation(session: CodingSession) -> str:
    return "\n".join(
        [
            f"{__version__}, Python {platform.python_version()}, {platform.platform()}",
            f"Project: {session.project.root}",
            f"Settings: {config_dir()}",
            f"Data: {data_dir()}",
            f"git: {shutil.which('git') or 'not found'}",
        ]
    )


async def _model(session: CodingSession) -> str:
    try:
        lines = [f"In use: {session.models.get().name}"]
    except TreadleError as error:
        lines = [f"Failed: {error}"]
    lines += [f"Role {role}: {spec}" for role, spec in session.settings.roles.items()]
    found = await discover(session.settings.providers)
    return "\n".join(lines + [f"Available: {each.model} ({each.source})" for each in found])


def _section(title: str, text: str) -> None:
    title = title.upper() if title in ("Mcp", "Lsp") else title
    click.secho(title, bold=True)
    click.echo(textwrap.indent(strip_controls(text).strip("\n"), "  ") + "\n")
