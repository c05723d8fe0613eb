"""The sessions that a server has loaded, all in one project."""

import asyncio

from msgspec.structs import replace

from treadle.coder import Options, Project, SessionModels, open_session
from treadle.coder.config import flag_rules
from treadle.coder.store import find_session, list_sessions
from treadle.server.connections import file_limit, has_files_for_a_session
from treadle.server.loaded import LoadedSession
from treadle.server.refusal import RefusedError
from treadle.server.reviews import PendingReviews
from treadle.server.revisions import Revisions
from treadle.server.timeline import Timeline

MAX_STORED_TIMELINES = 8


class Sessions:
    """`watched` means that people follow them on the page, and expect a restart to lose nothing."""

    def __init__(
        self, project: Project, defaults: Options, limit: int, *, watched: bool = False
    ) -> None:
        self.project = project
        self.defaults = replace(defaults, interactive=True)
        self.limit = limit
        self.loaded: dict[str, LoadedSession] = {}
        self._opening: set[asyncio.Task[LoadedSession]] = set()
        self._closing: dict[str, asyncio.Task[None]] = {}
        self._resuming = asyncio.Lock()
        self._watched = watched
        self._stored_timelines: dict[str, Timeline] = {}  # the latest to be read is last
        self._reading = asyncio.Lock()
        self.revisions = Revisions()
        self.closed = False
        # A wrong flag must stop the server now, and not fail every session later.
        self._check_model(defaults)
        flag_rules(defaults.allow, defaults.deny)

    def __getitem__(self, session_id: str) -> LoadedSession:
        if session_id not in self.loaded:
            self._require_open()
            raise RefusedError(
                "not_found",
                f"no session {session_id!r} is loaded: "
                'POST {"resume": ID} to /v1/sessions loads a stored one',
            )
        return self.loaded[session_id]

    def holds(self, session_id: str) -> bool:
        """Whether the session is loaded, or is still being unloaded."""
        return session_id in self.loaded or session_id in self._closing

    async def wait_until_unloaded(self, session_id: str) -> None:
        """If the session is being unloaded, return when that is over."""
        if closing := self._closing.get(session_id):
            await asyncio.wait([closing])

    async def stored_timeline(self, session_id: str, *, running: bool) -> Timeline:
        """The timeline of a session that is not loaded. `running` is for a turn elsewhere."""
        async with self._reading:
            if timeline := self._stored_timelines.pop(session_id, None):
                timeline.catch_up()
            else:
                path = (await asyncio.to_thread(find_session, self.project.root, session_id)).path
                timeline = Timeline(path, path.with_suffix(""), self.revisions)
                await timeline.read(running=running)
            self._stored_timelines[session_id] = timeline
            for old in list(self._stored_timelines)[:-MAX_STORED_TIMELINES]:
                del self._stored_timelines[old]
            return timeline

    def require_room(self) -> None:
        """Raise `RefusedError` unless one more session may be loaded."""
        self._require_open()
        if len(self.loaded) + len(self._opening) >= self.limit:
            raise RefusedError(
                "too_many",
                f"{self.limit} sessions are loaded, which is the limit: "
                "DELETE one to unload it, or raise --max-sessions",
            )
        if not has_files_for_a_session():
            raise RefusedError(
                "too_many",
                f"the limit of {file_limit()} open files leaves no room for another session: "
                "unload one, or raise `ulimit -n` and start the server again",
            )

    async def open(self, options: Options) -> tuple[LoadedSession, bool]:
        """The session, and whether this call loaded it."""
        self._check_model(options)
        if not (options.resume or options.resume_latest):
            return await self._load(options), True
        async with self._resuming:  # two clients that ask for the same session both get it
            session_id = await self._find(options.resume)
            if session_id in self.loaded:
                return self.loaded[session_id], False
            await self.wait_until_unloaded(session_id)
            return await self._load(replace(options, resume=session_id, resume_latest=False)), True

    async def unload(self, loaded: LoadedSession) -> None:
        """Close a session. That goes on even if the request that asked for it is dropped."""
        await asyncio.shield(self._start_closing(loaded.session.id))

    async def aclose(self) -> None:
        """Close every session, and refuse new ones."""
        self.closed = True
        if self._watched:
            await asyncio.gather(*(loaded.pause() for loaded in self.loaded.values()))
        while self.loaded or self._opening or self._closing:
            for session_id in list(self.loaded):
                self._start_closing(session_id)
            await asyncio.wait([*self._opening, *self._closing.values()])

    def _check_model(self, options: Options) -> None:
        """A session opens even with a model that is no good, but whoever chose it must hear."""
        if options.model is not None:
            SessionModels(self.project.settings).choose(options.model)

    async def _find(self, prefix: str | None) -> str:
        if prefix in self.loaded:  # it has no file until it has a message
            return prefix
        root = self.project.root
        if not await asyncio.to_thread(list_sessions, root, prefix or ""):
            which = f"session {prefix!r}" if prefix else "earlier session"
            raise RefusedError("not_found", f"there is no {which} in {root}")
        return (await asyncio.to_thread(find_session, root, prefix)).id

    async def _load(self, options: Options) -> LoadedSession:
        async def load() -> LoadedSession:
            try:
                reviews = PendingReviews()
                session = await open_session(self.project, options, reviews)
                self.loaded[session.id] = loaded = LoadedSession(session, reviews, self.revisions)
                self._stored_timelines.pop(session.id, None)
                if self._watched:  # from the start, so that its journal misses nothing
                    await loaded.tracker.timeline()
                return loaded
            finally:
                self._opening.discard(task)

        self.require_room()
        self._opening.add(task := asyncio.create_task(load()))
        return await asyncio.shield(task)

    def _start_closing(self, session_id: str) -> asyncio.Task[None]:
        self._closing[session_id] = task = asyncio.create_task(self.loaded.pop(session_id).aclose())
        task.add_done_callback(lambda _: self._closing.pop(session_id))
        return task

    def _require_open(self) -> None:
        if self.closed:
            raise RefusedError("shutting_down", "the server is shutting down")
