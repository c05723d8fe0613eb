"""`@server:uri` in a prompt attaches that resource."""

import re
from typing import Any

from msgspec.structs import replace

from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Block, Text
from treadle.mcp import McpTools
from treadle.runner import Result
from treadle.tools import ToolError

MAX_MENTIONS = 10
READ_SECONDS = 30


async def attach_resources(
    session: CodingSession, tools: McpTools, turn: Turn, proceed: Proceed
) -> Result[Any]:
    said = " ".join(b.text for b in turn.blocks if isinstance(b, Text) and b.source == "user")
    said = said if turn.typed is None else turn.typed
    found = re.findall(r"(?<!\S)@([^\s:]+):([A-Za-z][\w+.-]*:\S*[^\s.,;:!?)])", said)
    mentions = [(name, uri) for name, uri in dict.fromkeys(found) if name in tools.servers]
    if not mentions:
        return await proceed(turn)
    blocks: list[Block] = []
    async with turn.cancel.scope(READ_SECONDS) as scope:
        for name, uri in mentions[:MAX_MENTIONS]:
            try:
                output = await tools.servers[name].read_resource(uri)
            except ToolError as error:
                session.warn(f"@{name}:{uri} is not attached. {error}")
            else:
                text = f"The user attached, from the MCP server {name}:\n{output.text}"
                blocks += [Text(text, "note"), *output.images]
    if mentions[MAX_MENTIONS:] or (scope.expired() and not turn.cancel.cancelled):
        limits = f"{MAX_MENTIONS} resources and {READ_SECONDS} s"
        session.warn(f"Some resources are not attached: the limits are {limits}.")
    return await proceed(replace(turn, blocks=[*turn.blocks, *blocks]))
