"""`treadle mcp`, which takes the command lines of `claude mcp`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from treadle.cli.launch import run_async
from treadle.coder import open_session
from treadle.coder.mcp import Scope, remove_server, save_server
from treadle.llm import Event, Notice
from treadle.llm.text import strip_controls
from treadle.mcp import McpTools

_WAIT_SECONDS = 30
_SCOPES = click.Choice(["local", "user", "project"])
_SCOPE = click.option(
    "-s",
    "--scope",
    type=_SCOPES,
    default="local",
    help="For you in this project (the default), for you everywhere, or in .mcp.json.",
)


@click.group()
def mcp() -> None:
    """Add, list and remove MCP servers."""


@mcp.command()
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARGUMENT]...")
@_SCOPE
@click.option("-t", "--transport", type=click.Choice(["stdio", "http", "sse"]))
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="For a command.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="For a URL.")
@click.option("--client-id", help="An OAuth client that you registered.")
@click.option("--callback-port", type=click.IntRange(1, 65535), help="That client's port.")
def add(
    name: str,
    target: tuple[str, ...],
    scope: Scope,
    transport: str | None,
    env: tuple[str, ...],
    header: tuple[str, ...],
    client_id: str | None,
    callback_port: int | None,
) -> None:
    """Add a server by its address, or by the command that starts it."""
    remote = transport != "stdio" if transport else target[0].startswith(("http://", "https://"))
    oauth = _given({"clientId": client_id, "callbackPort": callback_port})
    if remote and (env or target[1:]):
        raise click.UsageError("A remote server takes one URL, and no --env.")
    if not remote and (header or oauth):
        raise click.UsageError("--header, --client-id and --callback-port need a URL.")
    if remote:
        entry = {"url": target[0], "headers": _pairs(header, ":", "--header"), "oauth": oauth}
    else:
        entry = {"command": target[0], "args": list(target[1:]), "env": _pairs(env, "=", "--env")}
    click.echo(save_server(Path.cwd(), name, _given({"type": transport, **entry}), scope))


@mcp.command("add-json")
@click.argument("name")
@click.argument("entry", metavar="JSON")
@_SCOPE
def add_json(name: str, entry: str, scope: Scope) -> None:
    """Add a server by its entry of `mcpServers`."""
    try:
        decoded = msgspec.json.decode(entry, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise click.UsageError(f"The entry must be a JSON object: {error}") from None
    click.echo(save_server(Path.cwd(), name, decoded, scope))


@mcp.command()
@click.argument("name")
@click.option("-s", "--scope", type=_SCOPES, help="Needed only if several have this name.")
def remove(name: str, scope: Scope | None) -> None:
    """Remove a server."""
    click.echo(remove_server(Path.cwd(), name, scope))


@mcp.command("list")
def list_() -> None:
    """Connect to each server, and show its state."""
    run_async(_slash_command(""))


@mcp.command()
@click.argument("name")
def get(name: str) -> None:
    """Show one server, with its tools."""
    run_async(_slash_command(name))


@mcp.command()
@click.argument("name")
def login(name: str) -> None:
    """Sign in to a remote server."""
    run_async(_slash_command(f"login {name}"))


@mcp.command()
@click.argument("name")
def logout(name: str) -> None:
    """Forget a sign-in."""
    run_async(_slash_command(f"logout {name}"))


async def _slash_command(arguments: str) -> None:
    def show(event: Event) -> None:
        if isinstance(event, Notice):
            click.echo(strip_controls(event.text), err=True)

    async with await open_session() as session:
        session.subscribe(show)
        if session.settings.mcp_servers and not arguments.startswith(("login ", "logout ")):
            await session.get(McpTools).connect(_WAIT_SECONDS)
        click.echo(strip_controls((await session.command("mcp", arguments)).text))


def _pairs(written: tuple[str, ...], separator: str, flag: str) -> dict[str, str]:
    pairs = [each.partition(separator) for each in written]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise click.UsageError(f"Write {flag} as NAME{separator}VALUE.")
    return {name.strip(): value.strip() if separator == ":" else value for name, _, value in pairs}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
