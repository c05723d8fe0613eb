"""`treadle explain`."""

from typing import Any

import click

from treadle.cli.root import MODES
from treadle.llm.text import escape_controls

_ARGUMENTS = {"bash": "command", "web_fetch": "url", "task": "agent", "skill": "name"}


@click.command()
@click.argument("tool")
@click.argument("subject", required=False)
@click.option("--mode", type=click.Choice(MODES), help="In place of the settings' mode.")
@click.option("--allow", multiple=True, metavar="RULE", help="Try an allow rule.")
@click.option("--deny", multiple=True, metavar="RULE", help="Try a deny rule.")
@click.option("--unsandboxed", is_flag=True, help="For a command that asks to leave the sandbox.")
def explain(tool: str, subject: str | None, unsandboxed: bool, **chosen: Any) -> None:
    """Show whether a call is allowed, asks or is denied, and by which rule. Nothing is run.

    \b
    treadle explain bash "ls && git push"
    treadle explain edit src/app.py
    treadle explain web_fetch https://example.com
    treadle explain mcp__docs__search
    """
    from treadle.cli.launch import run_async
    from treadle.coder.config.rules import EDIT_TOOLS, READ_TOOLS, parse_rule

    named = parse_rule(tool, "deny", "TOOL")
    if named is None or named.pattern or "*" in tool:
        raise click.UsageError(f"{tool!r} is not the name of one of Treadle's tools.")
    key = "path" if named.tool in (*READ_TOOLS, *EDIT_TOOLS) else _ARGUMENTS.get(named.tool)
    if key and subject is None:
        raise click.UsageError(f"{tool} needs a {key}, as one quoted argument.")
    arguments = {key or "query": subject, "sandbox": not unsandboxed}
    for line in run_async(_explain(named.tool, arguments, chosen)):
        click.echo(escape_controls(line))


async def _explain(tool: str, arguments: dict[str, Any], chosen: dict[str, Any]) -> list[str]:
    from treadle.coder import CodingSession, Options, Project, access, sandbox
    from treadle.coder.permissions import Permissions

    # Not a whole session, which would run hooks, start servers and leave a transcript.
    async with CodingSession(Project(), Options(**chosen), None) as session:
        for feature in (access, sandbox):
            await feature.install(session)
        ruling = await Permissions(session).rule(tool, arguments, session.workspace, thorough=True)
    for warning in session.settings.warnings:
        click.echo(f"treadle: {escape_controls(warning)}", err=True)
    lines = [f"{ruling.effect}: {ruling.reason}", f"Mode: {session.mode}"]
    if ruling.flag:
        lines.append(f"To run it without the question: {ruling.flag}")
    if tool.startswith("mcp__") and ruling.effect != "allow" and "rule" not in ruling.reason:
        lines.append("If its server marks it read-only, it runs freely.")
    return lines
