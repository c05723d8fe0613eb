"""`treadle serve` and `treadle web`."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from treadle.cli.launch import run_async
from treadle.cli.root import COUNT, treadle

if TYPE_CHECKING:
    from treadle.server import Page

F = TypeVar("F", bound=Callable[..., Any])

_SESSION_FLAGS = (
    *("model", "effort", "mode", "allow", "deny"),
    *("max_rounds", "max_cost", "max_tokens", "timeout"),
)


def session_flags() -> list[click.Parameter]:
    """Those of `treadle` itself that suit a command which opens many sessions."""
    return [copy.copy(flag) for flag in treadle.params if flag.name in _SESSION_FLAGS]


def page_options(command: F) -> F:
    """Add the flags of a command that serves the web page."""
    command = click.option("--no-open", is_flag=True, help="Only print the link.")(command)
    return click.option(
        "--addr",
        "address",
        metavar="HOST:PORT",
        help="Where to listen. By default, on loopback at a port of the project's own.",
    )(command)


def _server_options(command: F) -> F:
    command = click.option(
        "--max-sessions",
        type=COUNT,
        default=256,
        show_default=True,
        metavar="N",
        help="How many may be loaded at once.",
    )(command)
    command = click.option(
        "--allow-remote", is_flag=True, help="Allow addresses and hosts beyond loopback."
    )(command)
    return click.option(
        "--token",
        envvar="TREADLE_SERVER_TOKEN",
        metavar="TOKEN",
        help="The bearer token. Else $TREADLE_SERVER_TOKEN, else a random one.",
    )(command)


@click.command(params=session_flags())
@click.option(
    "--addr",
    "address",
    default="127.0.0.1:4096",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to listen. Port 0 picks a free one.",
)
@_server_options
def serve(**flags: Any) -> None:
    """Serve the agent in this folder over HTTP. When ready, print {"url", "token"}."""
    _run(None, **flags)


@click.command(params=session_flags())
@page_options
@_server_options
def web(no_open: bool, **flags: Any) -> None:
    """Run agents in this folder, and review their work, in a browser."""
    from treadle.server import Page

    _run(Page(open=None) if no_open else Page(), **flags)


def _run(
    page: "Page | None",
    address: str | None,
    token: str | None,
    allow_remote: bool,
    max_sessions: int,
    **defaults: Any,
) -> None:
    from treadle.coder import Options
    from treadle.server import run_server

    work = run_server(
        Options(**defaults),
        address=address,
        token=token,
        allow_remote=allow_remote,
        max_sessions=max_sessions,
        page=page,
    )
    run_async(work)
