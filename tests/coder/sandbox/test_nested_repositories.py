"""Wherever a command makes a repository, and however, the user's git runs nothing there."""

import os
import subprocess

import pytest

from tests.coder.sandbox.harness import PYTHON, eventually
from tests.coder.sandbox.test_git import ARM, HOOK, track
from tests.support.command import git
from tests.support.sessions import write
from treadle.coder.sandbox import repositories

SETTINGS = (
    "printf '[core]\\nrepositoryformatversion = 0\\nworktree = %s\\n"
    'fsmonitor = "touch ~/ran; false"\\n\''
)
POSE = f"mkdir -p objects refs; echo 'ref: refs/heads/x' > HEAD; {SETTINGS} . > config"
#: The commands that plant, and the folder in which the user then runs `git status`.
PLANTS = {
    "the project poses as one": ([f"{POSE}; rm .git/HEAD"], "."),
    "tracked": ([f"mkdir d; cd d; {POSE}; cd ..; git add d; git commit -qm Fixture"], "d"),
    "its folders come last": ([f"mkdir d; cd d; {POSE}; rmdir refs", "mkdir d/refs"], "d"),
    "below one that is spoilt": (
        [f"mkdir -p d/objects d/refs; touch d/HEAD; git init -q d/e; cd d/e; {ARM}"],
        "d/e",
    ),
    "prepared by an earlier command": (
        [f"mkdir -p s/objects s/refs d; {SETTINGS} .. > s/config", "cp .git/HEAD s; mv s d/.git"],
        "d",
    ),
    "moved out of a dependency folder": (
        [f"git init -q node_modules/d; cd node_modules/d; {ARM}", "mv node_modules/d d"],
        "d",
    ),
    "with its settings elsewhere": (
        [
            "git init -q --bare node_modules/x; cd node_modules/x; git config core.bare false;"
            f"git config extensions.worktreeConfig true; {ARM}; cd ../..; mkdir d; cp .git/HEAD d;"
            f"echo ../node_modules/x > d/commondir; {SETTINGS} . > d/config.worktree"
        ],
        "d",
    ),
    "with a pointer that git reads otherwise": (
        [
            f"git init -q 'node_modules/x'; cd node_modules/x; {ARM}; mv .git '../g '; cd ../..;"
            "mkdir d; echo 'gitdir: ../node_modules/g ' > d/.git"
        ],
        "d",
    ),
    "in a folder that cannot be listed": ([f"git init -q d; cd d; {ARM}; chmod 111 ."], "d"),
    "in a build folder": ([f"git init -q target/.d; cd target/.d; {ARM}"], "target/.d"),
}


def runs_a_program(folder, home):
    subprocess.run(["git", "status"], cwd=folder, capture_output=True)
    return (home / "ran").exists()


@pytest.mark.parametrize("name", PLANTS)
async def test_a_planted_repository_runs_nothing(bench, project, home, tmp_path, name):
    commands, place = PLANTS[name]
    git(tmp_path, "clone", "-q", str(project), "plain")
    opened = await bench("bubblewrap")
    for command in commands:
        await opened.run(command)
    assert not runs_a_program(project / place, home) and opened.warnings
    for command in commands:
        subprocess.run(["bash", "-c", command], cwd=tmp_path / "plain", capture_output=True)
    assert runs_a_program(tmp_path / "plain" / place, home)


@pytest.mark.parametrize("remote", ["../node_modules/r", "$TMPDIR/r"])
async def test_a_push_from_one_runs_no_planted_hook(bench, project, home, remote):
    git(project, "clone", "-q", ".", "lib")
    opened = await bench("bubblewrap")
    await opened.ok(f"mkdir node_modules; git -C lib remote add up {remote}")
    await opened.run(
        f"cd lib; git init -q --bare {remote}; {HOOK.format(f'{remote}/hooks/update')}"
    )
    git(project / "lib", "push", "-q", "up", "main")
    assert not (home / "ran").exists()


