import re
from pathlib import Path

import pytest

from tests.coder.agents.family import results, script
from tests.support.command import git
from tests.support.model_server import Failure, call
from treadle import TreadleError
from treadle.coder.worktrees.service import Worktrees


def apart(name):
    return call("task", prompt=name, isolation="worktree")


def branches(project):
    return git(project, "branch", "--list", "--format=%(refname:short)", "treadle/*").split()


def commit(folder, name, text="text\n"):
    (folder / name).write_text(text)
    git(folder, "add", name)
    git(folder, "commit", "-qm", f"Add {name}")


def test_two_children_edit_the_same_file_each_on_its_own_branch(treadle, model, project):
    def editor(name):
        edit = call("edit", path="README.md", old_string="Demo", new_string=name)
        return [call("read", path="README.md"), edit]

    script(model, main=[[apart("Ann"), apart("Bob")]], Ann=editor("Ann"), Bob=editor("Bob"))
    assert treadle("-p", "main", "--mode", "accept-edits").returncode == 0
    assert git(project, "status", "--porcelain") == ""
    found = [re.search(r"`git merge (treadle/task-\w+)`", r)[1] for r in results(model, "main")]
    assert [git(project, "show", f"{branch}:README.md") for branch in found] == ["# Ann", "# Bob"]
    assert all("M README.md" in result for result in results(model, "main"))

    git(project, "merge", found[0])
    assert "1 unmerged commit" in treadle("-p", "/worktrees").stdout
    assert treadle("-p", f"/worktrees remove {found[1]}").returncode == 1
    report = treadle("-p", "/worktrees remove").stdout
    assert "Removed" in report and "Kept" in report and branches(project) == [found[1]]
    treadle("-p", f"/worktrees remove {found[1]} --force")
    assert branches(project) == [] and len(git(project, "worktree", "list").split("\n")) == 1


def test_a_child_starts_from_the_current_head_and_its_work_survives_a_crash(
    treadle, model, project
):
    git(project, "checkout", "-qb", "topic")
    commit(project, "new.py", "on topic\n")
    (project / "new.py").write_text("uncommitted\n")
    escape = call("write", path=str(project / "escaped.txt"), content="x")
    kid = [call("bash", command="cp new.py out.txt"), escape, Failure(401, "it broke")]
    script(model, main=[apart("kid"), apart("idle")], kid=kid, idle=[])
    treadle("-p", "main", "--mode", "accept-edits", "--allow", "bash")
    crashed, idle = results(model, "main")
    assert all(text in crashed for text in ("it broke", "A out.txt", "without your uncommitted"))
    assert "was removed" in idle and not (project / "escaped.txt").exists()
    treadle("-p", "/worktrees remove")
    (branch,) = branches(project)
    assert git(project, "show", f"{branch}:out.txt") == "on topic"


def test_a_child_can_use_git_in_its_worktree(treadle, model, project):
    work = call("bash", command="echo x > a && git add a && git commit -qm 'Its own message'")
    script(model, main=[apart("kid")], kid=[work])
    treadle("-p", "main", "--mode", "yolo")
    assert git(project, "log", "-1", "--format=%s", *branches(project)) == "Its own message"


def test_outside_a_repository_the_model_is_told_why_not(treadle, model, tmp_path):
    (folder := tmp_path / "plain").mkdir()
    script(model, main=[apart("kid")])
    treadle("-p", "main", cwd=folder)
    assert "needs a git repository" in results(model, "main")[0]


async def test_nothing_in_the_repository_or_the_worktree_gets_to_run(project, tmp_path):
    ran, tripwire = tmp_path / "ran", tmp_path / "tripwire"
    tripwire.write_text(f'#!/bin/sh\necho "$0 $*" >> {ran}\n')
    tripwire.chmod(0o755)

    def arm(repository):
        for key in ("core.fsmonitor", "gpg.program", "filter.a=b.clean", "filter.a=b.smudge"):
            git(repository, "config", key, str(tripwire))
        git(repository, "config", "commit.gpgsign", "true")
        for hook in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
            (repository / ".git/hooks" / hook).symlink_to(tripwire)

    def repository(folder):
        folder.mkdir(exist_ok=True)
        git(folder, "init", "-q")
        commit(folder, ".gitattributes", "* filter=a=b\n")
        return folder

    commit(project, ".gitattributes", "*.md filter=a=b\n")
    git(repository(project / "module").parent, "add", "module")
    git(project, "commit", "-qm", "Add a submodule")
    arm(project)
    worktrees = Worktrees(project)
    async with worktrees.lend(project, "Work") as lease:
        for folder in (lease.path / "module", lease.path / "nested", tmp_path / "decoy"):
            arm(repository(folder))
            (folder / ".gitattributes").touch()
        (lease.path / ".git").write_text(f"gitdir: {tmp_path}/decoy/.git\n")
        (lease.path / "README.md").write_text("# Mine\n")
        (lease.path / "plain.txt").write_text("x")
    await worktrees.listing()
    await worktrees.remove(None, force=False)
    assert not ran.exists(), ran.read_text()
    committed, _, loose = lease.summary.partition("left uncommitted")
    assert "A plain.txt" in committed
    assert all(name in loose for name in ("README.md", "nested/", "module/"))
    git(project, "status")
    assert ran.exists()  # so the tripwire does work


@pytest.mark.parametrize(
    ("leave", "kept"),
    [
        (lambda path: (path / "results.log").write_text("x"), True),
        (lambda path: [git(path, "checkout", "-q", "--detach"), commit(path, "a")], True),
        (lambda path: [git(path, "checkout", "-qb", "other"), (path / "a").touch()], True),
        (lambda path: (path / "README.md").unlink(), True),
        (lambda path: [(path / "__pycache__").mkdir(), (path / "__pycache__/a").touch()], False),
    ],
    ids=["ignored file", "detached commit", "another branch", "removal", "cache"],
)
async def test_only_a_worktree_without_work_is_removed(project, leave, kept):
    commit(project, ".gitignore", "*.log\n__pycache__/\n")
    worktrees = Worktrees(project)
    async with worktrees.lend(project, "Work") as lease:
        leave(lease.path)
    await worktrees.remove(None, force=False)
    assert lease.kept == lease.path.exists() == bool(branches(project)) == kept


async def test_odd_names_are_committed_with_no_identity_set_up(project, home):
    (home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    async with Worktrees(project).lend(project, "Work") as lease:
        (lease.path / "README.md").unlink()
        for name in ("README.md/inner", "-rf", "a b\nc", ":(glob)*", "é"):
            (lease.path / name).parent.mkdir(exist_ok=True)
            (lease.path / name).touch()
    assert git(lease.path, "status", "--porcelain") == "" and "1 unmerged commit," in lease.summary


async def test_a_worktree_in_use_cannot_be_removed_even_by_force(project):
    async with Worktrees(project).lend(project, "Work") as lease:
        with pytest.raises(TreadleError, match="an agent is working"):
            await Worktrees(project).remove(lease.branch, force=True)
        assert Path(lease.path, "README.md").exists()


async def test_a_repository_with_no_commit_is_refused(tmp_path):
    git(tmp_path, "init", "-q")
    with pytest.raises(TreadleError, match="needs a commit"):
        async with Worktrees(tmp_path).lend(tmp_path, "Work"):
            pass
