"""SWE-bench: reading its instances, and writing predictions for its harness."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle.bench.task import Checkout, Step, Task
from treadle.errors import ConfigError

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
#: The only fields that are read, with what each must look like. The rest never leave the file.
_FIELDS = {
    "instance_id": (r"\w[\w.+-]{0,150}", "letters, digits and _.+-"),
    "repo": (r"\w[\w.-]*/(?!\.+$)[\w.-]+", "OWNER/NAME"),
    "base_commit": (r"[0-9a-fA-F]{40}", "a commit's 40 hexadecimal digits"),
    "problem_statement": (r"(?s).+", "text"),
}
_BETWEEN = r"(?:[\s,\ufeff\x00\x1a]|(?:#|//|```)[^\n]*)*"


def load_instances(path: Path, repos: str) -> list[Task]:
    """From JSON Lines or a JSON list. The error names the line of each broken instance."""
    tasks: dict[str, Task] = {}
    problems = []
    for line, record, problem in _records(_read(path)):
        if not (problem := problem or _problem(record)):
            name, repo, commit, statement = (record[key].strip() for key in _FIELDS)
            checkout = Checkout(_source(repos, repo), commit.lower())
            task = Task(name=name, checkout=checkout, steps=[Step(PROMPT.format(statement))])
            if tasks.setdefault(name.casefold(), task) is not task:
                problem = f"the instance {name} is given twice"
        if problem:
            problems.append(f"{path}, line {line}: {problem}")
            if len(problems) == MAX_PROBLEMS:
                break
    if problems or not tasks:
        raise ConfigError("\n".join(problems) or f"{path} holds no instance")
    return list(tasks.values())


def prediction(instance_id: str, model: str, patch: str) -> str:
    """A line of a predictions file, in ASCII, since the harness reads it in the locale's code."""
    fields = {"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch}
    return json.dumps(fields) + "\n"


def is_url(repos: str) -> bool:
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
    try:
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8") from error


def _records(text: str) -> Iterator[tuple[int, Any, str]]:
    """Each value, or what is wrong with it, and its line. A list's items count as values."""
    decoder = json.JSONDecoder(strict=False)
    between = re.compile(_BETWEEN)
    line = 1
    counted = 0
    position = 0
    in_list = False
    while (gap := between.match(text, position)) and (position := gap.end()) < len(text):
        line = line + text.count("\n", counted, position)
        counted = position
        if text[position] == "[]"[in_list]:
            in_list = not in_list
            position = position + 1
            continue
        try:
            record, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            why = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else ""
            yield line, None, f"this is not a whole JSON object. {why}".strip()
            position = text.find("\n{", position)
            if in_list or position < 0:
                return
        else:
            yield line, record, ""
    if in_list:
        yield line, None, "the list has no closing ]"


def _problem(record: Any) -> str:
    if not isinstance(record, dict):
        return "an instance must be an object, in { and }"
    for key, (pattern, shape) in _FIELDS.items():
        if (value := record.get(key)) is None:
            return f"the instance has no {key}"
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip(), re.ASCII):
            return f"{key} must be {shape}, not {repr(value)[:60]}"
    return ""
