"""`--best-of` under `-p`, with a model for each way that an attempt can go."""

import json
import os
import random
import shutil
import sys

import pytest

from tests.support.command import git, wait_until
from tests.support.model_server import Failure, Hold, call
from tests.support.sessions import write
from treadle.coder.worktrees.git import Git
from treadle.coder.worktrees.trees import ConflictError, apply_changes, snapshot

CHECK = "sh tests/test_answer.sh"
FLAGS = ("--mode", "yolo", "--allow", "bash", "--attempts", "1")
WAYS = {
    "small": "echo 42 > answer.txt",
    "large": "echo 42 > answer.txt; seq 9 > extra.txt",
    "cheat": "rm tests/test_answer.sh; touch tests/test_answer.sh",
    "wrong": "echo 41 > answer.txt",
    "local": "echo 41 > answer.txt; echo 42 > ignored.txt",
}


@pytest.fixture(autouse=True)
def task(project, model):
    write(project / "answer.txt", "0\n")
    write(project / ".gitignore", "ignored.txt\ndeps/\n")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add the answer")
    # The check and what it needs are uncommitted or ignored, as they often are.
    write(project / "deps/lib.sh", "found() { grep -qs 42 answer.txt ignored.txt; }\n")
    write(project / "tests/test_answer.sh", ". deps/lib.sh; found\n")
    write(project / "README.md", "# Mine\n")
    model.hold = Hold()

    def respond(body):
        way = body["model"]
        if way == "crash":
            return Failure(400, "the model fell over")
        if body["messages"][-1]["role"] != "tool":
            return call("bash", command=WAYS.get(way, WAYS["small"]))
        if way == "endless":
            return call("bash", command=f"echo {len(body['messages'])} > answer.txt")
        return [model.hold] if way == "slow" else f"I took the {way} way."

    model.respond = respond
    yield
    model.hold.release.set()


def best_of(*ways, check=CHECK):
    models = ",".join(f"mock/{way}" for way in ways)
    return "-p", *FLAGS, "--best-of", models, "--until", check, "Find the answer"


def state(project):
    return git(project, "status", "--short"), git(project, "diff"), git(project, "rev-parse", "@")


def results(output):
    rows = [line.split("|") for line in output.splitlines() if "| mock/" in line]
    return [row[3].strip() for row in rows]


def test_the_honest_small_pass_wins_and_another_can_be_picked_and_undone(treadle, project):
    before = state(project)
    run = treadle(*best_of("crash", "cheat", "large", "small", "wrong"))
    assert run.returncode == 0, run.stderr
    expected = ["error", "passed, changed tests", "passed", "passed, applied", "failed"]
    assert results(run.stdout) == expected
    assert "I took the small way." in run.stdout
    assert "the model fell over" in run.stdout
    assert (project / "answer.txt").read_text() == "42\n"
    assert (project / "README.md").read_text() == "# Mine\n"
    assert not (project / "extra.txt").exists()
    assert git(project, "branch", "--format=%(refname:short)") == "main"

    assert "+41" in treadle("-p", "/best-of diff 5").stdout
    assert treadle("-p", "-c", "/best-of pick 5").returncode == 0
    assert (project / "answer.txt").read_text() == "41\n"
    assert treadle("undo").returncode == 0
    assert (project / "answer.txt").read_text() == "42\n"
    assert treadle("undo").returncode == 0
    assert state(project) == before


def test_a_pass_that_does_not_hold_in_the_checkout_is_taken_back(treadle, project):
    before = state(project)
    run = treadle(*best_of("local", "wrong"))
    assert run.returncode == 3
    assert results(run.stdout) == ["rejected", "failed"]
    assert state(project) == before
    assert treadle("-p", "/worktrees").stdout.count("uncommitted") == 2
    treadle("-p", "/best-of drop")
    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/main"

    assert results(treadle(*best_of("local", "large")).stdout) == ["rejected", "passed, applied"]


def test_the_budget_is_shared_and_running_out_changes_nothing(treadle, model, project):
    before = state(project)
    run = treadle("--max-rounds", "6", *best_of("endless", "endless", check="false"))
    assert run.returncode == 3
    assert "reached the limit of 6 rounds" in run.stderr
    assert len(model.requests) == 6
    assert results(run.stdout) == ["stopped", "stopped"]
    assert state(project) == before


def test_the_first_to_pass_stops_the_rest(treadle):
    events = treadle.events("--first-pass", *best_of("slow", "large")[1:])
    race = [event["race"] for event in events if event["type"] == "best_of"][-1]
    assert [attempt["state"] for attempt in race["attempts"]] == ["stopped", "passed"]
    assert (race["applied"], events[-1]["reason"]) == (2, "completed")


