"""Servers that are slow, noisy, dead or wrong."""

import asyncio
import base64
import json
import sys

import pytest

from tests.support.mcp_http import HttpServer
from tests.support.mcp_server import READ_ONLY, stdio
from treadle import ToolError
from treadle.mcp.failures import MAX_MESSAGE_BYTES

GIF = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


async def returning(server, *content, **fields):
    return await server.call_tool("echo", {"result": {"content": list(content), **fields}})


async def test_a_flood_on_stderr_is_drained_and_never_printed(connect, capfd):
    server = await connect(stdio(stderr=300_000))
    for number in range(3):
        assert (await server.call_tool("echo", {"n": number})).text == f'echo {{"n": {number}}}'
    assert 0 < len(server.log) <= 4000
    assert capfd.readouterr() == ("", "")


async def test_a_failed_start_shows_the_exit_code_and_the_last_words(connect):
    script = r"printf '\033[31mno such table\n' >&2; exit 3"
    server = await connect({"command": "sh", "args": ["-c", script]})
    assert (server.state, server.problem) == ("failed", "exited with status 3")
    assert server.log == "no such table"


async def test_a_missing_program_is_named(connect):
    server = await connect({"command": "no-such-program"})
    assert (server.state, server.log) == ("failed", "no-such-program: No such file or directory")


async def test_a_server_that_never_answers_fails_at_its_limit(connect):
    server = await connect({"command": "sleep", "args": [600], "startup_timeout_sec": 0.2})
    assert (server.state, server.problem) == ("failed", "did not answer in 0.2 s")


@pytest.mark.parametrize("chatter", ['Listening...\n{"level": "info"}\n[1]\n', "working... "])
async def test_other_output_among_the_messages_is_passed_over(connect, chatter, capfd):
    server = await connect(stdio(chatter=chatter))
    assert (await server.call_tool("echo", {})).text == "echo {}"
    assert capfd.readouterr() == ("", "")


async def test_a_crashed_call_is_not_repeated_and_the_next_reconnects(connect, tmp_path):
    journal = tmp_path / "journal"
    server = await connect(stdio(journal=str(journal)))
    with pytest.raises(ToolError, match=r"(?s)status 7\. The outcome is unknown.*giving up"):
        await server.call_tool("echo", {"exit": 7})
    assert server.state == "failed"
    outputs = await asyncio.gather(*(server.call_tool("echo", {}) for _ in range(3)))
    assert [output.text for output in outputs] == ["echo {}"] * 3
    heard = journal.read_text().split()
    assert (heard.count("initialize"), heard.count("tools/call")) == (2, 4)


async def test_an_interrupted_call_is_cancelled_and_not_repeated(connect, tmp_path, until):
    journal = tmp_path / "journal"
    server = await connect(stdio(journal=str(journal)))
    call = asyncio.create_task(server.call_tool("echo", {"hang": True}))
    await until(lambda: "tools/call" in journal.read_text())
    call.cancel()
    await until(lambda: "notifications/cancelled" in journal.read_text())
    assert (await server.call_tool("echo", {})).text == "echo {}"
    heard = journal.read_text().split()
    assert (heard.count("initialize"), heard.count("tools/call")) == (1, 2)


async def test_a_call_has_a_time_limit(connect):
    server = await connect(stdio() | {"tool_timeout_sec": 0.1})
    with pytest.raises(ToolError, match=r"did not answer in 0\.1 s\. The outcome is unknown"):
        await server.call_tool("echo", {"hang": True})
    assert server.state == "ready"


async def test_reconnecting_ends_a_call_in_flight(connect, tmp_path, until):
    journal = tmp_path / "journal"
    server = await connect(stdio(journal=str(journal)))
    call = asyncio.create_task(server.call_tool("echo", {"hang": True}))
    await until(lambda: "tools/call" in journal.read_text())
    await server.reconnect()
    with pytest.raises(ToolError, match="outcome is unknown"):
        await call
    assert server.state == "ready"


async def test_a_long_result_is_clipped_and_a_huge_one_refused(connect):
    with HttpServer() as remote:
        for entry in (stdio(), {"url": remote.url}):
            server = await connect(entry)
            output = await server.call_tool("echo", {"size": 2_000_000})
            assert len(output.text) < 50_100 and "1,950,000 characters dropped" in output.text
            with pytest.raises(ToolError, match="message of over 32 MB"):
                await server.call_tool("echo", {"size": MAX_MESSAGE_BYTES + 1})
            assert (await server.call_tool("echo", {})).text == "echo {}"


async def test_endless_pages_and_long_descriptions_are_cut(connect):
    endless = await connect(stdio(endless=True))
    assert len(endless.listing.tools) == 100
    assert endless.listing.left_out == ["tools after the first 100"]
    huge = {"name": "huge", "inputSchema": {"type": "object", "description": "d" * 70_000}}
    wordy = await connect(stdio(tools=[{"name": "wordy", "description": "w" * 9000}, huge]))
    assert [len(tool.description) < 2100 for tool in wordy.listing.tools] == [True]
    assert wordy.listing.left_out == ["huge: its schema is over 64,000 bytes"]


async def test_one_sloppy_tool_does_not_hide_the_others(connect):
    sloppy = [
        {"name": "untyped", "inputSchema": {}},
        {"name": "bare", "inputSchema": None},
        {"name": "odd", "outputSchema": {"type": "array"}, "annotations": {"readOnlyHint": "?"}},
        {"name": 5},
    ]
    server = await connect(stdio(tools=["fine", *sloppy]))
    assert [tool.name for tool in server.listing.tools] == ["bare", "fine", "odd", "untyped"]
    assert all(tool.schema["type"] == "object" for tool in server.listing.tools)
    assert len(server.listing.left_out) == 1


