"""Path arguments: how odd names are spelled, and what to say when a path will not do."""

import functools
import itertools
import os
import re
import stat
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.patch_format import patch_paths, with_paths
from treadle.coder.project import Workspace
from treadle.llm import ToolUse
from treadle.llm.text import escape_controls
from treadle.runner import Guardrail
from treadle.tools import RunContext, ToolDeniedError, ToolError

MAX_PATH_CHARACTERS = 4096
MAX_DEPTH = 256
_ESCAPE = r"\\(?:udc[89a-f][0-9a-f]|u20[26][0-9a-f]|x(?!00)[0-9a-f]{2}|[nr])"
_KINDS = {stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_MAX_NEIGHBOURS = 5000


def spell(name: str) -> str:
    """A file name on one line, with escapes for control characters and undecodable bytes."""
    return name if name.isprintable() else escape_controls(name).replace("\n", "\\n")


def show(path: Path, workspace: Workspace) -> str:
    """A path as the model should read it, and can type it again."""
    return spell(workspace.show(path))


def counted(number: int, noun: str) -> str:
    """Such as "1 line" or "1,200 lines"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


class SpelledPaths(Guardrail):
    """Turns a path as the model can type it into the real name, before permissions are judged."""

    async def rewrite(self, call: ToolUse, ctx: RunContext[Workspace]) -> ToolUse:
        """Mend the argument that the tool declares as its path, or the paths in a patch."""
        tool = ctx.tool
        if tool is None or not tool.paths(call.input):
            return call
        real = functools.partial(_real_name, workspace=ctx.deps)
        if tool.subject is patch_paths:
            return replace(
                call, input=call.input | {"patch": with_paths(call.input["patch"], real)}
            )
        if isinstance(tool.subject, str) and isinstance(path := call.input.get(tool.subject), str):
            return replace(call, input=call.input | {tool.subject: real(path)})
        return call


def _real_name(path: str, workspace: Workspace) -> str:
    """`path`, unless it names nothing, and one file has that name with escapes or look-alikes."""
    if os.path.lexists(resolve(path, workspace)):
        return path
    unescaped = re.sub(_ESCAPE, lambda match: match[0].encode().decode("unicode_escape"), path)
    if os.path.lexists(workspace.cwd / unescaped):
        return unescaped
    parts = path.split("/")
    for index, name in enumerate(parts):
        folder = resolve("".join(part + "/" for part in parts[:index]), workspace)
        if (index, name) == (0, "~") or os.path.lexists(folder / name):
            continue
        if len(twins := _look_alikes(folder, name)) != 1:
            break
        parts[index] = twins[0]
    return "/".join(parts)


def _look_alikes(folder: Path, name: str) -> list[str]:
    """The entries whose names differ only in how an accent, space, quote or dash is encoded."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in itertools.islice(entries, 10 * _MAX_NEIGHBOURS)]
    except OSError:
        return []
    if not (names := [each for each in names if not (each.isascii() and name.isascii())]):
        return []
    import unicodedata

    from treadle.coder.files.tolerant import fold

    plain = fold(unicodedata.normalize("NFC", name))
    return [each for each in names if fold(unicodedata.normalize("NFC", each)) == plain]


def resolve(path: str, workspace: Workspace) -> Path:
    """The real place that a path argument names. Raises `ToolError` if it can name none."""
    if len(path) > MAX_PATH_CHARACTERS or path.count("/") > MAX_DEPTH:
        limits = f"{MAX_PATH_CHARACTERS:,} characters and {MAX_DEPTH} folders"
        raise ToolError(f"The path {spell(path[:60])}... is too long: the limits are {limits}.")
    try:
        return workspace.resolve(path)
    except ValueError as error:
        raise ToolError(f"{spell(path)} cannot be a file's name: {error}.") from error


def require_readable(path: Path, workspace: Workspace, access: Access) -> None:
    """Raise `ToolDeniedError` for credentials, and for what a rule hides."""
    if not access.readable(path, workspace):
        name = show(path, workspace)
        raise ToolDeniedError(f"{name} holds credentials, or a rule says it may not be read.")


def status(path: Path, workspace: Workspace) -> os.stat_result:
    """`os.stat`, with a `ToolError` for any failure."""
    try:
        return os.stat(path)
    except FileNotFoundError:
        raise missing(path, workspace) from None
    except OSError as error:
        raise ToolError(f"Cannot open {show(path, workspace)}: {error.strerror}.") from error


def require_regular(info: os.stat_result, name: str) -> None:
    """Raise `ToolError` for a folder, a pipe, a socket or a device."""
    if stat.S_ISDIR(info.st_mode):
        raise ToolError(f"{name} is a directory. read lists it.")
    if not stat.S_ISREG(info.st_mode):
        kind = _KINDS.get(stat.S_IFMT(info.st_mode), "a device")
        raise ToolError(f"{name} is {kind}, not a regular file. Use bash if you need it.")


def missing(path: Path, workspace: Workspace) -> ToolError:
    """The error for a path that does not exist, with any that may have been meant."""
    near = [show(other, workspace) for other in _near_paths(path, workspace)]
    advice = f"Did you mean {' or '.join(near)}?" if near else "Find it with glob."
    return ToolError(f"{show(path, workspace)} does not exist. {advice}")


def _near_paths(path: Path, workspace: Workspace) -> list[Path]:
    """Paths that exist and differ in one part, or that were meant from the project's root."""
    import difflib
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
