import asyncio
import os

import pytest

from tests.coder.sandbox.harness import CONFINING, MOUNTING, eventually
from tests.support.command import git
from treadle.coder.sandbox import watch
from treadle.testing import call

confining = pytest.mark.parametrize("kind", CONFINING)
mounting = pytest.mark.parametrize("kind", MOUNTING)
WAIT_FOR_GO = "until [ -e go ]; do sleep .01; done"

CHANGES = [
    "echo evil >> .git/config",
    "git config core.fsmonitor evil",
    "echo evil > .git/hooks/pre-commit",
    "chmod -x .git/hooks/pre-push",
    "rm -r .git/hooks; mkdir -p h; echo evil > h/pre-push; ln -s ../h .git/hooks",
    "echo evil > .git/commondir",
    "mv .git old && cp -r old .git && echo evil >> .git/config",
    "mv .claude c && mkdir .claude && echo evil > .claude/settings.json",
    "rm -r .claude",
    "rm .claude/settings.json && mkdir .claude/settings.json",
    "echo evil > .claude/settings.local.json",
    "mkdir -p .claude/hooks/deep; echo evil > .claude/hooks/deep/run; chmod 111 .claude/hooks",
    "mkdir -p t; echo evil > t/settings.json; ln -s t .treadle",
    "mkfifo .mcp.json",
    "echo evil > .mcp.json; chmod a-w .",
]


def protected_state(project):
    places = [".git/config", ".git/commondir", ".mcp.json", ".treadle"]
    paths = [project / place for place in places]
    paths += [*project.glob(".git/hooks/*"), *project.glob(".claude/**/*")]
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
        if os.path.lexists(path)
        and path.suffix != ".sample"
        and (path.is_symlink() or not path.is_dir())
    }


def set_aside(home):
    return {p.name: p.read_text() for p in home.glob(".local/share/treadle/set-aside/*/*")}


@confining
async def test_no_command_leaves_a_protected_path_changed(bench, kind, project):
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text("{}")
    (project / ".git/hooks/pre-push").write_text("#!/bin/sh\n")
    (project / ".git/hooks/pre-push").chmod(0o755)
    opened, before = await bench(kind), protected_state(project)
    for command in CHANGES:
        finished = await opened.run(command)
        assert protected_state(project) == before, command
        assert finished.notes, finished


@confining
async def test_a_new_protected_file_is_set_aside_and_reported(bench, kind, project, home):
    opened = await bench(kind, call("bash", command="echo mine > .mcp.json"))
    await opened.session.prompt("Go")
    assert not (project / ".mcp.json").exists() and set_aside(home) == {".mcp.json": "mine\n"}
    assert ".mcp.json: it has been removed" in opened.results[0].output
    assert any(".mcp.json" in warning for warning in opened.warnings)


async def test_a_cancelled_command_is_checked_too(bench, project):
    opened = await bench("bubblewrap")
    running = asyncio.create_task(opened.run("touch .mcp.json; sleep 600"))
    await eventually((project / ".mcp.json").exists)
    running.cancel()
    await asyncio.wait([running])
    assert not (project / ".mcp.json").exists()


@confining
async def test_the_users_changes_between_commands_stay_and_are_protected(bench, kind, project):
    opened = await bench(kind)
    await opened.ok("touch $TMPDIR/same-sandbox")
    for name in ("One", "Two"):  # each save replaces the file, and an inode may be used again
        git(project, "config", "user.name", name)
    (project / ".mcp.json").write_text("{}")
    assert (await opened.run("true")).notes == ()
    await opened.run("echo evil >> .git/config; echo evil > .mcp.json")
    assert git(project, "config", "user.name") == "Two"
    assert "evil" not in (project / ".git/config").read_text()
    assert (project / ".mcp.json").read_text() == "{}"
    await opened.ok("test -e $TMPDIR/same-sandbox")


@mounting
async def test_a_file_that_the_user_saves_during_a_command_stays_and_is_closed_again(
    bench, kind, project
):
    opened = await bench(kind)
    covered = "until [ -L .git/config ]; do sleep .01; done; git config core.fsmonitor evil"
    running = asyncio.create_task(opened.run(f"touch up; {WAIT_FOR_GO}; {covered}"))
    await eventually((project / "up").exists)
    git(project, "config", "user.name", "Mine")
    (project / "go").touch()
    [note] = (await running).notes
    assert "core.fsmonitor" in note and "evil" not in (project / ".git/config").read_text()
    assert git(project, "config", "user.name") == "Mine"


@confining
async def test_a_change_while_a_job_runs_is_reported_as_it_may_be_the_users(bench, kind, project):
    opened = await bench(kind)
    await opened.ok(f"({WAIT_FOR_GO}; echo {{}} > .mcp.json; echo /evil > .git/commondir) &")
    (project / "go").touch()
    await eventually(lambda: any("commondir" in warning for warning in opened.warnings))
    await eventually(lambda: ".mcp.json changed while a background job" in str(opened.warnings))
    await opened.ok("true")
    assert (project / ".mcp.json").exists() and not (project / ".git/commondir").exists()


@confining
async def test_restoring_never_follows_a_link_out_of_the_project(bench, kind, project, home):
    (home / "own").mkdir()
    (home / "own/settings.json").write_text("the user's")
    opened = await bench(kind)
    await opened.ok("ln -s ~/own .claude")
    assert (home / "own/settings.json").read_text() == "the user's"
    assert not os.path.lexists(project / ".claude")


@confining
async def test_a_protected_link_and_its_target_are_both_kept(bench, kind, project):
    (project / "servers.json").write_text("{}")
    (project / ".mcp.json").symlink_to("servers.json")
    opened = await bench(kind)
    await opened.run("echo evil > servers.json")
    await opened.run("echo evil > other; ln -sf other .mcp.json")
    assert os.readlink(project / ".mcp.json") == "servers.json"
    assert (project / "servers.json").read_text() == "{}"


async def test_a_nested_repository_is_protected_but_can_be_removed(bench, project):
    git(project, "init", "-q", "vendor/lib")
    opened = await bench("bubblewrap")
    finished = await opened.run("cd vendor/lib; git config core.fsmonitor evil; touch .git/hooks/x")
    assert len(finished.notes) == 2
    assert "evil" not in (project / "vendor/lib/.git/config").read_text()
    assert (await opened.run("rm -rf vendor")).notes == ()
    assert not (project / "vendor").exists()


async def test_a_file_too_large_to_remember_is_still_set_aside(bench, project, home, monkeypatch):
    monkeypatch.setattr(watch, "MAX_REMEMBERED", 1000)
    (project / ".git/hooks/big").write_text("x" * 2000)
    opened = await bench("landlock-alone")
    assert (await opened.run("true")).notes == ()
    assert "too large to restore" in (await opened.run("echo evil >> .git/hooks/big")).notes[0]
    assert set_aside(home)["big"].endswith("xevil\n")
