"""Listing, loading, reading, changing, copying and unloading sessions."""

import asyncio
import contextlib
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace
from starlette.responses import Response

from treadle.coder.store import Store, list_sessions
from treadle.coder.store.rewind import FILES_ARE_AHEAD
from treadle.coder.store.service import copy_session
from treadle.errors import ConfigError
from treadle.server import bodies
from treadle.server.bodies import State
from treadle.server.loaded import LoadedSession
from treadle.server.operation import SESSION, Call, Operations, json_response
from treadle.session import SessionFile, Transcript
from treadle.session.records import Entry
from treadle.session.words import own_words

operations = Operations()


def state_of(loaded: LoadedSession) -> State:
    session = loaded.session
    return State(
        id=session.id,
        model=session.models.name,
        effort=session.effort,
        mode=session.mode,
        busy=session.busy,
        seq=loaded.feed.seq,
        permissions=len(loaded.reviews.requests),
        usage=session.usage,
        context_tokens=session.conversation.context_tokens,
    )


@operations.add("GET", "/v1/sessions", {200: bodies.SessionList}, bodies.Page)
async def list_all_sessions(call: Call, page: bodies.Page) -> bodies.SessionList:
    """The project's sessions, loaded or only stored, the latest first."""
    busy = {name: each.session.busy for name, each in reversed(call.sessions.loaded.items())}

    def read() -> bodies.SessionList:
        stored = {info.id: info for info in list_sessions(call.sessions.project.root)}
        names = [*(name for name in busy if name not in stored), *stored]
        rows = []
        for name in names[page.offset : page.offset + page.limit]:
            info = stored.get(name)
            title, updated = (info.title, info.updated) if info else ("", None)
            rows.append(bodies.Listed(name, title, updated, name in busy, busy.get(name, False)))
        return bodies.SessionList(rows, len(names))

    return await asyncio.to_thread(read)


@operations.add("POST", "/v1/sessions", {201: State, 200: State}, bodies.Open)
async def open_session(call: Call, body: bodies.Open) -> Response:
    """Create a session, or load a stored one. One that is loaded already answers 200."""
    if body.resume and body.latest:
        raise ConfigError("give `resume` or `continue`, not both")
    defaults = call.sessions.defaults
    options = replace(
        defaults,
        model=body.model or defaults.model,
        effort=body.effort or defaults.effort,
        mode=body.mode or defaults.mode,
        resume=body.resume,
        resume_latest=body.latest,
    )
    loaded, is_new = await call.sessions.open(options)
    await _change(loaded, body)
    return json_response(state_of(loaded), 201 if is_new else 200)


@operations.add("GET", SESSION, {200: State})
async def get_session(call: Call) -> State:
    """A loaded session's state."""
    return state_of(call.loaded)


@operations.add("PATCH", SESSION, {200: State}, bodies.Change)
async def change_session(call: Call, body: bodies.Change) -> State:
    """Change the model, effort or mode. Only the mode can change during a turn."""
    await _change(loaded := call.loaded, body)
    return state_of(loaded)


@operations.add("DELETE", SESSION, {204: None})
async def unload_session(call: Call) -> None:
    """End its turn and background work, and unload it. It stays stored."""
    await call.sessions.unload(call.loaded)


@operations.add("GET", f"{SESSION}/messages", {200: bodies.Messages}, bodies.History)
async def list_messages(call: Call, query: bodies.History) -> bodies.Messages:
    """The messages that the model sees now, or with `all` every one that was stored."""
    loaded = call.loaded
    seq = loaded.feed.seq
    messages = list(loaded.session.conversation.messages)
    if query.all:
        messages = [entry.message for entry in await _entries(loaded)]
    return bodies.Messages(messages, seq)


@operations.add("GET", f"{SESSION}/prompts", {200: bodies.Prompts})
async def list_prompts(call: Call) -> bodies.Prompts:
    """The prompts that a fork can go back to."""
    texts = [own_words(entry.message) for entry in await _entries(call.loaded) if entry.prompt]
    return bodies.Prompts([bodies.PastPrompt(index, text) for index, text in enumerate(texts)])


@operations.add("POST", f"{SESSION}/fork", {201: State}, bodies.Fork)
async def fork_session(call: Call, body: bodies.Fork) -> State:
    """Load a copy of the session. Files stay as they are."""
    loaded = call.loaded
    session = loaded.session
    async with loaded.exclusively():
        call.sessions.require_room()
        transcript = await session.get(Store).read(session.conversation)
    copy = await asyncio.to_thread(_copy, session.project.root, transcript, body.at)
    options = replace(
        session.options,
        model=session.models.name,
        effort=session.effort,
        mode=session.mode,
        resume=copy.stem,
    )
    return state_of((await call.sessions.open(options))[0])


async def _change(loaded: LoadedSession, change: bodies.Change) -> None:
    """What can fail comes first, so that a refused request changes nothing."""
    session = loaded.session
    model = change.model if change.model != session.models.name else None
    effort = session.effort if change.effort is UNSET else change.effort
    if model or effort != session.effort:
        async with loaded.exclusively():
            if model:
                await session.set_model(model)
            if effort != session.effort:
                await session.set_effort(effort)
    if change.mode and change.mode != session.mode:
        await session.set_mode(change.mode)


async def _entries(loaded: LoadedSession) -> list[Entry]:
    """Of the file as it is at the call, which is what the events so far have reported."""
    path = loaded.session.get(Store).path
    with contextlib.suppress(FileNotFoundError):
        return (await asyncio.to_thread(Transcript, path, path.read_bytes())).entries
    return []


def _copy(root: Path, transcript: Transcript, at: int | None) -> Path:
    prompts = [entry for entry in transcript.entries if entry.prompt]
    if at is not None and at >= len(prompts):
        raise ConfigError(f"`at` counts from 0, and the session has {len(prompts)} prompts")
    path = copy_session(root, transcript)
    if at is not None:
        with SessionFile(path) as file:
            conversation = file.rewind(prompts[at].number)
            conversation.notes.append(FILES_ARE_AHEAD)
            file.save(conversation)
    return path
