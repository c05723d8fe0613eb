"""Files that decide what runs outside the sandbox, so that no tool may change them."""

import contextlib
import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from treadle.coder.access import git_config
from treadle.coder.config.claude.places import claude_dir, claude_state_path, managed_dir
from treadle.coder.places import config_dir

IN_A_PROJECT = (
    ".treadle/settings.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".mcp.json",
)
_IN_CLAUDES_FOLDER = ("settings.json", "hooks", "plugins", "skills", "agents", "commands")
IN_A_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")
#: The entries by which git tells a repository.
OF_A_GIT_FOLDER = ("HEAD", "objects", "refs", "commondir")
#: The hooks that everyday commands run.
HOOKS = (
    "commit-msg",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-rewrite",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "prepare-commit-msg",
    "reference-transaction",
)


def has_protected_name(relative: str) -> bool:
    """Whether a path is protected in whichever folder it is, since a session may start there."""
    padded = f"/{relative.lower()}/"
    return any(f"/{name}/" in padded for name in (".git", *IN_A_PROJECT))


def steers_a_bare_repository(path: Path, top: Path) -> bool:
    """Whether writing it would make a repository at or below `top`, or change what one runs."""
    if path.name == "HEAD" and not os.path.lexists(path):  # one patch can bring the rest with it
        return True
    for entry in (path, *path.parents)[: len(path.parts) - len(top.parts)]:
        if entry.name not in (*IN_A_GIT_FOLDER, *OF_A_GIT_FOLDER):
            continue
        present = [name for name in OF_A_GIT_FOLDER if os.path.lexists(entry.parent / name)]
        if is_git_folder(present):
            if entry.name in IN_A_GIT_FOLDER:
                return True
        elif "HEAD" in present and entry.name in OF_A_GIT_FOLDER and entry.name not in present:
            return True
    return False


def project_paths(root: Path, cwd: Path) -> list[Path]:
    """A project's protected paths, existing or not."""
    return list(dict.fromkeys([*agent_settings(root, cwd), *git_files(root), *_named_paths(root)]))


def personal_paths() -> list[Path]:
    """The user's own protected paths."""
    home = Path.home()
    config = config_dir()
    names = (".claude/settings.json", ".claude/hooks", ".claude.json", ".gitconfig")
    usual = [config, config.parent / "git/config", *(home / name for name in names)]
    usual += [claude_dir() / name for name in _IN_CLAUDES_FOLDER]
    usual += [claude_state_path(), managed_dir()]
    return list(dict.fromkeys([*usual, *map(Path, git_config.personal_files())]))


def agent_settings(root: Path, cwd: Path) -> list[Path]:
    """The files that give agents their hooks, servers and rules."""
    return list(dict.fromkeys(folder / name for folder in (root, cwd) for name in IN_A_PROJECT))


def git_folders(root: Path) -> tuple[Path, Path]:
    """A work tree's own git folder, and the one that it shares with any linked worktrees."""
    usual = root / ".git"
    pointer = _text(usual).partition("gitdir:")[2].strip()
    if not pointer or "\0" in pointer:
        return usual, usual
    own = Path(os.path.realpath(root / pointer))
    shared = _text(own / "commondir").strip().replace("\0", "")
    return own, Path(os.path.realpath(own / shared))


def git_files(root: Path) -> list[Path]:
    """The hooks and settings in a repository's git folders, its submodules' included."""
    own, common = git_folders(root)
    paths = [] if own == root / ".git" else [root / ".git"]
    if own != common:
        paths += [own / "commondir", own / "gitdir", own / "config.worktree"]
    for folder in (common, *_all_submodule_folders(own, common)):
        paths += [folder / name for name in IN_A_GIT_FOLDER]
    return paths


def submodule_folders(git_folder: Path) -> list[Path]:
    """The git folders that it keeps for submodules, at any depth."""
    found = []
    for folder, subfolders, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:
            found.append(Path(folder))
            subfolders[:] = ["modules"] if "modules" in subfolders else []
    return found


def is_git_folder(names: Container[str]) -> bool:
    """Whether git may take a folder with these entries for a repository, when it is run there."""
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def _all_submodule_folders(own: Path, common: Path) -> list[Path]:
    return [found for folder in dict.fromkeys((common, own)) for found in submodule_folders(folder)]


def _named_paths(root: Path) -> Iterator[Path]:
    """What git's settings bring in from elsewhere: included files, and hooks."""
    own, common = git_folders(root)
    yield from _named_by(root, root, own, common)
    for folder in _all_submodule_folders(own, common):
        if tree := re.search(r"(?m)^\s*worktree = (.*)", _text(folder / "config")):
            yield from _named_by(root, Path(os.path.normpath(folder / tree[1])), folder, folder)


def _named_by(root: Path, tree: Path, own: Path, common: Path) -> Iterator[Path]:
    named = []
    hook_folders = [common / "hooks"]
    for file, entry in git_config.in_force(root, own, common):
        if included := git_config.included_file(file, entry):
            named.append(Path(included))
        elif entry[0] == "core.hookspath" and entry[1]:
            hook_folders.append(tree / os.path.expanduser(entry[1]))
    named += [
        folder for folder in hook_folders if folder != common / "hooks" or folder.is_symlink()
    ]
    for folder in hook_folders:
        with contextlib.suppress(OSError), os.scandir(folder) as hooks:
            named += [Path(hook.path) for hook in hooks if hook.is_symlink()]
    for path in named:
        for spelling in map(Path, (os.path.normpath(path), os.path.realpath(path))):
            if not tree.is_relative_to(spelling):
                yield spelling
            elif path in hook_folders:  # the whole project cannot be read-only
                yield from (spelling / name for name in HOOKS)


def _text(path: Path) -> str:
    return os.fsdecode(git_config.read_file(path) or b"")
