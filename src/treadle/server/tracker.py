"""Following a loaded session for the people who watch it."""

import asyncio
import re
import time

from msgspec.structs import replace

from treadle.coder import CodingSession
from treadle.coder.best_of import RaceChanged
from treadle.coder.parallel import Presence, current_branch
from treadle.coder.shell import Job
from treadle.coder.store import SessionInfo, Store, read_card
from treadle.coder.undo import FilesChanged, FilesRestored
from treadle.coder.until import AttemptEnd
from treadle.llm import Event, Notice
from treadle.review import ReviewRequest
from treadle.runner import events
from treadle.server.reviews import PendingReviews
from treadle.server.revisions import Revisions
from treadle.server.saved import Check, read_state, write_state
from treadle.server.summary import STATUSES, Status, Summary
from treadle.server.timeline import Timeline
from treadle.server.waiting import WaitingMessages
from treadle.session.words import one_line, own_words
from treadle.spawn import Task

MAX_KEYS = 200
MAX_ADDRESSES = 5
_LOCAL_ADDRESS = re.compile(r"(https?)://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):(\d{2,5})")


def addresses_of(task: Task) -> list[str]:
    """Where a job's servers are. The sandbox knows; without one, the job's own output may say."""
    if not isinstance(task, Job) or task.state != "running":
        return []
    if task.confined or task.addresses:
        return list(task.addresses)
    printed = _LOCAL_ADDRESS.findall(re.sub(r"\x1b\[[\d;]*m", "", task.tail()))
    found = (f"{scheme}://localhost:{port}" for scheme, _, port in printed)
    return list(dict.fromkeys(found))[:MAX_ADDRESSES]


