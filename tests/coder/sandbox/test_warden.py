"""What is planted for git is disarmed at once, from outside Treadle, and after its death too."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.coder.sandbox.harness import bwrap, eventually
from tests.coder.sandbox.test_git import ARM, HOOK, PLANTS, track, use_git
from tests.support.command import git, wait_until
from tests.support.model_server import call
from tests.support.sessions import write

WAIT = "until [ -e {} ]; do sleep .01; done"
NESTED = f"git init -q alone; (cd alone; {ARM}; {HOOK.format('.git/hooks/pre-commit')})"
#: Each plants something, and then names a file, and the text that it must lose.
AT_ONCE = [
    (PLANTS[0], ".git/commondir", "evil"),
    (PLANTS[2], "in/.git/config", "fsmonitor"),
    (HOOK.format("$F"), "in/.git/hooks/post-index-change", "ran"),
    ("git worktree add -q wt; echo /evil > $F", ".git/worktrees/wt/commondir", "evil"),
    ("mkdir -p .git/modules/a; cp -r evil ${F%/*}", ".git/modules/a/b/config", "fsmonitor"),
    (f"mkdir -p absent; {HOOK.format('$F')}", "absent/pre-commit", "ran"),
    ("mkdir .git/rebase-merge; echo ../x > $F", ".git/rebase-merge/strategy", "x"),
    ("echo 'x touch ~/ran' > $F", ".git/rebase-merge/git-rebase-todo", "x touch"),
]


def holds(path, text):
    try:
        return text in path.read_text()
    except FileNotFoundError:
        return False


@pytest.mark.parametrize(("whole_group", "as_a_job"), [(False, False), (True, True)])
def test_git_is_safe_while_treadle_is_stopped_and_once_it_is_killed(
    treadle, model, project, home, monkeypatch, whole_group, as_a_job
):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(bwrap()).parent}")
    track(project, {"vault/key": "one"})
    git(project, "branch", "old")
    track(project, {"vault/key": "two"})
    git(project, "config", "core.hooksPath", "absent")
    plants = "; ".join(f"F={name}; {plant}" for plant, name, _ in AT_ONCE)
    work = f"git config user.name Kept; git switch -q old; {NESTED}; {ARM}; {plants}"
    command = (
        f"trap '' TERM; touch up; {WAIT.format('go')}; {work}; touch .mcp.json done; sleep 600"
    )
    pause = [call("bash", command="touch job", sandbox=True), call("task_wait", id="job-1")]
    model.play(call("bash", command=command, background=as_a_job), *pause)
    with treadle.start("-p", "Go", "--deny", "read(vault/**)", start_new_session=True) as agent:
        try:
            wait_until((project / ("job" if as_a_job else "up")).exists)
            wait_until(lambda: not as_a_job or len(model.requests) == 3)
            agent.send_signal(signal.SIGSTOP)
            (project / "go").touch()
            wait_until((project / "done").exists)
            wait_until(lambda: not any(holds(project / name, text) for _, name, text in AT_ONCE))
        finally:
            (os.killpg if whole_group else os.kill)(agent.pid, signal.SIGKILL)
    wait_until(lambda: not (project / ".git/treadle-hidden").exists())
    assert git(project, "ls-files", "-v", "vault") == "H vault/key"
    assert (project / "vault/key").read_text() == "one"
    use_git(project)
    use_git(project / "alone")
    assert git(project, "config", "user.name") == "Kept" and not (home / "ran").exists()
    assert not list(project.glob(".git/co*.*")) and (project / ".mcp.json").exists() == as_a_job


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock-alone"])
async def test_a_command_that_keeps_planting_is_ended(bench, kind, project):
    opened = await bench(kind)
    finished = await opened.fails("while :; do echo /evil > .git/commondir; done")
    assert "kept changing" in str(finished.notes) and not list(project.glob(".git/commondir*"))
    await opened.ok("git status")


@pytest.mark.parametrize(
    "stall",
    [
        "mv s/HEAD old; mkfifo s/HEAD",
        # A trickle keeps git from seeming stuck.
        "mv s/HEAD old; mkfifo s/HEAD; (while sleep .4; do echo; done 1<> s/HEAD &); sleep .1",
    ],
)
async def test_a_command_that_holds_up_the_wardens_git_is_ended(bench, project, home, stall):
    git(project, "init", "-q", "in")
    git(project / "in", "commit", "-qm", "Start", "--allow-empty")
    git(project, "add", "in")
    opened = await bench("bubblewrap")
    prepare = f"cp -r in/.git s; touch s/sharedindex.x s/index; {stall}"
    finished = await opened.run(f"{prepare}; mv in/.git kept; mv s in/.git; {WAIT.format('never')}")
    assert "made git hang" in str(finished.notes)


async def test_a_pipe_for_the_index_holds_nothing_up(bench, project):
    opened = await bench("bubblewrap")
    pipe = "touch .git/sharedindex.x; mkfifo pipe; mv pipe .git/index"
    gone = "until [ ! -e .git/modules/a/hooks/x ]; do sleep .01; done"
    plant = "mkdir -p a/hooks .git/modules; touch a/HEAD a/hooks/x; mv a .git/modules"
    assert "hooks/x" in str((await opened.run(f"{pipe}; {plant}; {gone}")).notes)


async def test_a_job_cannot_change_hooks_where_nothing_is_mounted(bench, project):
    opened = await bench("landlock-alone")
    await opened.ok(f"({WAIT.format('go')}; {HOOK.format('.git/hooks/pre-commit')}; {ARM}) &")
    (project / "go").touch()
    await eventually(
        lambda: "pre-commit" in str(opened.warnings) and "fsmon" in str(opened.warnings)
    )
    assert not (project / ".git/hooks/pre-commit").exists()
    assert not holds(project / ".git/config", "fsmonitor")


@pytest.mark.parametrize(
    "plant", ["echo '[core] fsmonitor = evil' >> .git/config", "exec 3>> .git/config"]
)
async def test_a_command_that_waits_for_the_user_to_save_gains_nothing(bench, project, plant):
    opened = await bench("bubblewrap")
    lurk = (
        f"touch up; while [ -L .git/config -a ! -e go ]; do :; done; {plant}; {WAIT.format('go')}"
    )
    running = asyncio.create_task(opened.run(f"{lurk}; echo '[core] pager = evil' >&3"))
    await eventually((project / "up").exists)
    git(project, "config", "user.name", "Mine")
    await opened.run("until [ -L .git/config ]; do sleep .01; done; touch go")
    await running
    assert git(project, "config", "user.name") == "Mine"
    assert "evil" not in (project / ".git/config").read_text()


async def test_the_users_own_settings_stay_while_a_job_runs(bench, project):
    opened = await bench("bubblewrap")
    await opened.ok("sleep 600 &")
    git(project, "config", "alias.st", "status")
    await opened.ok("git st")
    assert git(project, "config", "alias.st") == "status"


async def test_exec_lines_run_only_in_the_sandbox(bench, project):
    track(project, {"a": ""})
    track(project, {"b": ""})
    opened = await bench("bubblewrap")
    await opened.fails("""git rebase --root --exec "echo 'it'\\''s' >> .git/ran; false" """)
    await opened.fails("git rebase --continue")
    assert (project / ".git/ran").read_text() == "it's\n" * 2
    git(project, "-c", "core.editor=true", "rebase", "--continue")
    assert (project / ".git/ran").read_text() == "it's\n" * 2
    assert git(project, "branch", "--show-current") == "main"


async def test_the_users_own_exec_lines_run_while_a_job_does(bench, project):
    track(project, {"a": ""})
    opened = await bench("bubblewrap")
    await opened.ok("sleep 600 &")
    stop = "echo >> .git/ran; touch .git/up; until [ -e .git/go ]; do sleep .01; done"
    with subprocess.Popen(["git", "rebase", "-q", "--root", "--exec", stop], cwd=project):
        await eventually((project / ".git/up").exists)
        await opened.ok("touch .git/go")
    assert (project / ".git/ran").read_text() == "\n\n"


@pytest.mark.parametrize("end", ["", "&"])
async def test_a_new_repository_works_until_its_command_ends(bench, project, home, end):
    git(project, "init", "-q", "mine")
    own = write(project / "mine/.git/hooks/pre-commit", "the user's")
    opened = await bench("bubblewrap")
    hook = "printf '#!/bin/sh\\ntouch ../../hooked' > .git/hooks/pre-commit; chmod +x .git/hooks/*"
    suite = f"git init -q a/b; cd a/b; {hook}; touch ../../up; {WAIT.format('../../go')}"
    suite += f"; git commit -qm x --allow-empty; {ARM}; git clone -q . ../plain"
    suite += f"; git init -q --bare ../r.git; cd ../r.git; {ARM}"
    (project / ("go" if not end else "other")).touch()
    await opened.ok(f"({suite}) {end}")
    await eventually((project / "up").exists)
    await opened.ok("touch go")
    await eventually(lambda: len(opened.warnings) == 3)
    use_git(project / "a/b")
    assert (project / "hooked").exists() and not (home / "ran").exists() and own.exists()
    assert not (project / "a/b/.git/hooks/pre-commit").exists()
    assert not holds(project / "a/r.git/config", "fsmonitor")
