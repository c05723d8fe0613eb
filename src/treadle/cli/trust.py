"""`treadle trust`."""

import sys
from pathlib import Path

import click

from treadle.errors import ConfigError


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Agree without being asked.")
@click.option("--show", is_flag=True, help="Only show what the project asks for.")
@click.option("--revoke", is_flag=True, help="Take trust back.")
def trust(yes: bool, show: bool, revoke: bool) -> int:
    """Show what this project's files would run and allow, and let them.

    Trust holds until that, or a script of the project that it names, changes.
    """
    from treadle.coder.config import revoke_trust, trust_request
    from treadle.coder.config import trust as give_trust

    if yes + show + revoke > 1:
        raise click.UsageError("Give one of --yes, --show and --revoke.")
    cwd = Path.cwd()
    if revoke:
        click.echo("Trust is revoked." if revoke_trust(cwd) else "It was not trusted.")
        return 0
    request = trust_request(cwd)
    click.echo("This project is trusted as it is." if request.settled else request.question)
    if request.settled or show:
        return 0
    otherwise = "nothing is trusted: `treadle trust --yes` agrees"
    if not yes and not agrees("Trust this project?", otherwise):
        click.echo("Not trusted.")
        return 1
    give_trust(cwd, request)
    click.echo("Trusted.")
    return 0


def agrees(question: str, otherwise: str) -> bool:
    """Ask for a yes. With nobody to answer, raises `ConfigError` saying what holds `otherwise`."""
    click.echo(f"{question} [y/N] ", nl=False)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        click.echo()
        raise ConfigError(f"nobody answered, so {otherwise}")
    return answer.strip().lower() in ("y", "yes")
