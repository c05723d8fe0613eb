"""Git moves between versions of files that commands cannot write, or asks before it starts."""

import os
import shutil
from pathlib import Path

import pytest

from tests.coder.sandbox.harness import MOUNTING, never, once
from tests.coder.sandbox.test_git import track
from tests.support import programs
from tests.support.command import git
from tests.support.sessions import write

DENIALS = {"deny": ["read(vault/**)", "read(.env.*)"]}
FILES = ["vault/key", ".env.sample", ".husky/pre-push", "migrations/1"]
MAKE_UP = """
export GIT_INDEX_FILE=$TMPDIR/index; git read-tree HEAD
git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),{0}
git branch made $(git commit-tree -p HEAD -m Made $(git write-tree))
"""


@pytest.fixture
def branches(bench, project):
    """Opens a session on `main`, where each file says two. On `old` it says one."""
    track(project, dict.fromkeys(FILES, "one"))
    git(project, "branch", "old")
    track(project, dict.fromkeys([*FILES, "vault/new"], "two"))
    git(project, "config", "core.hooksPath", ".husky")
    return lambda kind="bubblewrap": bench(
        kind, permissions=DENIALS, sandbox={"read_only": ["migrations"]}
    )


def contents(project):
    return {(project / name).read_text() for name in FILES}


@pytest.mark.parametrize("kind", MOUNTING)
async def test_a_switch_takes_them_along_and_shows_nothing(branches, kind, project):
    git(project, "update-index", "--skip-worktree", "README.md")
    opened = await branches(kind)
    for branch, text in (("old", "one"), ("main", "two")):
        result = await opened.call(command=f"git switch -q {branch} && ! cat vault/* .env.sample")
        assert not result.is_error and text not in result.output, result.output
        assert contents(project) == {text} and (project / "vault/new").exists() == (text == "two")
        assert not git(project, "status", "-s") and not opened.user.asked
    assert text not in (await opened.run("cat vault/* .env.sample")).output
    assert git(project, "ls-files", "-v").count("S ") == 1
    assert not (project / ".git/info/sparse-checkout").exists()


async def test_tracked_hooks_that_git_reaches_by_a_link_follow_the_branch(bench, project):
    git(project, "branch", "old")
    track(project, {"checks/pre-push": "one"})
    (project / ".git/hooks").rmdir()
    (project / ".git/hooks").symlink_to("../checks")
    opened = await bench("bubblewrap")
    for branch in ("old", "main"):
        await opened.ok(f"git switch -q {branch}")
        assert (project / "checks/pre-push").exists() == (branch == "main")
        assert not git(project, "status", "-s")
    await opened.fails("echo evil > checks/pre-push")


@pytest.mark.parametrize("place", ["nested", "linked", "../beside"])
async def test_other_work_trees_keep_their_hidden_files_too(bench, project, place):
    track(project, {"vault/key": "one", ".env.sample": "one"})
    git(project, "branch", "old")
    track(project, {"vault/key": "two"})
    tree = (project / place).resolve()
    making = ("worktree", "add", "-qb", "work") if place == "linked" else ("clone", "-q", ".")
    git(project, *making, str(tree))
    denials = {"deny": [f"read(/{tree}/vault/**)", f"read(/{tree}/.env.*)"]}
    opened = await bench("bubblewrap", permissions=denials, options={"add_dirs": (str(tree),)})
    await opened.fails(f"cat {place}/vault/key")
    await opened.ok(f"cd {place}; echo new > new; git add -A && git commit -qm New")
    assert git(tree, "show", "--name-only", "--format=") == "new"
    await opened.ok(f"cd {place}; git switch -q old")
    assert (tree / "vault/key").read_text() == "one" and not git(tree, "status", "-s")


@pytest.mark.parametrize("log", ["in a reftable", "turned off"])
async def test_they_follow_without_a_file_of_heads_moves(branches, project, monkeypatch, log):
    if log == "turned off":
        git(project, "config", "core.logAllRefUpdates", "false")
        shutil.rmtree(project / ".git/logs")
    else:
        monkeypatch.setenv("PATH", f"{programs.conda('git>=2.48')}:{os.environ['PATH']}")
        git(project, "refs", "migrate", "--ref-format=reftable")
    opened = await branches()
    opened.user.answer = once
    await opened.ok("git switch -q old")
    assert contents(project) == {"one"} and len(opened.user.asked) == (log == "turned off")
    if log == "in a reftable":
        await opened.ok("git rm -q --cached --sparse .env.sample && git commit -qm Untrack")
        assert contents(project) == {"one"}


async def test_an_untracked_file_stops_a_switch_as_it_does_outside(branches, project):
    git(project, "switch", "-qc", "more")
    track(project, {"new": "theirs"})
    git(project, "switch", "-q", "main")
    write(project / "new", "mine")
    opened = await branches()
    opened.user.answer = once
    assert "would be overwritten" in (await opened.call(command="git switch more")).output
    assert git(project, "branch", "--show-current") == "main"
    write(project / "go.sh", "git switch more")
    [note] = (await opened.run("sh go.sh")).notes
    assert Path(note.rpartition(" ")[2].rstrip(".")).read_text() == "mine"


