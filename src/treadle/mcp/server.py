"""One server through its life: connecting in the background, failing, and coming back."""

import asyncio
import contextlib
import importlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from treadle.errors import ConfigError, describe_error
from treadle.llm.messages import Image, Json
from treadle.llm.text import clip
from treadle.mcp import content
from treadle.mcp.config import ServerConfig, read_entry
from treadle.mcp.failures import ClosedError, ForgottenError, RefusedError, ServerError, SignInError
from treadle.mcp.host import Caller, Host, Requests
from treadle.mcp.listing import Listing
from treadle.mcp.process import Process
from treadle.mcp.tokens import TokenFile
from treadle.tools import RunContext, ToolError, ToolOutput

if TYPE_CHECKING:
    import httpx2

    from treadle.mcp.connection import Connection
    from treadle.mcp.oauth import SignIn

T = TypeVar("T")
State = Literal["idle", "connecting", "ready", "needs_login", "failed", "disabled"]
_ENDING_SECONDS = 10


class McpServer:
    """`entry` is an entry of `mcpServers`. A mistake in it leaves the server `failed`.

    `cwd` is where a stdio server runs, and `variables` add to the environment for `${VAR}`.
    Sign-ins are kept in `token_folder`, or else in memory. `auth` replaces signing in.
    With a `host`, the server is offered roots, elicitation and sampling. `environment` is what a
    stdio server inherits, in place of a few harmless variables of this process.
    """

    def __init__(
        self,
        name: str,
        entry: Mapping[str, Any],
        *,
        cwd: Path | str = ".",
        variables: Mapping[str, str] | None = None,
        token_folder: Path | str | None = None,
        auth: "httpx2.Auth | None" = None,
        host: Host | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.state: State = "idle"
        self.problem = ""  #: why it failed, to follow its name
        self.listing: Listing | None = None  # the latest, which outlasts a crash
        self.config: ServerConfig | None = None  # None if it can never start
        self.started_at = 0.0  # by the monotonic clock
        self._token_folder = None if token_folder is None else Path(token_folder)
        self._auth = auth
        self._requests = Requests(name, host) if host else None
        self._sign_in: SignIn | None = None
        self._process: Process | None = None
        self._connection: Connection | None = None
        self._owner: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._watchers: list[Callable[[McpServer], object]] = []
        self._closed = False
        try:
            self.config = read_entry(
                entry, Path(cwd).absolute(), {**os.environ, **(variables or {})}, environment
            )
            self.state = "idle" if self.config else "disabled"
        except ConfigError as error:
            self.state = "failed"
            self.problem = f"is set up wrongly: {error}"

    @property
    def log(self) -> str:
        """The end of a stdio server's standard error."""
        return self._process.log if self._process else ""

    def watch(self, watcher: Callable[["McpServer"], object]) -> Callable[[], None]:
        """Hear of each change of state or listing. Returns what stops that."""
        self._watchers.append(watcher)
        return lambda: self._watchers.remove(watcher)

    def check_start(self) -> None:
        """Runs before each start. Override it to raise an error that keeps the server off."""

    def shorten(self, text: str, limit: int) -> str:
        """Cuts a result to about `limit` characters. Override it to keep the rest somewhere."""
        return clip(text, limit)

    def check_image(self, data: bytes, kind: str) -> Image | None:
        """Runs on each image. Raise `ToolError` to leave it out, or return one in its place."""
        return None

    # Connecting

    def start(self) -> None:
        """Begin to connect, unless it is connected or connecting."""
        if self.config and not self._closed and (self._owner is None or self._owner.done()):
            self.started_at = time.monotonic()
            self._settled = asyncio.Event()
            self._owner = asyncio.create_task(self._own(self.config))
            self._become("connecting")

    async def wait(self, seconds: float | None = None) -> None:
        """Return when it is no longer connecting, or after `seconds`."""
        if self.state == "connecting":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._settled.wait(), seconds)

    async def roots_changed(self) -> None:
        """Tell a connected server to ask for the host's roots again."""
        if self._connection and self._requests:
            await self._connection.roots_changed()

    async def reconnect(self) -> None:
        """Stop it, start it again, and wait until it is ready or has failed."""
        await self._stop()
        self.start()
        await self.wait()

    async def login(self, show: Callable[[str], object]) -> None:
        """Sign in and connect again. `show` gets the address that the person must open."""
        sign_in = await self._require_sign_in()
        with self._explained():
            await sign_in.login(show)
        await self.reconnect()

    async def logout(self) -> bool:
        """Forget the sign-in, and say whether there was one."""
        sign_in = await self._require_sign_in()
        await self._stop()
        with self._explained():
            return await sign_in.logout()

    async def aclose(self) -> None:
        """Stop it for good."""
        self._closed = True
        await self._stop()

    # Requests. Each connects if it must, and raises `ToolError`.

    async def call_tool(
        self,
        name: str,
        arguments: Json,
        progress: Callable[[str], Awaitable[None]] | None = None,
        *,
        ctx: RunContext | None = None,
        host: Host | None = None,
    ) -> ToolOutput:
        """Call a tool by the server's own name for it.

        What the server asks meanwhile goes to `host`, or else to its own, together with `ctx`.
        """
        result = await self._request(
            lambda c: c.call_tool(name, arguments, progress), Caller(host, ctx)
        )
        return content.tool_output(result, self.check_image, self.shorten)

    async def list_resources(self) -> str:
        """Its resources and resource templates, one a line."""
        faults: list[str] = []
        found = await self._request(lambda connection: connection.resources(faults))
        lines = [*map(content.describe_resource, found), *(f"Left out: {f}" for f in faults)]
        return (
            self.shorten("\n".join(lines), content.MAX_RESULT_CHARACTERS) or "It has no resources."
        )

    async def read_resource(self, uri: str) -> ToolOutput:
        """The text and images of one resource."""
        result = await self._request(lambda connection: connection.read_resource(uri))
        return content.render(result["contents"], self.check_image, self.shorten)

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> ToolOutput:
        """One of its prompts, filled in, as text and images."""
        result = await self._request(lambda connection: connection.get_prompt(name, arguments))
        blocks = []
        for message in result["messages"]:
            if message["role"] != "user":
                blocks.append({"text": f"[The {message['role']} says:]"})
            blocks.append(message["content"])
        return content.render(blocks, self.check_image, self.shorten)

    def unavailable(self) -> ToolError:
        """The error for a request that cannot be sent, with the reason."""
        why = "is still connecting" if self.state == "connecting" else self.problem or "is off"
        return ToolError(f"The MCP server {self.name} {why}. Nothing was sent to it.")

    async def _request(
        self,
        send: Callable[["Connection"], Awaitable[T]],
        caller: Caller | None = None,
        again: bool = True,
    ) -> T:
        connection = await self._connected()
        subject = f"The MCP server {self.name}"
        assert self.config is not None
        unknown = "The outcome is unknown: check before you try again."
        try:
            async with self._calling(caller or Caller(), self.config.call_seconds):
                return await send(connection)
        except TimeoutError:
            limit = self.config.call_seconds
            raise ToolError(f"{subject} did not answer in {limit:g} s. {unknown}") from None
        except RefusedError as error:
            raise ToolError(f"{subject} {error}") from error
        except ServerError as error:
            await self._ended(connection)
            if isinstance(error, SignInError):
                raise ToolError(f"{subject} {error}. The call was not carried out.") from error
            if again and isinstance(error, ForgottenError):
                return await self._request(send, caller, again=False)
            last_words = f"\nIts log ends: {self.log[-500:]}" if self.log else ""
            raise ToolError(f"{subject} {self.problem or error}. {unknown}{last_words}") from error

    @contextlib.asynccontextmanager
    async def _calling(self, caller: Caller, seconds: float) -> AsyncIterator[None]:
        callers = self._requests.callers if self._requests else []
        callers.append(caller)
        try:
            async with asyncio.timeout(seconds) as caller.deadline:
                yield
        finally:
            caller.deadline = None
            callers.remove(caller)

    async def _connected(self) -> "Connection":
        if self._connection and self._connection.failure:
            await self._ended(self._connection)
        self.start()
        await self.wait()
        if self._connection is None:
            raise self.unavailable()
        return self._connection

    async def _ended(self, connection: "Connection") -> None:
        if self._connection is connection and self._owner:
            await asyncio.wait([self._owner], timeout=_ENDING_SECONDS)

    async def _own(self, config: ServerConfig) -> None:
        """The SDK needs one task to open and close a connection."""
        failure: Exception | None = None
        status = self._process = None
        try:
            self.check_start()
            if config.transport == "stdio":
                self._process = await Process.start(config)
            await self._serve(config)
        except Exception as error:
            failure = error
        finally:
            try:
                status = await self._process.stop() if self._process else None
            finally:
                self._connection = None
                self._conclude(failure, status)

    async def _serve(self, config: ServerConfig) -> None:
        await _import_sdk()
        from treadle.mcp.connection import Connection

        connection = Connection(config, self._process, self._auth or self._oauth(), self._requests)
        try:
            async with asyncio.timeout(config.startup_seconds) as deadline, connection.opened():
                self.listing = await connection.listing()
                deadline.reschedule(None)
                self._connection = connection
                self._become("ready")
                async for self.listing in connection.changes():
                    self._become("ready")
        except TimeoutError:
            raise ServerError(f"did not answer in {config.startup_seconds:g} s") from None
        finally:
            connection.lose(ClosedError("was stopped"))

    def _conclude(self, failure: Exception | None, status: int | None) -> None:
        if failure is None:
            self._become("idle")
        elif isinstance(failure, ClosedError) and status is not None:
            self._become("failed", f"exited with status {status}")
        elif isinstance(failure, ServerError):
            self._become("needs_login" if type(failure) is SignInError else "failed", str(failure))
        else:
            self._become("failed", f"was not started: {describe_error(failure)}")

    def _become(self, state: State, problem: str = "") -> None:
        self.state = state
        self.problem = problem
        if state != "connecting":
            self._settled.set()
        for watcher in list(self._watchers):
            watcher(self)

    async def _stop(self) -> None:
        if (owner := self._owner) and not owner.done():
            owner.cancel()
            await asyncio.wait([owner], timeout=_ENDING_SECONDS)
            if self._owner is owner and self.state == "connecting":  # it had not begun to run
                self._become("idle")

    def _oauth(self) -> "SignIn | None":
        from treadle.mcp.oauth import SignIn

        config = self.config
        if self._sign_in or not config or not config.url or self._auth:
            return self._sign_in
        has_login = "@" in config.url.split("/")[2]
        if not has_login and "authorization" not in map(str.lower, config.headers):
            self._sign_in = SignIn(config, TokenFile(self._token_folder, config.url))
        return self._sign_in

    async def _require_sign_in(self) -> "SignIn":
        if self.config is None:
            raise ConfigError(f"{self.name} {self.problem or 'is disabled'}")
        await _import_sdk()
        if (sign_in := self._oauth()) is None:
            why = "has credentials of its own" if self.config.url else "is a local program"
            raise ConfigError(f"{self.name} {why}, so there is no signing in to it")
        return sign_in

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from treadle.mcp.connection import explain

        try:
            yield
        except Exception as error:
            raise ServerError(f"{self.name} {explain(error)}") from error


async def _import_sdk() -> None:
    """It takes most of a second. Exit waits for this thread, since a torn import can crash."""
    await asyncio.to_thread(importlib.import_module, "treadle.mcp.connection")
