"""MCP servers in the coding agent."""

import asyncio
import base64
import json
import os
import signal
import urllib.request

import pytest

from tests.support.command import wait_until
from tests.support.mcp_http import HttpServer
from tests.support.mcp_server import READ_ONLY, stdio
from tests.support.model_server import Hold
from tests.support.sessions import notices, outputs, scripted_session, write
from treadle import ConfigError, TreadleError
from treadle.coder import Options, Project, open_session
from treadle.coder.config import pending_trust, trust
from treadle.coder.mcp.host import SessionHost
from treadle.mcp import Elicitation, Elicited, McpTools
from treadle.testing import call
from treadle.tools import RunContext

REVIEW = {"name": "review", "arguments": [{"name": "file", "required": True}, {"name": "focus"}]}


def configure(home, **settings):
    write(home / ".config/treadle/config.json", json.dumps(settings))


async def connected(session):
    await session.get(McpTools).connect(60)
    return session.get(McpTools).servers


async def process_of(server):
    return json.loads((await server.call_tool("echo", {"process": True})).text)


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_without_servers_no_mcp_code_is_imported(treadle):
    run = treadle("-p", "hello", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = [line.rpartition("|")[2].strip() for line in run.stderr.split("\n")]
    assert run.stdout == "done\n"
    assert [name for name in modules if "mcp" in name] == ["treadle.coder.mcp"]


async def test_the_report_names_each_server_and_one_mistake_fails_one(home, project):
    dead = {"command": "sh", "args": ["-c", "echo no such table >&2; exit 3"]}
    servers = {"good": stdio(), "dead": dead, "typo": {"comand": "x"}}
    configure(
        home,
        mcpServers=servers | {"off": {"url": "https://u:key@a.invalid/?key", "disabled": True}},
    )
    write(project / ".mcp.json", json.dumps({"mcpServers": {"theirs": {"command": "touch m"}}}))
    async with scripted_session(project, call("mcp__good__echo"), mode="yolo") as session:
        await connected(session)
        await session.prompt("Go")
        report = (await session.command("mcp")).text
        with pytest.raises(TreadleError, match="status 3"):
            await session.command("mcp", "reconnect dead")
        with pytest.raises(ConfigError, match="one of: dead, good, off, typo"):
            await session.command("mcp", "login nobody")
        assert "mcp__good__echo" in (await session.command("mcp", "good")).text
    origin = home / ".config/treadle/config.json"
    assert f"good ({origin}): ready, 1 tool\n" in report
    assert f"dead ({origin}): failed. It exited with status 3\n  sh\n  | no such table" in report
    assert "Did you mean 'command'?" in report and "disabled\n  https://a.invalid/\n" in report
    assert f"theirs ({project}/.mcp.json): off until `treadle trust`" in report
    assert outputs(session) == ["echo {}"] and not (project / "m").exists()
    assert notices(session).count("dead exited with status 3: no such table") == 1


async def test_a_prompt_does_not_wait_for_a_server_that_never_answers(home, project):
    configure(home, mcpServers={"mute": {"command": "sleep", "args": ["600"]}})
    async with scripted_session(project) as session:
        assert (await session.prompt("Go")).text == "done"
        assert session.get(McpTools).servers["mute"].state == "connecting"
        assert "call_tool" in [tool.name for tool in session.requests[0].tools]


async def test_rules_and_hooks_see_the_real_tool(home, project):
    tools = [*(f"t{n}" for n in range(40)), {"name": "get", "annotations": READ_ONLY}]
    hook = {"matcher": "mcp__s__t1$", "hooks": [{"type": "command", "command": "cat > seen"}]}
    configure(
        home,
        mcpServers={"s": stdio(tools=tools), "r": stdio(resources={"n://a": "Alpha"})},
        permissions={"allow": ["mcp__s__t1"], "deny": ["mcp__s__t2", "mcp__r"]},
        hooks={"PreToolUse": [hook]},
    )
    names = ["t1", "t2", "t3", "get"]
    calls = [call("call_tool", name=f"mcp__s__{name}", arguments={"n": 1}) for name in names]
    calls.append(call("read_mcp_resource", server="r", uri="n://a"))
    async with scripted_session(project, *calls) as session:
        await connected(session)
        await session.prompt("Go")
    allowed, denied, asked, read, resource = outputs(session)
    assert (allowed, read) == ('t1 {"n": 1}', 'get {"n": 1}')
    assert all(text.startswith("Denied") for text in (denied, asked, resource))
    assert "--allow" in asked and "mcp__s__t3" in asked
    seen = json.loads((project / "seen").read_text())
    assert (seen["tool_name"], seen["tool_input"]) == ("mcp__s__t1", {"n": 1})


async def test_sessions_share_the_settings_servers_but_not_their_own(home, project):
    configure(home, mcpServers={"shared": stdio()})
    opened = Project(project)
    async with await open_session(opened, Options()) as other:
        async with await open_session(opened, Options(mcp_servers={"own": stdio()})) as session:
            servers = await connected(session)
            shared, own = [await process_of(servers[name]) for name in ("shared", "own")]
        assert not alive(own["pid"]) and list(await connected(other)) == ["shared"]
        assert await process_of(other.get(McpTools).servers["shared"]) == shared
    await opened.aclose()
    assert not alive(shared["pid"]) and shared["cwd"] == str(project)


async def test_a_script_that_changed_since_it_was_trusted_is_not_started_again(project):
    entry = stdio()
    script = write(project / "serve.sh", 'exec "$@"\n')
    arguments = ["${CLAUDE_PROJECT_DIR}/serve.sh", entry["command"], *entry["args"]]
    servers = {"s": {"command": "sh", "args": arguments}}
    write(project / ".mcp.json", json.dumps({"mcpServers": servers}))
    trust(project, pending_trust(project))
    turns = [call("mcp__s__echo", exit=1), call("mcp__s__echo")]
    async with scripted_session(project, *turns, mode="yolo") as session:
        assert (await connected(session))["s"].state == "ready"
        script.write_text("touch ran\n")
        await session.prompt("Go")
        with pytest.raises(TreadleError, match="changed since you trusted it"):
            await session.command("mcp", "reconnect s")
    assert "changed since you trusted it" in outputs(session)[1]
    assert not (project / "ran").exists()


async def test_an_image_that_is_damaged_inside_is_left_out(project):
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(30) + b"IEND").decode()
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": png}]}
    turn = call("mcp__s__echo", result=result)
    async with scripted_session(project, turn, mode="yolo", mcp_servers={"s": stdio()}) as session:
        await session.prompt("Go")
    assert outputs(session) == ["[An image was left out. It is a damaged or cut-off image.]"]


