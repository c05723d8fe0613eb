"""MCP servers as a source of tools whose list holds still while the servers change."""

import asyncio
import contextlib
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.llm.messages import Block, Json, ToolUse
from treadle.llm.text import to_json
from treadle.mcp.host import Host
from treadle.mcp.names import prefixes
from treadle.mcp.offer import LIST_RESOURCES, READ_RESOURCE, ServerTools, object_of
from treadle.mcp.search import MAX_NAME_CHARACTERS, search, some_names
from treadle.mcp.server import McpServer
from treadle.runner import Inbox, PromptSource
from treadle.tools import RunContext, Tool, ToolError, ToolSource

SEARCH = "tool_search"
CALL = "call_tool"
MAX_LISTED_BYTES = 24_000
CALL_WAIT = 30  # for the server of a tool that is called before it has connected
_SECTION = "mcp"


class McpTools(ToolSource, Inbox, PromptSource):
    """The tools of `servers`: `McpServer`s, or the `mcpServers` object of a settings file.

    The first listing waits up to `wait` seconds for them. With more than `max_listed` tools, or a
    server yet to connect, the model gets `tool_search` and `call_tool`. As an inbox this tells it
    of late and changed tools, and as a prompt source it passes on the servers' instructions.
    `host` answers what the servers ask during its calls.
    """

    def __init__(
        self,
        servers: Mapping[str, Mapping[str, Any]] | Iterable[McpServer],
        *,
        wait: float = 4,
        max_listed: int = 30,
        host: Host | None = None,
    ) -> None:
        if isinstance(servers, Mapping):
            servers = [McpServer(name, entry, host=host) for name, entry in servers.items()]
        ordered = sorted(servers, key=lambda server: server.name)
        self.servers = {server.name: server for server in ordered}
        if len(self.servers) < len(ordered):
            raise ConfigError("two MCP servers have the same name")
        self.offers = {
            n: ServerTools(self.servers[n], p, host) for n, p in prefixes(self.servers).items()
        }
        self._wait = wait
        self._max_listed = max_listed

    def start(self) -> None:
        """Begin to connect. The first use does so too."""
        for server in self.servers.values():
            if server.state == "idle":
                server.start()

    async def connect(self, seconds: float) -> None:
        """Start the servers, and give each until `seconds` after its own start."""
        self.start()
        for server in self.servers.values():
            await server.wait(max(0, server.started_at + seconds - time.monotonic()))

    async def aclose(self) -> None:
        """Stop every server."""
        await asyncio.gather(*(server.aclose() for server in self.servers.values()))

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        await self.connect(self._wait)
        if ctx.conversation.system is None:
            ctx.conversation.state[_SECTION] = self._digests()
        tools = self._all_tools()
        many = len(tools) > self._max_listed
        many = many or len(to_json([tool.spec for tool in tools])) > MAX_LISTED_BYTES
        proxied = many or any(offer.awaited for offer in self.offers.values())
        pair = [self._search_tool(many), _call_tool()] if proxied else []
        return [*([] if many else tools), *pair, *self._resource_tools()]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        if call.name == CALL:
            inner = _unwrap(call)
            if inner.name == CALL or (found := await self.resolve(inner, ctx)) is None:
                raise ToolError(f"There is no MCP tool {inner.name!r}. Find one with {SEARCH}.")
            return found
        if call.name == SEARCH:
            return self._search_tool(False), call
        if call.name in (LIST_RESOURCES, READ_RESOURCE):
            return self._resolve_resource(call)
        for offer in self.offers.values():
            if call.name.startswith(offer.prefix):
                return await self._find(offer, call.name), call
        return None

    async def take(self, ctx: RunContext) -> Sequence[Block]:
        self.start()
        if self._serves(ctx):
            told = ctx.state(_SECTION)
            for name, digest in self._digests().items():
                if told.get(name) != digest:
                    ctx.note(self._news(self.offers[name], name in told, ctx))
                    told[name] = digest
        return ()

    async def system_prompt(self, ctx: RunContext) -> str:
        servers = self.servers.values() if self._serves(ctx) else ()
        return "\n\n".join(filter(None, map(_instructions, servers)))

    def _serves(self, ctx: RunContext) -> bool:
        """Whether this context was given any of our tools. A subagent's may not have been."""
        ours = (CALL, READ_RESOURCE, *(offer.prefix for offer in self.offers.values()))
        return any(tool.name.startswith(ours) for tool in ctx.conversation.tools)

    def _digests(self) -> Json:
        return {name: s.listing.digest for name, s in self.servers.items() if s.listing}

    def _all_tools(self) -> list[Tool]:
        return [tool for offer in self.offers.values() for tool in offer.tools.values()]

    def _news(self, offer: ServerTools, known: bool, ctx: RunContext) -> str:
        listed = {spec.name: spec for spec in ctx.conversation.tools}
        fresh = [name for name, tool in offer.tools.items() if listed.get(name) != tool.spec]
        gone = [n for n in listed if n.startswith(offer.prefix) and n not in offer.tools]
        event = "changed its tools" if known else "has connected"
        lines = [f"The MCP server {offer.server.name} {event}."]
        if gone:
            lines.append(f"Gone: {some_names(gone)}.")
        if offer.has_resources and READ_RESOURCE not in listed:
            fresh += [LIST_RESOURCES, READ_RESOURCE]
        if fresh and CALL in listed:
            lines.append(f"Through {SEARCH} and {CALL} it now has: {some_names(fresh)}.")
        elif fresh:
            lines.append(f"New or changed, and listed from the next context: {some_names(fresh)}.")
        return "\n".join([*lines, "" if known else _instructions(offer.server)]).rstrip()

    async def _find(self, offer: ServerTools, name: str) -> Tool:
        server = offer.server
        if server.listing is None:
            server.start()
            await server.wait(CALL_WAIT)
        if server.listing is None:
            raise server.unavailable()
        if name not in offer.tools:
            others = some_names(list(offer.tools))
            raise ToolError(f"The MCP server {server.name} has no tool {name}. It has: {others}.")
        return offer.tools[name]

    def _resolve_resource(self, call: ToolUse) -> tuple[Tool, ToolUse]:
        name = call.input.get("server")
        if not isinstance(name, str) or name not in self.offers:
            raise ToolError(f"Call it again with `server` as one of: {', '.join(self.offers)}.")
        tool = self.offers[name].resource_tool(call.name)
        arguments = {key: value for key, value in call.input.items() if key != "server"}
        return tool, replace(call, name=tool.name, input=arguments)

    def _resource_tools(self) -> list[Tool]:
        holders = ", ".join(name for name, offer in self.offers.items() if offer.has_resources)
        listing = f"List the resources of an MCP server: {holders}."
        reading = object_of(server="string", uri="string")
        tools = [
            _proxy(LIST_RESOURCES, listing, object_of(server="string")),
            _proxy(READ_RESOURCE, "Read a resource of an MCP server.", reading),
        ]
        return tools if holders else []

    def _search_tool(self, with_names: bool) -> Tool:
        async def run(arguments: Json, ctx: RunContext) -> str:
            awaited = [offer.server for offer in self.offers.values() if offer.awaited]
            for server in awaited:
                server.start()  # one that failed gets another try
            await asyncio.gather(*(server.wait(self._wait) for server in awaited))
            tools = [*self._all_tools(), *self._resource_tools()]
            missing = [server for server in awaited if server.listing is None]
            lines = [f"The server {s.name} {s.problem or 'is still connecting'}." for s in missing]
            return "\n".join([search(tools, str(arguments.get("query", ""))), *lines])

        lines = [f"Find MCP tools by keywords or name, with their schemas. Run one with {CALL}."]
        for name, offer in self.offers.items():
            if offer.awaited:
                lines.append(f"{name}: not connected yet")
            elif with_names and offer.tools:
                short = [tool.removeprefix(offer.prefix) for tool in offer.tools]
                share = MAX_NAME_CHARACTERS // len(self.offers)
                lines.append(f"{offer.prefix}: {some_names(short, share)}")
        return Tool(SEARCH, "\n".join(lines), object_of(query="string"), run, read_only=True)


def _call_tool() -> Tool:
    schema = object_of(name="string", arguments="object")
    return _proxy(CALL, f"Run an MCP tool that {SEARCH} found, by its full name.", schema)


def _proxy(name: str, description: str, schema: Json) -> Tool:
    """It never runs, since its target would then go unjudged."""

    async def refuse(arguments: Json, ctx: RunContext) -> None:
        raise ToolError(f"{name} runs only through its source's `resolve`.")

    return Tool(name, description, schema, refuse)


def _unwrap(call: ToolUse) -> ToolUse:
    name = call.input.get("name")
    arguments = call.input.get("arguments")
    if arguments is None:  # left out, or put beside the name
        arguments = {k: v for k, v in call.input.items() if k not in ("name", "arguments")}
    elif isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments or "{}")
    if call.malformed is not None or not (isinstance(name, str) and isinstance(arguments, dict)):
        raise ToolError(f'Call {CALL} again as {{"name": "mcp__...", "arguments": {{...}}}}.')
    return replace(call, name=name, input=arguments)


def _instructions(server: McpServer) -> str:
    text = server.listing.instructions if server.listing else ""
    return text and f"The MCP server {server.name} says of its tools:\n{text}"
