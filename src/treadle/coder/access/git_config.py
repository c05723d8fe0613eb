"""Reading git's configuration files, with git itself as the parser."""

import contextlib
import functools
import os
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from treadle.programs import find_program

#: A key, in lower case but for its subsection, and its value. A bare key has none.
Entry = tuple[str, str | None]
Entries = list[Entry]

MAX_FILES = 64
MAX_BYTES = 4 << 20
_SECONDS = 30


def run(root: str, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """The output of `git config`, outside any repository. None if it fails."""
    program = find_program("git", [root])
    return _run(program, *arguments, stdin=stdin) if program else None


def _run(program: str, *arguments: str, stdin: bytes) -> bytes | None:
    environment = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        return subprocess.run(
            [program, "config", *arguments],
            input=stdin,
            capture_output=True,
            cwd="/",
            env=environment,
            timeout=_SECONDS,
            check=True,
        ).stdout
    return None


def entries(content: bytes, root: str) -> Entries | None:
    """What one file says, without its includes. None if git cannot read it, or it is huge."""
    if not content:
        return []
    if len(content) > MAX_BYTES:  # `in_force` would pass over it
        return None
    try:
        return _parse_for(content, root)
    except ValueError:
        return None


def personal_files() -> list[str]:
    """The system's files and the user's, existing or not, the weakest first."""
    home = os.path.expanduser("~")
    config_home = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    system = os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"
    files = [] if os.environ.get("GIT_CONFIG_NOSYSTEM") else [system]
    if named := os.environ.get("GIT_CONFIG_GLOBAL"):
        return [*files, named]
    return [*files, f"{config_home}/git/config", f"{home}/.gitconfig"]


def in_force(root: Path | str, own: Path | str, common: Path | str) -> list[tuple[str, Entry]]:
    """Every entry that may apply in a repository, with its file. All includes are followed."""
    files = [*personal_files(), f"{common}/config", f"{own}/config.worktree"]
    return list(_read(files, str(root), set()))


def local(root: str, own: str, common: str) -> Entries:
    """The entries of the repository's own files, with all that those include."""
    files = [f"{common}/config", f"{own}/config.worktree"]
    return [entry for _, entry in _read(files, root, set())]


def included_file(file: str, entry: Entry) -> str | None:
    """The file that this entry of `file` includes, if it is an include."""
    key, value = entry
    if value and key.startswith(("include.", "includeif.")) and key.endswith(".path"):
        return os.path.join(os.path.dirname(file), os.path.expanduser(value))
    return None


def as_variables(
    settings: Iterable[Sequence[str]], environment: Mapping[str, str]
) -> dict[str, str]:
    """Variables that add these keys and values to those that `environment` gives to git."""
    count = environment.get("GIT_CONFIG_COUNT", "")
    variables = {}
    for index, (key, value) in enumerate(settings, int(count) if count.isdigit() else 0):
        variables[f"GIT_CONFIG_KEY_{index}"] = key
        variables[f"GIT_CONFIG_VALUE_{index}"] = value
        variables["GIT_CONFIG_COUNT"] = str(index + 1)
    return variables


def read_file(path: Path | str) -> bytes | None:
    """One of git's small files. A command can put a pipe there, so this never waits."""
    with contextlib.suppress(OSError, ValueError):
        handle = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(handle)
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
                return os.read(handle, status.st_size + 1)
        finally:
            os.close(handle)
    return None


def _read(files: list[str], root: str, seen: set[tuple[int, int]]) -> Iterator[tuple[str, Entry]]:
    for file in files:
        try:
            status = os.stat(file)
        except OSError:
            continue
        known = (status.st_dev, status.st_ino) in seen or len(seen) >= MAX_FILES
        if known or (content := read_file(file)) is None:
            continue
        seen.add((status.st_dev, status.st_ino))
        for entry in entries(content, root) or ():
            yield file, entry
            if included := included_file(file, entry):
                yield from _read([included], root, seen)


@functools.lru_cache(maxsize=2048)
def _parse_for(content: bytes, root: str) -> Entries:
    """A failure raises, so that it is not cached."""
    if (program := find_program("git", [root])) is None:
        raise ValueError
    return _parse(content, program)


@functools.lru_cache(maxsize=2048)
def _parse(content: bytes, program: str) -> Entries:
    """Projects and their worktrees have the user's own files in common."""
    listing = _run(program, "--file", "-", "--no-includes", "--list", "-z", stdin=content)
    if listing is None:
        raise ValueError
    rows = (os.fsdecode(row).partition("\n") for row in listing.split(b"\0") if row)
    return [(key, value if separator else None) for key, separator, value in rows]