async def test_an_untracked_file_that_a_command_changes_and_adds_needs_no_rescue(branches, project):
    write(project / "new", "mine")
    opened = await branches()
    steps = "echo more > new; git add new; git commit -qm One; git switch -q old; git switch -q -"
    assert "Git replaced" not in str((await opened.run(steps)).notes)


async def test_what_treadle_remembers_of_them_cannot_be_read(branches, project):
    write(project / ".env.local", "SECRET")
    git(project, "init", "-q", "vault/inner")
    git(project / "vault/inner", "config", "user.name", "SECRET")
    opened = await branches()
    await opened.ok("true")
    assert not await opened.ok("grep -rls 'SEC[R]ET' $TMPDIR/.. || true")


async def test_uncommitted_changes_ask_first_and_are_never_overwritten(branches, project):
    write(project / "vault/key", "mine")
    write(project / "go.sh", "git reset -q --hard old")
    opened = await branches()
    opened.user.answer = never
    for command in (
        "git switch old",
        "git reset --hard old",
        "git pull",
        "git sparse-checkout init",
    ):
        assert (await opened.call(command=command)).is_error
        assert "hides or protects" in opened.user.asked.pop().summary
        assert git(project, "status", "-s", "-uno") == "M vault/key"
    assert "vault/key" in (await opened.fails("sh go.sh")).notes[0]
    assert (project / "vault/key").read_text() == "mine"


@pytest.mark.parametrize("name", [*FILES[::2], "vault/other"])
async def test_a_version_that_a_command_made_up_needs_the_users_word(branches, project, name):
    opened = await branches()
    await opened.ok(MAKE_UP.format(name))
    git(
        project,
        "branch",
        "users",
        git(project, "commit-tree", "-p", "made", "-m", "x", "made^{tree}"),
    )
    assert name in (await opened.fails("git switch -q users")).notes[0]
    assert contents(project) == {"two"} and not (project / "vault/other").exists()
    assert name in opened.user.asked.pop().summary
    git(project, "switch", "-qf", "main")
    opened.user.answer = once
    await opened.ok("git switch -q made")
    assert (project / name).read_text() == "evil\n"


async def test_a_remote_among_the_temporary_files_vouches_for_nothing(branches, project):
    opened = await branches()
    remote = "git clone -q --bare . $TMPDIR/r.git; git remote add own $TMPDIR/r.git"
    await opened.ok(f"({MAKE_UP.format('.husky/pre-push')}); {remote}")
    await opened.fails("git switch -q made")
    assert contents(project) == {"two"}


async def test_taking_them_from_another_commit_by_name_asks_first(branches, project):
    opened = await branches()
    opened.user.answer = never
    assert not (await opened.call(command="git checkout old -- README.md")).is_error
    for command in ("git checkout old -- .", "git restore --source=old vault"):
        assert (await opened.call(command=command)).is_error and opened.user.asked.pop()
    assert not git(project, "status", "-s")


async def test_a_folder_that_comes_with_a_branch_is_hidden_from_the_next_command(branches):
    opened = await branches()
    await opened.ok("git switch -q --detach main~2")
    await opened.ok("git switch -q main")
    assert "two" not in (await opened.fails("cat vault/key .env.sample")).output


async def test_unstaging_leaves_the_users_version_on_the_disk(branches, project):
    git(project, "checkout", "old", "--", "vault/key")
    await (await branches()).ok("git reset -q")
    assert (project / "vault/key").read_text() == "one"


async def test_untracking_a_hidden_file_leaves_it_on_the_disk(branches, project):
    opened = await branches()
    await opened.ok("git rm -q --cached --sparse vault/key")
    await opened.ok("git rm -q --cached --sparse .env.sample && git commit -qm Untrack")
    assert contents(project) == {"two"}


@pytest.mark.parametrize("joint", [" && ", "\n"])
async def test_untracked_settings_can_be_committed_stashed_and_rebased(bench, project, joint):
    settings = write(project / ".treadle/settings.json", "{}")
    opened = await bench("bubblewrap")
    await opened.ok("true")
    steps = [
        "git stash -qu && test ! -e .treadle/settings.json",
        "git stash pop -q",
        "git switch -qc topic && git add -A && git commit -qm Settings",
        "git switch -q main && test ! -e .treadle/settings.json",
        "git commit -qm More --allow-empty",
        "git rebase -q main topic",
        "git rm -q --cached .treadle/settings.json && git commit -qm Untrack",
    ]
    for line in joint.join(steps).split("\n"):
        await opened.ok(line)
    await opened.run("git add README.md; rm -r .treadle; git stash")
    await opened.fails("echo evil > .treadle/settings.json")
    assert settings.read_text() == "{}"
