"""The protocol's methods. The SDK calls them with the request's fields as keywords."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, Client, RequestError, schema
from msgspec.structs import replace

from treadle import __version__
from treadle.acp import settings, sign_in
from treadle.acp.content import ContentBlock
from treadle.acp.thread import Thread
from treadle.coder import NoModelError, Options, Project
from treadle.coder.places import project_root
from treadle.coder.store import list_sessions
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Json, ProviderError

PAGE = 100
_SIGN_IN_NEEDED = -32000
_INVALID = -32602
_FAILED = -32603
_NOT_FOUND = -32002


class Agent:
    """One editor's connection, with the sessions that it has open."""

    _client: Client

    def __init__(self, defaults: Options) -> None:
        self._defaults = replace(defaults, interactive=True)
        self._shows_notices = False
        self._threads: dict[str, Thread] = {}
        self._projects: dict[Path, Project] = {}
        self._lock = asyncio.Lock()  # held to open or close a session

    def on_connect(self, client: Client) -> None:
        """Keep the editor's side of the connection."""
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        """Tell the editor what Treadle can do, and how to sign in."""
        of_sessions = client_capabilities.session if client_capabilities else None
        self._shows_notices = of_sessions is not None and of_sessions.notices is not None
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="treadle", title="Treadle", version=__version__),
            auth_methods=sign_in.methods(client_capabilities),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def authenticate(self, method_id: str, **_: Any) -> schema.AuthenticateResponse:
        """Sign in by one of the methods that `initialize` listed."""
        with _as_request_errors():
            await sign_in.authenticate(method_id)
        return schema.AuthenticateResponse()

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        """Open a session in the folder `cwd`."""
        thread = await self._open(cwd, None, mcp_servers)
        return schema.NewSessionResponse(
            session_id=thread.session.id, **settings.describe(thread.session)
        )

    def announced(self, session_id: str) -> None:
        """The editor now knows of a new session. It would have dropped any earlier update."""
        if thread := self._threads.get(session_id):
            thread.outbox.start()

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        """Open a stored session, and send its history to the editor."""
        thread = await self._open(cwd, session_id, mcp_servers)
        with _as_request_errors():
            await thread.replay()
        return schema.LoadSessionResponse(**settings.describe(thread.session))

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        """Open a stored session without sending its history."""
        thread = await self._open(cwd, session_id, mcp_servers)
        return schema.ResumeSessionResponse(**settings.describe(thread.session))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        """A page of the stored sessions of the project at `cwd`."""
        if cursor and not cursor.isdecimal():
            raise RequestError(_INVALID, f"{cursor!r} is not a cursor of ours")
        return await asyncio.to_thread(_page, cwd or os.getcwd(), int(cursor or 0))

    async def close_session(self, session_id: str, **_: Any) -> None:
        """End a session's work, and release what it holds."""
        async with self._lock:
            thread = self._thread(session_id)
            del self._threads[session_id]
            await thread.aclose()
            await self._close_unused_projects()

    async def prompt(
        self, session_id: str, prompt: Sequence[ContentBlock], **_: Any
    ) -> schema.PromptResponse:
        """Run a turn or a command. It returns after its last update."""
        thread = self._thread(session_id)
        with _as_request_errors():
            if thread.session.models.name is None:
                await sign_in.take_up_model(thread.session)
            return schema.PromptResponse(stop_reason=await thread.prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        """End a session's turn, if one is running."""
        if thread := self._threads.get(session_id):
            thread.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        """Change the permission mode."""
        await self.set_config_option("mode", session_id, mode_id)

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        """Change the mode, the model or the effort."""
        session = self._thread(session_id).session
        with _as_request_errors():
            await settings.change(session, config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=settings.options(session))

    def cancel_all(self) -> None:
        """End every session's turn."""
        for thread in self._threads.values():
            thread.cancel()

    async def aclose(self) -> None:
        """Close every session."""
        threads = self._threads
        self._threads = {}
        try:
            await asyncio.gather(*(thread.aclose() for thread in threads.values()))
        finally:
            await self._close_unused_projects()

    def _thread(self, session_id: str) -> Thread:
        if session_id not in self._threads:
            raise RequestError(_NOT_FOUND, f"no session {session_id!r} is open: load it first")
        return self._threads[session_id]

    async def _open(self, cwd: str, resume: str | None, servers: Sequence[Any] | None) -> Thread:
        async with self._lock:
            if resume is not None and resume in self._threads:
                return self._threads[resume]
            try:
                with _as_request_errors():
                    project = self._project(cwd)
                    if resume is not None:
                        _require_stored(project, resume)
                    named = {server.name: _mcp_settings(server) for server in servers or []}
                    options = replace(self._defaults, resume=resume, mcp_servers=named)
                    thread = await Thread.open(self._client, project, options, self._shows_notices)
                self._threads[thread.session.id] = thread
            finally:
                await self._close_unused_projects()
        if resume:
            thread.outbox.start()
        return thread

    def _project(self, cwd: str) -> Project:
        folder = _folder(cwd)
        if folder not in self._projects:
            self._projects[folder] = Project(folder)
        return self._projects[folder]

    async def _close_unused_projects(self) -> None:
        used = [thread.session.project for thread in self._threads.values()]
        for folder in [f for f, project in self._projects.items() if project not in used]:
            await self._projects.pop(folder).aclose()


@contextlib.contextmanager
def _as_request_errors() -> Iterator[None]:
    """Editors show an error's message, and the SDK would put "Internal error" there."""
    try:
        yield
    except TreadleError as error:
        code = _INVALID if isinstance(error, ConfigError) else _FAILED
        was_refused = isinstance(error, ProviderError) and error.kind == "auth"
        code = _SIGN_IN_NEEDED if was_refused or isinstance(error, NoModelError) else code
        raise RequestError(code, str(error)) from error


def _folder(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise RequestError(_INVALID, f"cwd must be the absolute path of a folder, not {cwd!r}")
    return Path(cwd).resolve()


def _require_stored(project: Project, session_id: str) -> None:
    if all(info.id != session_id for info in list_sessions(project.root, session_id)):
        raise RequestError(_NOT_FOUND, f"there is no session {session_id!r} in {project.root}")


def _page(cwd: str, start: int) -> schema.ListSessionsResponse:
    stored = list_sessions(project_root(_folder(cwd)))
    sessions = [
        schema.SessionInfo(
            session_id=info.id, cwd=cwd, title=info.title, updated_at=info.updated.isoformat()
        )
        for info in stored[start : start + PAGE]
    ]
    more = str(start + PAGE) if len(stored) > start + PAGE else None
    return schema.ListSessionsResponse(sessions=sessions, next_cursor=more)


def _mcp_settings(server: Any) -> Json:
    """An editor's server, as `mcpServers` would have it."""
    if isinstance(server, schema.McpServerStdio):
        variables = {each.name: each.value for each in server.env}
        return {"command": server.command, "args": server.args, "env": variables}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {each.name: each.value for each in server.headers}
        return {"type": server.type, "url": server.url, "headers": headers}
    raise ConfigError(f"the MCP server {server.name!r} must use stdio, HTTP or SSE")
