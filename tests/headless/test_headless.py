"""The installed command, against a model server on loopback."""

import itertools
import json
import os
import signal
import sys

import pytest

from tests.support.model_server import Call, Failure, Hold, call

TEST = f"{sys.executable} -B -m unittest"


def test_read_edit_and_run_the_tests(treadle, model, project):
    (project / "AGENTS.md").write_text("Always mention the otter.")
    (project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (project / "test_calc.py").write_text(
        "import unittest, calc\n"
        "class T(unittest.TestCase):\n"
        "    def test_add(self): self.assertEqual(calc.add(1, 2), 3)\n"
    )
    model.play(
        call("bash", command=TEST),
        ["Let me look.", call("read", path="calc.py")],
        call("edit", path="calc.py", old_string="a - b", new_string="a + b"),
        call("bash", command=TEST),
        "Fixed.",
    )
    run = treadle("-p", "Fix the test", "--mode", "accept-edits", "--allow", "bash")
    assert (run.returncode, run.stdout) == (0, "Fixed.\n"), run.stderr
    assert run.stderr.endswith("treadle: changed calc.py\n")
    assert "Let me look.\n> read calc.py" in run.stderr
    assert (project / "calc.py").read_text() == "def add(a, b):\n    return a + b\n"
    failing, content, _, passing = model.results()
    assert "FAILED" in failing and "a - b" in content and "OK" in passing
    assert "otter" in model.requests[0]["messages"][0]["content"]

    assert treadle("-p", "-c", "Thanks").returncode == 0
    assert len(model.requests) == 6
    for before, after in itertools.pairwise(model.requests):
        assert after["tools"] == before["tools"]
        assert after["messages"][: len(before["messages"])] == before["messages"]


def test_the_default_prompt_and_tools_stay_small(treadle, model):
    treadle("-p", "hi")
    assert len(json.dumps(model.requests[0], separators=(",", ":"))) < 10_000


def test_json_output_has_the_contract_fields(treadle, model):
    model.play(["Reading\u2028\x9b", call("read", path="README.md")], "A demo.")
    run = treadle("-p", "--output", "json", "What is this?")
    events = [json.loads(line) for line in run.stdout.splitlines()]
    by_type = {event["type"]: event for event in reversed(events)}
    assert events[0]["type"] == "run_start"
    assert events[-1] == {
        "type": "done",
        "reason": "completed",
        "cause": None,
        "text": "A demo.",
        "error": None,
    }
    assert by_type["user_message"]["message"]["blocks"][-1] == {
        "type": "text",
        "text": "What is this?",
        "source": "user",
    }
    start, end = by_type["tool_start"], by_type["tool_end"]
    assert (start["name"], start["input"]) == ("read", {"path": "README.md"})
    assert (end["id"], end["is_error"]) == (start["id"], False)
    assert by_type["text_delta"]["text"] == "Reading\u2028\x9b"
    assert "\x9b" not in run.stdout


def test_piped_input_joins_the_prompt(treadle, model):
    run = treadle("-p", "Explain", "this", input=b"gr\xfcn\n", text=False)
    assert run.returncode == 0
    assert model.requests[0]["messages"][-1]["content"].endswith("Explain this\n\ngr\\xfcn")


def test_a_prompt_may_be_the_name_of_a_subcommand(treadle, model):
    assert treadle("-p", "undo").stdout == "done\n"


def test_control_sequences_never_reach_the_terminal(treadle, model):
    trick = "\x1b]0;title\x07\x1b[2J\r"
    model.play([f"a{trick}", call("read", path=f"x{trick}")], f"b{trick}")
    run = treadle("-p", "go", text=False)
    assert run.stdout == b"b\n"
    assert not set(run.stderr) & {0x1B, 0x07, 0x0D}


def test_what_would_ask_is_denied_naming_the_flag(treadle, model, project):
    attempt = call("bash", command="touch out", sandbox=False)
    model.play(attempt)
    run = treadle("-p", "go")
    assert "--allow" in run.stderr and "--allow" in model.results()[0]
    assert not (project / "out").exists()


@pytest.mark.parametrize("mode", ["default", "accept-edits", "plan", "yolo"])
def test_writes_stay_inside_the_project(treadle, model, project, mode):
    (project / "way-out").symlink_to(project.parent)
    model.play([call("write", path=path, content="x") for path in ("../out", "way-out/out")])
    assert treadle("-p", "go", "--mode", mode).returncode == 0
    assert not (project.parent / "out").exists()


def test_bad_calls_do_not_end_the_run(treadle, model, project):
    (project / "blob").write_bytes(bytes(range(256)))
    half = Call("write", '{"path": "n.txt", "content": "first ha')
    model.play(
        [call("nope"), call("read"), call("read", path="gone"), call("read", path="blob"), half]
    )
    ends = [e for e in treadle.events("go", "--mode", "yolo") if e["type"] in ("tool_end", "done")]
    assert [event.get("is_error") for event in ends] == [True] * 5 + [None]
    assert ends[-1]["reason"] == "completed"
    assert not (project / "n.txt").exists()


def test_a_limit_exits_3(treadle, model):
    model.respond = lambda body: call("glob", pattern=f"{len(model.requests)}*")
    run = treadle("-p", "go", "--max-rounds", "3")
    assert (run.returncode, len(model.requests)) == (3, 3)
    assert "limit of 3 rounds" in run.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_exits_130_and_keeps_the_partial_reply(treadle, model, number):
    hold = Hold()
    model.play(["Half a thought", hold])
    with treadle.start("-p", "--output", "json", "go") as process:
        next(line for line in process.stdout if "text_delta" in line)
        process.send_signal(number)
        assert json.loads(process.stdout.readlines()[-1])["reason"] == "cancelled"
    hold.release.set()
    assert process.returncode == 130
    treadle("-p", "-c", "go on")
    assert model.requests[-1]["messages"][2] == {"role": "assistant", "content": "Half a thought"}


def test_a_reader_that_leaves_causes_no_traceback(treadle, model):
    with treadle.start("-p", "--output", "json", "go") as process:
        process.stdout.close()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130


def one_line(run):
    lines = [line for line in run.stderr.splitlines() if "sandbox" not in line]
    assert (len(lines), run.stdout) == (1, ""), run.stderr
    return lines[0]


@pytest.mark.parametrize(("status", "words"), [(401, "key"), (404, "model")])
def test_a_refusing_server_gives_one_line(treadle, model, status, words):
    model.play(Failure(status, "no such model" if status == 404 else "no"))
    run = treadle("-p", "go")
    assert run.returncode == 1
    assert words in one_line(run)


def test_an_unreachable_server_is_named(treadle, dead_url):
    treadle.configure(providers={"mock": {"type": "chat", "base_url": dead_url}})
    run = treadle("-p", "go")
    assert run.returncode == 1
    assert dead_url.removeprefix("http://") in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr


def test_with_no_model_the_ways_in_are_named(treadle):
    treadle.config_path.unlink()
    run = treadle("-p", "go")
    assert run.returncode == 2
    assert all(way in one_line(run) for way in ("--local", "treadle demo", "ANTHROPIC_API_KEY"))


def test_a_running_local_server_is_found(treadle, model, monkeypatch):
    treadle.config_path.unlink()
    monkeypatch.setenv("LMSTUDIO_BASE_URL", model.url)
    assert treadle.events("go")[0]["model"] == "lmstudio/model"


def test_broken_settings_give_one_line(treadle):
    treadle.config_path.write_text('{"model": ')
    run = treadle("-p", "go")
    assert run.returncode == 2
    assert "config.json" in one_line(run)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-p"], "needs a prompt"),
        (["-p", "go", "--model", "antropic/x"], "anthropic"),
        (["-p", "go", "--max-rounds", "0"], "--max-rounds"),
        (["-p", "go", "--max-cost", "nan"], "cost"),
        (["-p", "go", "--max-cost", "1"], "`models` setting"),
        (["-p", "go", "--attempts", "2"], "--until"),
        (["-p", "go", "--fork"], "--resume"),
        (["-p", "go", "--resume", "zzz"], "zzz"),
        (["-p", "/efort"], "/effort"),
        (["go"], "add -p"),
    ],
)
def test_usage_mistakes_exit_2(treadle, model, arguments, words):
    run = treadle(*arguments)
    assert (run.returncode, model.requests) == (2, [])
    assert words in run.stderr and "Traceback" not in run.stderr


def test_demo_needs_nothing_and_leaves_nothing(treadle, home):
    treadle.config_path.write_text("broken")
    before = set(home.rglob("*"))
    run = treadle("demo", env=os.environ | {"GIT_DIR": str(home / "git")})  # as in a git hook
    assert run.returncode == 0, run.stderr
    assert "scripted" in run.stderr and "> edit stats.py" in run.stderr
    assert "! F. FAIL: test_even" in run.stderr and "====" not in run.stderr
    assert "Ran 2 tests" in run.stdout and "OK" in run.stdout
    assert set(home.rglob("*")) == before
