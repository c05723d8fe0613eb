import itertools
import subprocess
import sys
from pathlib import Path, PurePath

import pytest

from treadle import RunContext, Runner, ToolError, guarded, tool
from treadle.guardrails import (
    EmptyReply,
    FanOut,
    OpenTodos,
    OverwriteWarning,
    ProtectTests,
    Repetition,
    SkillHint,
    Verifier,
    WrittenCall,
)
from treadle.guardrails.edits import is_test_file
from treadle.testing import ScriptedProvider, call

durations = itertools.count(1)


@tool(read_only=True)
async def look(path: str) -> str:
    return "the same"


@tool
async def bash(command: str) -> str:
    return f"1 failed in {next(durations)}.07s"


@tool
async def write(path: str, content: str) -> str:
    if content == "refuse":
        raise ToolError("No.")
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(content)
    return "Written."


@tool
async def task_status() -> str:
    return "running"


@tool
async def skill(name: str) -> str:
    return "Loaded."


TOOLS = [look, bash, write, task_status, skill]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def play(guardrail, *turns, prompt="go", then="done", **options):
    """The result, and the outputs of this run's calls."""
    runner = Runner(ScriptedProvider(*turns, then=then), tools=TOOLS, guardrails=[guardrail])
    result = await runner.run(prompt, **options)
    known = len(options["conversation"].messages) if "conversation" in options else 0
    return result, [r.output for m in result.conversation.messages[known:] for r in m.results]


@pytest.mark.parametrize(
    "repeated",
    [call("look", path="a"), call("bash", command="pytest"), call("look"), call("nothing")],
)
async def test_a_repeated_call_gets_advice_and_then_ends_the_run_as_stuck(repeated):
    result, outputs = await play(Repetition(), then=repeated)
    assert (result.reason, result.cause, len(outputs)) == ("limit", "stuck", 6)
    assert ["same result" in output for output in outputs] == [False] * 2 + [True] * 4
    assert outputs[2].startswith(outputs[0][:8])


async def test_a_circle_of_several_calls_is_stuck_too():
    circle = [call("write", path="f", content=c) for c in "ab"] + [call("bash", command="test")]
    result, _ = await play(Repetition(), *circle * 10)
    assert result.cause == "stuck"


@pytest.mark.parametrize(
    "turns",
    [
        [call("task_status")] * 30,
        [call("bash", command="sleep 5; cat status")] * 30,
        [call("bash", command="sleep 5"), call("look", path="log")] * 15,
        [call("look", path=str(n)) for n in range(190)],
        [
            step
            for n in range(30)
            for step in (call("write", path="f", content=str(n)), call("bash", command="pytest"))
        ],
        [[call("look", path="a")] * 8],
    ],
    ids=["a task", "sleeping", "a log", "many reads", "edit and test", "twins in one reply"],
)
async def test_honest_work_is_left_alone(turns):
    result, outputs = await play(Repetition(), *turns)
    assert result.reason == "completed" and not any("\n" in output for output in outputs)
    assert len(result.conversation.state["repetition"]["seen"]) <= 16


async def test_each_run_counts_afresh():
    first, _ = await play(Repetition(), then=call("look", path="a"))
    _, outputs = await play(Repetition(), call("look", path="a"), conversation=first.conversation)
    assert outputs == ["the same"]


async def test_a_tool_that_fails_in_new_ways_gets_advice_but_is_not_stopped():
    turns = [call("write", path=str(n), content="refuse") for n in range(10)]
    result, outputs = await play(Repetition(), *turns)
    assert result.reason == "completed" and "failed 4 times in a row" in outputs[3]


async def test_fan_out_counts_parallel_calls_but_not_refused_ones_and_starts_afresh():
    budget, looks = FanOut({"look": 2}), [call("look", path=path) for path in "abc"]
    result, outputs = await play(budget, call("look"), looks, call("bash", command="ls"))
    assert outputs[1] == "the same" and "last of the 2" in outputs[2]
    assert outputs[3].startswith("Denied") and outputs[4].startswith("1 failed")
    _, outputs = await play(budget, looks[0], conversation=result.conversation)
    assert outputs == ["the same"]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("tests/data.json test_a.py a_test.go b.spec.ts x/conftest.py FooTest.java", True),
        ("src/contest.py latest.py src/testing/fake.py attest_b.c Latest.java spec/api.md", False),
    ],
)
def test_tests_are_known_by_name(paths, expected):
    assert {is_test_file(PurePath(path)) for path in paths.split()} == {expected}


async def test_changing_a_test_draws_advice_once_and_writing_a_new_one_none():
    Path("test_old.py").write_text("assert x")
    names = ("test_new.py", "test_new.py", "app.py", "test_old.py", "test_old.py")
    _, outputs = await play(ProtectTests(), *(call("write", path=n, content="") for n in names))
    assert [output != "Written." for output in outputs] == [False, False, False, True, False]
    assert outputs[3].startswith("Written.\n\ntest_old.py is a test")


async def test_strict_protection_denies_the_change_through_a_link_too():
    Path("test_old.py").write_text("assert x")
    Path("alias.py").symlink_to("test_old.py")
    tools = guarded(write, ProtectTests(strict=True))
    for path in ("test_old.py", "alias.py"):
        assert (await tools.call("write", {"path": path, "content": ""})).is_error
    assert Path("test_old.py").read_text() == "assert x"


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("def fixed():\n    pass\n", "had 10 lines and now has 2"),
        ("new\n" * 9 + "print(", "mid-expression"),
        ("new\n" * 9 + "name = f", "mid-expression"),
        ("new\n" * 5, None),
    ],
)
async def test_a_write_that_wipes_a_file_or_ends_at_a_quote_draws_a_warning(content, warning):
    Path("app.py").write_text("old\n\n" * 10)
    _, (output,) = await play(OverwriteWarning(), call("write", path="app.py", content=content))
    assert output.startswith("Written.") and (warning in output if warning else "\n" not in output)


