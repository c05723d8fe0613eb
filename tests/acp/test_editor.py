"""The real `treadle acp`, driven by the SDK's own client."""

import asyncio
import json
import subprocess
import sys

import pytest
from acp import RequestError, schema

from tests.support.command import wait_until
from tests.support.editor import connected
from tests.support.model_server import Failure, Hold, call

MCP_SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "ide", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["PLACE"]}]},
    }.get(request.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture(autouse=True)
def everything_asks_and_nothing_is_logged(treadle, capfd):
    treadle.configure(sandbox={"enabled": False})
    yield
    assert capfd.readouterr().err == ""


async def test_an_edit_streams_asks_with_a_diff_is_undone_and_loads_again(model, project):
    todos = [{"content": "Rename", "status": "completed"}]
    model.play(
        ["Let me ", "look.", call("todo", todos=todos), call("read", path="README.md")],
        call("edit", path="README.md", old_string="Demo", new_string="Shop"),
        "Renamed.",
    )
    async with connected() as editor:
        await editor.open(project)
        editor.answers = ["allow_once"]
        assert await editor.say("Rename it") == "end_turn"
        assert editor.text() == "Let me look.Renamed."
        assert [c.kind for c in editor.of("tool_call")] == ["think", "read", "edit"]
        assert editor.statuses() == ["completed"] * 3
        assert editor.of("plan")[0].entries[0].content == "Rename"
        for shown in (editor.asked[0], editor.of("tool_call_update")[-1]):
            diff = shown.content[-1]
            assert diff.path == str(project / "README.md")
            assert (diff.old_text, diff.new_text) == ("# Demo\n", "# Shop\n")
        assert (project / "README.md").read_text() == "# Shop\n"
        await editor.say("/undo")
        assert (project / "README.md").read_text() == "# Demo\n"

    async with connected() as later:
        [listed] = (await later.agent.list_sessions(cwd=str(project))).sessions
        assert (listed.session_id, listed.title) == (editor.session_id, "Rename it")
        later.session_id = listed.session_id
        await later.agent.load_session(str(project), later.session_id, mcp_servers=[])
        assert (later.text("user_message_chunk"), later.text()) == (
            "Rename it",
            "Let me look.Renamed.",
        )
        assert (later.statuses(), len(later.of("plan"))) == (["completed"] * 3, 1)
        await later.agent.close_session(session_id=later.session_id)
        await later.agent.resume_session(session_id=later.session_id, cwd=str(project))
        await later.say("Go on")
        assert "Renamed." in json.dumps(model.requests[-1])


async def test_only_an_offered_choice_allows_a_call_and_cancel_ends_a_turn(model, project):
    commands = ["mkdir denied", "mkdir odd", "touch ok", "touch ok", "mkdir cancelled"]
    model.play(*(call("bash", command=command) for command in commands), ["Part", hold := Hold()])
    async with connected() as editor:
        await editor.open(project)
        editor.answers = ["reject_once", "made-up", "allow_always", "cancel"]
        assert await editor.say("Run") == "cancelled"
        assert [asked.title for asked in editor.asked] == list(dict.fromkeys(commands))
        assert editor.statuses() == ["failed", "failed", "completed", "completed", "failed"]
        assert {path.name for path in project.iterdir()} == {".git", "README.md", "ok"}

        prompts = asyncio.gather(editor.say("Talk"), editor.say("Queued"))
        assert await asyncio.to_thread(hold.reached.wait, 60)
        await editor.agent.cancel(session_id=editor.session_id)
        assert await prompts == ["cancelled", "cancelled"]

        model.play(["Part", hold := Hold()])
        prompt = asyncio.create_task(editor.say("Talk again"))
        assert await asyncio.to_thread(hold.reached.wait, 60)
        editor.process.terminate()
        assert await prompt == "cancelled"
        await editor.process.wait()


async def test_modes_options_and_commands_stay_in_step(model, project):
    model.play(call("exit_plan_mode", plan="# The plan"), "Doing it.")
    async with connected("--max-rounds", "3") as editor:
        assert (await editor.open(project)).modes.current_mode_id == "default"
        await editor.agent.set_session_mode(session_id=editor.session_id, mode_id="plan")
        editor.answers = ["allow_once"]
        await editor.say("Plan")
        assert editor.asked[0].content[0].content.text == "# The plan"
        assert [u.current_mode_id for u in editor.of("current_mode_update")] == ["plan", "default"]
        names = {c.name for c in editor.of("available_commands_update")[0].available_commands}
        assert "undo" in names and "resume" not in names

        changed = await editor.agent.set_config_option("effort", editor.session_id, "low")
        assert [o.current_value for o in changed.config_options] == ["default", "mock/model", "low"]
        with pytest.raises(RequestError, match="no mode 'bold'"):
            await editor.agent.set_session_mode(session_id=editor.session_id, mode_id="bold")
        for line, shown in (("/mode", "/mode yolo"), ("/undoo", "Did you mean /undo")):
            assert (await editor.say(line), shown in editor.text()) == ("end_turn", True)
        await editor.say("/mode yolo")
        await editor.say("/until true")
        assert editor.of("tool_call")[-1].title == "true"

        model.play(Failure(401, "bad key"), *(call("glob", pattern=p) for p in "abc"))
        with pytest.raises(RequestError, match="bad key"):
            await editor.say("Fail")
        assert await editor.say("Loop") == "max_turn_requests"


async def test_each_session_has_its_folder_attachments_and_mcp_servers(model, project, tmp_path):
    (other := tmp_path.resolve() / "other place").mkdir()
    (other / "a b.txt").write_text("on the disk")
    (other / "secret.txt").write_text("never sent")
    links = [
        schema.ResourceContentBlock(name=name, uri=(other / name).as_uri())
        for name in ("a b.txt", "secret.txt")
    ]
    buffer = schema.TextResourceContents(uri=(other / "c.py").as_uri(), text="in the buffer")
    ide = schema.McpServerStdio(
        name="ide",
        command=sys.executable,
        args=["-c", MCP_SERVER],
        env=[schema.EnvVariable(name="PLACE", value="line 7")],
    )
    async with connected("--deny", "read(secret.txt)", "--mode", "yolo") as editor:
        await editor.open(other, mcp_servers=[ide])
        await editor.say("See", *links, schema.EmbeddedResourceContentBlock(resource=buffer))
        sent = json.dumps(model.requests[-1])
        assert "on the disk" in sent and "in the buffer" in sent and "never sent" not in sent
        assert any("secret.txt is not attached" in notice.title for notice in editor.of("notice"))
        await editor.say("/mcp reconnect ide")
        await editor.say("/clear")
        model.play(call("mcp__ide__where"))
        await editor.say("Where?")
        assert "line 7" in model.results()[-1]

        await editor.open(project)
        model.play([call("bash", command="pwd"), call("mcp__ide__where")])
        await editor.say("Where?")
        assert str(project) in model.results()[0] and "no tool" in model.results()[1]


async def test_a_background_childs_calls_and_the_turn_that_it_wakes_are_shown(model, project):
    hold = Hold()
    child = [[hold, call("write", path="c.txt", content="c\n")], "Child's words"]
    parent = [call("task", prompt="Child's errand", background=True), "Started", "Heard"]
    model.respond = lambda body: (
        child if "Child's errand" in json.dumps(body["messages"][1]) else parent
    ).pop(0)
    async with connected() as editor:
        await editor.open(project)
        editor.answers = ["allow_once"]
        assert await editor.say("Go") == "end_turn"
        hold.release.set()
        await asyncio.to_thread(wait_until, lambda: "Heard" in editor.text())
        assert [chunk.content.text for chunk in editor.of("agent_message_chunk")] == [
            "Started",
            "Heard",
        ]
        assert editor.asked[0].title.endswith("] write c.txt")
        assert editor.statuses() == ["completed", "completed"]


async def test_errors_say_what_to_do(treadle, project):
    treadle.config_path.unlink()
    async with connected() as editor:
        with pytest.raises(RequestError, match="absolute path"):
            await editor.open("relative")
        for unknown in ("nothing", ""):
            with pytest.raises(RequestError, match="there is no session"):
                await editor.agent.load_session(str(project), unknown, mcp_servers=[])
        await editor.open(project)
        with pytest.raises(RequestError, match=r"no model is set up\. Pass --model"):
            await editor.say("Hi")
        with pytest.raises(RequestError, match="damaged"):
            await editor.say("", schema.ImageContentBlock(data="aGk=", mime_type="image/png"))


def test_output_is_only_the_protocol_and_a_new_session_precedes_its_updates(project):
    noisy = (
        "import os, treadle.acp.agent as a, treadle.cli; real = a.Project\n"
        "a.Project = lambda folder: (os.system('echo stray'), real(folder))[1]\n"
        "treadle.cli.main()"
    )
    requests = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": 1}},
        {"id": 2, "method": "session/new", "params": {"cwd": str(project), "mcpServers": []}},
    ]
    lines = "\n".join(["not JSON", *(json.dumps({"jsonrpc": "2.0"} | r) for r in requests)])
    command = [sys.executable, "-c", noisy, "acp"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        print(lines, file=process.stdin, flush=True)
        messages = [json.loads(process.stdout.readline()) for _ in range(4)]
        rest = process.communicate(timeout=120)
    assert [m.get("method") or m["id"] for m in messages] == [None, 1, 2, "session/update"]
    assert (process.returncode, *rest) == (0, "", "stray\n")


async def test_the_models_question_is_answered_with_a_button(model, project):
    model.play(*(call("ask_user", question=f"{n}?", choices=["SQLite", "Postgres"]) for n in "AB"))
    async with connected() as editor:
        await editor.open(project)
        editor.answers = ["allow_once", "reject_once"]
        await editor.say("Go")
        assert editor.asked[0].content[0].content.text == "A?"
    assert model.results()[0] == "The user answered: SQLite"
    assert "Ask in your reply" in model.results()[1]
