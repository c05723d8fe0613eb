"""The protocol's reference server, over each transport."""

import asyncio
import os
import socket
import subprocess

import pytest

from tests.support import programs
from tests.support.command import wait_until
from treadle import Runner, ToolError
from treadle.mcp import Elicited, Host, McpTools
from treadle.testing import ScriptedProvider, call

PACKAGE = "@modelcontextprotocol/server-everything@2026.8.31"
WAYS = {
    "stdio": None,
    "http": ("streamableHttp", "/mcp", {"type": "http"}),
    "sse": ("sse", "/sse", {"type": "sse"}),
    "sse, untyped": ("sse", "/sse", {}),
}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=WAYS)
def entry(request):
    program = str(programs.npm(PACKAGE) / "mcp-server-everything")
    if WAYS[request.param] is None:
        yield {"command": program}
        return
    mode, path, keys = WAYS[request.param]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, mode], env=os.environ | {"PORT": str(port)}, **quiet) as server:
        try:
            wait_until(lambda: listens(port) or server.poll() is not None)
            assert server.poll() is None
            yield {"url": f"http://127.0.0.1:{port}{path}", **keys}
        finally:
            server.kill()


async def test_tools_resources_prompts_images_and_progress(connect, entry):
    server = await connect(entry)
    assert server.state == "ready", server.problem
    assert (len(server.listing.tools), len(server.listing.prompts)) == (13, 4)
    assert server.listing.has_resources and server.listing.instructions
    assert "5" in (await server.call_tool("get-sum", {"a": 2, "b": 3})).text
    assert (await server.call_tool("echo", {"message": "東京\u2028"})).text == "Echo: 東京\u2028"
    assert (await server.call_tool("get-sum", {"a": "two"})).is_error
    [image] = (await server.call_tool("get-tiny-image", {})).images
    assert image.media_type == "image/png"

    progress = []

    async def hear(text):
        progress.append(text)

    await server.call_tool("trigger-long-running-operation", {"duration": 0.2, "steps": 2}, hear)
    assert progress[0] == "1 of 2\n"

    listed = await server.list_resources()
    assert "(a template)" in listed
    assert len((await server.read_resource(listed.split()[0])).text) > 200
    with pytest.raises(ToolError, match="answered with error"):
        await server.read_resource("demo://nothing")
    assert "Oslo" in (await server.get_prompt("args-prompt", {"city": "Oslo"})).text


class Person(Host):
    def __init__(self, folder):
        self.folder = folder
        self.asked = []

    def roots(self, ctx):
        return [self.folder]

    async def elicit(self, question, ctx):
        self.asked.append(question)
        await asyncio.sleep(0)
        return Elicited("accept", {"name": "Someone"})


class Decides:
    def __init__(self, *answers):
        self.answers = list(answers)
        self.asked = []

    async def review(self, request):
        self.asked.append(request)
        return request.approve() if self.answers.pop(0) else request.deny()


async def test_a_server_gets_roots_a_form_and_the_model_once_that_is_approved(tmp_path):
    entry = {"command": str(programs.npm(PACKAGE) / "mcp-server-everything")}
    sample = call("mcp__s__trigger-sampling-request", prompt="A rhyme")
    model = ScriptedProvider(
        call("mcp__s__get-roots-list"),
        call("mcp__s__trigger-elicitation-request"),
        sample,
        sample,
        "Sampled rhyme",
        "done",
    )
    person = Person(tmp_path)
    reviewer = Decides(False, True)
    async with McpTools({"s": entry}, wait=60, host=person) as tools:
        result = await Runner(model, tools=[tools], reviewer=reviewer).run("My secret task")
    roots, form, refused, sampled = (
        each.output for message in result.conversation.messages for each in message.results
    )
    assert tmp_path.as_uri() in roots
    assert "Someone" in form and "name" in person.asked[0].schema["properties"]
    assert "declined the use of the model" in refused
    assert "Sampled rhyme" in sampled and "A rhyme" in reviewer.asked[1].payload["prompt"]
    assert not model.requests[4].tools and "secret" not in repr(model.requests[4])