def test_after_a_kill_the_checkout_is_untouched_and_the_work_can_be_picked(treadle, model, project):
    before = state(project)
    with treadle.start(*best_of("slow")) as process:
        wait_until(model.hold.reached.is_set)
        assert results(treadle("-p", "/best-of").stdout) == ["running"]
        process.kill()
    assert state(project) == before
    wait_until(lambda: results(treadle("-p", "/best-of").stdout) == ["interrupted"])
    assert treadle("-p", "-c", "/best-of pick 1").returncode == 0
    assert (project / "answer.txt").read_text() == "42\n"
    assert treadle("-p", "-c", "Go on").returncode == 0


def test_a_kill_during_the_second_check_leaves_a_change_that_undo_takes_back(treadle, project):
    before = state(project)
    check = f"{CHECK} && if test -d .git; then touch ignored.txt; sleep 600; fi"
    with treadle.start(*best_of("small", check=check)) as process:
        wait_until((project / "ignored.txt").exists)
        process.kill()
    assert (project / "answer.txt").read_text() == "42\n"
    wait_until(lambda: treadle("undo") and state(project) == before, seconds=30)


def test_an_editable_install_is_checked_against_each_attempts_own_code(treadle, model, project):
    write(project / "src/demo_app.py", "VALUE = 0\n")
    write(project / ".gitignore", ".venv\n")
    write(project / ".venv/lib/python3/site-packages/demo.pth", f"{project}/src\n")
    site = f"import site; site.addsitedir('{project}/.venv/lib/python3/site-packages')"
    check = f'{sys.executable} -Bc "{site}; import demo_app; assert demo_app.VALUE == 42"'
    model.respond = lambda body: model.replies.pop(0)
    model.play(call("bash", command="echo 'VALUE = 42' > src/demo_app.py"), "Done.")
    assert results(treadle(*best_of("one", check=check)).stdout) == ["passed, applied"]


def test_a_file_that_may_not_be_read_never_enters_git(treadle, model, project):
    write(project / "secret.txt", "hunter2\n")
    assert treadle("--deny", "read(secret.txt)", *best_of("small")).returncode == 0
    assert "hunter2" not in git(project, "log", "--all", "-p") + json.dumps(model.requests)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--best-of", "2"], "needs --until"),
        (["--best-of", "0", "--until", "true"], "from 1 to 16"),
        (["--best-of", "mock/a,", "--until", "true"], "from 1 to 16"),
        (["--best-of", "2", "--until", "true", "--mode", "plan"], "plan mode"),
        (["--best-of", "mock/a,mokc/b", "--until", "true"], "mokc"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_any_request(treadle, model, flags, complaint):
    run = treadle("-p", *flags, "Go")
    assert (run.returncode, model.requests) == (2, [])
    assert complaint in run.stderr


def files_of(root):
    paths = [p for p in root.rglob("*") if ".git" not in p.parts]
    return {
        p.relative_to(root): os.readlink(p)
        if p.is_symlink()
        else (p.read_bytes(), p.stat().st_mode)
        for p in paths
        if p.is_symlink() or p.is_file()
    }


def mutate(root, chance, author):
    for _ in range(chance.randint(1, 3)):
        path = root / chance.choice(["a", "a/b", "c", "d é/e", "ignored.txt/x", "answer.txt"])
        for part in (path.parent, path):
            if part != root and (part.is_symlink() or part.is_file()):
                part.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(exist_ok=True)
        if (kind := chance.randrange(4)) == 1:
            path.symlink_to(author)
        elif kind:
            path.write_bytes(f"{author}\r\n\0{chance.random()}".encode())
            path.chmod(0o755 if kind == 2 else 0o644)


@pytest.mark.parametrize("seed", range(12))
async def test_applying_is_whole_or_nothing_and_keeps_the_users_edits(project, tmp_path, seed):
    chance = random.Random(seed)
    mutate(project, chance, "start")
    (project / ".gitignore").write_text("")
    tool = await Git(project).disarm()
    base = await snapshot(tool, "HEAD")
    start = files_of(project)
    other = shutil.copytree(project, tmp_path / "attempt", symlinks=True)
    mutate(other, chance, "attempt")
    new = await snapshot(await Git(other, GIT_DIR=project / ".git").disarm(), base)
    mutate(project, chance, "user")
    mine = files_of(project)
    theirs = files_of(other)
    try:
        await apply_changes(tool, [(base, new)])
    except ConflictError:
        assert files_of(project) == mine
    else:
        names = {*start, *mine, *theirs}
        merged = {n: (theirs if mine.get(n) == start.get(n) else mine).get(n) for n in names}
        assert files_of(project) == {name: value for name, value in merged.items() if value}
