"""One server's listing as `Tool`s."""

from treadle.llm.messages import Json
from treadle.mcp.host import Host
from treadle.mcp.listing import Listing, RemoteTool
from treadle.mcp.names import full_names
from treadle.mcp.server import McpServer
from treadle.tools import RunContext, Tool, ToolError, ToolOutput

LIST_RESOURCES = "list_mcp_resources"
READ_RESOURCE = "read_mcp_resource"


def object_of(**properties: str) -> Json:
    """A schema that requires these properties, each of the type given."""
    typed = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(properties)}


class ServerTools:
    """The tools of `server`, each named with `prefix`. `host` answers the server's requests."""

    def __init__(self, server: McpServer, prefix: str, host: Host | None = None) -> None:
        self._host = host
        self.server = server
        self.prefix = prefix
        self._listing: Listing | None = None
        self._tools: dict[str, Tool] = {}

    @property
    def tools(self) -> dict[str, Tool]:
        """By full name, as of the latest listing."""
        if (listing := self.server.listing) is not self._listing and listing:
            names = full_names(self.prefix, (tool.name for tool in listing.tools))
            self._tools = {names[t.name]: self._tool(names[t.name], t) for t in listing.tools}
            self._listing = listing
        return self._tools

    @property
    def has_resources(self) -> bool:
        """Whether the server listed any resource."""
        return bool(self.server.listing and self.server.listing.has_resources)

    @property
    def awaited(self) -> bool:
        """Whether it has listed nothing yet, but may."""
        return self.server.listing is None and self.server.config is not None

    def resource_tool(self, name: str) -> Tool:
        """Named for this server, so that a rule about the server covers its resources too."""

        async def run(arguments: Json, ctx: RunContext) -> ToolOutput | str:
            if name == LIST_RESOURCES:
                return await self.server.list_resources()
            if not isinstance(uri := arguments.get("uri"), str):
                raise ToolError(f"Call {READ_RESOURCE} again with a `uri`.")
            return await self.server.read_resource(uri)

        schema = object_of() if name == LIST_RESOURCES else object_of(uri="string")
        full_name = self.prefix + name.replace("_mcp", "")
        return Tool(full_name, "", schema, run, read_only=True, timeout=None)

    def _tool(self, name: str, remote: RemoteTool) -> Tool:
        async def run(arguments: Json, ctx: RunContext) -> ToolOutput:
            return await self.server.call_tool(
                remote.name, arguments, ctx.progress, ctx=ctx, host=self._host
            )

        return Tool(
            name,
            remote.description,
            remote.schema,
            run,
            read_only=remote.read_only,
            repeatable=False,  # a hint is not enough to run a call twice unasked
            timeout=None,  # the server has its own limits
        )