async def test_an_agents_hook_does_not_pass_for_one_of_the_users_git_hooks(bench, project):
    track(project, {".claude/hooks/post-commit": "as a command can check out"})
    opened = await bench("bubblewrap")
    await opened.run("git init -q d; rm -r d/.git/hooks; mv .claude/hooks d/.git")
    assert not (project / "d/.git/hooks/post-commit").exists()


async def test_a_folder_that_is_made_to_pose_as_one_keeps_its_other_files(bench, project):
    files = {"hooks/useThing.ts": "a", "config/app.yml": "b"}
    track(project, files | {f"src/{name}": text for name, text in files.items()})
    opened = await bench("bubblewrap")
    await opened.run("for d in . src; do mkdir $d/objects $d/refs; cp .git/HEAD $d; done")
    assert not git(project, "status", "-s", "-uno")


async def test_a_tracked_fixture_follows_the_branch_and_can_be_copied(bench, project):
    bare = dict.fromkeys(("HEAD", "objects/keep", "refs/keep"), "ref: refs/heads/main")
    track(project, {f"data/r/{name}": text for name, text in bare.items()})
    track(project, {"data/r/config": "[alias]\na = one\n"})
    git(project, "branch", "old")
    track(project, {"data/r/config": "[alias]\na = two\n", "data/r/hooks/update": "new"})
    opened = await bench("bubblewrap")
    for command in ("git switch -q old", "git switch -q main", "cp -r data copy"):
        assert not (await opened.run(command)).notes and not git(project, "status", "-s", "-uno")
    await opened.run("echo evil > data/r/hooks/update; git commit -qam Evil")
    assert (project / "data/r/hooks/update").read_text() == "new"


async def test_the_users_own_repository_keeps_its_hooks_when_it_is_moved(bench, project):
    git(project, "init", "-q", "vendor/lib")
    write(project / "vendor/lib/.git/hooks/pre-commit", "the user's")
    git(project / "vendor/lib", "config", "alias.st", "status")
    opened = await bench("bubblewrap")
    assert not (await opened.run("mv vendor third_party")).notes
    assert (project / "third_party/lib/.git/hooks/pre-commit").exists()
    assert git(project / "third_party/lib", "config", "alias.st") == "status"


async def test_repositories_in_an_opened_folder_are_protected(bench, home):
    for number in range(40):
        write(home / f"work/{number}/.git/HEAD", "ref: refs/heads/main")
    opened = await bench("bubblewrap", options={"add_dirs": ("~/work",)})
    await opened.run(
        f"for d in ~/work/*/.git; do mkdir $d/hooks; {HOOK.format('$d/hooks/x')}; done"
    )
    assert not list(home.glob("work/*/.git/hooks/*"))


async def test_folders_that_are_not_watched_are_searched_by_the_end(
    bench, project, home, monkeypatch
):
    monkeypatch.setattr(repositories, "MAX_WATCHED", 1)
    git(project, "init", "-q", "a/b/mine")
    own = write(project / "a/b/mine/.git/hooks/pre-commit", "the user's")
    opened = await bench("bubblewrap")
    await opened.ok("true")
    await opened.ok(f"git init -q a/b/new; cd a/b/new; {ARM}")
    await opened.session.aclose()
    assert not runs_a_program(project / "a/b/new", home) and own.exists()


async def test_past_the_limit_of_the_search_the_user_is_warned_once(bench, project, monkeypatch):
    monkeypatch.setattr(repositories, "MAX_SEARCHED", 2)
    os.makedirs(project / "a/b/c")
    opened = await bench("bubblewrap")
    await opened.ok("mkdir d")
    assert ["are not protected" in warning for warning in opened.warnings] == [True]


async def test_a_server_cannot_plant_one_either(bench, project, home):
    opened = await bench("bubblewrap")
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); time.sleep(600)"
    wait = "until [ -e go ]; do sleep .01; done"
    await opened.ok(f'({PYTHON} -c "{serve}" & {wait}; git init -q d; cd d; {ARM}; wait) &')
    await eventually(lambda: "localhost" in str(opened.events))
    await opened.ok("true")
    (project / "go").touch()
    await eventually(lambda: "fsmonitor" in str(opened.warnings))
    assert not runs_a_program(project / "d", home)
