"""What a run is to do: its models, its tasks and its limits."""

import hashlib
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import UNSET, Struct, UnsetType

from treadle.bench import swe
from treadle.bench.task import BUILT_IN, Task, load_tasks
from treadle.errors import ConfigError
from treadle.llm import Effort
from treadle.llm.text import to_json
from treadle.tools import Limits

FORMAT_VERSION = 1


class Source(Struct, frozen=True, kw_only=True):
    """Where the tasks come from. Paths are absolute. With none, they are the built-in ones."""

    folders: list[str] = []
    swe_bench: str | None = None
    repos: str = swe.GITHUB
    only: list[str] = []
    grading: swe.Grading | UnsetType = UNSET  # for the instances in `swe_bench`


class Plan(Struct, frozen=True, kw_only=True):
    """A run as it was asked for. It is stored, so that the run can be resumed."""

    version: int = FORMAT_VERSION
    id: str
    treadle: str  # its release
    started: str  # ISO 8601
    models: list[str]
    source: Source
    tasks: dict[str, str]  # each name, with a digest of the task
    repeats: int
    limits: Limits  # of each trial
    effort: Effort | None


class Key(Struct, frozen=True):
    """Names one trial of a run."""

    model: str
    task: str
    repeat: int  # from 1


class Suite(Struct, frozen=True):
    """The tasks of a run, loaded."""

    tasks: list[Task]
    secrets: list[Path]  # where the answers are, those of tasks that were not chosen included
    solved: dict[str, Task | None] = {}  # by name: the task with its reference solution

    @property
    def digests(self) -> dict[str, str]:
        """A digest of each task, by which a resumed run notices a change."""
        return {task.name: hashlib.sha256(to_json(task)).hexdigest()[:16] for task in self.tasks}


def keys_of(plan: Plan) -> list[Key]:
    """Models take turns, so that a run that is cut short has tried them all on the same tasks."""
    repeats = range(1, plan.repeats + 1)
    return [Key(model, task, n) for n in repeats for task in plan.tasks for model in plan.models]


def load_suite(source: Source) -> Suite:
    """The chosen tasks. Raises `ConfigError`, naming each one that is broken."""
    if source.swe_bench:
        return _load_instances(Path(source.swe_bench), source)
    folders = load_tasks([Path(folder) for folder in source.folders] or [BUILT_IN])
    tasks = _chosen([folder.task for folder in folders], source.only)
    return Suite(tasks, [f.path for f in folders], {f.task.name: f.solution for f in folders})


def _load_instances(path: Path, source: Source) -> Suite:
    grading = source.grading or None
    pairs = [(swe.task_of(r, source.repos, grading), r) for r in swe.read_instances(path, grading)]
    tasks = _chosen([task for task, _ in pairs], source.only)
    solved = {task.name: swe.solved(task, record) for task, record in pairs} if grading else {}
    if grading and grading.one_repository:  # which is hidden in parts, to leave its packages
        return Suite(tasks, [path.parent], solved)
    clones = {task.checkout.source.removeprefix("file://") for task in tasks if task.checkout}
    local = [Path(clone) for clone in sorted(clones) if clone.startswith("/")]
    return Suite(tasks, [path, *local], solved)


def _chosen(tasks: list[Task], patterns: list[str]) -> list[Task]:
    def fits(task: Task, pattern: str) -> bool:
        name = task.name
        return name == pattern or fnmatchcase(name, pattern) or name.startswith(f"{pattern}-")

    for pattern in patterns:
        if not any(fits(task, pattern) for task in tasks):
            raise ConfigError(f"no task is named {pattern!r}: --list shows them")
    return [task for task in tasks if not patterns or any(fits(task, p) for p in patterns)]
