"""Listing, loading, reading, changing, copying and unloading sessions."""

import asyncio
import contextlib
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace
from starlette.responses import Response

from treadle.coder import Options, Project, SessionModels
from treadle.coder.parallel import Presence
from treadle.coder.store import (
    FILES_ARE_AHEAD,
    Store,
    checked_name,
    copy_session,
    find_session,
    list_sessions,
    session_folder,
)
from treadle.errors import ConfigError
from treadle.llm import Provider
from treadle.server import bodies
from treadle.server.bodies import State
from treadle.server.loaded import LoadedSession
from treadle.server.operation import SESSION, Call, Operations, json_response
from treadle.server.saved import Check, read_state
from treadle.session import SessionFile, Transcript
from treadle.session.records import Entry
from treadle.session.words import own_words

operations = Operations()


def state_of(loaded: LoadedSession) -> State:
    """A loaded session as the routes report it."""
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
    options = replace(
        call.sessions.defaults,
        resume=body.resume,
        resume_latest=body.latest,
        worktree=body.worktree,
    )
    if body.restore and (body.resume or body.latest):
        options = await asyncio.to_thread(_restored, call.sessions.project, options)
    options = replace(
        options,
        model=body.model or options.model,
        effort=body.effort or options.effort,
        mode=body.mode or options.mode,
    )
    checked_name(body.name or "")
    loaded, is_new = await call.sessions.open(options)
    await _change(loaded, body)
    if is_new and body.restore and loaded.tracker.was_asking:
        await loaded.go_on()
    return json_response(state_of(loaded), 201 if is_new else 200)


@operations.add("GET", SESSION, {200: State})
async def get_session(call: Call) -> State:
    """A loaded session's state."""
    return state_of(call.loaded)


@operations.add("PATCH", SESSION, {200: State}, bodies.Change)
async def change_session(call: Call, body: bodies.Change) -> State:
    """Change the model, effort, mode, name or check. The first two need an idle session."""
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
        model=_model_named(session.models.name, session.options),
        effort=session.effort,
        mode=session.mode,
        resume=copy.stem,
        name=None,
    )
    fork, _ = await call.sessions.open(options)
    fork.tracker.check = loaded.tracker.check
    fork.tracker.touch()
    return state_of(fork)


def _model_named(name: str | None, options: Options) -> str | Provider | None:
    """A provider that was given as an object cannot be found again by its name."""
    return options.model if name in (None, getattr(options.model, "name", None)) else name


def _restored(project: Project, options: Options) -> Options:
    """The options with what the stored session had. A model that is gone gives way."""
    try:
        info = find_session(project.root, options.resume)
    except ConfigError:
        return options  # opening it says why
    saved = read_state(session_folder(project.root, info.id))
    options = replace(
        options, effort=saved.effort or options.effort, mode=saved.mode or options.mode
    )
    with contextlib.suppress(ConfigError):
        if model := _model_named(saved.model, options):
            SessionModels(project.settings).choose(model)
            options = replace(options, model=model)
    return options


async def _change(loaded: LoadedSession, change: bodies.Change) -> None:
    """What can fail comes first, so that a refused request changes nothing."""
    session = loaded.session
    name = None if change.name is None else checked_name(change.name)
    if isinstance(change.check, str) and not change.check.strip():
        raise ConfigError("`check` is blank: give null for none")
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
    if name is not None:
        session.get(Presence).rename(name)
    if change.check is not UNSET:
        loaded.tracker.check = Check(change.check) if change.check else None
    loaded.tracker.touch()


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
