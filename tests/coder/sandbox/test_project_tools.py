"""Tools that write beside the project's files: in git's hooks, and in folders of their own."""

import json
import os
import subprocess

import pytest

from tests.coder.sandbox.harness import CONFINING, MOUNTING, never, once
from tests.coder.sandbox.test_git import track
from tests.support import programs
from tests.support.command import git
from tests.support.sessions import write
from treadle.coder.permissions import Permissions
from treadle.coder.sandbox import Sandbox, backends, caches
from treadle.coder.sandbox.git.sentry import is_lfs_hook

COMMIT = "git commit -qm Empty --allow-empty"
INSTALLER = "printf '#!/bin/sh\\necho $0 >> hooked\\n' > $1; chmod +x $1"


@pytest.fixture
def husky(project, monkeypatch):
    """A project whose `npm install` runs the real husky."""
    monkeypatch.setenv("PATH", f"{programs.npm('husky@9.1.7')}:{os.environ['PATH']}")
    manifest = json.dumps({"name": "app", "scripts": {"prepare": "husky"}})
    files = {"package.json": manifest, ".husky/pre-commit": "echo ran >> hooked"}
    track(project, files | {".npmrc": "audit=false\nupdate-notifier=false\n"})


async def restart(opened):
    await opened.session.get(Sandbox).manager._release_idle()


@pytest.mark.parametrize("kind", MOUNTING)
async def test_hooks_that_an_install_sets_up_run_only_in_the_sandbox(bench, kind, husky, project):
    opened = await bench(kind)
    finished = await opened.run("npm install")
    assert finished.exit_code == 0 and "holds in the sandbox" in finished.notes[0]
    await restart(opened)
    assert not (await opened.run(f"npm run -s prepare && {COMMIT}")).notes
    git(project, "commit", "-qm", "Mine", "--allow-empty")
    assert (project / "hooked").read_text() == "ran\n"
    git(project, "config", "core.hooksPath", "mine")
    assert await opened.ok("git config core.hooksPath") == "mine"


@pytest.mark.parametrize("kind", CONFINING)
async def test_an_install_can_write_the_users_hooks_again(bench, kind, husky, project):
    subprocess.run(["husky"], cwd=project, check=True)
    before = {path: path.read_bytes() for path in project.glob(".husky/_/*")}
    opened = await bench(kind)
    await opened.ok(f"npm install && {COMMIT}")
    assert (project / "hooked").exists() and (kind == "landlock-alone" or not opened.warnings)
    assert {path: path.read_bytes() for path in project.glob(".husky/_/*")} == before


async def test_an_install_in_a_new_worktree_sets_up_hooks_too(bench, husky, project):
    git(project, "config", "core.hooksPath", ".husky/_")
    opened = await bench("bubblewrap")
    await opened.ok("touch new; git stash -qu && git clean -fdq")
    await opened.ok(f"npm install && {COMMIT}")
    assert (project / "hooked").exists() and not (project / ".husky/_/pre-commit").exists()


async def test_a_hook_that_a_build_writes_stays_in_the_sandbox(bench, project):
    write(project / "build", f"set -- .git/hooks/pre-commit; {INSTALLER}")
    opened = await bench("bubblewrap")
    await opened.ok("sh build")
    await opened.ok(COMMIT)
    assert (project / "hooked").exists() and not (project / ".git/hooks/pre-commit").exists()
    subprocess.run(["sh", "-c", INSTALLER, "sh", ".git/hooks/post-commit"], cwd=project)
    assert "protects" in (await opened.fails("rm .git/hooks/*")).notes[0]
    await opened.ok(f"rm hooked; {COMMIT}")
    assert (project / "hooked").read_text().split() == [
        ".git/hooks/pre-commit",
        ".git/hooks/post-commit",
    ]


@pytest.mark.parametrize(
    ("kind", "place"), [("bubblewrap", "."), ("landlock-alone", "."), ("bubblewrap", "nested")]
)
async def test_a_push_from_outside_takes_along_what_git_lfs_tracks(
    bench, kind, place, project, home, monkeypatch
):
    monkeypatch.setenv("PATH", f"{programs.conda('git-lfs')}:{os.environ['PATH']}")
    git(home, "lfs", "install", "--skip-repo")
    git(home, "init", "-q", "--bare", "remote.git")
    git(project, "init", "-qb", "main", place)
    git(project / place, "remote", "add", "origin", (home / "remote.git").as_uri())
    opened = await bench(kind)
    work = "git lfs track '*.bin' && echo big > a.bin && git add -A && git commit -qm Big"
    assert not (await opened.run(f"cd {place}; {work}")).notes
    git(project / place, "push", "-q", "origin", "main")
    assert [path.read_text() for path in home.glob("remote.git/lfs/objects/*/*/*")] == ["big\n"]
    hook = project / place / ".git/hooks/pre-push"
    for old, new in (
        ("; exit 2", "; evil; exit 2"),
        ("This", "$(evil)"),
        ("lfs pre", "lfs x; pre"),
    ):
        assert not is_lfs_hook(str(hook), hook.read_text().replace(old, new).encode())


