"""A status line, and an MCP server that asks the person and the model, in the real terminal."""

import json
import sys

from tests.support.model_server import call
from tests.support.sessions import write

SERVER = """
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

app = MCPServer("shop")

@app.tool()
async def order(ctx: Context) -> str:
    schema = {"type": "object", "properties": {"size": {"type": "string", "enum": ["S", "L"]}}}
    form = await ctx.session.elicit_form("Your order", schema | {"required": ["size"]})
    words = types.TextContent(type="text", text="Name a colour")
    asked = [types.SamplingMessage(role="user", content=words)]
    reply = await ctx.session.create_message(asked, max_tokens=20)
    return f"{form.content['size']} in {reply.content.text}"

app.run()
"""


def test_the_status_line_a_form_and_sampling(start, model, home):
    server = {"command": sys.executable, "args": [str(write(home / "shop.py", SERVER))]}
    write(home / ".claude.json", json.dumps({"mcpServers": {"shop": server}}))
    settings = {"statusLine": {"command": "echo my line"}, "permissions": {"allow": ["mcp__shop"]}}
    write(home / ".claude/settings.json", json.dumps(settings))
    model.play(call("mcp__shop__order"), "green", "Ordered.")
    terminal = start()
    terminal.wait_for("my line")
    terminal.enter("Go")
    terminal.wait_for("shop asks: Your order", "2. L")
    terminal.answer("2")
    terminal.wait_for("asks to use mock/model", "Name a colour")
    terminal.answer("1")
    terminal.wait_for("Ordered.")
    assert model.results() == ["L in green"]
