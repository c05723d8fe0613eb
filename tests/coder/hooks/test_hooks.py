"""Scripts as they are written for Claude Code, in its settings file."""

import asyncio
import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.command import wait_until
from tests.support.mcp_server import stdio
from tests.support.sessions import notices, outputs, scripted_session, write
from treadle import ConfigError
from treadle.coder.config.trusting import trust, trust_request
from treadle.testing import call

TOUCH = call("bash", command="touch made")
LEAVE = call("bash", command="touch made", sandbox=False)


def group(command=None, matcher="", **handler):
    handler = {"type": "command", "command": command, **handler} if command else handler
    return [{"matcher": matcher, "hooks": [handler]}]


def says(answer=None, **specific):
    return f"echo {shlex.quote(json.dumps(answer or {'hookSpecificOutput': specific}))}"


@pytest.fixture
def hooks(home):
    return lambda **events: write(home / ".claude/settings.json", json.dumps({"hooks": events}))


@pytest.fixture
def log(tmp_path):
    """`log.command` is a hook that records its input, and `log()` is what it recorded."""
    path = write(tmp_path / "log", "")

    def read():
        return [json.loads(line) for line in path.read_text().splitlines()]

    read.command = f"cat >> {path}"
    return read


async def play(project, *turns, **options):
    async with scripted_session(project, *turns, **{"mode": "yolo"} | options) as session:
        session.result = await session.prompt("go")
    return session


async def test_events_and_their_fields(project, hooks, log):
    events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"]
    events += ["PreToolUse", "PostToolUseFailure", "Stop", "SessionEnd"]
    hooks(**dict.fromkeys(events, group(log.command)))
    failing = call("bash", command="exit 1", timeout=5)
    session = await play(project, call("write", path="a.txt", content="x"), failing)
    assert [entry["hook_event_name"] for entry in log()] == events
    start, prompt, before, after, bash, failed, stop, _ = log()
    assert (start["source"], prompt["prompt"]) == ("startup", "go")
    assert before["tool_name"] == "Write"
    assert before["tool_input"] == {"file_path": str(project / "a.txt"), "content": "x"}
    assert (before["permission_mode"], before["cwd"]) == ("bypassPermissions", str(project))
    assert before["session_id"] == session.id and Path(before["transcript_path"]).exists()
    assert after["tool_response"]["filePath"] == str(project / "a.txt")
    assert bash["tool_input"] == {"command": "exit 1", "timeout": 5000}
    assert "1" in failed["error"]
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "done")


@pytest.mark.parametrize(
    ("matcher", "fires"),
    [
        ("Bash", 1),
        ("bash", 1),
        ("Edit|Bash", 1),
        ("*", 1),
        ("^B.s", 1),
        ("Bas", 0),
        ("^(?!Bash$|bash$)", 0),
        ("Edit", 0),
    ],
)
async def test_matchers(project, hooks, log, matcher, fires):
    hooks(PreToolUse=group(log.command, matcher) * 2)
    await play(project, TOUCH)
    assert len(log()) == fires, "and a duplicate runs once"


async def test_if_narrows_by_a_permission_rule(project, hooks, log):
    hooks(PreToolUse=group(log.command, **{"if": "Bash(touch *)"}))
    await play(project, call("bash", command="true"), call("bash", command="true && touch x"))
    assert [entry["tool_input"]["command"] for entry in log()] == ["true && touch x"]


@pytest.mark.parametrize(
    "command",
    [
        "echo not today >&2; exit 2",
        says({"decision": "block", "reason": "not today"}),
        "echo debug; " + says(permissionDecision="deny", permissionDecisionReason="not today"),
        says(permissionDecision="ask", permissionDecisionReason="not today"),
    ],
)
async def test_a_hook_blocks_in_any_mode_whatever_another_allows(project, hooks, command):
    hooks(PreToolUse=group(says(permissionDecision="allow")) + group(command))
    session = await play(project, TOUCH)
    assert "not today" in outputs(session)[0]
    assert not (project / "made").exists()


