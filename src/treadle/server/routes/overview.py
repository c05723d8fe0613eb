"""All of the project's sessions at a glance, and a stream of their changes."""

import asyncio
import itertools
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from treadle.coder.config import Mode
from treadle.coder.parallel import current_branch
from treadle.coder.store import list_sessions, search_sessions
from treadle.llm.text import to_json
from treadle.server.feed import KEEP_ALIVE, KEEP_ALIVE_SECONDS, frame_data
from treadle.server.operation import Call, Operations
from treadle.server.routes.stream import EventStream
from treadle.server.sessions import Sessions
from treadle.server.summary import Summary, summarise_stored

#: Changes that come within this time of each other are sent together.
PACE_SECONDS = 0.05
POLL_SECONDS = 0.5

operations = Operations()


class Search(Struct):
    search: Annotated[str, Meta(description="Only sessions that have all these words")] = ""
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 100


class ProjectSummary(Struct):
    """`git` says whether it is a repository. `mode` is that of a new session."""

    name: str
    root: str
    branch: str | None
    git: bool
    mode: Mode


class Overview(Struct):
    """All loaded sessions, and the latest `limit` of the others. `total` counts them all."""

    sessions: list[Summary]
    total: int
    project: ProjectSummary


@operations.add("GET", "/v1/overview", {200: Overview}, Search)
async def overview(call: Call, query: Search) -> Overview:
    """Each session's state, branch, cost and check. With `search`, those that match."""
    sessions = call.sessions
    project = sessions.project
    revision = sessions.revisions.next()  # before the reading, so that any later change outranks it
    loaded = {name: each.tracker.summary() for name, each in sessions.loaded.items()}
    found, total = await asyncio.to_thread(_read, project.root, loaded, query, revision)
    about = ProjectSummary(
        name=project.root.name,
        root=str(project.root),
        branch=current_branch(project.root) or None,
        git=os.path.lexists(project.root / ".git"),
        mode=sessions.defaults.mode or project.settings.mode,
    )
    return Overview(found, total, about)


def _read(
    root: Path, loaded: dict[str, Summary], query: Search, revision: int
) -> tuple[list[Summary], int]:
    stored = list_sessions(root)
    total = len({*loaded, *(info.id for info in stored)})
    words = query.search.casefold().split()
    if not words:
        others = [info for info in stored if info.id not in loaded][: query.limit]
        return [*loaded.values(), *(summarise_stored(info, revision) for info in others)], total

    def is_named(*labels: str) -> bool:
        return all(word in " ".join(labels).casefold() for word in words)

    named = {
        info.id: info for info in stored if is_named(info.id, info.card.name, info.card.branch)
    }
    matches = itertools.chain(
        ((info, "") for info in named.values()),
        search_sessions((info for info in stored if info.id not in named), query.search),
    )
    found = []
    for info, excerpt in itertools.islice(matches, query.limit):
        found.append(summary := loaded.get(info.id) or summarise_stored(info, revision))
        summary.excerpt = excerpt
    return found, total


@operations.add("GET", "/v1/overview/events", {200: EventStream})
async def stream_overview(call: Call) -> EventStream:
    """`overview` events, with the `sessions` whose summary or view has changed."""
    return EventStream(_changes(call.sessions))


async def _changes(sessions: Sessions) -> AsyncIterator[bytes]:
    """The first event has every loaded session. A slow client skips states, and needs no queue."""
    sent: dict[str, int] = {}
    last_write = None
    while not sessions.closed:
        for loaded in sessions.loaded.values():
            loaded.tracker.poll()
        seen = sessions.revisions.latest
        changed = []
        for name, loaded in sessions.loaded.items():
            if sent.get(name) != loaded.tracker.revision:
                sent[name] = loaded.tracker.revision
                changed.append(loaded.tracker.summary())
        for name in [name for name in sent if not sessions.holds(name)]:
            del sent[name]
            changed.append(await stored_summary(sessions, name) or Summary(id=name, revision=seen))
        if changed or last_write is None:
            data = frame_data(to_json({"type": "overview", "sessions": changed}))
            yield b"event: overview\ndata: %s\n\n" % data
            last_write = time.monotonic()
        elif time.monotonic() - last_write > KEEP_ALIVE_SECONDS:
            yield KEEP_ALIVE
            last_write = time.monotonic()
        await asyncio.sleep(PACE_SECONDS)
        await sessions.revisions.wait(seen, POLL_SECONDS)


async def stored_summary(sessions: Sessions, session_id: str) -> Summary | None:
    """The summary of the stored session with exactly this id, if there is one."""
    revision = sessions.revisions.next()

    def read() -> Summary | None:
        found = list_sessions(sessions.project.root, session_id)
        return next((summarise_stored(i, revision) for i in found if i.id == session_id), None)

    return await asyncio.to_thread(read)
