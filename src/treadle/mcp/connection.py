"""One connection through the SDK, in plain JSON and our own errors."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, PreRegistrationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from treadle import __version__
from treadle.errors import TreadleError, describe_error
from treadle.llm.http import root_cause
from treadle.llm.messages import Json
from treadle.llm.text import clip
from treadle.mcp.config import ServerConfig
from treadle.mcp.failures import ClosedError, ForgottenError, RefusedError, ServerError, SignInError
from treadle.mcp.host import Requests
from treadle.mcp.listing import Listing, make_listing, mend_tool
from treadle.mcp.oauth import SignIn
from treadle.mcp.process import Process
from treadle.mcp.remote import Remote
from treadle.mcp.stdio import stdio_transport

MAX_PAGES = 100
MAX_ITEMS = 2000
RELIST_PAUSE = 0.25
_USER_REJECTED = -1  # the protocol's code for a request that the client will not answer
_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)

# With no handler at all, logging would print the SDK's tracebacks over the application's screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    """One task must enter and leave `opened`. Any task may make requests meanwhile."""

    _client: Client

    def __init__(
        self,
        config: ServerConfig,
        process: Process | None,
        auth: SignIn | httpx2.Auth | None,
        requests: Requests | None = None,
    ) -> None:
        self._requests = requests
        self.failure: ServerError | None = None
        self._config = config
        self._process = process
        self._sign_in = auth if isinstance(auth, SignIn) else None
        self._remote = Remote(config, auth.auth if isinstance(auth, SignIn) else auth)
        self._stirred = asyncio.Event()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            async with AsyncExitStack() as stack:
                self._client = await self._shake_hands(stack)
                if self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    stack.callback(asyncio.create_task(self._listen()).cancel)
                yield
        except Exception as error:
            # The SDK says only "closed" of a pipe, where our transport knows why.
            raise (self._process and self.failure) or self._explain(error) from error

    def lose(self, failure: ServerError) -> None:
        self.failure = self.failure or failure
        self._stirred.set()

    async def listing(self) -> Listing:
        client = self._client
        faults = list[str]()
        offers = client.server_capabilities
        tools = []
        prompts = []
        has_resources = False
        # A small server may declare nothing at all, and still have tools.
        if offers.tools is not None or (offers.prompts is None and offers.resources is None):
            tools = await self._pages(client.list_tools, "tools", faults)
        try:
            if offers.prompts is not None:
                prompts = await self._pages(client.list_prompts, "prompts", faults)
            if offers.resources is not None:
                has_resources = bool(await self.resources(faults, pages=1))
        except RefusedError as error:
            faults.append(f"prompts or resources: it {error}")
        return make_listing(tools, prompts, has_resources, client.instructions or "", faults)

    async def changes(self) -> AsyncIterator[Listing]:
        """A new listing whenever the server announces one. Raises when the connection is lost."""
        while True:
            await self._stirred.wait()
            if self.failure:
                raise self.failure
            self._stirred.clear()
            with suppress(RefusedError, TimeoutError):
                async with asyncio.timeout(self._config.startup_seconds):
                    listing = await self.listing()
                yield listing
            await asyncio.sleep(RELIST_PAUSE)

    async def call_tool(
        self, name: str, arguments: Json, progress: Callable[[str], Awaitable[None]] | None
    ) -> Json:
        async def report(progress_so_far: float, total: float | None, message: str | None) -> None:
            count = f"{progress_so_far:g}" + (f" of {total:g}" if total else "")
            if progress:
                await progress(
                    f"{message[:500]} ({count})\n"
                    if message and total
                    else f"{(message or count)[:500]}\n"
                )

        callback: Any = report
        return await self._ask(self._client.call_tool(name, arguments, progress_callback=callback))

    async def resources(self, faults: list[str], pages: int = MAX_PAGES) -> list[Json]:
        client = self._client
        faults = faults if pages > 1 else []
        found = await self._pages(client.list_resources, "resources", faults, pages)
        templates = client.list_resource_templates
        return found + await self._pages(templates, "resourceTemplates", faults, pages)

    async def read_resource(self, uri: str) -> Json:
        return await self._ask(self._client.read_resource(uri))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return await self._ask(self._client.get_prompt(name, arguments))

    async def roots_changed(self) -> None:
        # Since 2026 a server asks for the roots whenever it needs them.
        if self._client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            with suppress(Exception):  # a lost connection asks again when it is back
                await self._client.session.send_notification(types.RootsListChangedNotification())

    async def _shake_hands(self, stack: AsyncExitStack) -> Client:
        """`initialize` comes first: many servers stall or exit on the newer `server/discover`."""
        kind = self._config.transport
        attempts = [(kind == "sse", "legacy"), (kind == "sse", "auto")]
        attempts += [(True, "legacy")] if kind == "any_http" else []
        first: ServerError | None = None
        for sse, mode in attempts:
            try:
                return await stack.enter_async_context(self._new_client(sse, mode))
            except Exception as error:
                failure = self._explain(error)
                if not isinstance(failure, RefusedError):
                    raise (
                        failure if isinstance(failure, SignInError) else first or failure
                    ) from error
                first = first or failure
        assert first is not None
        raise first

    def _new_client(self, sse: bool, mode: str) -> Client:
        process = self._process
        return Client(
            stdio_transport(process, self.lose) if process else self._remote.transport(sse=sse),
            mode=mode,
            client_info=types.Implementation(name="treadle", version=__version__),
            message_handler=self._hear,
            middleware=[_mend_listings],
            cache=None,
            validate_tool_results=False,  # the call has happened, so its result must not be lost
            **(_callbacks(self._requests) if self._requests else {}),
        )

    async def _hear(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._stirred.set()

    async def _listen(self) -> None:
        """Since 2026, a server announces changes only to a client that asks."""
        with suppress(Exception):
            async with self._client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            ) as events:
                async for _ in events:
                    self._stirred.set()

    async def _pages(
        self,
        fetch: Callable[..., Awaitable[BaseModel]],
        key: str,
        faults: list[str],
        pages: int = MAX_PAGES,
    ) -> list[Json]:
        items: list[Json] = []
        cursors: list[str | None] = [None]
        while len(cursors) <= pages and len(items) <= MAX_ITEMS:
            try:
                page = await self._ask(fetch(cursor=cursors[-1]))
            except RefusedError as error:
                if getattr(error.__cause__, "code", None) != types.METHOD_NOT_FOUND:
                    raise
                return items
            items += page[key]
            if (cursor := page.get("nextCursor") or None) in cursors and len(items) <= MAX_ITEMS:
                return items
            cursors.append(cursor)
        faults.append(f"{key} after the first {min(len(items), MAX_ITEMS):,}")
        return items[:MAX_ITEMS]

    async def _ask(self, request: Awaitable[BaseModel]) -> Json:
        try:
            result = await request
        except Exception as error:
            # Its own failure, never the connection's: only that says whether it was carried out.
            failure = self._explain(error)
            if not isinstance(failure, RefusedError):
                self.lose(failure)
            raise failure from error
        return _as_json(result)

    def _explain(self, error: BaseException) -> ServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, MCPError) and isinstance(error.__cause__, OAuthError):
            error = error.__cause__
        if isinstance(error, AuthorizationRequiredError) and self._sign_in:
            self._sign_in.challenge = error.challenge or self._sign_in.challenge
        return explain(error, self._remote.status)


def _callbacks(requests: Requests) -> dict[str, Any]:
    """The SDK's callbacks for what a server may ask. Having one declares the capability."""

    def callback(answer: Callable[[Json], Awaitable[Json]], shape: type[BaseModel]) -> Any:
        async def respond(context: object, params: BaseModel | None = None) -> BaseModel:
            try:
                return shape.model_validate(await answer(_as_json(params) if params else {}))
            except TreadleError as error:
                return types.ErrorData(code=_USER_REJECTED, message=str(error))

        return respond

    async def roots(params: Json) -> Json:
        return requests.roots()

    return {
        "list_roots_callback": callback(roots, types.ListRootsResult),
        "elicitation_callback": callback(requests.elicit, types.ElicitResult),
        "sampling_callback": callback(requests.sample, types.CreateMessageResult),
    }


