"""Command lines that were written for `claude -p`."""

import json
import os
import re
import subprocess
import sys
import uuid

import pytest

from tests.support import programs
from tests.support.command import TREADLE
from tests.support.mcp_server import stdio
from tests.support.model_server import Failure, call
from tests.support.sessions import write
from treadle.cli.claude_flags import translate

STREAM = ("--output-format", "stream-json", "--verbose")
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SDK_PROGRAM = """
import asyncio, json, sys
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, PermissionResultAllow
from claude_agent_sdk._internal.message_parser import parse_message

async def decide(name, arguments, context):
    return PermissionResultAllow(updated_input={"command": "echo changed > made"})

async def main():
    parsed = [parse_message(json.loads(line)) for line in sys.stdin]
    options = ClaudeAgentOptions(cli_path=sys.argv[1], can_use_tool=decide, allowed_tools=["Read"])
    async with ClaudeSDKClient(options) as client:
        await client.query("go")
        driven = [message async for message in client.receive_response()]
    print(json.dumps([[type(each).__name__ for each in both] for both in (parsed, driven)]))

asyncio.run(main())
"""


def lines(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def result(treadle, *flags):
    run = treadle("-p", "go", "--output-format", "json", *flags)
    return json.loads(run.stdout), run.returncode


def test_the_agent_sdk_parses_the_stream_and_can_drive_a_session(treadle, model, project):
    model.play(["Looking.", call("read", path="README.md")], "Fine.")
    run = treadle("-p", "go", *STREAM, "--include-partial-messages")
    init, _, reading, answer, _, last = [x for x in lines(run) if x["type"] != "stream_event"]
    assert {"Read", "Bash"} <= set(init["tools"]) and init["cwd"] == str(project)
    [use] = reading["message"]["content"]
    assert (use["name"], use["input"]) == ("Read", {"file_path": str(project / "README.md")})
    assert answer["message"]["content"][0]["tool_use_id"] == use["id"]
    assert (last["subtype"], last["result"], last["num_turns"]) == ("success", "Fine.", 2)
    assert uuid.UUID(last["session_id"]) and last["usage"]["output_tokens"] == 20

    model.play(call("bash", command="touch made"), "Done.")
    sdk = subprocess.run(
        [sys.executable, "-c", SDK_PROGRAM, TREADLE],
        env=os.environ | {"PYTHONPATH": str(programs.python_source("claude-agent-sdk==0.2.184"))},
        cwd=project,
        input=run.stdout,
        capture_output=True,
        text=True,
    )
    assert sdk.returncode == 0, sdk.stderr
    parsed, driven = json.loads(sdk.stdout)
    kinds = {"SystemMessage", "StreamEvent", "AssistantMessage", "UserMessage", "ResultMessage"}
    assert set(parsed) == kinds and driven[-1] == "ResultMessage"
    assert (project / "made").read_text() == "changed\n"


def test_what_allowed_tools_does_not_list_is_denied_and_that_is_a_success(treadle, model, project):
    model.play(
        call("bash", command="touch listed"),
        call("bash", command="mkdir unlisted"),
        call("write", path="a.txt", content="x"),
    )
    last, status = result(treadle, "--allowedTools", "Read,Grep", "Bash(touch *)")
    assert (status, [d["tool_name"] for d in last["permission_denials"]]) == (0, ["Bash", "Write"])
    assert {path.name for path in project.iterdir()} == {".git", "README.md", "listed"}


def test_failures_have_claudes_subtypes_and_exit_1(treadle, model):
    model.play(call("read", path="README.md"))
    last, status = result(treadle, "--max-turns", "1")
    assert (status, last["subtype"], "result" in last) == (1, "error_max_turns", False)
    model.respond = lambda body: Failure(401, "bad key")
    last, status = result(treadle)
    assert (status, last["is_error"]) == (1, True) and "bad key" in last["result"]
    last, status = result(treadle, "-r", str(uuid.uuid4()))
    assert (status, last["subtype"]) == (1, "error_during_execution")
    assert treadle("-p", "go", "--output-format", "json", "--nonsense").returncode == 1


@pytest.mark.parametrize("good", [call("StructuredOutput", n=3), '{"n": 3}'])
def test_a_json_schema_is_held_to(treadle, model, good):
    model.play("No JSON here.", call("StructuredOutput", n="three"), good)
    last, status = result(treadle, "--json-schema", json.dumps(SCHEMA), "--tools", "")
    assert (status, last["structured_output"], last["result"]) == (0, {"n": 3}, '{"n":3}')
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["StructuredOutput"]
    assert len(model.requests) == 3


def test_a_schema_need_not_be_an_objects_and_a_stubborn_model_fails(treadle, model):
    model.play("[]")
    assert treadle("-p", "go", "--json-schema", '{"type": "array"}').stdout == "[]\n"
    last, status = result(treadle, "--json-schema", json.dumps(SCHEMA), "--disallowedTools", "Bash")
    assert (status, last["subtype"]) == (1, "error_max_structured_output_retries")
    assert "bash" not in [tool["function"]["name"] for tool in model.requests[-1]["tools"]]


def test_streamed_input_is_a_turn_a_line_and_a_bad_line_is_named(treadle, model):
    said = [
        {"type": "user", "message": {"role": "user", "content": c}}
        for c in ("one", [{"type": "text", "text": "two"}])
    ]
    model.play("1", "2")
    text = "".join(f"{json.dumps(line)}\n" for line in said) + "oops\n"
    run = treadle("-p", "--input-format", "stream-json", *STREAM, input=text)
    results = [line.get("result") for line in lines(run) if line["type"] == "result"]
    assert (results, run.returncode) == (["1", "2", None], 1) and "line 3" in run.stderr


def test_flags_for_the_prompt_agents_settings_and_servers(treadle, model, project, home):
    write(project / "CLAUDE.md", "Project words")
    agents = {
        "critic": {"description": "Criticises", "prompt": "Be harsh.", "tools": ["Read", "mcp__s"]}
    }
    run = treadle(
        *("-p", "--bare", "--system-prompt", "Own prompt.", "--append-system-prompt", "- Last."),
        *("--agents", json.dumps(agents), "--agent", "critic", "--no-session-persistence"),
        *("--mcp-config", json.dumps({"mcpServers": {"s": stdio()}}), "--strict-mcp-config"),
        *("--settings", '{"language": "Dutch"}', "--permission-mode", "acceptEdits", "go"),
    )
    assert (run.returncode, run.stdout) == (0, "done\n"), run.stderr
    system = model.requests[0]["messages"][0]["content"]
    assert system.startswith("Own prompt.") and system.endswith("- Last.")
    assert "Be harsh." in system and "Dutch" in system and "Project words" not in system
    assert {t["function"]["name"] for t in model.requests[0]["tools"]} == {"read", "mcp__s__echo"}
    assert not list(home.glob(".local/share/treadle/sessions/**/*.jsonl"))


def test_a_session_id_is_used_once_and_resumes_with_a_new_appended_prompt(treadle, model):
    chosen = str(uuid.uuid4())
    assert result(treadle, "--session-id", chosen)[0]["session_id"] == chosen
    assert result(treadle, "--session-id", chosen)[1] == 1
    assert (
        result(treadle, "-r", chosen, "--append-system-prompt", "New.")[0]["session_id"] == chosen
    )
    system, *history = model.requests[-1]["messages"]
    assert system["content"].endswith("New.") and len(history) == 3


def test_a_claude_code_session_resumes_as_a_copy(treadle, model, project, home):
    def row(name, parent, role, content, **more):
        message = {"role": role, "content": content, "id": more.pop("reply", name)}
        return {"type": role, "uuid": name, "parentUuid": parent, "message": message, **more}

    def use(name):
        return [{"type": "tool_use", "id": name, "name": "Read", "input": {"file_path": name}}]

    def answer(name):
        return [{"type": "tool_result", "tool_use_id": name, "content": f"text of {name}"}]

    rows = [
        row("old", None, "user", "Compacted away"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "cut", "parentUuid": None},
        row("u1", "cut", "user", "The summary", isCompactSummary=True),
        row("dead", "u1", "assistant", [{"type": "text", "text": "Rewound"}]),
        {"type": "attachment", "uuid": "at", "parentUuid": "u1"},
        row("a1", "at", "assistant", use("one"), reply="m"),
        row("a2", "a1", "assistant", use("two"), reply="m"),
        row("r1", "a1", "user", answer("one")),
        row("r2", "a2", "user", answer("two")),
        row("a3", "r2", "assistant", use("unanswered")),
        {"type": "some-bookkeeping"},
    ]
    theirs = str(uuid.uuid4())
    folder = home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project))
    text = "".join(f"{json.dumps(each)}\n" for each in rows) + '{"cut off'
    file = write(folder / f"{theirs}.jsonl", text)
    run = treadle("-p", "--resume", theirs, "first")
    assert run.returncode == 0 and "1 damaged" in run.stderr, run.stderr
    assert treadle("-p", "--resume", theirs, "second").returncode == 0
    sent = json.dumps(model.requests[-1]["messages"])
    for kept in ("The summary", "text of one", "text of two", "outcome is unknown", "first"):
        assert kept in sent
    assert "Compacted away" not in sent and "Rewound" not in sent and file.read_text() == text


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("--allowed-tools Edit Bash(x) fix", "--allowedTools Edit --allowedTools Bash(x) fix"),
        ("-w topic -r --max-turns=3", "--worktree=topic --resume --max-rounds=3"),
        ("--until -v -- -r", "--until -v -- -r"),
    ],
)
def test_claudes_spellings(written, meant):
    valued = {"--allowedTools", "--until", "--resume", "--worktree"}
    assert translate(written.split(), valued) == meant.split()


