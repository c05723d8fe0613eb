"""`treadle plugin`."""

from pathlib import Path

import click

from treadle.cli.trust import agrees
from treadle.coder.config import load_settings
from treadle.coder.plugins import PluginManager, list_plugins
from treadle.llm.text import strip_controls

_YES = click.option("-y", "--yes", is_flag=True, help="Agree without being asked.")
_SCOPES = click.Choice(["user", "project", "local"])
#: Claude Code's commands take it. Here a plugin has one record, whatever its scope.
_ANY_SCOPE = click.option("-s", "--scope", type=_SCOPES, hidden=True, expose_value=False)


@click.group()
def plugin() -> None:
    """Install and manage plugins in Claude Code's format.

    Those that Claude Code installed load by themselves, and are never changed.
    """


@plugin.command()
@click.argument("name")
@click.option("-s", "--scope", type=_SCOPES, default="user", help="All projects, or only this.")
@_YES
def install(name: str, scope: str, yes: bool) -> None:
    """Install NAME, NAME@MARKETPLACE, a folder or a git address."""
    _say(_manager(yes).install(name, only_here=scope != "user"))


@plugin.command("list")
def list_() -> None:
    """List the plugins that apply here, and those that are off."""
    _say(list_plugins(load_settings(Path.cwd())))


@plugin.command()
@click.argument("name", required=False)
@_ANY_SCOPE
@_YES
def update(name: str | None, yes: bool) -> None:
    """Move a plugin, or all, to the latest commit."""
    _say(_manager(yes).update(name))


@plugin.command()
@click.argument("name")
@_ANY_SCOPE
def remove(name: str) -> None:
    """Remove a plugin."""
    _say(_manager().remove(name))


@plugin.command()
@click.argument("name")
@_ANY_SCOPE
def disable(name: str) -> None:
    """Turn a plugin off, whoever installed it."""
    _say(_manager().switch(name, on=False))


@plugin.command()
@click.argument("name")
@_ANY_SCOPE
def enable(name: str) -> None:
    """Turn it on again."""
    _say(_manager().switch(name, on=True))


plugin.add_command(
    click.Command("uninstall", params=remove.params, callback=remove.callback, hidden=True)
)


@plugin.group()
def marketplace() -> None:
    """Add, list, update and remove marketplaces."""


@marketplace.command("add")
@click.argument("source")
@_ANY_SCOPE
def add_marketplace(source: str) -> None:
    """Add one from a folder, OWNER/REPO or a git address. #REF picks a branch or a tag."""
    _say(_manager().add_marketplace(source))


@marketplace.command("list")
def list_marketplaces() -> None:
    """List them, with the plugins that each offers."""
    _say(_manager().list_marketplaces())


@marketplace.command("update")
@click.argument("name", required=False)
def update_marketplaces(name: str | None) -> None:
    """Fetch one again, or all."""
    _say(_manager().update_marketplaces(name))


@marketplace.command("remove")
@click.argument("name")
def remove_marketplace(name: str) -> None:
    """Forget one."""
    _say(_manager().remove_marketplace(name))


def _manager(yes: bool = False) -> PluginManager:
    def agree(description: str) -> bool:
        _say(description)
        return yes or agrees("Install it?", "nothing is installed: --yes agrees")

    return PluginManager(Path.cwd(), agree)


def _say(text: str) -> None:
    click.echo(strip_controls(text))
