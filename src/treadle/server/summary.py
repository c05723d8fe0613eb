"""A session at a glance."""

import functools
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from treadle.coder.store import SessionInfo, read_card
from treadle.llm import Usage
from treadle.server.saved import Check, read_state
from treadle.session import records

Status = Literal["waiting", "working", "done", "failed", "stopped", "new"]
#: By the state on a session's card.
STATUSES: dict[str, Status] = {
    "needs you": "waiting",
    "working": "working",
    "failed": "failed",
    "stopped": "stopped",
    "interrupted": "stopped",
}
_USAGE_LINE = re.compile(rb'\n(\{"type":"usage",.*)')


class Summary(Struct, kw_only=True):
    """Of two summaries of a session, the one with the higher `revision` is the later. `activity`
    is what it is doing or asking, `requests` are the ids of the reviews that wait, and `updated`
    is in seconds since 1970. `excerpt` shows where a search matched.
    """

    id: str
    revision: int
    title: str = ""
    status: Status = "new"
    activity: str = ""
    branch: str | None = None
    worktree: bool = False
    cost: float | None = 0.0
    updated: float = 0
    check: Check | None = None
    loaded: bool = False
    requests: list[str] = []
    excerpt: str = ""


def summarise_stored(info: SessionInfo, revision: int) -> Summary:
    """The summary of a session that this server has not loaded. It reads files."""
    folder = info.path.with_suffix("")
    card = info.card
    saved = read_state(folder)
    # A question outlives its server, unless the session has since gone on elsewhere.
    still_asks = not info.live and read_card(folder).state == "needs you"
    asking = saved.asking if still_asks else {}
    return Summary(
        id=info.id,
        revision=revision,
        title=card.name or info.title,
        status="waiting" if asking else STATUSES.get(card.state, "done"),
        activity="Open in another Treadle process"
        if info.live
        else next(iter(asking.values()), ""),
        branch=card.branch or None,
        worktree=card.worktree is not None,
        cost=_cost(info.path, info.updated.timestamp()),
        updated=info.updated.timestamp(),
        check=saved.check,
        requests=list(asking),
    )


@functools.lru_cache(maxsize=4096)
def _cost(path: Path, modified: float) -> float | None:
    """Only the usage lines are parsed. `modified` tells the cache that the file has changed."""
    total = Usage()
    try:
        for line in _USAGE_LINE.findall(path.read_bytes()):
            total += msgspec.json.decode(line, type=records.Spent).usage
    except (OSError, msgspec.DecodeError):
        return None
    return total.cost
