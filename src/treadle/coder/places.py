"""Where things are: the project, and Treadle's own folders outside it."""

import functools
import hashlib
import itertools
import os
import re
import sys
from pathlib import Path

__all__ = ["cache_dir", "config_dir", "data_dir", "project_key", "project_root"]

_as_path = functools.lru_cache(maxsize=256)(Path)  # parsing one takes longer than resolving it


def config_dir() -> Path:
    """Where personal settings, trust and sign-ins are kept."""
    return _xdg("XDG_CONFIG_HOME", ".config")


def data_dir() -> Path:
    """Where sessions, undo history and worktrees are kept."""
    return _xdg("XDG_DATA_HOME", ".local/share")


def cache_dir() -> Path:
    """Where Treadle keeps what it can make again."""
    return _xdg("XDG_CACHE_HOME", ".cache")


def project_root(cwd: Path) -> Path:
    """The enclosing git work tree, else `cwd`.

    A repository of dotfiles does not make the whole home directory every folder's project.
    """
    home = Path.home().resolve()
    for folder in (cwd, *cwd.parents):
        if folder in (home, folder.parent):
            break
        if os.path.lexists(folder / ".git"):
            return folder
    return cwd


def real_path(path: str) -> Path:
    """As `os.path.realpath`, which takes a system call for each folder on the way.

    Each call of a tool asks this several times, nearly always of a path that has no link in it.
    Linux can confirm that in one step: it names an open file by its real path.
    """
    if sys.platform == "linux":
        try:
            handle = os.open(path, os.O_PATH)
            try:
                if os.readlink(f"/proc/self/fd/{handle}") == path:
                    return _as_path(path)
            finally:
                os.close(handle)
        except OSError:
            pass
    return _as_path(os.path.realpath(path))


def folders_down(root: Path, folder: Path) -> list[Path]:
    """Each folder from `root` down to `folder`; none if that is not below it."""
    depth = len(root.parts)
    if folder.parts[:depth] != root.parts:
        return []
    return list(itertools.accumulate(folder.parts[depth:], Path.joinpath, initial=root))


def project_key(root: Path) -> str:
    """A file name that stands for a project: readable, and unique to its path."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", root.name).strip(".-")[:40] or "root"
    return f"{name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


def output_dir(root: Path) -> Path:
    """Where a project's long command output is kept."""
    return data_dir() / "output" / project_key(root)


def _xdg(variable: str, default: str) -> Path:
    base = os.environ.get(variable, "")
    return _as_path(base if os.path.isabs(base) else os.path.expanduser(f"~/{default}"), "treadle")
