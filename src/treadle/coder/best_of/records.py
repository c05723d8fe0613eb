"""What is known about each best-of run. It is saved at every step, so it outlives a kill."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from treadle.coder.places import data_dir, project_key
from treadle.errors import TreadleError
from treadle.llm import Event, Usage
from treadle.llm.text import to_json
from treadle.storage import replace_file, require_format

FORMAT_VERSION = 1
MAX_NAMED_TESTS = 5

#: `rejected` passed in its worktree, and then failed or conflicted in the checkout.
State = Literal["running", "passed", "failed", "error", "stopped", "interrupted", "rejected"]


class Attempt(Struct, kw_only=True):
    """One model's try at the task, in a worktree of its own."""

    number: int  # from 1
    model: str
    worktree: str  # its name
    agent: str = ""  # the id on its events
    state: State = "running"
    reason: str = ""  # why it did not pass
    answer: str = ""  # the model's last words
    usage: Usage = Usage()
    seconds: float = 0
    changed_tests: list[str] = []  # and the check's own files, each followed by how
    files: int = 0
    added: int = 0  # lines
    removed: int = 0
    base: str | None = None  # a commit of the files that it started from
    commit: str | None = None  # a commit of those that it left

    @property
    def rank(self) -> tuple[bool, bool, bool, int, int]:
        """The lowest is best. Adding a test is less suspect than changing or removing one.

        Where the check passed from the start, doing nothing must not win as the smallest change.
        """
        altered = any(not change.endswith("(added)") for change in self.changed_tests)
        size = self.added + self.removed
        return altered, not self.files, bool(self.changed_tests), size, self.number


class Race(Struct, kw_only=True):
    """One best-of run."""

    version: int = FORMAT_VERSION
    id: str
    session: str
    root: str  # the checkout or worktree that it started from, and is applied to
    started: float  # as from `time.time()`
    task: str
    check: str
    attempts: list[Attempt]
    applied: int | None = None  # the number of the attempt that was applied last

    @property
    def table(self) -> str:
        """Each attempt's result, cost and change as a Markdown table, with the reasons below."""
        rows = [("Attempt", "Model", "Result", "Cost", "Change"), *map(self._row, self.attempts)]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        cells = [list(map(str.ljust, row, widths)) for row in rows]
        cells.insert(1, ["-" * width for width in widths])
        table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
        remarks = "\n".join(remark for attempt in self.attempts for remark in _remarks(attempt))
        return f"{table}\n\n{remarks}".rstrip()

    def _row(self, attempt: Attempt) -> tuple[str, ...]:
        result: str = attempt.state
        result += ", changed tests" * bool(attempt.changed_tests)
        result += ", applied" * (attempt.number == self.applied)
        usage = attempt.usage
        cost = f"${usage.cost:.3f}" if usage.cost else f"{usage.total_tokens:,} tokens"
        files = f"{attempt.files} file{'s' * (attempt.files > 1)}"
        change = f"{files} +{attempt.added} -{attempt.removed}" if attempt.files else "none"
        return str(attempt.number), attempt.model.replace("|", "\\|"), result, cost, change


class RaceChanged(Event, tag="best_of"):
    """A best-of run has started, one of its attempts has ended, or one was applied."""

    race: Race


def save_race(root: Path, race: Race) -> None:
    """Store it for the project at `root`."""
    path = race_path(root, race.id)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    replace_file(path, to_json(race))


def load_races(root: Path) -> list[Race]:
    """The project's, the latest first. Raises `TreadleError` for one that cannot be read."""
    races = []
    for path in race_path(root, "any").parent.glob("*.json"):
        try:
            fields = msgspec.json.decode(path.read_bytes(), type=dict)
            require_format(path, fields.get("version", 0), FORMAT_VERSION)
            races.append(msgspec.convert(fields, Race))
        except msgspec.DecodeError as error:
            raise TreadleError(f"{path} is damaged ({error}): remove it") from error
    return sorted(races, key=lambda race: race.started, reverse=True)


def race_path(root: Path, race_id: str) -> Path:
    """Where a run's record is."""
    return data_dir() / "best-of" / project_key(root) / f"{race_id}.json"


def _remarks(attempt: Attempt) -> list[str]:
    remarks = [f"- Attempt {attempt.number}: {attempt.reason}"] if attempt.reason else []
    if tests := attempt.changed_tests:
        more = f" and {len(tests) - MAX_NAMED_TESTS} more" if tests[MAX_NAMED_TESTS:] else ""
        names = ", ".join("`{}` ({}".format(*t.rsplit(" (", 1)) for t in tests[:MAX_NAMED_TESTS])
        remarks.append(f"- Attempt {attempt.number} touched the tests or the check: {names}{more}")
    return remarks