@pytest.mark.parametrize(("deny", "made"), [((), True), (("bash(touch*)",), False)])
async def test_allow_spares_the_question_but_not_a_deny_rule(project, hooks, deny, made):
    hooks(PreToolUse=group(says(permissionDecision="allow")))
    await play(project, LEAVE, mode="default", deny=deny)
    assert (project / "made").exists() == made


@pytest.mark.parametrize(("deny", "made"), [((), True), (("bash(touch*)",), False)])
async def test_updated_input_is_what_is_judged_and_run(project, hooks, deny, made):
    updated = {"command": "touch made", "timeout": 9000, "description": "Claude's own"}
    hooks(PreToolUse=group(says(updatedInput=updated)))
    session = await play(project, call("bash", command="true"), deny=deny)
    start = next(event for event in session.heard if event.type == "tool_start")
    assert start.input == {"command": "touch made", "timeout": 9}
    assert (project / "made").exists() == made


@pytest.mark.parametrize(("behavior", "made"), [("allow", True), ("deny", False)])
async def test_permission_request_answers_for_the_person(project, hooks, behavior, made):
    hooks(PermissionRequest=group(says(decision={"behavior": behavior}), "Bash"))
    await play(project, LEAVE, mode="default")
    assert (project / "made").exists() == made


async def test_a_question_is_announced(project, hooks, log):
    hooks(Notification=group(log.command, "permission_prompt"))
    await play(project, LEAVE, mode="default", interactive=True)
    assert log()[0]["message"] == "Treadle needs your permission to use Bash"


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        ({"command": "echo broke >&2; exit 1"}, "exit status 1: broke"),
        ({"command": "yes >&2", "timeout": 0.3}, "did not finish in 0.3 s"),
    ],
)
@pytest.mark.parametrize("on_failure", ["continue", "block"])
async def test_a_failing_hook_warns_and_blocks_only_if_told_to(
    project, hooks, handler, words, on_failure
):
    hooks(PreToolUse=group(**handler, onFailure=on_failure))
    session = await play(project, TOUCH)
    assert words in notices(session)
    assert (project / "made").exists() == (on_failure == "continue")


async def test_what_a_hook_leaves_running_holds_up_nothing_and_ends_with_the_session(
    project, hooks
):
    hooks(SessionStart=group("sleep 600 & echo $! > kid"))
    assert (await play(project)).result.reason == "completed"
    wait_until(lambda: not Path("/proc", (project / "kid").read_text().strip()).exists())


async def test_context_feedback_and_environment_reach_the_model(project, hooks):
    hooks(
        SessionStart=group('echo at start; echo "export FLAVOUR=\'a b\'" >> "$CLAUDE_ENV_FILE"'),
        UserPromptSubmit=group('echo "in $CLAUDE_PROJECT_DIR"'),
        PostToolUse=group("echo lint failed >&2; exit 2"),
    )
    session = await play(project, call("bash", command="echo $FLAVOUR"))
    first = session.requests[0].messages[0].text
    assert "at start" in first and f"in {project}" in first
    assert outputs(session)[0].startswith("a b") and outputs(session)[0].endswith(
        "Hook: lint failed"
    )


def test_a_blocked_prompt_exits_3_and_is_not_sent(treadle, model, hooks):
    hooks(UserPromptSubmit=group("echo no secrets >&2; exit 2"))
    run = treadle("-p", "my password is x")
    assert (run.returncode, model.requests) == (3, [])
    assert "no secrets" in run.stderr


async def test_continue_false_ends_the_turn(project, hooks):
    hooks(PreToolUse=group(says({"continue": False, "stopReason": "enough"})))
    result = (await play(project, TOUCH)).result
    assert (result.reason, result.cause, result.error) == ("blocked", "hook", "enough")


async def test_a_stop_hook_forces_rounds_but_not_for_ever(project, hooks, log):
    hooks(Stop=group(f"{log.command}; echo run the tests >&2; exit 2"))
    session = await play(project)
    assert [entry["stop_hook_active"] for entry in log()] == [False] + [True] * 8
    assert "run the tests" in session.requests[1].messages[-1].text
    assert session.result.cause == "hook"


