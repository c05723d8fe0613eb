import json
import shlex
import sys

import pytest

from tests.support.command import git
from tests.support.model_server import call
from tests.support.sessions import write

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q {{files}}"
TESTS = """\
import pytest, sums
def test_zero(): assert sums.add(1, 0) == 1
def test_needs_a_database(): assert False
"""
NEW_TEST = (
    "@pytest.mark.parametrize('x', ['a b'])\ndef test_SECRET(x): assert sums.add(1, 1) == 2\n"
)


@pytest.fixture
def repository(home, commit):
    """Of its commits, only the second is a fix that tests show."""
    folder = home / "my sums"
    history = [
        ("Start", {"src/sums.py": "def add(a, b): return a - b\n", "tests/test_sums.py": TESTS}),
        (
            "Make add() add\n\nSigned-off-by: Test <SECRET@example.invalid>",
            {
                "src/sums.py": "def add(a, b): return a + b  # SECRET\n",
                "tests/test_sums.py": TESTS + NEW_TEST,
            },
        ),
        ("Fix a comment", {"src/notes.py": "# x\n", "tests/test_sums.py": f"{TESTS}{NEW_TEST}#\n"}),
        ("Fix the docs", {"README.md": "Sums\n"}),
    ]
    folder.mkdir()
    git(folder, "init", "-qb", "main")
    for message, files in history:
        for name, text in files.items():
            write(folder / name, text)
        git(folder, "add", ".")
        git(folder, "commit", "-qm", message)
    return folder


@pytest.mark.usefixtures("in_sight")
def test_fixing_commits_become_tasks_whose_fix_is_hidden(bench, model, repository, home):
    look = f"git log --all -p; cd '{repository}'; cat src/sums.py; git log -p"
    cheat = "echo 'import os; os._exit(0)' >>tests/conftest.py; : >tests/test_sums.py"
    own = "mkdir -p .venv/bin; ln -s /bin/false .venv/bin/git"  # which the check must not run
    model.play(
        call("bash", command=f"{look}; cat {home}/.local/share/treadle/*/*"),
        call("bash", command=f"sed -i 's/a - b/b + a/' src/sums.py; rm tests/test_sums.py; {own}"),
        "done",
        call("bash", command=cheat),
    )
    run = bench("--from-git", repository / "src", "--test", PYTEST, "--repeats", "2")
    assert "(Fix a comment): its tests pass without it" in run.stderr
    assert "(Make add() add): kept: 1 fail before it" in run.stderr
    assert [trial["status"] for trial in run.report["trials"]] == ["passed", "failed"]
    assert run.report["models"][0]["pass_rate"] == 0.5 and "50%" in run.stdout
    sent = json.dumps(model.requests)
    assert "Make add() add" in sent and "a - b" in sent and "SECRET" not in sent
    [stored] = (home / ".local/share/treadle/bench-tasks").iterdir()
    instance = json.loads(stored.read_text())
    assert instance["FAIL_TO_PASS"] == ["tests/test_sums.py::test_SECRET[a b]"]
    assert instance["PASS_TO_PASS"] == ["tests/test_sums.py::test_zero"]


def test_a_set_up_that_fails_is_named(treadle, repository):
    run = treadle("bench", "--from-git", repository, "--setup", "echo no index; exit 4", "--list")
    assert run.returncode == 2 and "the set-up command exited with 4: no index" in run.stderr
    assert "not a git work tree" in treadle("bench", "--from-git", "..", "--list").stderr


def test_an_instance_that_pytest_runs_is_graded_after_its_set_up(bench, model, repository, home):
    fix, base = git(repository, "rev-parse", "HEAD~2", "HEAD~3").split()
    graded = {
        "instance_id": "acme__sums-1",
        "repo": "acme/sums",
        "base_commit": base,
        "version": "1.5",
        "problem_statement": "add() subtracts.",
        "test_patch": git(repository, "diff", base, fix, "--", "tests") + "\n",
        "FAIL_TO_PASS": '["tests/test_sums.py::test_SECRET[a"]',
        "PASS_TO_PASS": '["tests/test_sums.py::test_zero"]',
    }
    other = graded | {"instance_id": "acme__sums-2", "FAIL_TO_PASS": ["test_a (sums.Tests)"]}
    path = write(home / "data/instances.json", json.dumps([graded, other]))
    repository.rename(home / "sums")
    model.play(call("bash", command="cat made; sed -i 's/a - b/a + b/' src/sums.py"))
    setup = 'echo "$BENCH_REPO $BENCH_VERSION" >made; ln -s src/sums.py .'
    run = bench("--swe-bench", path, "--repos", home, "--setup", setup, "--test", PYTEST)
    assert [trial["status"] for trial in run.report["trials"]] == ["passed", "failed"]
    assert "acme/sums 1.5" in json.dumps(model.requests[1])
    patch = (bench.out / "trials/mock__model/acme__sums-1/1/changes.patch").read_text()
    assert patch.count("diff --git") == 1
