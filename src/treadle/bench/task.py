"""Tasks, and the folders that they are written in."""

import os
import stat
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.coder.config import Document, nearest, present
from treadle.errors import ConfigError

BUILT_IN = Path(__file__).with_name("tasks")
TASK_FILE = "task.json"
#: Dropped from a file's name on copying, so that a project's own tools pass over broken sources.
SUFFIX = ".bench"
MAX_BYTES = 20_000_000
MAX_FILES = 5_000
_LEFT_OUT = (".git", "__pycache__", ".DS_Store")


class File(Struct, frozen=True, omit_defaults=True):
    """The content of one of a task's files."""

    data: bytes
    executable: bool = False


Files = dict[str, File]


class Step(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One of a prompt, a command that the model does not hear of, and a compaction."""

    prompt: str | None = None
    run: str | None = None
    compact: bool = False

    def __post_init__(self) -> None:
        given = [text for text in (self.prompt, self.run) if text is not None]
        if len(given) + self.compact != 1 or not all(map(str.strip, given)):
            raise ValueError('a step is {"prompt": TEXT}, {"run": COMMAND} or {"compact": true}')


class Check(Struct, frozen=True):
    """The command that judges a trial, and the files that only it sees."""

    command: str
    expect: str  # its output must hold this
    timeout: float
    files: Files


class Checkout(Struct, frozen=True, omit_defaults=True):
    """A commit of a real repository to start from."""

    source: str  # a URL, or an absolute path
    commit: str
    setup: str | None = None  # a command that makes the tests runnable
    variables: dict[str, str] = {}  # for that command
    patch: bytes = b""  # applied at once: a reference solution, when a task itself is tried


class Task(Struct, frozen=True, kw_only=True):
    """All that a trial needs. With no `check`, it only yields a patch."""

    name: str
    start: Files = {}
    checkout: Checkout | None = None  # in place of `start`
    steps: list[Step]
    check: Check | None = None


class TaskFolder(Struct, frozen=True):
    """A task, with the folder that it was read from."""

    path: Path
    task: Task
    solved: Files | None  # the project, with the reference solution in it

    @property
    def solution(self) -> Task | None:
        """The task as it is once solved."""
        return None if self.solved is None else replace(self.task, start=self.solved)


class _Written(Struct, kw_only=True):
    prompt: str
    check: str
    version: int = 1
    then: list[Step] = []
    expect: str = ""
    check_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 120
    solution_deletes: list[str] = []


def load_tasks(places: list[Path]) -> list[TaskFolder]:
    """Each place is a task's folder, or a folder of those. The error lists every broken task."""
    found: dict[str, TaskFolder] = {}
    problems = []
    for folder in dict.fromkeys(folder for place in places for folder in _folders_in(place)):
        try:
            if (first := found.get(folder.name.casefold())) is not None:
                raise ConfigError(f"{folder} has the same name as {first.path}")
            found[folder.name.casefold()] = load_task(folder)
        except ConfigError as error:
            problems.append(str(error))
    if problems:
        raise ConfigError("\n".join(problems))
    return list(found.values())


def load_task(folder: Path) -> TaskFolder:
    """Read one task's folder. Raises `ConfigError`, naming what is wrong with it."""
    document = Document.read(folder / TASK_FILE)
    if document is None:
        raise ConfigError(f"{folder} has no {TASK_FILE}")
    if not folder.name.isprintable():
        raise ConfigError(f"{str(folder)!r}: a task's name must be printable text")
    written = _parse(document)
    start, check, solution = (_read_tree(folder / name) for name in ("files", "check", "solution"))
    deleted = {str(PurePosixPath(name)) for name in written.solution_deletes}
    if missing := sorted(deleted - start.keys()):
        raise document.error(["solution_deletes"], f"there is no file {missing[0]!r} in files/")
    task = Task(
        name=folder.name,
        start=start,
        steps=[Step(prompt=written.prompt), *written.then],
        check=Check(written.check, written.expect, written.check_timeout, check),
    )
    solved = {name: file for name, file in start.items() if name not in deleted} | solution
    return TaskFolder(folder, task, solved if solution or deleted else None)


def write_files(files: Files, folder: Path) -> None:
    """Make `folder`, with these files in it."""
    folder.mkdir()
    for name, file in files.items():
        if name.startswith("/") or {"..", ".git"} & set(name.lower().split("/")):
            raise ConfigError(f"a task cannot hold the file {name!r}")
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
        path.chmod(0o755 if file.executable else 0o644)


def _folders_in(place: Path) -> list[Path]:
    place = Path(os.path.abspath(place.parent if place.name == TASK_FILE else place))
    if not place.is_dir():
        raise ConfigError(f"{place} is not a folder. To choose tasks by name, use --only")
    if os.path.lexists(place / TASK_FILE):
        return [place]
    inner = sorted(p for p in place.iterdir() if p.is_dir() and not p.name.startswith((".", "_")))
    if not any(os.path.lexists(folder / TASK_FILE) for folder in inner):
        raise ConfigError(f"there is no {TASK_FILE} in {place}, nor in the folders in it")
    return inner


def _parse(document: Document) -> _Written:
    document.require_known_version()
    data: dict[str, Any] = present(document.data)
    known = _Written.__struct_fields__
    for key in (key for key in data if key not in known):
        near = nearest(key, known)
        advice = f"Did you mean {near!r}?" if near else f"The keys are {', '.join(known)}."
        raise document.error([key], f"a task has no key {key!r}. {advice}")
    written = document.convert(data, _Written)
    for key, text in (("prompt", written.prompt), ("check", written.check)):
        if not text.strip():
            raise document.error([key], f"{key} is empty")
    return written


def _read_tree(top: Path) -> Files:
    files: Files = {}
    room = MAX_BYTES
    for path in _walk(top) if os.path.lexists(top) else ():
        name = path.relative_to(top).as_posix().removesuffix(SUFFIX)
        status = path.lstat()
        room -= status.st_size
        if room < 0 or len(files) == MAX_FILES:
            raise ConfigError(f"{top} has over {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB")
        if name in files or not name.isprintable() or path.name == SUFFIX:
            raise ConfigError(f"{str(path)!r} needs a printable name that no other file has")
        try:
            files[name] = File(path.read_bytes(), bool(status.st_mode & stat.S_IXUSR))
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    return files


def _walk(folder: Path) -> list[Path]:
    """What a link leads to would be neither copied nor hidden, so a task has none."""
    if folder.is_symlink() or not folder.is_dir():
        raise ConfigError(f"{folder}: a task holds only plain files and folders, and no links")
    files = []
    for path in sorted(path for path in folder.iterdir() if path.name not in _LEFT_OUT):
        files += [path] if stat.S_ISREG(path.lstat().st_mode) else _walk(path)
    return files
