"""Making tasks of a repository's own commits: those whose tests fail before and pass after.

They are stored as SWE-bench instances, so that one loader and one check serve both.
"""

import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path, PurePosixPath

import msgspec

from treadle.bench import swe
from treadle.bench.plan import Source
from treadle.bench.repository import history_of, read_git
from treadle.bench.results import save
from treadle.bench.trial import Job, Outcome, run_trial
from treadle.coder.places import data_dir, project_key
from treadle.coder.worktrees import GitError
from treadle.errors import ConfigError, TreadleError
from treadle.guardrails import is_test_file
from treadle.llm import Json

FORMAT_VERSION = 1
MAX_COMMITS = 2000
MAX_FILES = 20
MAX_CHANGED_LINES = 400  # of source; a message seldom describes more than that
TRIES_FOR_EACH_TASK = 5
#: After this many commits with which no test passes, the fault is taken to be in the set-up.
PATIENCE = 3
_PROSE = (".md", ".rst", ".txt", ".adoc")
_SAYS_FIX = r"(?i)\b(fix|bug|regression|crash|incorrect|wrong)"
_TRAILER = r"(?im)^[a-z-]+-by: .*\n?"


async def find_tasks(source: Source, count: int, say: Callable[[str], None]) -> Path:
    """The file of up to `count` instances from `source.repos`. An earlier one is used again.

    `say` hears how each commit fares. Raises `ConfigError` if none makes a task.
    """
    repository = Path(source.repos)
    head = await read_git(repository, "rev-parse", "--verify", "HEAD")
    recipe = json.dumps([FORMAT_VERSION, head, msgspec.to_builtins(source.grading), count])
    name = f"{project_key(repository)}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.jsonl"
    path = data_dir() / "bench-tasks" / name
    if not path.exists():
        instances = await _mine(source, count, say)
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, "".join(json.dumps(instance) + "\n" for instance in instances).encode())
    say(f"The tasks are in {path}")
    return path


async def top_of(folder: Path) -> Path:
    """The root of the work tree that `folder` is in."""
    try:
        await read_git(folder, "rev-parse", "--verify", "HEAD")
        return Path(await read_git(folder, "rev-parse", "--show-toplevel"))
    except GitError as error:
        raise ConfigError(f"--from-git: {folder} is not a git work tree with commits") from error


async def copies_of_the_fixes(repository: Path) -> list[Path]:
    """What an agent must not read: the history and each work tree, but not installed packages."""
    listing = await read_git(repository, "worktree", "list", "--porcelain")
    trees = [Path(tree) for tree in re.findall(r"(?m)^worktree (.*)", listing)]
    history = await history_of(repository)
    return [history or repository / ".git"] + [
        entry
        for tree in trees
        if tree.is_dir()
        for entry in sorted(tree.iterdir())
        if not (entry.is_symlink() or entry.name == "node_modules" or _is_venv(entry))
    ]


def _is_venv(entry: Path) -> bool:
    return (entry / "pyvenv.cfg").is_file()


async def _mine(source: Source, count: int, say: Callable[[str], None]) -> list[Json]:
    instances: list[Json] = []
    tried = 0
    any_passed = False
    complaint = "no recent commit changes both tests and a little source"
    async for instance in _candidates(Path(source.repos)):
        tried += 1
        after = await _try(instance, source, solved=True)
        any_passed = any_passed or bool(after.passed)
        if after.passed:
            before = await _try(instance, source, solved=False)
            mended = set() if before.trial.status == "error" else {*after.passed} - {*before.passed}
            verdict = f"kept: {len(mended)} fail before it, and pass after"
            if mended:
                others = sorted({*after.passed} - mended)
                instances.append(
                    instance | {"FAIL_TO_PASS": sorted(mended), "PASS_TO_PASS": others}
                )
            else:
                verdict = before.trial.detail or "its tests pass without it"
            complaint = "no commit's tests fail before it and pass after"
        else:
            verdict = "no test passes with it"
            said = f"{after.trial.detail}\n{after.check_output[-1500:]}".strip()
            complaint = (
                complaint if any_passed else f"no test passes. Check --setup and --test:\n{said}"
            )
        subject = instance["problem_statement"].partition("\n")[0][:60]
        say(f"{instance['instance_id']} ({subject}): {verdict}")
        hopeless = tried >= PATIENCE and not any_passed
        if len(instances) == count or tried == count * TRIES_FOR_EACH_TASK or hopeless:
            break
    if not instances:
        raise ConfigError(f"no task can be made of {source.repos}: {complaint}")
    return instances


async def _try(instance: Json, source: Source, *, solved: bool) -> Outcome:
    """Run the commit's tests, with or without the rest of it."""
    task = swe.task_of(instance, source.repos, source.grading or None)
    task = (swe.solved(task, instance) if solved else None) or task
    # Hidden as in a trial, or tests might import the user's own checkout and always pass.
    hidden = await copies_of_the_fixes(Path(source.repos))
    return await run_trial(Job(task=task, model=None, hidden=list(map(str, hidden))))


async def _candidates(repository: Path) -> AsyncIterator[Json]:
    """Newest first, and those whose message speaks of a fix before the rest."""
    log = await read_git(
        repository, "log", "--no-merges", f"-{MAX_COMMITS}", "-z", "--format=%H %P%n%B"
    )
    commits = [entry.partition("\n")[::2] for entry in log.split("\0") if entry]
    for ids, message in sorted(commits, key=lambda each: not re.search(_SAYS_FIX, each[1])):
        if len(ids.split()) == 2 and message.strip():  # the first commit has no parent
            commit, parent = ids.split()
            if instance := await _instance(repository, parent, commit, message):
                yield instance


async def _instance(repository: Path, parent: str, commit: str, message: str) -> Json | None:
    async def diff(*arguments: str) -> str:
        options = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv")
        return await read_git(
            repository, "--literal-pathspecs", *options, parent, commit, *arguments
        )

    try:
        rows = [row.split("\t", 2) for row in (await diff("--numstat", "-z")).split("\0") if row]
    except TreadleError:
        return None  # a shallow clone lacks its parent
    lines = {name: sum(int(n) for n in counts if n.isdigit()) for *counts, name in rows}
    tests = [name for name in lines if is_test_file(PurePosixPath(name))]
    others = [name for name in lines if name not in tests]
    changed = sum(lines[name] for name in others if not name.endswith(_PROSE))
    if not tests or len(lines) > MAX_FILES or not 0 < changed <= MAX_CHANGED_LINES:
        return None
    kept = (await diff("--name-only", "--diff-filter=d", "-z", "--", *tests)).split("\0")
    name = re.sub(r"(?a)[^\w.-]+", "-", repository.name).strip(".-")[:60] or "repository"
    return {
        "format_version": FORMAT_VERSION,
        "instance_id": f"{name}-{commit[:8]}",
        "repo": f"local/{name}",
        "base_commit": parent,
        "problem_statement": re.sub(_TRAILER, "", message).strip(),
        "patch": await diff("--patch", "--binary", "--", *others) + "\n",
        "test_patch": await diff("--patch", "--binary", "--", *tests) + "\n",
        "test_files": [name for name in kept if _is_run_directly(PurePosixPath(name))],
        "FAIL_TO_PASS": [],
        "PASS_TO_PASS": [],
    }


def _is_run_directly(path: PurePosixPath) -> bool:
    """As opposed to the data and helpers that lie beside tests."""
    return path.name != "conftest.py" and is_test_file(PurePosixPath(path.name))