class Tracker:
    """Keeps a session's summary, its timeline, and the state that must outlive the server."""

    def __init__(
        self, session: CodingSession, reviews: PendingReviews, revisions: Revisions
    ) -> None:
        self._session = session
        self._reviews = reviews
        self._revisions = revisions
        self._store = session.get(Store)
        self.revision = revisions.next()
        self.files_revision = self.revision  #: of the latest event that may have changed files
        self.saved = read_state(self._store.folder)
        self.check = self.saved.check
        self.best_of = self.saved.best_of
        self.keys = list(self.saved.keys)
        self.waiting = WaitingMessages(session, self.saved)
        self.opening_notices: list[Notice] = []
        self._timeline: Timeline | None = None
        self._reading = asyncio.Lock()
        self._stored = self._store.path.exists()
        self._updated = self._store.path.stat().st_mtime if self._stored else time.time()
        self._title = ""
        if self._stored:
            self._title = SessionInfo(self._store.path.parent, session.id, self._updated).title
        self._earlier_state = read_card(self._store.folder, live=False).state
        #: A review was waiting when the last server that had the session stopped.
        self.was_asking = bool(self.saved.asking) and self._earlier_state == "interrupted"
        self._activity = ""
        self._checked = False  # the check has run in this turn
        self._polled: object = None
        self._closing = False

    async def timeline(self) -> Timeline:
        """The session's timeline, which is read when it is first wanted."""
        async with self._reading:
            if self._timeline is None:
                store = self._store
                timeline = Timeline(
                    store.path, store.folder, self._revisions, self._session.parts.view_call
                )
                await timeline.read(running=self._session.busy)
                for notice in self.opening_notices:
                    timeline.add_passing_notice(notice.text)
                self._timeline = timeline
                self.touch()
        return self._timeline

    def summary(self) -> Summary:
        """The session as a list shows it."""
        session = self._session
        requests = self._reviews.requests
        return Summary(
            id=session.id,
            revision=self.revision,
            title=session.get(Presence).name or self._title,
            status=self._status(),
            activity=self._describe(requests[0]) if requests else self._activity,
            branch=current_branch(session.workspace.root) or None,
            worktree=session.options.worktree is not None,
            cost=session.usage.cost,
            updated=self._updated,
            check=self.check,
            loaded=True,
            requests=[request.id for request in requests],
        )

    # Changes

    def touch(self, *, files: bool = False) -> None:
        """Something has changed: store what must last, and have clients look again."""
        self.revision = self._revisions.next()
        if files:
            self.files_revision = self.revision
        self._save()

    def poll(self) -> None:
        """Notice what changes with no event, such as a job that ends or starts to listen."""
        tasks = self._session.tasks
        polled = [(task.id, task.state, addresses_of(task)) for task in tasks]
        if polled != (self._polled or []):
            self._polled = polled
            self.touch()

    def on_event(self, event: Event) -> None:
        """Follow an event of the session, or of its reviews."""
        if self._timeline:
            self._timeline.on_event(event)
        self._updated = time.time()
        if event.fleeting:
            self.revision = self._revisions.next()
            return
        match event:
            case events.RunStart() if not event.agent:
                self._activity = ""
                self._checked = False
            case events.UserMessage() if not event.agent:
                self._title = self._title or one_line(own_words(event.message))
            case events.ToolStart() if event.view:
                self._activity = one_line(f"{event.view.title} {event.view.subject}")
            case AttemptEnd() if not event.agent:
                self._judged(event.command, event.passed)
            case RaceChanged(race=race):
                self.best_of = True
                states = {attempt.number: attempt.state for attempt in race.attempts}
                passed = states.get(race.applied or 0) == "passed"
                self._judged(race.check, None if "running" in states.values() else passed)
            case FilesChanged() if self._checked:
                pass  # the check has seen them
            case FilesChanged() | FilesRestored() if self.check:
                self.check = Check(self.check.command)
            case events.Done() if not event.agent:
                self._activity = one_line(event.error or _opening(event.text))
        self.touch(
            files=isinstance(event, events.ToolEnd | events.Done | RaceChanged | FilesRestored)
        )

    def remember_key(self, key: str) -> None:
        """Note that the message with this key was accepted."""
        self.keys = [*self.keys, key][-MAX_KEYS:]
        self.touch()

    def freeze(self) -> None:
        """The server is stopping: what is saved now is what the next one must find."""
        self.waiting.hold_steering()
        self.touch()
        self._closing = True

    def _judged(self, command: str, passed: bool | None) -> None:
        self.check = Check(command, passed)
        self._checked = True

    def _status(self) -> Status:
        session = self._session
        if self._reviews.requests:
            return "waiting"
        if session.busy:
            return "working"
        state = session.get(Presence).state or self._earlier_state
        if state in ("needs you", "working"):  # its turn has paused
            return "stopped"
        if state == "stopped" and self.check and self.check.passed is False:
            return "failed"
        return STATUSES.get(state, "done") if state or self._title else "new"

    def _describe(self, request: ReviewRequest) -> str:
        if "question" in request.details:
            return one_line(str(request.details["question"]))
        if "plan" in request.details:
            return "A plan is ready for you"
        if request.action == "network":
            return one_line(request.summary)
        view = self._session.parts.view_call(request.action, request.payload)
        return one_line(f"Allow {view.title}: {view.subject}")

    def _asks_again(self, request: ReviewRequest) -> bool:
        """A resumed turn repeats a question, and the review of a call that had not started."""
        conversation = self._session.conversation
        is_open = any(call.id == request.step for call in conversation.open_calls)
        return is_open and (
            request.step not in conversation.progress or "question" in request.details
        )

    def _save(self) -> None:
        session = self._session
        self._stored = self._stored or self._store.path.exists()
        if self._closing or not self._stored:
            return
        state = replace(
            self.saved,
            model=session.models.name,
            effort=session.effort,
            mode=session.mode,
            check=self.check,
            best_of=self.best_of,
            asking={r.id: self._describe(r) for r in self._reviews.requests if self._asks_again(r)},
            keys=self.keys,
            unsent=self.waiting.unsent(),
            queued=list(self.waiting.queued),
        )
        if state != self.saved:
            self.saved = state
            write_state(self._store.folder, state)


def _opening(markdown: str) -> str:
    """A reply's first line, without the commonest marks."""
    return re.sub(r"^#+ |\*\*|`", "", markdown.lstrip().partition("\n")[0])