async def test_the_verifier_runs_once_after_the_last_edit_of_a_reply_even_if_that_failed():
    checked = []

    async def check(paths, ctx):
        checked.append(paths)
        return "it is red" if len(checked) == 1 else None

    good, other = (call("write", path=path, content="x") for path in "ab")
    failing = call("write", path="c", content="refuse")
    _, outputs = await play(Verifier(check), [good, other, failing], failing, good, good)
    assert checked == [["a", "b"], ["a"], ["a"]]
    assert outputs[:2] == ["Written."] * 2 and outputs[2].endswith("it is red")
    assert outputs[4].endswith("passes again.") and outputs[5] == "Written."


async def test_the_verifier_can_be_a_command():
    tools, ctx = guarded(write, Verifier("grep -q good f || ! echo not good")), RunContext()
    output = await tools.call("write", {"path": "f", "content": "bad"}, ctx)
    assert output.text.startswith("Written.") and output.text.endswith("1\nnot good")
    assert not output.is_error


async def test_a_skill_that_fits_is_pointed_to_once_unless_it_is_being_loaded():
    hint = SkillHint({"release": "Use when you publish a new version", "pdf": "Fill in forms"})
    task, first = "Please release version 2", call("look", path="a")
    result, outputs = await play(hint, first, first, prompt=task)
    assert ["'release'" in output for output in outputs] == [True, False]
    for turn, prompt, options in (
        (first, task, {"conversation": result.conversation}),
        (first, "Use the new forms when you can", {}),
        ([first, call("skill", name="release")], task, {}),
    ):
        assert (await play(hint, turn, prompt=prompt, **options))[1][0] == "the same"


async def gated(gate, *turns, then=None, **options):
    model = ScriptedProvider(*turns, then=then)
    return await Runner(model, tools=TOOLS, gates=[gate]).run("go", **options)


async def test_an_empty_reply_is_sent_back_and_three_in_a_row_are_no_success():
    result = await gated(EmptyReply(), "", " \n", call("look", path="a"), "", "", "Here.")
    assert (result.reason, result.text) == ("completed", "Here.")
    result = await gated(EmptyReply(), then="")
    assert (result.cause, result.rounds) == ("stuck", 3)


async def test_open_todos_are_raised_once_and_not_again_in_later_turns():
    gate = OpenTodos(lambda conversation: ["Write the docs"])
    result = await gated(gate, then="Done.")
    assert result.rounds == 2 and "- Write the docs" in result.conversation.messages[2].text
    assert (await gated(gate, then="Hello.", conversation=result.conversation)).rounds == 1


@pytest.mark.parametrize(
    ("reply", "rounds"),
    [
        ('Fixing:\n```json\n{"name": "write", "arguments": {"path": "a"}}\n```', 2),
        ("<function=bash><parameter=command>ls</parameter></function>", 2),
        ('Here is how:\n```\n{"name": "write", "arguments": {}}\n```\nThis will write it.', 2),
        ('{"name": "Ada", "arguments": []}', 1),
        ('A call looks like {"name": "write", "arguments": {}}, in general.', 1),
    ],
)
async def test_a_call_written_as_text_is_sent_back_once(reply, rounds):
    assert (await gated(WrittenCall(), then=reply)).rounds == rounds


def test_the_example_mends_one_refund_and_denies_the_next():
    example = Path(__file__).parents[2] / "examples/guardrail_for_refunds.py"
    paid, denied, _ = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert paid == "Refunded $70 for A-17. $30 is left for refunds."
    assert denied.startswith("Denied: a refund must be between $1 and $30.")


@tool(polls=True)
async def build_state() -> str:
    return "running"


@tool(kind="execute", subject="script")
async def remote(script: str) -> str:
    return "not yet"


@tool(kind="edit", subject="target")
async def save(target: str, content: str, mode: str = "w") -> str:
    with open(target, mode) as file:
        file.write(content)
    return "Saved."


TOOLS += [build_state, remote, save]


@pytest.mark.parametrize(
    ("guardrail", "repeated", "cause"),
    [
        (Repetition(), call("build_state"), None),
        (Repetition(), call("remote", script="sleep 5; cat status"), None),
        (Repetition(), call("remote", script="cat status"), "stuck"),
        (Repetition(exempt=lambda call: False), call("build_state"), "stuck"),
    ],
)
async def test_waiting_is_known_by_what_a_tool_declares(guardrail, repeated, cause):
    result, _ = await play(guardrail, *[repeated] * 10)
    assert result.cause == cause


@pytest.mark.parametrize(
    ("guardrail", "mode", "warned"),
    [
        (OverwriteWarning(), "w", True),
        (OverwriteWarning(), "a", False),
        (OverwriteWarning(tool="put"), "w", False),
    ],
)
async def test_any_edit_tool_that_wipes_a_file_draws_the_warning(guardrail, mode, warned):
    Path("app.py").write_text("old\n" * 10)
    _, (output,) = await play(guardrail, call("save", target="app.py", content="a\n", mode=mode))
    assert ("app.py had 10 lines and now has 1" in output) == warned
