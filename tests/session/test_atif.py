import json

from tests.support.model_server import call
from treadle.llm import Conversation, Message, ToolResult, ToolUse
from treadle.session import SessionFile, Transcript, to_atif


def test_a_session_exports_with_its_calls_costs_and_subagents(treadle, model):
    model.play(call("read", path="README.md"), call("task", prompt="Look"), "Seen.", "All done.")
    assert treadle("-p", "Go").returncode == 0
    session = json.loads(treadle("sessions", "--output", "json").stdout)["id"]
    trajectory = json.loads(treadle("sessions", "--export", session, "--format", "atif").stdout)
    steps = trajectory["steps"]
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
    assert [step["message"] for step in steps if step["source"] == "user"] == ["Go"]
    reading, _, last = replies = [step for step in steps if step["source"] == "agent"]
    [made] = reading["tool_calls"]
    assert (made["function_name"], made["arguments"]) == ("read", {"path": "README.md"})
    assert reading["observation"]["results"] == [
        {"source_call_id": made["tool_call_id"], "content": "1|# Demo"}
    ]
    assert last["message"] == "All done." and trajectory["agent"]["model_name"] == "mock/model"
    [subagent] = trajectory["subagent_trajectories"]
    own = sum(step["metrics"]["prompt_tokens"] for step in replies)
    totals = [each["final_metrics"]["total_prompt_tokens"] for each in (trajectory, subagent)]
    assert totals[0] == own + totals[1] == sum(map(model.prompt_tokens, model.requests))
    assert "--format needs --export" in treadle("sessions", "--format", "atif").stderr


def test_a_result_that_a_crash_left_unsent_is_in_the_trajectory(tmp_path):
    calls = Message("assistant", (ToolUse("a", "bash", {}), ToolUse("b", "bash", {})))
    progress = {"a": ToolResult("a", "no", is_error=True), "b": None}
    with SessionFile(tmp_path / "s.jsonl") as file:
        file.save(Conversation(messages=[Message.user("Go"), calls], progress=progress))
    step = to_atif(Transcript(tmp_path / "s.jsonl"))["steps"][-1]
    assert step["observation"]["results"] == [
        {"source_call_id": "a", "content": "no", "extra": {"is_error": True}}
    ]