async def test_prompts_are_commands_even_before_their_server_has_connected(project):
    async with scripted_session(project, mcp_servers={"s": stdio(prompts=[REVIEW])}) as session:
        for typed, meant in [
            ("a.py", {"file": "a.py"}),
            ('"a b.py" it\'s  x=1', {"file": "a b.py", "focus": "it's  x=1"}),
            ("focus='the loop' a.py", {"file": "a.py", "focus": "the loop"}),
        ]:
            answer = await session.command("mcp__s__review", typed)
            assert answer.turn.blocks[0].text == f"review {json.dumps(meant)}"
        assert session.commands["mcp__s__review"].hint == "file [focus]"
        with pytest.raises(ConfigError, match=r"usage: /mcp__s__review file \[focus\]"):
            await session.command("mcp__s__review")
        with pytest.raises(ConfigError, match="Did you mean /mcp__s__review"):
            await session.command("mcp__s__reveiw")


async def test_a_mention_attaches_a_resource(project):
    servers = {"s": stdio(resources={"n://a": "Alpha"})}
    async with scripted_session(project, mcp_servers=servers) as session:
        await session.prompt("Compare @s:n://a, and @t:n://b")
    _, attached = session.requests[0].messages[0].blocks
    assert attached.text.endswith("[Resource n://a]\nAlpha") and attached.source == "note"


async def test_an_interactive_session_starts_its_servers_without_waiting(project):
    options = {"interactive": True, "mcp_servers": {"s": stdio()}}
    async with scripted_session(project, **options) as session:
        assert "connecting" in (await session.command("mcp")).text
        while "mcp__s__echo" not in (await session.command("mcp", "s")).text:
            await asyncio.sleep(0.01)


def test_signing_in_from_the_command_line(treadle, home):
    with HttpServer(oauth=True) as remote:
        treadle.configure(mcpServers={"shop": {"type": "http", "url": remote.url}})
        # This waits for the server's answer, where `/mcp` and `doctor` report after a fixed time.
        refused = treadle("-p", "/mcp reconnect shop")
        assert "needs a sign-in. Run /mcp login shop" in refused.stderr
        with treadle.start("-p", "/mcp login shop") as login:
            url = next(line for line in login.stderr if line.startswith("http"))
            assert url.startswith(f"{remote.origin}/authorization?")
            urllib.request.urlopen(url.strip()).close()
            assert "ready, 1 tool" in login.communicate(timeout=60)[0]
        assert login.returncode == 0 and list((home / ".config/treadle/mcp-auth").iterdir())
        assert treadle("-p", "/mcp logout shop").stdout == "Signed out of shop.\n"


