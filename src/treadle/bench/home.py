"""Furnishing a trial's home, so that nothing personal reaches the agent and no answer does."""

import os
import site
import sys
from collections.abc import Iterable
from pathlib import Path

from treadle.bench.repository import history_of
from treadle.bench.slots import Slot
from treadle.bench.task import BUILT_IN
from treadle.bench.wire import HIDDEN
from treadle.coder.access import credential_paths
from treadle.coder.config import Settings
from treadle.coder.places import data_dir
from treadle.coder.sandbox import blank_in_proc, key_variables
from treadle.llm.text import to_json

_PERSONAL_VARIABLES = (
    "XDG_",
    "TREADLE_",
    "TEMPORAL_",
    "GIT_",
    "CLAUDE_",
    "OTEL_",
    "PG",
    "BASH_ENV",
)
_GIT_CONFIG = "[user]\nname = Treadle\nemail = treadle@example.invalid\n[gc]\nauto = 0\n"


async def with_histories(paths: Iterable[Path]) -> list[str]:
    """The paths, and the git folders from which their content could be had too."""
    found = [path.resolve() for path in paths]
    # A task's folder shares the history of the folder above it, unless it has one of its own.
    folders = {path if os.path.lexists(path / ".git") else path.parent for path in found}
    found += filter(None, [await history_of(folder) for folder in sorted(folders)])
    return list(dict.fromkeys(map(str, found)))


async def furnish(slot: Slot, hidden: list[str], settings: Settings) -> dict[str, str]:
    """Set the home up, and return the environment of the processes that work in it."""
    home = slot.home
    for name in (HIDDEN, ".config/treadle", ".local/bin", "tmp"):
        (home / name).mkdir(parents=True)
    # With another home, the agent's process would not know where this user's secrets are.
    own = [*await with_histories([BUILT_IN]), str(data_dir()), *credential_paths()]
    unreadable = dict.fromkeys([*hidden, *filter(os.path.lexists, own), *map(str, slot.others)])
    for number, path in enumerate(unreadable):
        (home / HIDDEN / str(number)).symlink_to(path)
    config = {"sandbox": {"backend": settings.sandbox.backend}, "web": {"enabled": False}}
    (home / ".config/treadle/config.json").write_bytes(to_json(config))
    (home / ".gitconfig").write_text(_GIT_CONFIG)
    for name in ("python", "python3"):  # for a machine that has none on PATH
        (home / ".local/bin" / name).symlink_to(sys.executable)
    return _environment(home, settings)


def _environment(home: Path, settings: Settings) -> dict[str, str]:
    secret = key_variables(settings)
    blank_in_proc(secret)
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in secret and not name.startswith(_PERSONAL_VARIABLES)
    }
    return kept | {
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "PATH": os.pathsep.join([*os.get_exec_path(), str(home / ".local/bin")]),
        "PYTHONUSERBASE": site.getuserbase(),  # Treadle itself may be installed there
        "GIT_CONFIG_NOSYSTEM": "1",
    }
