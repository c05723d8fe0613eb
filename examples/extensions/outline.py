"""A tool that takes a path, with a setting, a slash command and its own row in the UI.

Try it with `treadle --extension examples/extensions/outline.py`. Since the tool declares that it
reads a path, `--deny 'read(secrets/**)'` binds it with no code here.

Settings: {"extensions": {"outline": {"private": true}}}
"""

import ast
from dataclasses import dataclass
from pathlib import Path

from treadle import RunContext, ToolError, ToolOutput, tool
from treadle.coder import Answer, CodingSession, Command, Workspace


@dataclass
class Settings:
    private: bool = False  # also list the names that start with _


def definitions(file: Path, settings: Settings) -> list[str]:
    """A line for each class and function in a Python file."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise ToolError(f"Cannot outline {file.name}: {error}") from error
    kinds = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    nodes = sorted((n for n in ast.walk(tree) if isinstance(n, kinds)), key=lambda n: n.lineno)
    shown = [node for node in nodes if settings.private or not node.name.startswith("_")]
    return [f"{node.lineno}: {' ' * node.col_offset}{node.name}" for node in shown]


async def install(session: CodingSession) -> None:
    settings = session.extension_settings("outline", Settings)

    @tool(kind="read", subject="path", title="Outline")
    def outline(ctx: RunContext[Workspace], path: str) -> ToolOutput:
        """List the classes and functions of a Python file, with their line numbers."""
        lines = definitions(ctx.deps.resolve(path), settings)
        return ToolOutput("\n".join(lines) or "It defines nothing.", summary=f"{len(lines)} names")

    async def command(arguments: str) -> Answer:
        lines = definitions(session.workspace.resolve(arguments), settings)
        return Answer(text="\n".join(lines))

    session.add_tool(outline)
    session.add_command(Command("outline", "List what a Python file defines", command, "PATH"))
