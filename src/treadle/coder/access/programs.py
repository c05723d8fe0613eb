"""Finding a program that no command can have planted."""

import os
from collections.abc import Iterable


def inside(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of the folders, or lies below one."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def find_program(name: str, writable: list[str]) -> str | None:
    """Like `which`, but never from a folder where a command may have put its own."""
    untrusted = [folder for folder in writable if not inside("/usr/bin", [folder])]
    folders = (
        folder
        for folder in (*os.get_exec_path(), *os.defpath.split(os.pathsep))
        if os.path.isabs(folder) and not inside(os.path.realpath(folder), untrusted)
        if not _belongs_to_a_project(folder)
    )
    return program_in(name, folders)


def program_in(name: str, folders: Iterable[str]) -> str | None:
    """The first executable file of this name in the folders.

    `shutil.which` would do, but brings three compression libraries into every start.
    """
    places = (os.path.join(folder, name) for folder in folders)
    return next((p for p in places if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def _belongs_to_a_project(folder: str) -> bool:
    """Such a folder is on PATH for some project, though perhaps not the one at hand."""
    return "/node_modules/" in folder or os.path.exists(f"{folder}/../pyvenv.cfg")
