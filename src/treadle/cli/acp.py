"""`treadle acp`."""

from typing import Any

import click

from treadle.cli.launch import run_async
from treadle.cli.serve import session_flags
from treadle.errors import needs_extra


@click.command(params=session_flags())
@click.option("--login", is_flag=True, help="Choose a model in this terminal, and exit.")
def acp(login: bool, **defaults: Any) -> None:
    """Speak the Agent Client Protocol on standard input and output. An editor starts this."""
    if login:
        from treadle.tui import run_setup

        raise SystemExit(run_async(run_setup()))
    from treadle.coder import Options

    with needs_extra("acp"):
        from treadle.acp import run_acp

    run_async(run_acp(Options(**defaults)))
