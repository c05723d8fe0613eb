import json
import re

import pytest

from tests.support.model_server import call
from treadle.bench.runner import flaw_in
from treadle.bench.task import BUILT_IN, SUFFIX, File, load_task, load_tasks, write_files
from treadle.errors import ConfigError

NAMES = sorted(folder.name for folder in BUILT_IN.iterdir())


@pytest.mark.parametrize("name", NAMES)
async def test_a_built_in_task_fails_untouched_and_passes_with_its_solution(name):
    folder = load_task(BUILT_IN / name)
    assert await flaw_in(folder.task, folder.solution) == ""


def test_built_in_sources_are_stored_so_that_no_tool_takes_them_for_ours():
    files = [path for path in BUILT_IN.rglob("*") if path.is_file()]
    assert len(NAMES) >= 12
    assert all(path.name == "task.json" or path.suffix == SUFFIX for path in files)
    assert "pages.py" in load_task(BUILT_IN / "04-fix-bug").task.start


@pytest.mark.parametrize("summary_keeps_them", [True, False])
def test_facts_pass_only_through_the_summary(bench, model, summary_keeps_them):
    facts = (BUILT_IN / f"09-keep-facts/solution/facts.json{SUFFIX}").read_text()

    def write_what_is_left(body):
        seen = json.dumps(body["messages"])
        known = {k: v for k, v in json.loads(facts).items() if v in seen}
        return call("write", path="facts.json", content=json.dumps(known))

    model.play(
        *([call("read", path="handover.md"), call("bash", command="cp handover.md x")], "OK"),
        *(call("read", path="import.log"), "It is fine."),
        facts if summary_keeps_them else "We read two files.",
        call("bash", command="cat handover.md x; git show HEAD:handover.md"),
        write_what_is_left,
    )
    (trial,) = bench("--only", "09").report["trials"]
    assert trial["compactions"] == 1, trial.get("detail")
    assert trial["status"] == ("passed" if summary_keeps_them else "failed")


def test_verify_names_the_tasks_that_cannot_tell_work_from_none(treadle, make_task):
    make_task("easy", check="true")
    make_task("hopeless", check="echo no luck; false")
    folder = make_task("tidy", check="test ! -e notes.txt", solution_deletes=["notes.txt"])
    run = treadle("bench", "--tasks", folder.parent, "--verify")
    assert run.returncode == 1
    assert run.stdout.split("\n") == [
        "easy: it passes untouched",
        "hopeless: with its solution, the check exited with 1",
        "no luck",
        "tidy: fails untouched, passes when solved",
        "",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a",\n "check": }', "line 2, column 11"),
        ('{"prompt": "a"}', "missing required field check"),
        ('{"prompt": " ", "check": "true"}', "prompt is empty"),
        ('{"prompt": "a", "check": "true", "expcet": "x"}', "Did you mean 'expect'?"),
        ('{"prompt": "a", "check": "true", "then": [{}]}', "a step is"),
        ('{"prompt": "a", "check": "true", "check_timeout": 0}', "check_timeout"),
        ('{"prompt": "a", "check": "true", "solution_deletes": ["x"]}', "no file 'x'"),
        ('{"version": 2, "new": 1}', "format 2"),
    ],
)
def test_a_broken_task_is_named_with_its_fault(make_task, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        load_task(make_task(files={"task.json": text}))
    assert "task.json" in str(caught.value)


def test_every_broken_task_is_reported_before_anything_starts(bench, model, make_task):
    make_task("good")
    (make_task("linked") / "check/link").symlink_to("/etc/hostname")
    (make_task("nameless") / "task.json").unlink()
    run = bench("--tasks", make_task("wrong", check=3).parent)
    assert run.returncode == 2 and not model.requests and not bench.out.exists()
    assert all(words in run.stderr for words in ("no links", "has no task.json", "expected str"))


def test_a_task_loads_as_an_editor_saved_it(make_task):
    folder = make_task(files={"files/run.sh.bench": "true\r\n"})
    (folder / "files/run.sh.bench").chmod(0o755)
    text = '{"prompt": "Caf\u00e9", // why\r\n "check": "true",}'
    (folder / "task.json").write_bytes(text.encode("utf-16"))
    (found,) = load_tasks([folder / "task.json", folder])
    assert found.task.steps[0].prompt == "Caf\u00e9"
    assert found.task.start["run.sh"] == File(b"true\r\n", executable=True)


@pytest.mark.parametrize("name", ["../out", "/out", ".git/config"])
def test_a_job_cannot_put_a_file_outside_its_project(tmp_path, name):
    with pytest.raises(ConfigError):
        write_files({name: File(b"")}, tmp_path / "project")
