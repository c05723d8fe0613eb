"""Path arguments: how odd names are spelled, and what to say when a path will not do."""

import os
import re
import stat
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.llm.messages import ToolUse
from treadle.llm.text import escape_controls
from treadle.runner import Guardrail
from treadle.tools import RunContext, ToolError

_TAKE_PATHS = ("read", "write", "edit", "grep", "glob", "lsp")
_ESCAPE = r"\\(?:udc[89a-f][0-9a-f]|u20[26][0-9a-f]|x(?!00)[0-9a-f]{2}|[nr])"
_KINDS = {stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_MAX_NEIGHBOURS = 5000


def spell(name: str) -> str:
    """A file name on one line, with escapes for control characters and undecodable bytes."""
    return name if name.isprintable() else escape_controls(name).replace("\n", "\\n")


def show(path: Path, workspace: Workspace) -> str:
    return spell(workspace.show(path))


class SpelledPaths(Guardrail):
    """Turns what `spell` wrote back into the real name, before any permission is judged."""

    async def rewrite(self, call: ToolUse, ctx: RunContext) -> ToolUse:
        path = call.input.get("path")
        if call.name not in _TAKE_PATHS or not isinstance(path, str) or "\\" not in path:
            return call
        real = re.sub(_ESCAPE, lambda match: match[0].encode().decode("unicode_escape"), path)
        cwd = ctx.deps.cwd
        if os.path.lexists(cwd / path) or not os.path.lexists(cwd / real):
            return call
        return replace(call, input=call.input | {"path": real})


def resolve(path: str, workspace: Workspace) -> Path:
    try:
        return workspace.resolve(path)
    except ValueError as error:
        raise ToolError(f"{spell(path)} cannot be a file's name: {error}.") from error


def require_readable(path: Path, workspace: Workspace, access: Access) -> None:
    if not access.readable(path, workspace):
        name = show(path, workspace)
        raise ToolError(f"Denied: {name} holds credentials, or a rule says it may not be read.")


def status(path: Path, workspace: Workspace) -> os.stat_result:
    try:
        return os.stat(path)
    except FileNotFoundError:
        raise missing(path, workspace) from None
    except OSError as error:
        raise ToolError(f"Cannot open {show(path, workspace)}: {error.strerror}.") from error


def require_regular(info: os.stat_result, name: str) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise ToolError(f"{name} is a directory. List its files with glob.")
    if not stat.S_ISREG(info.st_mode):
        kind = _KINDS.get(stat.S_IFMT(info.st_mode), "a device")
        raise ToolError(f"{name} is {kind}, not a regular file. Use bash if you need it.")


def missing(path: Path, workspace: Workspace) -> ToolError:
    near = [show(other, workspace) for other in _near_paths(path, workspace)]
    advice = f"Did you mean {' or '.join(near)}?" if near else "Find it with glob."
    return ToolError(f"{show(path, workspace)} does not exist. {advice}")


def _near_paths(path: Path, workspace: Workspace) -> list[Path]:
    """Paths that exist and differ in one part, or that were meant from the project's root."""
    import difflib
    import itertools
    import unicodedata

    def fold(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    if not path.is_relative_to(workspace.root):
        return []  # leave to read one outside path is no leave to list its neighbours
    folder = next(parent for parent in path.parents if os.path.isdir(parent))
    wrong, *rest = path.relative_to(folder).parts
    try:
        with os.scandir(folder) as entries:
            names = {fold(e.name): e.name for e in itertools.islice(entries, _MAX_NEIGHBOURS)}
    except OSError:
        return []
    close = difflib.get_close_matches(fold(wrong), names, n=3, cutoff=0.7)
    guesses = [folder.joinpath(names[name], *rest) for name in close]
    if path.is_relative_to(workspace.cwd):
        guesses.insert(0, workspace.root / path.relative_to(workspace.cwd))
    return [guess for guess in guesses if os.path.exists(guess)]
