"""A session as a person sees it, and what a person reviews."""

import asyncio
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.coder.best_of import BestOf, Race
from treadle.coder.branch import BranchChanges, branch_changes, read_lines
from treadle.coder.config import Mode
from treadle.coder.store import read_card, session_folder
from treadle.llm import Effort
from treadle.review import ReviewRequest
from treadle.server import bodies
from treadle.server.bodies import Seq
from treadle.server.items import Item, ItemDetails
from treadle.server.loaded import LoadedSession
from treadle.server.markup import render_markdown
from treadle.server.operation import SESSION, Call, Operations
from treadle.server.refusal import RefusedError
from treadle.server.routes.overview import stored_summary
from treadle.server.routes.tasks import describe_task
from treadle.server.saved import read_state
from treadle.server.summary import Summary
from treadle.server.timeline import Timeline
from treadle.server.waiting import Waiting, stored_listing

PAGE_ITEMS = 100

operations = Operations()


class Window(Struct):
    epoch: Annotated[Seq, Meta(description="Of the view that the client has")] = 0
    after: Annotated[Seq, Meta(description="The revision of that view's summary")] = 0
    before: Annotated[Seq, Meta(description="Instead, the items before this index")] = 0


class View(Struct, kw_only=True):
    """`items` are the latest 100, which replace all that the client has. With `partial`, they are
    only those that have changed since the `epoch` and `after` that the client gave.
    `files_revision` changes when files may have. `unfinished` means that a turn can be continued.
    """

    summary: Summary
    epoch: int
    total: int
    items: list[Item] = []
    partial: bool = False
    files_revision: int = 0
    model: str | None = None
    effort: Effort | None = None
    mode: Mode = "default"
    context_tokens: int = 0
    requests: list[ReviewRequest] = []
    todos: list[dict[str, Any]] = []
    tasks: list[bodies.Task] = []
    waiting: list[Waiting] = []
    footer: list[str] = []
    unfinished: bool = False
    attempts: bool = False


class FileName(Struct):
    path: Annotated[bodies.Name, Meta(description="From the session's root")]


class Lines(Struct):
    lines: list[str]


class Attempts(Struct):
    """The session's latest best-of run, and each attempt's change as a unified diff."""

    race: Race | None
    diffs: list[str]


class Pick(bodies.Body, kw_only=True):
    race: bodies.Name
    number: Annotated[int, Meta(ge=1)]


@operations.add("GET", f"{SESSION}/view", {200: View}, Window)
async def get_view(call: Call, window: Window) -> View:
    """All that a front end shows of a session. A stored one is read, and not loaded."""
    timeline, summary = await _timeline(call)
    view = View(summary=summary, epoch=timeline.epoch, total=len(timeline.rows))
    if loaded := call.sessions.loaded.get(summary.id):
        _describe_loaded(view, loaded)
    else:
        _describe_stored(view, call)
    view.todos = timeline.todos
    view.unfinished = timeline.unfinished and summary.status in ("stopped", "failed")

    rows = timeline.rows[: window.before or None]
    if window.epoch == timeline.epoch and not window.before:
        changed = [row for row in rows if row.revision > window.after]
        view.partial = len(changed) <= PAGE_ITEMS
        rows = changed if view.partial else rows
    rows = rows[-PAGE_ITEMS:]
    view.items = [replace(row.item) for row in rows]
    await asyncio.to_thread(_render, view.items)
    return view


@operations.add("GET", f"{SESSION}/view/{{index}}", {200: ItemDetails})
async def get_item(call: Call) -> ItemDetails:
    """An item's images, or a call's whole arguments, output and diff."""
    timeline, _ = await _timeline(call)
    index = call.request.path_params["index"]
    if not (index.isascii() and index.isdecimal() and int(index[:18]) < len(timeline.rows)):
        raise RefusedError("not_found", f"the session has no item {index!r}")
    return timeline.rows[int(index[:18])].details


@operations.add("GET", f"{SESSION}/branch", {200: BranchChanges})
async def get_branch(call: Call) -> BranchChanges:
    """How the session's files differ from where its branch began, whoever changed them."""
    session = call.loaded.session
    return await branch_changes(session.project, session.workspace.root)


@operations.add("GET", f"{SESSION}/lines", {200: Lines}, FileName)
async def get_lines(call: Call, query: FileName) -> Lines:
    """A file as it is now, to show more of it around a hunk."""
    root = call.loaded.session.workspace.root
    return Lines(await asyncio.to_thread(read_lines, root, query.path))


@operations.add("GET", f"{SESSION}/attempts", {200: Attempts})
async def list_attempts(call: Call) -> Attempts:
    """The attempts of the session's latest best-of run."""
    session = call.loaded.session
    best_of = BestOf(session)
    race = next((race for race in await best_of.races() if race.session == session.id), None)
    if race is None:
        return Attempts(None, [])
    return Attempts(race, [await best_of.diff(race, each.number) for each in race.attempts])


@operations.add("POST", f"{SESSION}/attempts/pick", {204: None}, Pick)
async def pick_attempt(call: Call, body: Pick) -> None:
    """Apply an attempt in place of the one that is applied. It can be undone."""
    async with call.loaded.exclusively() as session:
        best_of = BestOf(session)
        race = next((race for race in await best_of.races() if race.id == body.race), None)
        if race is None:
            raise RefusedError("not_found", f"there is no best-of run {body.race!r}")
        await best_of.pick(race, body.number)


async def _timeline(call: Call) -> tuple[Timeline, Summary]:
    sessions = call.sessions
    session_id = call.request.path_params["id"]
    await sessions.wait_until_unloaded(session_id)
    if loaded := sessions.loaded.get(session_id):
        timeline = await loaded.tracker.timeline()
        return timeline, loaded.tracker.summary()
    summary = await stored_summary(sessions, session_id)
    if summary is None:
        raise RefusedError("not_found", f"there is no session {session_id!r}")
    timeline = await sessions.stored_timeline(session_id, running=summary.status == "working")
    # The client asks next for what came after this revision, so it must cover the items just read.
    return timeline, replace(summary, revision=sessions.revisions.latest)


def _describe_loaded(view: View, loaded: LoadedSession) -> None:
    session = loaded.session
    tracker = loaded.tracker
    view.files_revision = tracker.files_revision
    view.model = session.models.name
    view.effort = session.effort
    view.mode = session.mode
    view.context_tokens = session.conversation.context_tokens
    view.requests = loaded.reviews.requests
    view.attempts = tracker.best_of
    view.footer = list(session.footer.values())
    view.tasks = [describe_task(task) for task in session.tasks]
    view.waiting = tracker.waiting.listing()


def _describe_stored(view: View, call: Call) -> None:
    project = call.sessions.project
    defaults = call.sessions.defaults
    folder = session_folder(project.root, view.summary.id)
    saved = read_state(folder)
    model = saved.model or defaults.model or project.settings.model
    view.model = model if model is None or isinstance(model, str) else model.name
    view.effort = saved.effort
    view.attempts = saved.best_of
    view.mode = saved.mode or defaults.mode or project.settings.mode
    view.waiting = stored_listing(saved, read_card(folder).queued)


def _render(items: list[Item]) -> None:
    for item in items:
        if item.type in ("reply", "agent"):
            item.markup = render_markdown(item.text)
