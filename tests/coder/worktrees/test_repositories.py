"""Worktrees and best-of in repositories as people really have them."""

import json
import os
import shutil

import pytest

from tests.support.command import git
from tests.support.model_server import call
from tests.support.sessions import write

YOLO = ("-p", "--mode", "yolo", "--allow", "bash")


def commit_all(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")


def best_of(treadle, model, command, check, **options):
    model.play(call("bash", command=command))
    run = treadle(*YOLO, "--best-of", "1", "--attempts", "1", "--until", check, "Go", **options)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("attributes", ["", "* text=auto\n"])
def test_an_attempt_keeps_line_ends_and_the_index(treadle, model, project, attributes):
    write(project / ".gitattributes", attributes)
    (project / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    commit_all(project)
    write(project / "staged", "x")
    git(project, "add", "staged")
    best_of(treadle, model, "sed -i s/two/2/ a.txt", "grep -q 2 a.txt && test -f staged")
    assert (project / "a.txt").read_bytes() == b"one\r\n2\r\n"
    assert git(project, "diff", "--cached", "--name-only") == "staged"


def test_an_attempt_has_submodules_filtered_files_and_its_subfolder(
    treadle, model, project, tmp_path
):
    shutil.copytree(project, tmp_path / "library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "lib")
    for step in ("clean", "smudge"):
        git(project, "config", f"filter.rot.{step}", "tr a-mn-z n-za-m")
    write(project / ".gitattributes", "*.key filter=rot\n")
    write(project / "api/a.key", "plain\n")
    commit_all(project)
    (project / "README.md").unlink()
    check = "grep -q 'plain.more' a.key && test -f ../lib/README.md && ! test -e ../README.md"
    best_of(treadle, model, "echo plain more > a.key", check, cwd=project / "api")
    assert (project / "api/a.key").read_text() == "plain more\n"


def test_best_of_in_a_worktree_session_changes_only_that_worktree(treadle, model, project):
    model.play(call("bash", command="touch made"))
    flags = ("--worktree=w", "--best-of", "1", "--until", "test -f made")
    assert treadle(*YOLO, *flags, "Go").returncode == 0
    assert not (project / "made").exists()
    assert treadle("merge").returncode == 0
    assert (project / "made").exists()


@pytest.mark.parametrize("old_git", [False, True])
def test_edits_to_one_file_on_both_sides_are_merged(treadle, model, project, tmp_path, old_git):
    write(project / "a.txt", "1\n2\n3\n4\n5\n")
    commit_all(project)
    model.play(call("bash", command="sed -i s/1/one/ a.txt"))
    treadle(*YOLO, "--worktree=w", "Go")
    write(project / "a.txt", "1\n2\n3\n4\nfive\n")
    commit_all(project)
    refuse = f'#!/bin/sh\ntest "$3" = merge-tree && exit 129\nexec {shutil.which("git")} "$@"\n'
    write(tmp_path / "bin/git", refuse).chmod(0o755)
    path = f"{tmp_path}/bin:" * old_git + os.environ["PATH"]
    assert treadle("merge", env=os.environ | {"PATH": path}).returncode == 0
    assert (project / "a.txt").read_text() == "one\n2\n3\n4\nfive\n"


def test_a_worktree_follows_a_project_that_is_renamed(treadle, model, project):
    model.play(
        call("bash", command="touch unsaved"), "Done.", call("bash", command="git status -s")
    )
    treadle(*YOLO, "--worktree=w", "Go")
    moved = project.rename(project.with_name("moved"))
    run = treadle(*YOLO, "--worktree=w", "Look", cwd=moved)
    assert run.returncode == 0, run.stderr
    assert model.results() == ["?? unsaved"]
    assert treadle("merge", "w", cwd=moved).returncode == 0
    assert (moved / "unsaved").exists()


def test_undo_from_the_checkout_acts_in_the_sessions_worktree(treadle, model, project):
    model.play(call("bash", command="touch made"))
    treadle(*YOLO, "--worktree=w", "Go")
    assert "made" in treadle("undo").stdout
    assert "already has" in treadle("merge").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_include_file_is_read_as_editors_save_it(treadle, model, project, encoding):
    write(project / ".gitignore", ".env\n*.pem\n")
    commit_all(project)
    (project / ".worktreeinclude").write_bytes(
        ".env \r\n# keys\r\n*.pem\r\n!b.pem".encode(encoding)
    )
    for name in (".env", "a.pem", "b.pem"):
        write(project / name, "x")
    model.play(call("bash", command="ls -A"))
    treadle(*YOLO, "--worktree", "Go")
    assert {".env", "a.pem", "b.pem"} & set(model.results()[0].split()) == {".env", "a.pem"}


def test_a_projects_set_up_command_gets_no_more_trust_than_the_model(treadle, project, tmp_path):
    settings = {"worktree": {"setup": f"touch {tmp_path}/escaped"}}
    write(project / ".treadle/settings.json", json.dumps(settings))
    treadle("-p", "--worktree", "Go")
    treadle.configure(sandbox={"enabled": False})
    assert "The worktree is not ready" in treadle("-p", "--worktree", "Go").stderr
    assert not (tmp_path / "escaped").exists()
