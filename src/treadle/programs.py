"""Finding a program that no command can have planted, and running git so that it starts none."""

import os
from collections.abc import Iterable

__all__ = ["INERT_GIT", "find_program", "git_output", "inside", "program_in"]

#: Settings for git. Even reading or refreshing the index can start a monitor, a hook or a fetch.
INERT_GIT = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "protocol.allow": "never"}


def inside(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of the folders, or lies below one."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def find_program(name: str, writable: list[str]) -> str | None:
    """Like `which`, but never from a folder where a command may have put its own."""
    untrusted = [folder for folder in writable if not inside("/usr/bin", [folder])]
    for folder in (*os.get_exec_path(), *os.defpath.split(os.pathsep)):
        found = program_in(name, [folder]) if os.path.isabs(folder) else None
        if found and not (
            inside(os.path.realpath(folder), untrusted) or _belongs_to_a_project(folder)
        ):
            return found
    return None


def program_in(name: str, folders: Iterable[str]) -> str | None:
    """The first executable file of this name in the folders.

    `shutil.which` would do, but brings three compression libraries into every start.
    """
    places = (os.path.join(folder, name) for folder in folders)
    return next((p for p in places if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def git_output(
    folder: str | bytes | os.PathLike[str], *arguments: str | bytes, timeout: float | None = 20
) -> bytes | None:
    """Run a git that is not from `folder` there, with no hook, file monitor or remote helper.

    Gives None if git cannot run or takes too long, and nothing if it fails. Filters stay on, so
    in a repository that others have written, keep to commands that do not read files' content.
    """
    import subprocess

    place = os.path.realpath(os.fsdecode(folder))
    if (git := find_program("git", [place])) is None:
        return None
    settings = [word for key, value in INERT_GIT.items() for word in ("-c", f"{key}={value}")]
    # Variables such as GIT_DIR, which a hook is given, would lead it to another repository.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG")
    }
    try:
        run = subprocess.run(
            [git, "-C", place, "--no-optional-locks", *settings, *arguments],
            cwd="/",  # so that a relative entry in PATH finds no program in the project
            env=environment | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return run.stdout if run.returncode == 0 else b""


def _belongs_to_a_project(folder: str) -> bool:
    """Such a folder is on PATH for some project, though perhaps not the one at hand."""
    return "/node_modules/" in folder or os.path.exists(f"{folder}/../pyvenv.cfg")
