"""Sessions in worktrees of their own, and bringing their work back."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import git, wait_until
from tests.support.model_server import Hold, call
from tests.support.sessions import scripted_session, write

YOLO = ("--mode", "yolo", "--allow", "bash")


@pytest.fixture
def work(treadle, model):
    """Runs one turn that writes these files in the worktree `name`. Returns the worktree."""

    def work(name, files, *flags):
        lines = [f"printf {json.dumps(text)} > {path}" for path, text in files.items()]
        model.play(call("bash", command="; ".join([*lines, "pwd"])))
        run = treadle("-p", f"--worktree={name}", *YOLO, *flags, "Do the work")
        assert run.returncode == 0, run.stderr
        return Path(model.results()[-1].splitlines()[0])

    return work


def commit(folder, files):
    for path, text in files.items():
        write(folder / path, text)
    git(folder, "add", *files)
    git(folder, "commit", "-qm", "Change")


def test_a_session_works_apart_resumes_there_and_is_merged_by_one_command(
    work, treadle, model, project
):
    write(project / "mine.txt", "unsaved work\n")
    tree = work("login", {"a.txt": "one\n"}, "--name", "Fix the login")
    assert not (project / "a.txt").exists()
    assert git(tree, "branch", "--show-current") == "treadle/login"
    assert "Fix the login: Do the work  (done · treadle/login)" in treadle("sessions").stdout

    model.play(call("write", path="b.txt", content="two\n"))
    assert treadle("-p", "--resume", "fix the LOGIN", *YOLO, "More").returncode == 0
    assert (tree / "b.txt").exists()

    commit(project, {"other.txt": "meanwhile\n"})
    merged = treadle("merge")
    assert merged.stdout == "Merged treadle/login into main:\n  a.txt\n  b.txt\n", merged.stderr
    assert git(project, "status", "--short") == "?? mine.txt"
    assert git(project, "log", "-1", "--format=%s", "HEAD^2") == "Fix the login"
    assert "already has" in treadle("merge", "login").stdout
    assert "Removed login" in treadle("-p", "/worktrees remove").stdout


@pytest.mark.parametrize("clash", ["committed", "uncommitted", "ignored"])
def test_a_conflict_is_named_and_loses_neither_side(work, treadle, project, clash):
    tree = work("w", {"notes.txt": "theirs\n", "fine.txt": "fine\n"})
    write(project / "notes.txt", "ours\n")
    if clash == "committed":
        commit(project, {"notes.txt": "ours\n"})
    if clash == "ignored":
        git(tree, "add", "notes.txt")
        write(project / ".git/info/exclude", "notes.txt\n")
    before = git(project, "rev-parse", "HEAD"), git(project, "status", "--short")

    run = treadle("merge", "w")
    assert run.returncode == 1
    assert ":\n  notes.txt\nNothing was merged" in run.stderr
    assert (git(project, "rev-parse", "HEAD"), git(project, "status", "--short")) == before
    assert (project / "notes.txt").read_text() == "ours\n"
    assert git(project, "show", "treadle/w:notes.txt") == "theirs"


def test_ignored_files_are_copied_and_the_set_up_runs_until_it_has_worked(work, treadle, project):
    commit(project, {".gitignore": ".env\n*.log\nlocal/\nready\n", ".worktreeinclude": "local/\n"})
    for name in (".env", "api/.env", "big.log", "local/db.json"):
        write(project / name, name)
    treadle.configure(worktree={"copy": [".env"], "setup": "echo no network; exit 7"})
    run = treadle("-p", "--worktree=w", *YOLO, "Hello")
    assert "failed with exit status 7\n  no network" in run.stderr

    treadle.configure(worktree={"copy": [".env"], "setup": "cat .env >> ready"})
    work("w", {})
    tree = work("w", {})
    assert (tree / "ready").read_text() == ".env"
    ignored = git(tree, "ls-files", "--others").split()
    assert ignored == [".env", "api/.env", "local/db.json", "ready"]
    (tree / "ready").unlink()
    assert "Removed w" in treadle("-p", "/worktrees remove").stdout  # copies are not work


def test_a_denial_of_reading_covers_the_copy(treadle, model, project):
    commit(project, {".gitignore": ".env\n"})
    write(project / ".env", "KEY=hunter2")
    treadle.configure(worktree={"copy": [".env"]})
    for rule in ("read(.env)", f"read(/{project}/.env)"):
        model.play(call("read", path=".env"))
        assert treadle("-p", "--worktree", "--deny", rule, "Read it").returncode == 0
        assert "hunter2" not in json.dumps(model.requests[-1])


def test_commands_import_the_worktrees_code_despite_an_editable_install(treadle, model, project):
    commit(project, {"src/demo_app.py": "", ".gitignore": ".venv\n"})
    write(project / ".venv/lib/python3/site-packages/demo.pth", f"{project}/src\n")
    model.play(call("bash", command=f"{sys.executable} -c 'import demo_app as d; print(d)'"))
    treadle("-p", "--worktree=w", *YOLO, "Where?")
    assert "/w/src/demo_app.py" in model.results()[0]


def test_a_worktree_never_takes_over_one_of_the_users_own(work, treadle, project, tmp_path):
    git(project, "worktree", "add", "-q", str(tmp_path / "fix"))
    work("fix", {"a.txt": "one\n"})
    assert "Removed" in treadle("-p", "/worktrees remove fix --force").stdout
    assert git(tmp_path / "fix", "status", "-sb") == "## fix"


def test_a_deleted_folder_comes_back_with_its_commits_and_strange_files_stay(
    work, treadle, project
):
    tree = work("w", {"a.txt": "one\n"})
    commit(tree, {"a.txt": "one\n"})
    subprocess.run(["rm", "-r", tree], check=True)
    assert (work("w", {}) / "a.txt").exists()

    subprocess.run(["rm", "-r", project / ".git/worktrees"], check=True)
    run = treadle("-p", "--worktree=w", "Hello")
    assert run.returncode == 1
    assert "still has files" in run.stderr
    assert (tree / "a.txt").exists()


def test_an_unused_worktree_goes_and_a_bad_name_is_refused(treadle, project):
    assert treadle("-p", "--worktree", "/cost").returncode == 0
    assert git(project, "branch", "--format=%(refname:short)") == "main"
    for name in ("../up", "a b", "x.lock"):
        assert treadle("-p", f"--worktree={name}", "Hello").returncode == 2


async def test_a_made_up_worktree_with_a_commit_is_kept_and_its_warnings_are_held(project):
    write(project / "mine.txt", "unsaved work\n")
    async with scripted_session(project, worktree="", interactive=True) as session:
        assert "uncommitted changes (1 path)" in session.take_notices()[-1].text
        commit(session.workspace.root, {"a.txt": "one\n"})
    assert git(project, "show", f"treadle/{session.options.worktree}:a.txt") == "one"


def test_a_live_session_is_announced_and_a_killed_one_is_interrupted(treadle, model):
    model.play(hold := Hold())
    with treadle.start("-p", "--name", "first", "Begin") as first:
        wait_until(hold.reached.is_set)
        assert "(working · main)" in treadle("sessions").stdout
        assert f"(first, process {first.pid}) is open" in treadle("-p", "Beside").stderr
        assert "is open" not in treadle("-p", "--worktree", "Apart").stderr
        first.kill()
    hold.release.set()
    assert "first: Begin  (interrupted · main)" in treadle("sessions").stdout
    assert "is open" not in treadle("-p", "After").stderr
