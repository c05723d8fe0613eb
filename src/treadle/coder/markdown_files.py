"""Finding the Markdown files of skills, commands, agents and rules below a folder.

Each finder also takes a single file, as a plugin's manifest may name one. What it passes over
goes into `problems`, as sentences for a person.
"""

import os
from collections.abc import Iterator
from pathlib import Path

MAX_DEPTH = 6
MAX_FOLDERS = 2000  # below each top folder
_ABOUT = ("readme", "index", "skill")


def skill_files(top: Path, problems: list[str]) -> Iterator[tuple[str, Path]]:
    """Each `SKILL.md`, with the name of its folder."""
    if top.is_file():
        yield top.parent.name, top
    for folder, subfolders, files in _walk(top, problems):
        main = next((name for name in files if name.lower() == "skill.md"), None)
        if main:
            yield folder.name, folder / main
        if main and (folder != top or top.name != "skills"):
            subfolders.clear()
        elif (folder / ".claude-plugin/plugin.json").exists() and folder != top:
            subfolders.clear()  # a plugin, whose skills get its prefix
        elif folder == top:
            problems.extend(filter(None, (_why_loose(top / name) for name in files)))
        elif folder.parent == top and not subfolders:
            problems.append(f"Skipped {folder}: it has no SKILL.md.")


def markdown_files(
    top: Path, problems: list[str], suffixes: tuple[str, ...] = (".md",)
) -> Iterator[tuple[str, Path]]:
    """Each file with its name below `top`: `git/fix.md` is `git:fix`."""
    if top.is_file():
        yield top.stem, top
    for folder, _, files in _walk(top, problems):
        for name in files:
            if name.lower().endswith(suffixes):
                yield ":".join((*folder.relative_to(top).parts, Path(name).stem)), folder / name


def _why_loose(path: Path) -> str | None:
    """What is wrong with a file beside the skills' folders, if it was meant for a skill."""
    if not os.path.exists(path):
        return f"Skipped {path}: it is a broken link."
    if path.suffix == ".md" and not path.stem.isupper() and path.stem.lower() not in _ABOUT:
        return f"Skipped {path}: a skill is a folder, so move it to {path.stem}/SKILL.md."
    return None


def _walk(top: Path, problems: list[str]) -> Iterator[tuple[Path, list[str], list[str]]]:
    def report(error: OSError) -> None:
        if isinstance(error, PermissionError):
            problems.append(f"Skipped {error.filename}: {error.strerror}.")

    visited = set()
    for name, subfolders, files in os.walk(top, onerror=report, followlinks=True):
        folder = Path(name)
        status = folder.stat()
        if (identity := (status.st_dev, status.st_ino)) in visited:  # a link led back to it
            subfolders.clear()
            continue
        visited.add(identity)
        if len(visited) > MAX_FOLDERS:
            problems.append(f"Skipped the rest of {top}: it has over {MAX_FOLDERS} folders.")
            return
        subfolders[:] = sorted(each for each in subfolders if each[0] != ".")
        yield folder, subfolders, sorted(file for file in files if file[0] != ".")
        if subfolders and len(folder.parts) - len(top.parts) >= MAX_DEPTH:
            problems.append(f"Skipped what is below {folder}: it is over {MAX_DEPTH} deep.")
            subfolders.clear()