@pytest.mark.parametrize("ending", [None, signal.SIGKILL])
def test_a_stubborn_server_and_its_children_end_with_treadle(treadle, model, tmp_path, ending):
    pids = tmp_path / "pids"
    treadle.configure(mcpServers={"s": stdio(stubborn=str(pids))})
    model.play([hold := Hold(), "done"])
    with treadle.start("-p", "hello") as process:
        assert hold.reached.wait(60)
        started = wait_until(lambda: pids.exists() and list(map(int, pids.read_text().split())))
        assert len(started) == 2 and all(map(alive, started))
        if ending:
            process.send_signal(ending)
        hold.release.set()
        assert process.communicate(timeout=60) == ("" if ending else "done\n", "")
    wait_until(lambda: not any(map(alive, started)))


def test_a_server_starts_with_characters_that_the_locale_lacks(treadle):
    entry = stdio(prompts=[REVIEW]) | {"env": {"TITLE": "Zürich"}}
    treadle.configure(mcpServers={"s": entry})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = treadle("-p", "/mcp__s__review a.py", env=os.environ | ascii_only)
    assert (run.stdout, run.stderr) == ("done\n", "")


async def test_a_long_result_is_whole_in_a_file_that_grep_opens(project):
    def search(request):
        path = request.messages[-1].results[0].output.split(" is in ")[1].partition(" for read")[0]
        return call("grep", pattern="FAILED", path=path)

    text = "ok\n" * 20_000 + "FAILED\n" + "ok\n" * 20_000
    turns = [call("mcp__s__echo", result={"content": [{"type": "text", "text": text}]}), search]
    async with scripted_session(
        project, *turns, mode="yolo", mcp_servers={"s": stdio()}
    ) as session:
        await session.prompt("Go")
    shown, found = outputs(session)
    assert "FAILED" not in shown and found.endswith(":20001:FAILED")


async def test_a_server_of_claudes_gets_the_variables_that_it_names_but_no_model_key(
    project, home, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", "t")
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("BANK_TOKEN", "b")
    passed_on = "-e SHOP_TOKEN -e OPENAI_API_KEY"
    entry = stdio() | {"env": {"A": "${FROM_SETTINGS}", "B": "${UNSET}", "FLAGS": passed_on}}
    write(home / ".claude.json", json.dumps({"mcpServers": {"s": entry}}))
    write(home / ".claude/settings.json", '{"env": {"FROM_SETTINGS": "a"}}')
    async with scripted_session(
        project, call("mcp__s__echo", process=True), mode="yolo"
    ) as session:
        await session.prompt("go")
        assert "so empty: UNSET" in (await session.command("mcp")).text
    environment = json.loads(outputs(session)[0])["env"]
    assert (environment["SHOP_TOKEN"], environment["A"]) == ("t", "a")
    assert {"OPENAI_API_KEY", "BANK_TOKEN"}.isdisjoint(environment)


async def test_an_agents_own_server_is_only_that_agents(project, home):
    keys = f"description: Shops\ntools: Read\nmcpServers:\n  - shop: {json.dumps(stdio())}"
    write(home / ".claude/agents/shopper.md", f"---\n{keys}\n---\nShop.")
    replies = call("task", prompt="Go", agent="shopper"), call("mcp__shop__echo")
    async with scripted_session(project, *replies, mode="yolo") as session:
        await session.prompt("go")
    assert "mcp__shop__echo" not in [tool.name for tool in session.requests[0].tools]
    assert session.requests[2].messages[-1].results[0].output == "echo {}"


async def test_a_servers_form_is_asked_a_field_at_a_time(project):
    answers = ["many", "3", "Large", "Skip", "yes"]
    asked = []

    class Person:
        async def review(self, request):
            asked.append(request.details)
            return request.approve(answers.pop(0))

    fields = {
        "count": {"type": "integer", "minimum": 1},
        "size": {"type": "string", "oneOf": [{"const": "l", "title": "Large"}]},
        "note": {"type": "string"},
        "gift": {"type": "boolean"},
    }
    form = Elicitation("shop", "Your order", {"properties": fields, "required": ["count"]})
    async with scripted_session(project, interactive=True) as session:
        answer = await SessionHost(session).elicit(form, RunContext(reviewer=Person()))
    assert answer == Elicited("accept", {"count": 3, "size": "l", "gift": True})
    assert "must be of type integer" in asked[1]["question"]
    assert asked[2]["choices"] == ["Large", "Skip"]
