"""How a tool call looks in an editor: its title, kind, places, output and diff."""

import re
from typing import Any

from acp import schema

from treadle.coder.project import Workspace
from treadle.llm import Json
from treadle.llm.text import escape_controls, strip_controls
from treadle.session.words import one_line

_KINDS = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "bash": "execute",
    "grep": "search",
    "glob": "search",
    "lsp": "search",
    "web_search": "search",
    "web_fetch": "fetch",
    "todo": "think",
    "task": "think",
    "exit_plan_mode": "switch_mode",
}
_SUBJECTS = ("pattern", "path", "url", "query", "name", "prompt", "id")


def describe_call(name: str, arguments: Json, workspace: Workspace, agent: str | None) -> Json:
    """The fields that a call has from its start."""
    subject = next((arguments[key] for key in _SUBJECTS if key in arguments), "")
    title = one_line(f"{name} {subject}")
    if name == "bash" and isinstance(command := arguments.get("command"), str):
        title = escape_controls(command)  # whole, since a person approves what the title shows
    fields: Json = {
        "title": f"[{agent}] {title}" if agent else title,
        "kind": _KINDS.get(name, "other"),
        "raw_input": arguments,
    }
    if path := file_of(name, arguments, workspace, agent):
        line = arguments.get("offset")
        known_line = line if isinstance(line, int) and 0 < line < 2**32 else None
        fields["locations"] = [schema.ToolCallLocation(path=path, line=known_line)]
    return fields


def file_of(name: str, arguments: Json, workspace: Workspace, agent: str | None) -> str | None:
    """None for a child's call too: it may work in a worktree, where the path means another file."""
    path = arguments.get("path")
    if agent or name not in ("read", "write", "edit") or not isinstance(path, str) or "\0" in path:
        return None
    return str(workspace.resolve(path))


def markdown(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


def fenced(text: str, language: str = "") -> str:
    """Markdown that shows `text` as it is, whatever backticks it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{strip_controls(text).rstrip()}\n{fence}"


def diff_content(diff: str, path: str | None) -> list[Any]:
    """A unified diff as the protocol has it: the old and new text of each hunk."""
    header, *hunks = re.split(r"(?m)^@@ .*\n", diff)
    if path is None or not hunks:
        return [markdown(fenced(diff, "diff"))]
    created = header.startswith("--- /dev/null")
    content: list[Any] = [
        schema.FileEditToolCallContent(
            path=path, old_text=None if created else _side(hunk, "-"), new_text=_side(hunk, "+")
        )
        for hunk in hunks
    ]
    if cut := re.search(r"(?m)^\\ (.* are cut)$", hunks[-1]):
        content.append(markdown(f"{cut[1]}."))
    return content


def _side(hunk: str, sign: str) -> str:
    lines = hunk.replace("\n\\ No newline at end of file\n", "\0\n").split("\n")
    kept = [line[1:] for line in lines if line[:1] in (" ", sign)]
    return "".join(line[:-1] if line.endswith("\0") else f"{line}\n" for line in kept)
