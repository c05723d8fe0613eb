"""What the server remembers of a session beside its transcript, so that a restart loses nothing."""

import contextlib
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.coder.config import Mode
from treadle.llm import Effort, Image
from treadle.llm.text import to_json
from treadle.storage import replace_file

FORMAT_VERSION = 1
_FILE = "server.json"


class Check(Struct, frozen=True):
    """The command that a session's turns must pass. `passed` is null until it has judged the
    files as they are now.
    """

    command: str
    passed: bool | None = None


class Unsent(Struct, frozen=True):
    """A message that was accepted, and that the model has not had."""

    id: str
    text: str
    images: list[Image] = []
    literal: bool = False  # `/name` and `@file` mean nothing in it


class SavedState(Struct, frozen=True, kw_only=True):
    """The content of a session's `server.json`."""

    version: int = FORMAT_VERSION
    model: str | None = None
    effort: Effort | None = None
    mode: Mode | None = None
    check: Check | None = None
    best_of: bool = False  # it has made a best-of run
    asking: dict[str, str] = {}  # the requests that a resumed turn will make again, by id
    keys: list[str] = []  # of the latest messages, to know one that is sent twice
    unsent: list[Unsent] = []
    queued: list[Unsent] = []  # the follow-ups that have more to them than the queue's text


def read_state(folder: Path) -> SavedState:
    """The state in a session's folder. One that is missing or damaged is an empty one."""
    try:
        data = (folder / _FILE).read_bytes()
        version = msgspec.json.decode(data, type=dict).get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            return SavedState(version=version)
        return msgspec.json.decode(data, type=SavedState)
    except (OSError, msgspec.DecodeError):
        return SavedState()


def write_state(folder: Path, state: SavedState) -> None:
    """Store it, unless a newer release's is there. A full disk is the transcript's to report."""
    if state.version == FORMAT_VERSION:
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            replace_file(folder / _FILE, to_json(state))