def _as_json(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def _mend_listings(message: Any, call_next: Any) -> Any:
    """The SDK would refuse a whole list for one sloppy tool."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        return result | {"tools": [mend_tool(tool) for tool in result["tools"]]}
    return result


def explain(error: BaseException, status: int = 0) -> ServerError:
    """Any failure in our terms. No message holds the URL, which may hold a key."""
    match error:
        case ServerError():
            return error
        case AuthorizationRequiredError(reason="insufficient_scope"):
            return SignInError("needs the user to sign in again, for more access")
        case AuthorizationRequiredError():
            return SignInError("needs the user to sign in")
        case PreRegistrationRequiredError():
            advice = "register one there, and set `oauth.clientId` and `oauth.callbackPort`"
            return ServerError(f"signs in at {error.issuer}, which registers no clients: {advice}")
        case OAuthError(__cause__=TreadleError() as cause):
            return ServerError(str(cause))
        case OAuthError():
            why = f" ({error.__cause__})" if type(error.__cause__) in (ValueError, OSError) else ""
            fact = re.split(r"\. (?:To|If) ", str(error))[0]  # the rest is advice for programmers
            return ServerError(f"could not be signed in to: {clip(fact, 500)}{why}")
        case SessionNotFoundError():
            return ForgottenError("forgot the session")
        case ConnectionClosedError():
            return ClosedError(f"closed the connection ({error})")
        case MCPError() if status == 400 and "session" in error.message.lower():
            return ClosedError(f"forgot the session ({clip(error.message, 200)})")
        case MCPError():
            code = f"HTTP {status}" if status >= 400 else f"error {error.code}"
            return RefusedError(f"answered with {code}: {clip(error.message, 2000)}")
        case httpx2.HTTPStatusError():
            return ServerError(f"answered with HTTP {error.response.status_code}")
        case httpx2.RequestError():
            return ClosedError(f"could not be reached: {root_cause(error)}")
        case ValidationError():
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            return RefusedError(f"broke the protocol at `{place}`: {fault['msg']}")
    return ServerError(f"failed: {clip(describe_error(error), 500)}")