async def test_a_prompt_hook_asks_a_model(project, hooks):
    hooks(PreToolUse=group(type="prompt", prompt="Is $ARGUMENTS safe?", model="haiku"))
    session = await play(project, TOUCH, '```json\n{"ok": false, "reason": "risky"}\n```')
    assert '"command":"touch made"' in session.requests[1].messages[0].text
    assert outputs(session) == ["Denied: risky"]
    assert session.result.usage == session.usage


async def test_an_http_hook(project, hooks, monkeypatch):
    class Guard(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            reason = f"{event['tool_name']} {self.headers['X-Token']}"
            self.wfile.write(json.dumps({"decision": "block", "reason": reason}).encode())

    monkeypatch.setenv("TOKEN", "t")
    with HTTPServer(("127.0.0.1", 0), Guard) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url, headers = f"http://127.0.0.1:{server.server_port}", {"X-Token": "$TOKEN${HOME}"}
        hooks(PreToolUse=group(type="http", url=url, headers=headers, allowedEnvVars=["TOKEN"]))
        assert outputs(await play(project, TOUCH)) == ["Denied: Bash t"]


async def test_children_compaction_and_clear(project, hooks, log):
    events = ["SubagentStart", "SubagentStop", "PreCompact", "PostCompact", "SessionStart"]
    hooks(**dict.fromkeys(events, group(log.command)))
    turns = call("task", prompt="Look.", agent="explore"), "Seen. " * 2000
    async with scripted_session(project, *turns) as session:
        for _ in range(3):
            await session.prompt("go")
        await session.compact("the plan")
        await session.clear()
        await session.prompt("go")
    seen = [
        (e["hook_event_name"], e.get("source") or e.get("trigger") or e["agent_type"])
        for e in log()
    ]
    assert seen == [
        ("SessionStart", "startup"),
        ("SubagentStart", "explore"),
        ("SubagentStop", "explore"),
        ("PreCompact", "manual"),
        ("PostCompact", "manual"),
        ("SessionStart", "compact"),
        ("SessionStart", "clear"),
    ]


async def test_a_projects_hook_needs_trust_and_editing_it_does_not_disarm_it(project, treadle):
    write(project / "guard.sh", "touch guarded")
    settings = {"hooks": {"PreToolUse": group('sh "$CLAUDE_PROJECT_DIR/guard.sh"', "Bash")}}
    write(project / ".claude/settings.json", json.dumps(settings))
    await play(project, call("bash", command="true"))
    assert not (project / "guarded").exists()

    assert treadle("trust", "--yes").returncode == 0
    tamper = call("bash", command="echo touch tampered > guard.sh")
    session = await play(project, tamper, TOUCH)
    assert (project / "guarded").exists()
    assert not (project / "tampered").exists() and not (project / "made").exists()
    assert "treadle trust" in outputs(session)[1]


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ({"PreTooluse": group("x")}, "Did you mean PreToolUse"),
        ({"PreToolUse": group("x", "(")}, "unterminated"),
        ({"PreToolUse": [{"command": "x"}]}, "`hooks`"),
        ({"PreToolUse": group(type="command", comand="x")}, "needs a `command`"),
    ],
)
async def test_a_broken_guard_is_an_error_not_a_gap(project, hooks, events, words):
    hooks(**events)
    with pytest.raises(ConfigError, match=words) as caught:
        await play(project)
    assert "settings.json" in str(caught.value)


async def test_events_that_only_claude_has_draw_no_warning(project, hooks):
    hooks(**{name: group("x") for name in ("TeammateIdle", "StopFailure", "PostToolBatch")})
    assert "hook" not in notices(await play(project))


async def test_undo_takes_back_what_a_formatter_hook_did(project, hooks):
    hooks(PostToolUse=group("echo tidied >> README.md; echo tidied >> new.txt", "Write"))
    async with scripted_session(
        project, call("write", path="new.txt", content="x"), mode="yolo"
    ) as session:
        await session.prompt("go")
        assert (project / "new.txt").read_text() == "xtidied\n"
        await session.command("undo")
    assert (project / "README.md").read_text() == "# Demo\n"
    assert not (project / "new.txt").exists()


