"""What lists show of a session beside its title: its name, branch, worktree and state.

A card is a small JSON file beside the transcript. A session that is open also holds a lock on a
file of its own, which ends with its process, so a killed session is never taken for a live one.
"""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.places import data_dir, project_key
from treadle.errors import ConfigError
from treadle.llm.text import to_json
from treadle.session.words import one_line
from treadle.storage import replace_file, require_format

FORMAT_VERSION = 1
MAX_NAME_CHARACTERS = 60
_FILE = "card.json"

State = Literal["", "working", "needs you", "done", "failed", "stopped", "interrupted"]


class Card(Struct, frozen=True, kw_only=True):
    """A session's entry in a list. One that has no card has an empty one."""

    version: int = FORMAT_VERSION
    name: str = ""
    state: State = ""  # of its latest turn
    branch: str = ""
    worktree: str | None = None  # the name of the one that it works in
    queued: list[str] = []  # follow-ups that were not sent


class LiveSession(Struct, frozen=True):
    """A session that some process has open."""

    id: str
    process: int
    root: str  # of the checkout or worktree that it works in


def read_card(folder: Path, *, live: bool = True) -> Card:
    """The card in a session's folder. A turn that runs in no live session was interrupted."""
    try:
        card = msgspec.json.decode((folder / _FILE).read_bytes(), type=Card)
    except (OSError, msgspec.DecodeError):
        return Card()
    if not live and card.state in ("working", "needs you"):
        return replace(card, state="interrupted")
    return card


def update_card(folder: Path, **changes: object) -> Card:
    """Change some of a card's fields. Raises `TreadleError` for one of a newer format."""
    card = read_card(folder)
    require_format(folder / _FILE, card.version, FORMAT_VERSION)
    changed = replace(card, **changes)
    if changed != card:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        replace_file(folder / _FILE, to_json(changed))
    return changed


def checked_name(name: str) -> str:
    """A session's name, on one line. Raises `ConfigError` if it is too long."""
    if len(name := " ".join(name.split())) > MAX_NAME_CHARACTERS:
        raise ConfigError(f"a session's name has at most {MAX_NAME_CHARACTERS} characters")
    return one_line(name)


@contextlib.contextmanager
def marked_live(root: Path, session: LiveSession) -> Iterator[None]:
    """Have `live_sessions` list a session until the block, or its process, ends."""
    folder = _live_folder(project_key(root))
    folder.mkdir(0o700, parents=True, exist_ok=True)
    path = folder / f"{session.id}.json"
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(to_json(session))
        file.flush()
        draft.replace(path)  # only now, or a reader could find it unlocked and remove it
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def live_sessions(root: Path) -> dict[str, LiveSession]:
    """The project's open sessions, in any process, by id."""
    found = {}
    for path in _live_folder(project_key(root)).glob("*.json"):
        if session := _holder(path):
            found[session.id] = session
    return found


def is_live(key: str, session_id: str) -> bool:
    """Whether a session of the project with this `project_key` is open."""
    return _holder(_live_folder(key) / f"{session_id}.json") is not None


def _holder(path: Path) -> LiveSession | None:
    with contextlib.suppress(OSError, msgspec.DecodeError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return msgspec.json.decode(file.read(), type=LiveSession)
        path.unlink()  # its process was killed
    return None


def _live_folder(key: str) -> Path:
    return data_dir() / "live" / key
