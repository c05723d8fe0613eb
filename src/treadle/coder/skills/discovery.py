"""Finding skills and commands on disk."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.frontmatter import Document, DocumentError, read_document
from treadle.coder.places import config_dir, folders_down
from treadle.coder.project import Workspace

MAX_DEPTH = 4
MAX_FOLDERS = 2000  # below each skills or commands folder
MAX_DESCRIPTION = 1024
_ABOUT = ("readme", "index", "skill")


class Skill(Struct, frozen=True, kw_only=True):
    """A skill, or a command, which is a skill of one file."""

    name: str
    description: str
    path: Path
    personal: bool
    bundled: bool  # it has a folder of its own
    hint: str
    for_model: bool
    for_person: bool


class Found(Struct):
    skills: dict[str, Skill] = {}
    problems: list[str] = []


def discover(workspace: Workspace, check_link: Callable[[Path], str | None]) -> Found:
    """Later finds replace earlier: skills over commands, then the project's over personal ones."""
    home = Path.home()
    personal = [home / ".agents", home / ".claude", config_dir()]
    shared = [
        folder / name
        for folder in folders_down(workspace.root, workspace.cwd)
        for name in (".agents", ".claude", ".treadle")
        if folder / name not in personal
    ]
    found = Found()
    for finder, subfolder in ((_command_files, "commands"), (_skill_files, "skills")):
        for base in (*personal, *shared):
            for name, path in finder(base / subfolder, found.problems):
                try:
                    if base in shared and (reason := check_link(Path(os.path.realpath(path)))):
                        raise DocumentError(reason)
                    document = read_document(path)
                    skill = _skill(name, path, document, base in personal, subfolder == "skills")
                except DocumentError as error:
                    found.problems.append(f"Skipped {path}: {error}.")
                else:
                    found.skills[skill.name] = skill
    return found


def _skill(name: str, path: Path, document: Document, personal: bool, bundled: bool) -> Skill:
    description = document.text("description")
    if not document.body and not description:
        raise DocumentError("it is empty")
    first_line = document.body.partition("\n")[0].strip("# ")
    model_may = not document.flag("disable-model-invocation", False)
    written_name = (bundled and document.word("name")) or name
    return Skill(
        name=re.sub(r"[\s/]+", "-", written_name),
        description=(description or first_line)[:MAX_DESCRIPTION],
        path=path,
        personal=personal,
        bundled=bundled,
        hint=document.text("argument-hint"),
        # A command with no description was written for a person to type.
        for_model=model_may and bool(description or bundled),
        for_person=document.flag("user-invocable", True),
    )


def _skill_files(top: Path, problems: list[str]) -> Iterator[tuple[str, Path]]:
    for folder, subfolders, files in _walk(top, problems):
        main = next((name for name in files if name.lower() == "skill.md"), None)
        if main:
            yield folder.name, folder / main
        if folder == top:
            problems.extend(filter(None, (_why_loose(top / name) for name in files)))
        elif main:
            subfolders.clear()
        elif folder.parent == top and not subfolders:
            problems.append(f"Skipped {folder}: it has no SKILL.md.")


def _why_loose(path: Path) -> str | None:
    """What is wrong with a file beside the skills' folders, if it was meant for a skill."""
    if not os.path.exists(path):
        return f"Skipped {path}: it is a broken link."
    if path.suffix == ".md" and not path.stem.isupper() and path.stem.lower() not in _ABOUT:
        return f"Skipped {path}: a skill is a folder, so move it to {path.stem}/SKILL.md."
    return None


def _command_files(top: Path, problems: list[str]) -> Iterator[tuple[str, Path]]:
    for folder, _, files in _walk(top, problems):
        for name in files:
            if name.lower().endswith(".md"):
                yield ":".join((*folder.relative_to(top).parts, name[:-3])), folder / name


def _walk(top: Path, problems: list[str]) -> Iterator[tuple[Path, list[str], list[str]]]:
    def report(error: OSError) -> None:
        if isinstance(error, PermissionError):
            problems.append(f"Skipped {error.filename}: {error.strerror}.")

    walk = os.walk(top, onerror=report, followlinks=True)
    for count, (name, subfolders, files) in enumerate(walk):
        if count == MAX_FOLDERS:
            problems.append(f"Skipped the rest of {top}: it has over {MAX_FOLDERS} folders.")
            return
        folder = Path(name)
        too_deep = len(folder.parts) - len(top.parts) >= MAX_DEPTH
        subfolders[:] = [] if too_deep else sorted(s for s in subfolders if s[0] != ".")
        yield folder, subfolders, sorted(file for file in files if file[0] != ".")
