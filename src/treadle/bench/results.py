"""A run's folder. Each trial is stored as it ends, so a run can be resumed after any stop."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from treadle.bench import swe
from treadle.bench.plan import FORMAT_VERSION, Key, Plan, keys_of
from treadle.bench.trial import Outcome, Trial
from treadle.errors import ConfigError
from treadle.llm.text import escape_surrogates, to_json
from treadle.storage import newer_format, replace_file

T = TypeVar("T")
PLAN = "plan.json"
TRIAL = "trial.json"
PATCH = "changes.patch"


class _Versioned(msgspec.Struct):
    version: int


class Results:
    """A run's folder, and the trials that are stored in it."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder = folder
        self.plan = plan
        paths = {key: self.folder_of(key) / TRIAL for key in keys_of(plan)}
        self.trials = {key: _load(path, Trial) for key, path in paths.items() if path.exists()}

    @property
    def pending(self) -> list[Key]:
        """The trials that have not run, or that met an error."""
        done = {key for key, trial in self.trials.items() if trial.status != "error"}
        return [key for key in keys_of(self.plan) if key not in done]

    def folder_of(self, key: Key) -> Path:
        """Where one trial's files are."""
        return self.folder / "trials" / _file_name(key.model) / key.task / str(key.repeat)

    def add(self, key: Key, outcome: Outcome) -> None:
        """Store a trial, in place of any earlier try of it."""
        folder = self.folder_of(key)
        kept = {
            "transcript.md": outcome.transcript,
            PATCH: outcome.patch,
            "check.txt": outcome.check_output,
        }
        for name, text in kept.items():
            if text:
                save(folder / name, escape_surrogates(text).encode())
            else:
                (folder / name).unlink(missing_ok=True)
        record = {"version": FORMAT_VERSION, **msgspec.to_builtins(outcome.trial)}
        save_json(folder / TRIAL, record)
        self.trials[key] = outcome.trial

    def write_predictions(self) -> list[Path]:
        """A file for each model and repeat. A trial that met an error predicts nothing."""
        files: dict[Path, list[str]] = {}
        for key in keys_of(self.plan):
            if key in self.trials and self.trials[key].status != "error":
                path = self.folder_of(key) / PATCH
                patch = path.read_bytes().decode() if path.exists() else ""
                name = f"predictions/{_file_name(key.model)}-{key.repeat}.jsonl"
                line = swe.prediction(key.task, key.model, patch)
                files.setdefault(self.folder / name, []).append(line)
        for path, lines in files.items():
            save(path, "".join(lines).encode())
        return list(files)


def read_plan(folder: Path) -> Plan:
    """The plan of the run in `folder`. Raises `ConfigError` if there is none."""
    if not (folder / PLAN).is_file():
        raise ConfigError(f"{folder} holds no run to resume: it has no {PLAN}")
    return _load(folder / PLAN, Plan)


@contextmanager
def open_results(folder: Path, plan: Plan, *, new: bool) -> Iterator[Results]:
    """For one process at a time."""
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is a file: give --out a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another `treadle bench` is using {folder}") from None
        if new and (folder / PLAN).exists():
            raise ConfigError(f"{folder} holds a run: go on with --resume, or give another --out")
        if new and any(folder.iterdir()):
            raise ConfigError(f"{folder} is not empty: give --out a new folder")
        if new:
            save_json(folder / PLAN, plan)
        yield Results(folder, plan)
    finally:
        os.close(lock)


def save_json(path: Path, value: Any) -> None:
    """Write a JSON file whole, or not at all."""
    save(path, msgspec.json.format(to_json(value)) + b"\n")


def save(path: Path, data: bytes) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, data, private=False)


def _load(path: Path, kind: type[T]) -> T:
    data = path.read_bytes()
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) <= FORMAT_VERSION:
            return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        remedy = ". Remove it to run that trial again" if kind is Trial else ""
        raise ConfigError(f"{path} is damaged: {error}{remedy}") from error
    raise ConfigError(newer_format(path, version, FORMAT_VERSION))


def _file_name(model: str) -> str:
    """Readable, and different for different models."""
    name = model.replace("/", "__")
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", name) and "__" not in model:
        return name
    digest = hashlib.sha256(escape_surrogates(model).encode()).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)[:100].lstrip('.-')}-{digest}"
