"""What undo tells people and models: the event after a turn, and an undo's report."""

import os
import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from treadle.coder.access import Access
from treadle.coder.session import CodingSession
from treadle.llm import Event


class FileChange(Struct, frozen=True, omit_defaults=True):
    """One file in a `FilesChanged` event."""

    path: str  # from the project's root, or absolute if outside it
    status: Literal["added", "modified", "deleted"]
    added: int | None = None  # lines; absent where they were not counted
    removed: int | None = None


class FilesChanged(Event, tag="files_changed"):
    """What the agent changed in a turn. It comes before `done`, and only if there was a change."""

    files: list[FileChange]
    more: int = 0  # changed files beyond those listed
    turn: str = ""  # the scope that gives this turn's diff


class FilesRestored(Event, tag="files_restored"):
    """An undo, a redo or a revert changed these files. `text` is its report."""

    paths: list[str]
    text: str


class UndoReport(Struct, frozen=True, kw_only=True):
    """What an undo or a redo did, or in a dry run would do. Paths are from the project's root."""

    text: str  # the whole account, safe to print
    changed: list[str] = []  # the paths that were put back, or in a dry run would be
    conflicts: list[str] = []  # those left alone, because that would have cost someone's work
    not_restored: list[str] = []  # those that cannot be put back
    diff: str = ""  # of a dry run
    #: It found something to do, and did all of it, except to dependencies, builds and caches.
    ok: bool = False
    #: Those left alone, because they may be the only copy of something, or someone else's work.
    held: list[str] = []
    confirmation: str = ""  # pass it as `confirm` to undo the held paths too
    generated: list[str] = []  # dependencies, build output and caches that changed and stay


def is_hidden(session: CodingSession, path: bytes | str) -> bool:
    """Whether the model may not read this file. The path is from the project's root."""
    workspace = session.workspace
    return not session.get(Access).readable(workspace.root / os.fsdecode(path), workspace)


class ModelNote(Struct, frozen=True):
    """A report on its way to the model, with the paths that it names."""

    text: str
    paths: list[str]

    @classmethod
    def of(cls, report: UndoReport) -> "ModelNote":
        """Leave out the advice, which is for the user."""
        text = re.sub(r"\nTo undo what is held back.*", "", report.text)
        rows = [row for row in text.split("\n") if row.startswith("  ")]
        listed = report.changed + report.conflicts + report.not_restored + report.held
        paths = [path for path in listed + report.generated if path in text]
        folders = (match[1] for row in rows if (match := re.match(r"  (.*?)/(?: \(|$)", row)))
        return cls(text, [*paths, *folders])

    def for_model(self, hidden: Callable[[str], bool]) -> str:
        """The note that tells the model of an undo or a redo that was carried out."""
        return (
            f"The user had Treadle change files, which reported:\n{self.without(hidden)}\n"
            "Read these files again before you rely on them. Do not reverse this unless asked."
        )

    def without(self, hidden: Callable[[str], bool]) -> str:
        """The text, less each row that names a file that a rule hides from the model."""
        names = "|".join(re.escape(path) for path in self.paths if hidden(path))
        if not names:
            return self.text
        return re.sub(rf"\n .*? (?:{names})/?(?: .*)?(?=\n|$)", "", self.text)
