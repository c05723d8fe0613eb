"""SWE-bench: reading its instances, grading those that pytest runs, and writing predictions."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.bench import named_tests
from treadle.bench.task import Check, Checkout, File, Step, Task
from treadle.errors import ConfigError
from treadle.json_lines import decode_text, read_records
from treadle.llm import Json
from treadle.storage import newer_format

FORMAT_VERSION = 1
GITHUB = "https://github.com"
MAX_BYTES = 1_000_000_000
MAX_PROBLEMS = 20
PROMPT = """\
Resolve this issue in the repository. Change the source so that the behaviour is right in general: \
other tests than those that you see will judge it. There is no network, and the project's \
dependencies may not be installed.

<issue>
{}
</issue>"""
GRADED_PROMPT = """\
Make the change that is described below. Get the behaviour right in general: other tests than \
those that you see will judge it. There is no network. Tests are run with `{}`.

<issue>
{}
</issue>"""
PYTEST = "python -m pytest -q --continue-on-collection-errors {files}"
TEST_SECONDS = 1800
#: The only fields that reach the agent, with what each must look like.
_FIELDS = {
    "instance_id": (r"\w[\w.+-]{0,150}", "letters, digits and _.+-"),
    "repo": (r"\w[\w.-]*/(?!\.+$)[\w.-]+", "OWNER/NAME"),
    "base_commit": (r"[0-9a-fA-F]{40}", "a commit's 40 hexadecimal digits"),
    "problem_statement": (r"(?s).+", "text"),
}


class Grading(Struct, frozen=True):
    """How to run the instances' tests."""

    setup: str = ""
    test: str = PYTEST  # `{files}` stands for the files that hold the tests
    one_repository: bool = False  # `repos` is itself the repository of every instance


def read_instances(path: Path, grading: Grading | None) -> list[Json]:
    """From JSON Lines or a JSON list. The error names the line of each broken instance."""
    records: dict[str, Json] = {}
    problems = []
    for line, record in read_records(_read(path), json.JSONDecoder(strict=False)):
        problem = _problem(record) or (_grading_problem(record) if grading else "")
        name = "" if problem else record["instance_id"].strip()
        if name and records.setdefault(name.casefold(), record) is not record:
            problem = f"the instance {name} is given twice"
        if problem:
            problems.append(f"{path}, line {line}: {problem}")
            if len(problems) == MAX_PROBLEMS:
                break
    if problems or not records:
        raise ConfigError("\n".join(problems) or f"{path} holds no instance")
    return list(records.values())


def task_of(record: Json, repos: str, grading: Grading | None) -> Task:
    """With `grading`, the task has a set-up, and a check if its named tests can be run."""
    name, repo, commit, statement = (record[key].strip() for key in _FIELDS)
    source = repos if grading and grading.one_repository else _source(repos, repo)
    checkout = Checkout(source, commit.lower())
    if grading is None:
        return Task(name=name, checkout=checkout, steps=[Step(PROMPT.format(statement))])
    facts = {"BENCH_TASK": name, "BENCH_REPO": repo, "BENCH_VERSION": record.get("version") or ""}
    variables = {key: str(value).replace("\0", "") for key, value in facts.items()}
    check = _check(record, checkout.commit, grading.test)
    command = grading.test.replace("{files}", "FILES")
    prompt = GRADED_PROMPT.format(command, statement) if check else PROMPT.format(statement)
    checkout = replace(checkout, setup=grading.setup, variables=variables)
    return Task(name=name, checkout=checkout, steps=[Step(prompt)], check=check)


def solved(task: Task, record: Json) -> Task | None:
    """The task with its reference solution applied, if the record has one."""
    if task.checkout is None or not isinstance(patch := record.get("patch"), str) or not patch:
        return None
    return replace(task, checkout=replace(task.checkout, patch=_as_bytes(patch)))


def _check(record: Json, base: str, command: str) -> Check | None:
    names = _names(record, "FAIL_TO_PASS") + _names(record, "PASS_TO_PASS")
    files = _names(record, "test_files")  # which only --from-git writes
    if "test_files" not in record:
        if not any("::" in name for name in _names(record, "FAIL_TO_PASS")):
            return None  # named for another runner, as Django's and SymPy's are
        names = [name for name in names if "::" in name]
        files = list(dict.fromkeys(name.partition("::")[0] for name in names))
    order = {"base": base, "command": command.replace("{files}", shlex.join(files)), "names": names}
    held = {
        "named_tests.py": Path(named_tests.__file__).read_bytes(),
        "tests.json": json.dumps(order).encode(),
        "tests.patch": _as_bytes(record["test_patch"]),
    }
    run = '"$BENCH_PYTHON" -I "$BENCH_CHECK/named_tests.py"'
    return Check(run, named_tests.VERDICT, TEST_SECONDS, {n: File(d) for n, d in held.items()})


def _names(record: Json, key: str) -> list[str]:
    """A list of strings, which the published files hold as a string of JSON."""
    names = record.get(key) or []
    names = json.loads(names) if isinstance(names, str) else names
    return msgspec.convert(names, list[str])


def _as_bytes(patch: str) -> bytes:
    return patch.encode(errors="surrogateescape")


def _grading_problem(record: Json) -> str:
    version = record.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int | float) or version < 1:
        return f"format_version must be a number from 1, not {version!r}"
    if version > FORMAT_VERSION:
        return newer_format("the instance", int(version), FORMAT_VERSION)
    for key in ("test_patch", "FAIL_TO_PASS"):
        if record.get(key) is None:
            return f"the instance has no {key}, so it cannot be graded"
    for key in ("FAIL_TO_PASS", "PASS_TO_PASS", "test_files"):
        try:
            _names(record, key)
        except (ValueError, RecursionError, msgspec.ValidationError):
            return f"{key} must be a list of names"
    try:
        _as_bytes(record["test_patch"] + (record.get("patch") or ""))
    except (TypeError, UnicodeError):
        return "patch and test_patch must be text"
    return ""


def prediction(instance_id: str, model: str, patch: str) -> str:
    """A line of a predictions file, in ASCII, since the harness reads it in the locale's code."""
    fields = {"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch}
    return json.dumps(fields) + "\n"


def is_url(repos: str) -> bool:
    """Whether git would take this for a remote address."""
    return re.match(r"\w+://|[\w.-]+@[\w.-]+:", repos) is not None


def _source(repos: str, repo: str) -> str:
    if is_url(repos):
        return f"{repos.rstrip('/')}{'' if repos.endswith(':') else '/'}{repo}.git"
    names = (repo, repo.replace("/", "__"), repo.partition("/")[2])
    places = [Path(repos, name + suffix) for name in names for suffix in ("", ".git")]
    return str(next(filter(Path.is_dir, places), places[0]))


def _read(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is not a file of up to {MAX_BYTES // 10**9} GB")
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if data.startswith(b"PAR1"):
        raise ConfigError(f"{path} is Parquet: export it as JSON Lines, with `Dataset.to_json`")
    return decode_text(data, path)


def _problem(record: Any) -> str:
    if isinstance(record, ConfigError):
        return str(record)
    if not isinstance(record, dict):
        return "an instance must be an object, in { and }"
    for key, (pattern, shape) in _FIELDS.items():
        if (value := record.get(key)) is None:
            return f"the instance has no {key}"
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip(), re.ASCII):
            return f"{key} must be {shape}, not {repr(value)[:60]}"
    return ""
