import json

import pytest

from tests.support.command import git
from tests.support.model_server import Call
from tests.support.model_server import call as wire_call
from tests.support.sessions import outputs, scripted_session, write
from treadle import RunContext, Tool
from treadle.coder.habits import Habits
from treadle.llm import ToolUse
from treadle.testing import call
from treadle.tools import Registry

PATCH = (
    "*** Begin Patch\n*** Update File: a.txt\n-old\n+new\n*** Add File: b.txt\n+b\n*** End Patch"
)
HEREDOC = f"apply_patch <<'EOF'\n{PATCH}\nEOF"
LS = {"command": "ls"}


@pytest.mark.parametrize(
    ("name", "sent", "meant_name", "meant"),
    [
        ("Bash", LS | {"timeout": 1500}, "bash", LS | {"timeout": 1.5}),
        ("bash", LS | {"timeout": 120_000}, "bash", LS | {"timeout": 120}),
        ("bash", LS | {"timeout": 3600}, "bash", LS | {"timeout": 3600}),
        ("Bash", LS | {"dangerouslyDisableSandbox": True}, "bash", LS | {"sandbox": False}),
        ("shell", {"command": ["bash", "-lc", "ls"], "workdir": "a"}, "bash", LS | {"cwd": "a"}),
        ("shell", {"command": ["rm", "a b", "*"]}, "bash", {"command": "rm 'a b' '*'"}),
        ("shell_command", LS | {"timeout_ms": 500, "login": False}, "bash", LS | {"timeout": 0.5}),
        (
            "exec_command",
            {"cmd": "ls", "sandbox_permissions": "require_escalated", "justification": "x"},
            "bash",
            LS | {"sandbox": False},
        ),
        ("shell", {"command": ["apply_patch", PATCH]}, "apply_patch", {"patch": PATCH}),
        ("bash", {"command": HEREDOC}, "apply_patch", {"patch": PATCH}),
        ("apply_patch", {"input": PATCH}, "apply_patch", {"patch": PATCH}),
        ("write_stdin", {"session_id": 2, "chars": "q"}, "bash", {"command": "q", "job": "job-2"}),
        (
            "write_stdin",
            {"session_id": 2, "chars": ""},
            "task_wait",
            {"id": "job-2", "timeout": 10},
        ),
        (
            "Grep",
            {"-i": True, "-n": True, "-A": 3, "-B": 1, "head_limit": 5, "type": "rust"},
            "grep",
            {"ignore_case": True, "after": 3, "before": 1, "limit": 5, "glob": "**/*.{rs}"},
        ),
        (
            "Grep",
            {"pattern": "a.b", "multiline": True, "output_mode": "files_with_matches"},
            "grep",
            {"pattern": "(?s)a.b", "output": "files"},
        ),
        ("grep", {"path": "src/a*/*.py"}, "grep", {"path": "src/", "glob": "./a*/*.py"}),
        ("bash", {"command": f"apply_patch '{PATCH}'"}, "apply_patch", {"patch": PATCH}),
        ("Read", {"start_line": 5, "end_line": 7}, "read", {"offset": 5, "limit": 3}),
        ("Read", {"pages": "2-3"}, "read", {"offset": 2, "limit": 2}),
        ("WebFetch", {"url": "u", "prompt": "p"}, "web_fetch", {"url": "u"}),
        ("KillShell", {"shell_id": "job-1"}, "task_stop", {"id": "job-1"}),
        ("TaskOutput", {"task_id": "t", "timeout": 5000}, "task_wait", {"id": "t", "timeout": 5}),
        ("TaskOutput", {"task_id": "t", "block": False}, "task_status", {"id": "t"}),
        (
            "update_plan",
            {"plan": [{"step": "a", "status": "pending"}]},
            "todo",
            {"todos": [{"content": "a", "status": "pending"}]},
        ),
        (
            "AskUserQuestion",
            {"questions": [{"question": "Q?", "options": [{"label": "A", "description": "a"}]}]},
            "ask_user",
            {"question": "Q?", "choices": ["A: a"]},
        ),
        ("Own", {"cmd": "x"}, "Own", {"cmd": "x"}),
        ("Write", {"cmd": "x"}, "Write", {"cmd": "x"}),
    ],
)
async def test_another_agents_call_is_taken_for_what_it_means(name, sent, meant_name, meant):
    tools = Registry(Tool(each, "", {}, None) for each in {meant_name, "bash"})
    tool, taken = await Habits(tools).resolve(ToolUse("1", name, sent), RunContext())
    assert (tool.name, taken.name, taken.input) == (meant_name, meant_name, meant)


