"""`treadle explain`."""

from typing import TYPE_CHECKING, Any

import click

from treadle.cli.flags import MODES
from treadle.llm.text import escape_controls

if TYPE_CHECKING:
    from treadle.coder.config import Rule
    from treadle.tools import Tool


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
    from treadle.coder.config import parse_rule

    named = parse_rule(tool, "deny", "TOOL")
    if named.pattern or "*" in tool:
        raise click.UsageError(f"{tool!r} is not the name of one of Treadle's tools.")
    for line in run_async(_explain(named, subject, unsandboxed, chosen)):
        click.echo(escape_controls(line))


async def _explain(
    named: "Rule", subject: str | None, unsandboxed: bool, chosen: dict[str, Any]
) -> list[str]:
    from treadle import coder
    from treadle.coder import (
        access,
        agents,
        files,
        lsp,
        permissions,
        sandbox,
        shell,
        skills,
        todo,
        web,
    )
    from treadle.coder.extensions import install_extensions

    # Not a whole session, which would run hooks, start servers and leave a transcript.
    async with coder.CodingSession(coder.Project(), coder.Options(**chosen), None) as session:
        features = (access, sandbox, files, shell, todo, agents, permissions, lsp, web, skills)
        await install_extensions(session, features)
        judge = session.get(permissions.Permissions)
        await judge.check_rules()
        tool = session.parts.find_tool(named.name) or session.parts.find_tool(named.tool)
        if tool is None and not named.built_in:
            raise click.UsageError(named.no_such_tool())
        arguments = _arguments(tool, subject) | {"sandbox": not unsandboxed}
        ruling = await judge.rule(tool or named.tool, arguments, session.workspace, thorough=True)
    for notice in session.take_notices():
        click.echo(f"treadle: {escape_controls(notice.text)}", err=True)
    lines = [f"{ruling.effect}: {ruling.reason}", f"Mode: {session.mode}"]
    if ruling.flag:
        lines.append(f"To run it without the question: {ruling.flag}")
    if named.tool.startswith("mcp__") and ruling.routine:
        lines.append("If its server marks it read-only, it runs freely.")
    return lines


def _arguments(tool: "Tool | None", subject: str | None) -> dict[str, Any]:
    """The arguments of a call that has this subject."""
    if tool is None or tool.subject is None:
        return {}
    key = (
        tool.subject if isinstance(tool.subject, str) else next(iter(tool.parameters["properties"]))
    )
    if subject is None:
        raise click.UsageError(f"{tool.name} needs a {key}, as one quoted argument.")
    return {key: subject}