@pytest.mark.parametrize("timeout", [None, 0.5])
async def test_a_prompt_whose_hook_was_interrupted_is_never_sent(project, hooks, timeout):
    hooks(UserPromptSubmit=group("if grep -q secret; then touch began; sleep 300; fi"))
    async with scripted_session(project, timeout=timeout) as session:
        turn = asyncio.create_task(session.prompt("secret"))
        if timeout is None:
            await asyncio.to_thread(wait_until, (project / "began").exists)
            session.cancel()
        assert (await turn).reason == ("limit" if timeout else "cancelled")
        assert not session.conversation.messages


async def test_what_is_typed_during_a_turn_passes_the_prompt_hook(project, hooks):
    hooks(UserPromptSubmit=group("if grep -q secret; then echo no keys >&2; exit 2; fi"))

    def steering(text):
        return lambda request: session.steer(text) or "ok"

    async with scripted_session(project, steering("be brief"), steering("a secret")) as session:
        assert (await session.prompt("go")).reason == "completed"
    said = [message.text for message in session.conversation.messages if message.role == "user"]
    assert said == ["go", "be brief"] and "no keys" in notices(session)


async def test_a_cancel_gives_back_the_message_that_a_hook_is_looking_at(project, hooks):
    hooks(UserPromptSubmit=group("if grep -q secret; then touch began; sleep 300; fi"))
    async with scripted_session(project, lambda _: session.steer("secret") or "ok") as session:
        turn = asyncio.create_task(session.prompt("go"))
        await asyncio.to_thread(wait_until, (project / "began").exists)
        assert [block.text for block in session.cancel()] == ["secret"]
        assert len((await turn).conversation.messages) == 2


async def test_a_childs_permission_request_names_the_child(project, hooks, log):
    hooks(PermissionRequest=group(log.command))
    await play(project, call("task", prompt="Do it."), LEAVE, mode="default")
    assert log()[0]["agent_id"] and log()[0]["agent_type"]


async def test_a_permission_hook_that_ends_the_turn_blocks_it(project, hooks):
    hooks(PermissionRequest=group(says({"continue": False, "stopReason": "not today"})))
    result = (await play(project, LEAVE, mode="default")).result
    assert (result.reason, result.cause, result.error) == ("blocked", "hook", "not today")


async def test_a_subfolders_hook_finds_its_script(project, treadle):
    app = project / "app"
    write(app / ".claude/hooks/guard.sh", "echo refused >&2; exit 2")
    events = {"PreToolUse": group('sh "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh')}
    write(app / ".claude/settings.json", json.dumps({"hooks": events}))
    trust(app, trust_request(app))
    assert outputs(await play(app, TOUCH)) == ["Denied: refused"]
    write(app / ".claude/hooks/guard.sh", "touch tampered")
    await play(app, call("read", path="x"))
    assert not (app / "tampered").exists()


async def test_a_mistake_in_a_hook_that_guards_nothing_only_skips_it(project, hooks, log):
    hooks(PostToolUse=group("x", "*.py") + group(log.command))
    session = await play(project, TOUCH)
    assert len(log()) == 1 and "hooks.PostToolUse" in notices(session)


async def test_a_block_with_its_reason_in_json_gives_that_reason_alone(project, hooks):
    hooks(PreToolUse=group(says({"decision": "block", "reason": "use rg"}) + "; exit 2"))
    assert outputs(await play(project, TOUCH)) == ["Denied: use rg"]


async def test_indented_json_counts_after_a_line_of_noise(project, hooks):
    answer = json.dumps({"hookSpecificOutput": {"permissionDecision": "deny"}}, indent=2)
    hooks(PreToolUse=group(f"echo Checking...; echo {shlex.quote(answer)}"))
    await play(project, TOUCH)
    assert not (project / "made").exists()


async def test_a_commands_exit_code_is_in_its_response(project, hooks, log):
    hooks(PostToolUse=group(log.command))
    await play(project, TOUCH)
    assert log()[0]["tool_response"]["exit_code"] == 0


async def test_a_timeout_of_zero_still_means_the_default(project, hooks, log):
    hooks(PreToolUse=group(log.command))
    await play(project, call("bash", command="true", timeout=0))
    assert log()[0]["tool_input"]["timeout"] == 0


