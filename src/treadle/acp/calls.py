"""How a tool call looks in an editor: its title, kind, places, output and diff."""

import re
from typing import Any

from acp import schema

from treadle.coder import Workspace
from treadle.llm import Json
from treadle.llm.text import escape_controls, strip_controls
from treadle.session.words import one_line
from treadle.tools import CallView


def describe_call(
    name: str, view: CallView, arguments: Json, workspace: Workspace, agent: str | None
) -> Json:
    """The fields that a call has from its start."""
    title = one_line(f"{name} {view.subject}")
    if view.kind == "execute":
        title = escape_controls(view.subject)  # whole, since a person approves what the title shows
    fields: Json = {
        "title": f"[{agent}] {title}" if agent else title,
        "kind": "think" if view.kind == "delegate" else view.kind,  # the rest are the protocol's
        "raw_input": arguments,
    }
    if path := file_of(view, workspace, agent):
        line = arguments.get("offset")
        known_line = line if isinstance(line, int) and 0 < line < 2**32 else None
        fields["locations"] = [schema.ToolCallLocation(path=path, line=known_line)]
    return fields


def file_of(view: CallView, workspace: Workspace, agent: str | None) -> str | None:
    """The one file that a call reads or changes.

    None for a child's call: it may work in a worktree, where the path means another file.
    """
    if agent or view.kind == "search" or len(view.paths) != 1 or "\0" in view.paths[0]:
        return None
    return str(workspace.resolve(view.paths[0]))


def markdown(text: str) -> schema.ContentToolCallContent:
    """Markdown as the content of a tool call."""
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
