"""A file of tasks: JSON Lines, or what editors and other programs make of it."""

import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from treadle.coder.config import nearest
from treadle.durable.tasks.task import Task
from treadle.errors import ConfigError
from treadle.json_lines import decode_text, read_records

MAX_BYTES = 100_000_000
MAX_TASKS = 10_000
MAX_PROBLEMS = 20
_SYNONYMS = {"repo": "repository", "base_commit": "commit", "until": "check"}
_TRIMMED = ("id", "repository", "commit", "check", "model")


def load_tasks(data: bytes, name: str, folder: Path, defaults: dict[str, Any]) -> list[Task]:
    """Raises `ConfigError`, with a line for each faulty task. Paths are relative to `folder`."""
    tasks: list[Task] = []
    problems: list[str] = []
    lines: dict[str, int] = {}
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{name} is over {MAX_BYTES // 1_000_000} MB: split it")
    text = decode_text(data, name, legacy=True)
    for line, value in read_records(text, json.JSONDecoder(object_pairs_hook=_members)):
        try:
            task = _task(value, len(tasks) + len(problems) + 1, folder, defaults)
            # Ids name files, on file systems that may ignore case.
            if (key := task.id.casefold()) in lines:
                raise ConfigError(f"the id {task.id} is taken by line {lines[key]}")
        except ConfigError as error:
            problems.append(f"{name}, line {line}: {error}")
        else:
            lines[key] = line
            tasks.append(task)
        if len(tasks) > MAX_TASKS:
            raise ConfigError(f"{name} has over {MAX_TASKS:,} tasks: split it")
        if len(problems) == MAX_PROBLEMS:
            problems.append("The lines after that were not checked.")
            break
    if problems or not tasks:
        raise ConfigError("\n".join(problems) or f"{name} holds no task")
    return tasks


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for written, value in pairs:
        key = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", written.strip()).lower()
        if (key := _SYNONYMS.get(key, key)) in members:
            raise ConfigError(f"{key} is given twice")
        members[key] = value
    return members


def _task(value: Any, number: int, folder: Path, defaults: dict[str, Any]) -> Task:
    if not isinstance(value, dict):
        raise value if isinstance(value, ConfigError) else ConfigError("a task is a JSON object")
    for key in value:
        # Ignoring a misspelt limit would lift it.
        if key not in Task.__struct_fields__ and not key.startswith(("_", "#", "//", "$")):
            near = nearest(key, Task.__struct_fields__)
            advice = f"did you mean {near}?" if near else "start it with _ to have it ignored"
            raise ConfigError(f"{key!r} is not a field of a task: {advice}")
    fields = {k: v for k, v in value.items() if k in Task.__struct_fields__ and v is not None}
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    fields |= {k: fields[k].strip() for k in _TRIMMED if isinstance(fields.get(k), str)}
    if fields.get("model") == "":
        del fields["model"]
    if isinstance(path := fields.get("repository"), str) and re.fullmatch(r"[^-:\0][^:\0]*", path):
        fields["repository"] = os.path.abspath(folder / os.path.expanduser(path))
    try:
        return msgspec.convert({"id": str(number)} | defaults | fields, Task, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, field = str(error).replace("`", "").partition(" - at $.")
        problem = re.sub(r"Object missing required field (\w+)", r"\1 is missing", problem)
        raise ConfigError(f"{field}: {problem.lower()}" if field else problem) from error
