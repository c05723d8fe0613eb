"""The commands that leave, copy or write out a session."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.command import Answer, Choice
from treadle.coder.options import Options
from treadle.coder.session import CodingSession
from treadle.coder.store.catalog import SessionInfo, find_session, list_sessions, session_named
from treadle.coder.store.export import write_export
from treadle.coder.store.rewind import rewind
from treadle.coder.store.search import search_sessions
from treadle.coder.store.service import Store, copy_session, open_for_writing
from treadle.errors import ConfigError

MAX_CHOICES = 50
_STOP_TASKS = "--stop-tasks"
_STAY = "--stay"

_Run = Callable[[CodingSession, str], Awaitable[Answer]]


async def new(session: CodingSession, arguments: str) -> Answer:
    return Answer(text="Started a new session.", reopen=_options(session, None), draft=arguments)


async def fork(session: CodingSession, arguments: str) -> Answer:
    transcript = await session.get(Store).read(session.conversation)
    copy = await asyncio.to_thread(copy_session, session.project.root, transcript)
    text = f"Copied this session to {copy.stem}. The original is {session.id}."
    return Answer(text=text, reopen=_options(session, copy.stem), draft=arguments)


async def resume(session: CodingSession, arguments: str) -> Answer:
    root = session.project.root
    names_one = await asyncio.to_thread(_names_one, root, arguments)
    if arguments and names_one:
        chosen = find_session(root, arguments)
        if chosen.id == session.id:
            return Answer(text="That is this session.")
        # What would stop it from opening must show now, while this session is still open.
        (await asyncio.to_thread(open_for_writing, chosen.path)).close()
        options = replace(_options(session, chosen.id), worktree=None)  # it has its own
        return Answer(text=f"Resumed {chosen.card.name or chosen.id}.", reopen=options)
    choices = await asyncio.to_thread(session_choices, root, arguments, session.id)
    if not choices and arguments:
        raise ConfigError(f"no session of this project has the id or the words {arguments!r}")
    if not choices:
        return Answer(text="This project has no stored session yet.")
    return Answer(text="Resume which session?", choices=choices)


async def export(session: CodingSession, arguments: str) -> Answer:
    transcript = await session.get(Store).read(session.conversation)
    name = arguments.strip("'\"")
    path = await asyncio.to_thread(write_export, transcript, session.workspace.resolve(name))
    return Answer(text=f"Wrote {session.workspace.show(path)}.")


def _asking_about_tasks(run: _Run) -> _Run:
    """Leaving a session ends its background work, so the person must agree to that first."""

    async def ask_first(session: CodingSession, arguments: str) -> Answer:
        if arguments == _STAY:
            return Answer(text="Stayed in this session.")
        agreed = arguments.startswith(_STOP_TASKS)
        arguments = arguments.removeprefix(_STOP_TASKS).strip()
        running = session.tasks.running
        if agreed or not running:
            return await run(session, arguments)
        if run is resume and not (answer := await run(session, arguments)).reopen:
            return answer
        tasks = "".join(f"\n{task.id}: {task.description}" for task in running)
        choices = [
            Choice(f"{_STOP_TASKS} {arguments}", "Stop it, and go on"),
            Choice(_STAY, "Stay in this session"),
        ]
        return Answer(text=f"This stops the background work{tasks}", choices=choices)

    return ask_first


BY_NAME: dict[str, _Run] = {
    "new": _asking_about_tasks(new),
    "fork": _asking_about_tasks(fork),
    "resume": _asking_about_tasks(resume),
    "rewind": rewind,
    "export": export,
}


def _names_one(root: Path, words: str) -> bool:
    return len(list_sessions(root, words)) == 1 or session_named(root, words) is not None


def session_choices(root: Path, query: str = "", current: str = "") -> list[Choice]:
    """The latest sessions that match `query`, each with its state and branch, to pick one from."""
    found: Iterable[tuple[SessionInfo, str]]
    if by_id := list_sessions(root, query):
        found = ((info, "") for info in by_id)
    else:
        found = search_sessions(list_sessions(root), query)
    return [
        Choice(
            info.id,
            info.card.name or info.title,
            " · ".join(filter(None, [info.summary, info.when, excerpt])),
            info.id == current,
        )
        for info, excerpt in itertools.islice(found, MAX_CHOICES)
    ]


def _options(session: CodingSession, resume: str | None) -> Options:
    """For another session, with the model, effort and mode that the person has now."""
    model = session.options.model
    if getattr(model, "name", None) != session.models.name:
        model = session.models.name or model
    return replace(
        session.options,
        model=model,
        effort=session.effort,
        mode=session.mode,
        resume=resume,
        resume_latest=False,
        fork=False,
        conversation=None,
        name=None,
    )