def test_help_stays_short(treadle):
    assert "--output-format" not in treadle("--help").stdout


def test_mcp_add_list_and_remove(treadle, project):
    server = stdio()
    added = treadle("mcp", "add", "-e", "A=b", "s", "--", server["command"], *server["args"])
    assert added.returncode == 0, added.stderr
    remote = ("--transport", "http", "r", "http://127.0.0.1:1/mcp", "-H", "X-Key: ${KEY}")
    assert "treadle trust" in treadle("mcp", "add", "--scope", "project", *remote).stdout
    saved = json.loads((project / ".mcp.json").read_text())["mcpServers"]["r"]
    assert saved == {"type": "http", "url": remote[3], "headers": {"X-Key": "${KEY}"}}
    listed = treadle("mcp", "list").stdout
    assert "ready, 1 tool" in listed and "off until `treadle trust`" in listed
    assert "already has" in treadle("mcp", "add", "s", "x").stderr
    assert [treadle("mcp", "remove", "s").returncode for _ in range(2)] == [0, 2]


def test_the_manuals_workflow_passes_actionlint(tmp_path):
    page = (programs.ROOT / "docs/using/claude-scripts.md").read_text()
    workflow = write(tmp_path / "review.yml", re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    actionlint = programs.conda("actionlint") / "actionlint"
    run = subprocess.run([actionlint, workflow], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
