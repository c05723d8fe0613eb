"""`treadle doctor`."""

import asyncio
import platform
import shutil
import sys
import textwrap
from pathlib import Path

import click

from treadle import __version__
from treadle.cli.launch import run_async
from treadle.coder import CodingSession, Options, SessionModels, open_session
from treadle.coder.config import load_settings
from treadle.coder.places import config_dir, data_dir
from treadle.errors import TreadleError, describe_error
from treadle.llm import discover
from treadle.llm.text import strip_controls


@click.command()
@click.option("--live", is_flag=True, help="Test the model itself. It states the cost first.")
@click.option("--model", metavar="PROVIDER/MODEL", help="The model, if not the default one.")
@click.option("--yes", "-y", is_flag=True, help="With --live, do not ask before spending.")
def doctor(live: bool, model: str | None, yes: bool) -> None:
    """Show all that Treadle finds here, where it came from, and what failed."""
    if live:
        _check_live(model, ask=not yes and sys.stdin.isatty())
    else:
        run_async(_examine(model))


def _check_live(model: str | None, *, ask: bool) -> None:
    """Only the report goes to standard output. The exit status is 1 if a check failed."""
    from treadle.llm import EXPECTED_USAGE, LiveCheck

    settings = load_settings(Path.cwd())
    models = SessionModels(settings)
    asyncio.run(models.choose_default(model))
    check = LiveCheck(models.get().name, settings.providers, settings.models)
    cost = asyncio.run(check.expected_cost())
    price = "an unknown price" if cost is None else f"about ${cost:.2f}" if cost else "no cost"
    tokens = f"about {EXPECTED_USAGE.total_tokens:,} tokens"
    click.echo(f"This sends test prompts to {models.name}: {tokens}, at {price}.", err=True)
    if ask and cost != 0:
        click.confirm("Go on?", default=True, abort=True, err=True)

    async def report() -> bool:
        click.echo(f"Treadle {_versions()}\nModel: {check.subject}\n")
        failed = False
        async for finding in check.run():
            failed |= finding.outcome == "FAIL"
            lines = [f"{finding.outcome}  {finding.name:<17} {finding.detail}"]
            lines += [f"      note: {notice}" for notice in finding.notices]
            click.echo(strip_controls("\n".join(lines)))
        spent = "an unknown price" if check.usage.cost is None else f"${check.usage.cost:.3f}"
        click.echo(f"\nUsed {check.usage.total_tokens:,} tokens, at {spent}.")
        return failed

    if asyncio.run(report()):
        raise SystemExit(1)


def _versions() -> str:
    return f"{__version__}, Python {platform.python_version()}, {platform.platform()}"


async def _examine(model: str | None) -> None:
    async with await open_session(options=Options(model=model)) as session:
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
            _versions(),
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