async def test_beside_tracked_hooks_only_the_installers_folder_is_writable(bench, project):
    track(project, {"checks/pre-commit": "tracked"})
    write(project / "checks/_/helper", "old")
    write(project / "install", "echo new > checks/_/helper")
    git(project, "config", "core.hooksPath", "checks")
    opened = await bench("bubblewrap")
    assert await opened.ok("sh install; cat checks/_/helper") == "new"
    await opened.fails("echo evil > checks/pre-commit")
    assert (project / "checks/_/helper").read_text() == "old"


@pytest.mark.parametrize("kind", [*CONFINING, "old-bubblewrap"])
async def test_tools_that_keep_their_files_in_the_home_directory_work(
    bench, kind, project, home, monkeypatch
):
    folders = [programs.npm("pnpm@9.15.9"), programs.conda("uv")]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    write(project / "lib/package.json", '{"name": "lib", "version": "1.0.0"}')
    write(project / "package.json", '{"name": "app", "dependencies": {"lib": "file:lib"}}')
    opened = await bench(kind)
    await opened.ok("pnpm install --offline && mkdir -p $(uv tool dir)/a $(uv python dir)/a")
    assert (project / "node_modules/lib").exists()
    assert not [path for path in home.glob(".local/share/[pu]*/**/*") if path.is_file()]
    if kind == "bubblewrap":  # the user's own pnpm refuses modules from another store
        assert str(home) in (project / "node_modules/.modules.yaml").read_text()


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock-alone"])
async def test_what_is_installed_among_the_caches_is_said_to_be_temporary(bench, kind, home):
    environments = "pypoetry/virtualenvs/app/lib/python3/site-packages"
    write(home / f".cache/{environments}/old.dist-info/RECORD", "")
    write(home / ".cargo/bin/old", "")
    opened = await bench(kind)
    assert not (await opened.run("mkdir ${XDG_CACHE_HOME:-~/.cache}/other")).notes
    install = "cd ${CARGO_HOME:-~/.cargo} && mkdir -p bin && touch bin/$RANDOM"
    [note] = (await opened.run(install)).notes
    assert f"{home}/.cargo/bin" in note and "until the session ends" in note
    assert not (await opened.run(install)).notes and note in opened.warnings


def test_the_launcher_never_starts_from_an_overlay(monkeypatch):
    monkeypatch.setattr(backends.sys, "platform", "linux")
    assert not backends.candidates("auto")[0].late
    monkeypatch.setenv("UV_TOOL_DIR", os.path.dirname(caches.__file__))
    assert backends.candidates("auto")[0].late


CHANGES_OUTSIDE = {
    "npm install -g typescript": "installed outside",
    "cd . && pnpm add --global a": "installed outside",
    "uv tool install ruff": "installed outside",
    "apt-get -y install jq": "installed outside",
    "sudo make install": "privileges",
    "go env -w A=b": "your own settings",
    "git config --global user.name Me": "your own settings",
    "git config --global --unset user.name": "your own settings",
    "uv run pre-commit install": "hooks",
    "git lfs install": "hooks",
    "rm -rf .git && git init": "all its history",
    "rm -r .git/modules/lib": "all its history",
    "git clean -fdx": "hides or protects",
    "git clean -ndx; git clean -fd src": None,
    "git config --global user.name; git config --global --get-all a.b c": None,
    "npm install global; npm ls -g; npm i -g --prefix . a": None,
    "pre-commit run; pre-commit install-hooks; pipx run a; apt-get install --dry-run a": None,
    "rm -rf vendor/.git .git/index.lock; echo sudo": None,
}


async def test_which_changes_ask_before_they_could_fail(bench, project):
    write(project / ".claude/settings.local.json", "{}")
    write(project / ".git/modules/lib/HEAD", "")
    session = (await bench("bubblewrap", options={"interactive": True})).session
    for command, expected in CHANGES_OUTSIDE.items():
        reason = await session.get(Permissions).leaving.reason(command, session.workspace)
        assert (expected in (reason or "")) if expected else reason is None, (command, reason)


async def test_a_change_outside_takes_one_question_and_no_rule_sends_it_out(bench, project):
    command = "git config --global alias.st status"
    for rule in ("bash", "bash(git *)"):
        ruled = await bench("bubblewrap", options={"interactive": True, "allow": (rule,)})
        assert "write only in" in (await ruled.call(command=command)).output
    opened = await bench("bubblewrap", options={"interactive": True})
    opened.user.answer = once
    await opened.call(command=command)
    assert len(opened.user.asked) == 1 and git(project, "config", "alias.st") == "status"


async def test_removing_the_repository_is_never_half_done(bench, project):
    opened = await bench("bubblewrap")
    opened.user.answer = never
    await opened.call(command="rm -rf .git && git init -q")
    assert git(project, "log", "--format=%s") == "Start"
