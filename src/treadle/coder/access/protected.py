"""Files that decide what runs outside the sandbox, so that no tool may change them."""

import os
import re
from pathlib import Path

from treadle.coder.places import config_dir

IN_A_PROJECT = (
    ".treadle/settings.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".mcp.json",
)
_IN_A_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")


def has_protected_name(relative: str) -> bool:
    """Whether a path is protected in whichever folder it is, since a session may start there."""
    padded = f"/{relative.lower()}/"
    return any(f"/{name}/" in padded for name in (".git", *IN_A_PROJECT))


def project_paths(root: Path, cwd: Path) -> list[Path]:
    settings = [folder / name for folder in (root, cwd) for name in IN_A_PROJECT]
    return list(dict.fromkeys([*settings, *_git_paths(root)]))


def personal_paths() -> list[Path]:
    home = Path.home()
    config = config_dir()
    names = (".claude/settings.json", ".claude/hooks", ".claude.json", ".gitconfig")
    return [config, config.parent / "git/config", *(home / name for name in names)]


def _git_paths(root: Path) -> list[Path]:
    own = common = root / ".git"
    paths = []
    if pointer := _text(own).partition("gitdir:")[2].strip():  # a linked worktree or a submodule
        paths.append(own)
        own = common = Path(os.path.realpath(root / pointer))
        if shared := _text(own / "commondir").strip():
            common = Path(os.path.realpath(own / shared))
            paths += [own / "commondir", own / "gitdir", own / "config.worktree"]
    for folder in (common, *_submodules(common)):
        paths += [folder / name for name in _IN_A_GIT_FOLDER]
    if hooks := re.search(r'(?im)^\s*hookspath\s*=\s*"?([^"#;\n]+)', _text(common / "config")):
        folder = Path(os.path.realpath(root / os.path.expanduser(hooks[1].strip())))
        if root in folder.parents:
            paths.append(folder)
    return paths


def _submodules(git_folder: Path) -> list[Path]:
    found = []
    for folder, subfolders, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:
            found.append(Path(folder))
            subfolders[:] = ["modules"] if "modules" in subfolders else []
    return found


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()) if path.is_file() else ""
    except OSError:
        return ""
