"""What is needed of a patch before it is applied: its grammar, its paths, and its shell form."""

import os
import re
from collections.abc import Callable

from treadle.llm import Json

BEGIN = "*** Begin Patch"
END = "*** End Patch"
HEADER = r"[ \t]*\*\*\* (Add File|Delete File|Update File|Move to): *(\S.*?)[ \t\r]*"
#: In Lark's notation, for the APIs that hold a model's output to a grammar.
GRAMMAR = r"""start: "*** Begin Patch" NL section+ "*** End Patch" NL?
section: added | deleted | updated
added: "*** Add File: " TEXT NL ("+" TEXT? NL)*
deleted: "*** Delete File: " TEXT NL
updated: "*** Update File: " TEXT NL ("*** Move to: " TEXT NL)? chunk_line* ("*** End of File" NL)?
chunk_line: ("@@" | " " | "-" | "+") TEXT? NL
TEXT: /[^\n]+/
NL: "\n"
"""
_IN_A_HEREDOC = (
    r"""(?s)\s*(?:cd\s+(?P<folder>[\w./@+-]+|'[^']*'|"[^"$`\\]*")\s*&&\s*)?"""
    r"""apply_?patch\s*<<\s*(?P<quote>['"]?)(?P<word>\w+)(?P=quote)[ \t]*\r?\n"""
    r"""(?P<patch>.*)\n(?P=word)\s*"""
)


def patch_paths(arguments: Json) -> list[str]:
    """Every path that an `apply_patch` call names, in order."""
    paths: list[str] = []

    def collect(path: str) -> str:
        paths.append(path)
        return path

    if isinstance(patch := arguments.get("patch"), str):
        with_paths(patch, collect)
    return list(dict.fromkeys(paths))


def with_paths(patch: str, change: Callable[[str], str]) -> str:
    """The patch, with `change` applied to each path in it."""
    lines = patch.split("\n")
    among_chunks = False
    for index, line in enumerate(lines):
        header = re.fullmatch(HEADER, line) if "***" in line else None
        if header and not (among_chunks and line[0] == " "):
            lines[index] = line[: header.start(2)] + change(header[2]) + line[header.end(2) :]
            among_chunks = header[1] in ("Update File", "Move to")
    return "\n".join(lines)


def patch_in_command(command: str, cwd: str = "") -> str | None:
    """The patch, if a command is nothing but `apply_patch` with it quoted or in a heredoc.

    Its paths are made relative to where the command would have started from `cwd`.
    """
    if quoted := re.fullmatch(rf"(?s)\s*apply_?patch\s+'({re.escape(BEGIN)}[^']*)'\s*", command):
        return with_paths(quoted[1], lambda path: os.path.join(cwd, path))
    if "patch" not in command or not (match := re.fullmatch(_IN_A_HEREDOC, command)):
        return None
    if match["word"] in match["patch"].split("\n"):  # the heredoc ends there, and more follows
        return None
    folder = os.path.join(cwd, (match["folder"] or "").strip("'\""))
    return with_paths(match["patch"], lambda path: os.path.join(folder, path))