async def test_claude_codes_calls_work_as_they_are(project):
    path = str(write(project / "a.py", "x = 1\ny = 1\n"))
    edits = [{"old_string": f"{name} = 1", "new_string": f"{name} = 2"} for name in "xy"]
    calls = [
        call("TodoWrite", todos=[{"content": "a", "status": "completed", "activeForm": "Doing a"}]),
        call("MultiEdit", file_path=path, edits=edits),
        call("Grep", pattern="= 2", type="py", offset=1),
        call("Bash", command="cat a.py", description="Look", timeout=120_000),
    ]
    async with scripted_session(project, calls, mode="yolo") as session:
        await session.prompt("Go")
    assert outputs(session)[2:] == ["a.py:2:y = 2", "x = 2\ny = 2"]
    assert outputs(session)[0] == "1 of 1 done."


@pytest.mark.parametrize(("name", "offered"), [("gpt-5.2", "apply_patch"), ("model", "edit")])
def test_each_model_is_offered_one_edit_tool_in_a_small_request(treadle, model, name, offered):
    for number in range(100):
        write(treadle.project / f"a-rather-long-name-for-a-file-{number}.txt", "x")
    treadle("-p", "--model", f"mock/{name}", "Hi")
    [request] = model.requests
    names = {tool["function"]["name"] for tool in request["tools"]}
    assert names & {"edit", "apply_patch", "ask_user"} == {offered}
    assert len(json.dumps(request, separators=(",", ":"))) < 8000


def test_a_patch_in_a_heredoc_meets_rules_and_hooks_and_is_undone(treadle, model, project):
    write(project / "a.txt", "old\n")
    model.play(wire_call("bash", command=HEREDOC))
    treadle("-p", "--mode", "yolo", "--deny", "edit(b.txt)", "Go")
    assert "b.txt is forbidden" in model.results()[0]
    assert (project / "a.txt").read_text() == "old\n"

    hook = {"type": "command", "command": "cat >>~/seen; echo >>~/seen"}
    treadle.configure(hooks={"PostToolUse": [{"matcher": "Edit|Write", "hooks": [hook]}]})
    model.play(wire_call("bash", command=HEREDOC))
    treadle("-p", "--mode", "yolo", "Go")
    assert (project / "a.txt").read_text() == "new\n"
    seen = (treadle.config_path.parents[2] / "seen").read_text().split("\n")
    told = {json.loads(line)["tool_input"]["file_path"] for line in seen if line}
    assert told == {str(project / "a.txt"), str(project / "b.txt")}
    assert treadle("undo").returncode == 0
    assert (project / "a.txt").read_text() == "old\n"
    assert git(project, "status", "--porcelain") == "?? a.txt"


async def test_a_subagent_that_may_not_edit_cannot_patch(project):
    write(project / "a.txt", "old\n")
    definition = "---\nname: runner\ndescription: Runs\ndisallowedTools: Write\n---\nRun things."
    write(project / ".claude/agents/runner.md", definition)
    turns = [call("task", agent="runner", prompt="Go"), call("bash", command=HEREDOC)]
    async with scripted_session(project, *turns, mode="yolo") as session:
        await session.prompt("Go")
    assert "has no write tool" in session.requests[2].messages[-1].results[0].output
    assert (project / "a.txt").read_text() == "old\n"


@pytest.mark.parametrize("depth", [100, 900, 5000])
def test_absurd_arguments_get_a_quick_error_and_the_session_goes_on(treadle, model, depth):
    nested = '{"path": ' + "[" * depth + "]" * depth + "}"
    model.play([Call("read", nested), wire_call("write", path="a/" * 3000 + "f", content="")])
    assert treadle("-p", "Go").returncode == 0
    assert "too long" in model.results()[1]
    assert treadle("-p", "-c", "Again").stdout == "done\n"