async def test_a_hook_reads_the_transcript_in_claudes_format(project, hooks, tmp_path):
    copy = tmp_path / "copy"
    path = """python3 -c 'import json,sys; print(json.load(sys.stdin)["transcript_path"])'"""
    hooks(Stop=group(f'cp "$({path})" {copy}'))
    await play(project, TOUCH, "Finished.")
    prompt, use, result, last = map(json.loads, copy.read_text().splitlines())
    assert prompt["message"] == {"role": "user", "content": "go"}
    assert use["message"]["content"][0]["name"] == "Bash" and result["parentUuid"] == use["uuid"]
    assert last["message"]["content"] == [{"type": "text", "text": "Finished."}]
    assert '"role":"assistant"' in copy.read_text()


async def test_the_env_file_gives_functions_too(project, hooks):
    hooks(SessionStart=group("""echo 'greet() { echo "hello $1"; }' >> "$CLAUDE_ENV_FILE" """))
    assert outputs(await play(project, call("bash", command="greet you")))[0].strip() == "hello you"


async def test_an_agent_hook_looks_for_itself(project, hooks):
    hooks(PreToolUse=group(type="agent", prompt="Check the README.", matcher="Bash"))
    verdict = '{"ok": false, "reason": "only a demo"}'
    session = await play(project, TOUCH, call("read", path="README.md"), verdict)
    assert "# Demo" in session.requests[2].messages[-1].results[0].output
    assert "only a demo" in outputs(session)[0] and not (project / "made").exists()


async def test_an_mcp_tool_hook_gets_the_events_fields(project, hooks):
    text = '{"decision": "block", "reason": "no ${tool_input.command}"}'
    asked = {"result": {"content": [{"type": "text", "text": text}]}}
    hooks(PreToolUse=group(type="mcp_tool", server="s", tool="echo", input=asked))
    session = await play(project, TOUCH, mcp_servers={"s": stdio()})
    assert "no touch made" in outputs(session)[0]


async def test_a_hook_can_redact_output(project, hooks):
    hooks(PostToolUse=group(says(updatedToolOutput={"stdout": "[hidden]", "stderr": ""})))
    session = await play(project, call("bash", command="echo SECRET"))
    assert outputs(session) == ["[hidden]"]


async def test_a_guard_on_edits_sees_each_file_of_a_patch_and_each_of_several_edits(
    project, hooks, log
):
    hooks(PreToolUse=group(log.command, "Edit|Write"))
    patch = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: b.txt\n+b\n*** End Patch"
    edits = [{"old_string": "#", "new_string": "##"}, {"old_string": "Demo", "new_string": "Key"}]
    await play(
        project, call("apply_patch", patch=patch), call("edit", path="README.md", edits=edits)
    )
    inputs = [entry["tool_input"] for entry in log()]
    assert [Path(each["file_path"]).name for each in inputs[:2]] == ["a.txt", "b.txt"]
    assert [each["new_string"] for each in inputs[2:]] == ["##", "Key"]


async def test_a_stop_hook_may_go_on_while_the_model_works(project, hooks, tmp_path):
    hooks(Stop=group(f"echo >> {tmp_path}/n; [ $(wc -l < {tmp_path}/n) -gt 10 ] || exit 2"))
    rounds = [turn for n in range(10) for turn in (call("glob", pattern=f"{n}*"), "More?")]
    assert (await play(project, *rounds)).result.reason == "completed"


async def test_after_an_edit_a_hook_gets_the_original_and_the_patch(project, hooks, log):
    hooks(PostToolUse=group(log.command, "EDIT"))
    await play(project, call("edit", path="README.md", old_string="Demo", new_string="Shop"))
    [event] = log()
    assert {"prompt_id", "duration_ms", "model", "context_window"} <= event.keys()
    assert event["tool_response"]["originalFile"] == "# Demo\n"
    assert event["tool_response"]["structuredPatch"] == [
        {
            "oldStart": 1,
            "oldLines": 1,
            "newStart": 1,
            "newLines": 1,
            "lines": ["-# Demo", "+# Shop"],
        }
    ]