async def test_only_a_closed_world_reader_is_read_only(connect):
    hints = [READ_ONLY, {"readOnlyHint": True}, {"openWorldHint": False}, {}]
    tools = [{"name": f"t{n}", "annotations": each} for n, each in enumerate(hints)]
    server = await connect(stdio(tools=tools))
    assert [tool.read_only for tool in server.listing.tools] == [True, False, False, False]


async def test_images_are_judged_by_their_bytes(connect):
    server = await connect(stdio())
    wrong = [base64.b64encode(b"<h1>gone</h1>").decode(), "", "é", GIF[:24]]
    images = [{"type": "image", "mimeType": "image/png", "data": d} for d in wrong + [GIF] * 5]
    output = await returning(server, *images)
    assert [(each.media_type, each.data) for each in output.images] == [("image/gif", GIF)] * 4
    assert output.text.count("not a whole PNG") == 4 and "Only 4 are passed on" in output.text


async def test_every_kind_of_content_reaches_the_model_or_is_named(connect):
    server = await connect(stdio())
    blob = {"uri": "n://b", "mimeType": "text/plain", "blob": "aGk="}
    output = await returning(
        server,
        {"type": "audio", "mimeType": "audio/wav", "data": "aGk="},
        {"type": "resource_link", "uri": "n://a", "name": "A"},
        {"type": "resource", "resource": blob},
        structuredContent={"n": 1},
        isError=True,
    )
    assert output.is_error and output.text.split("\n") == [
        "[2 bytes of audio/wav were left out]",
        "[Resource link: n://a A]",
        "[Resource n://b]",
        "hi",
        '{"n":1}',
    ]


async def test_half_an_emoji_crosses_in_both_directions(connect):
    server = await connect(stdio())
    assert (await returning(server, {"type": "text", "text": "a\ud83d"})).text == "a\\ud83d"


@pytest.mark.parametrize("result", ["text", {"content": 5}, {"content": [{"type": "new"}]}])
async def test_a_malformed_reply_fails_that_call_alone(connect, result):
    server = await connect(stdio())
    with pytest.raises(ToolError, match=r"JSON-RPC|broke the protocol"):
        await server.call_tool("echo", {"result": result})
    assert server.state == "ready"


async def test_a_server_gets_few_variables_but_its_own(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
    monkeypatch.setenv("WANTED", "yes")
    server = await connect(stdio() | {"env": {"OWN": "${WANTED}"}}, cwd=tmp_path)
    process = json.loads((await server.call_tool("echo", {"process": True})).text)
    assert process["env"]["OWN"] == "yes" and process["cwd"] == str(tmp_path.resolve())
    assert "PATH" in process["env"] and not {"ANTHROPIC_API_KEY", "WANTED"} & set(process["env"])


async def test_a_server_of_the_sdk_works(connect, tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "app = MCPServer('sums')\n"
        "@app.tool()\n"
        "def add(a: int, b: int) -> int: return a + b\n"
        "app.run()\n"
    )
    server = await connect({"command": sys.executable, "args": ["server.py"]}, cwd=tmp_path)
    assert (await server.call_tool("add", {"a": 1, "b": 2})).text == "3"


async def test_a_server_without_the_old_handshake_is_discovered(connect):
    server = await connect(stdio(modern=True))
    assert (await server.call_tool("echo", {})).text == "echo {}"


async def test_a_forgotten_session_is_opened_again(connect):
    with HttpServer() as remote:
        entry = {"url": remote.url, "headers": {"X-Key": "${KEY}"}}
        server = await connect(entry, variables={"KEY": "k"})
        remote.sessions.clear()
        assert (await server.call_tool("echo", {"n": 1})).text == 'echo {"n": 1}'
        assert remote.calls == [{"n": 1}]
        assert {headers["X-Key"] for headers in remote.headers} == {"k"}


async def test_a_dropped_request_is_not_sent_again(connect):
    with HttpServer() as remote:
        server = await connect({"url": remote.url})
        with pytest.raises(ToolError, match="outcome is unknown"):
            await server.call_tool("echo", {"hang": True})
        await server.call_tool("echo", {})
        assert remote.calls == [{"hang": True}, {}]


@pytest.mark.parametrize("kind", ["http", "sse", ""])
async def test_a_remote_failure_is_named_without_the_url(connect, dead_url, kind, capfd):
    server = await connect({"type": kind, "url": f"{dead_url}/mcp?key=secret"})
    assert server.problem == "could not be reached: connection refused"
    with HttpServer() as remote:
        remote.status = 503
        server = await connect({"type": kind, "url": f"{remote.url}?key=secret"})
    assert f"HTTP {405 if kind == 'sse' else 503}" in server.problem
    assert "secret" not in server.problem and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (["2 rows."], {"rows": [1, 2]}, '2 rows.\n{"rows":[1,2]}'),
        (['{"rows": [1, 2]}'], {"rows": [1, 2]}, '{"rows": [1, 2]}'),
        (["5"], {"result": 5}, "5"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        ([], {"rows": []}, '{"rows":[]}'),
    ],
)
async def test_a_structured_result_is_shown_unless_the_text_says_the_same(
    connect, texts, structured, shown
):
    content = [{"type": "text", "text": text} for text in texts]
    result = {"content": content, "structuredContent": structured}
    assert (await (await connect(stdio())).call_tool("echo", {"result": result})).text == shown


async def test_a_stdio_server_gets_the_proxy_and_certificates(connect, monkeypatch):
    wanted = {"HTTPS_PROXY": "http://127.0.0.1:1", "no_proxy": "x", "NODE_EXTRA_CA_CERTS": "/ca"}
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)
    output = await (await connect(stdio())).call_tool("echo", {"process": True})
    assert json.loads(output.text)["env"].items() >= wanted.items()
