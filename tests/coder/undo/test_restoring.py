"""What a turn did comes back, byte for byte."""

import os
import shutil
import time

import pytest

from tests.coder.undo.harness import bash, contents, edit, write
from tests.support.command import git
from treadle.coder.undo import FileChange

SWAPS = {
    "an edit": "sed -i s/1/2/ file",
    "an edit that keeps size and mtime": "cp -p file /tmp/$$; echo 2 > file; touch -r /tmp/$$ file",
    "a deletion": "rm -r folder file",
    "a rename": "mv file moved; mv folder elsewhere",
    "a change of case": "mv file FILE; mv folder Folder",
    "a folder moved into a new one": "mkdir -p x/y; mv folder x/y",
    "modes": "chmod 4755 file; chmod 700 folder; chmod 600 folder/inner",
    "a file for a folder": "rm -r folder; echo x > folder",
    "a folder for a file": "rm file; mkdir -p file/deep; echo x > file/deep/x",
    "a link for a folder": "rm -r folder; ln -s empty folder",
    "a folder for a link": "rm link; mkdir link; touch link/x",
    "a file for a link": "rm link; echo x > link",
    "a link's target": "ln -sfn nowhere link",
    "empty folders": "rmdir empty; mkdir -p new/empty",
    "a read-only folder": "mkdir locked; touch locked/x; rm folder/inner; chmod 555 locked folder",
    "a file of several chunks": "head -c 3000000 /dev/urandom > file",
    "odd names": r"touch -- -rf $'a\nb' $'\xff\xfe' $'\e[2J' ' *' 'caf''é'; rm $'old\xe9'",
}


@pytest.mark.parametrize("command", SWAPS.values(), ids=SWAPS)
async def test_undo_and_redo_give_identical_trees(agent, project, command):
    (project / "file").write_text("1\n")
    (project / "folder/deep").mkdir(parents=True)
    (project / "folder/inner").write_bytes(b"\0\xff\r\n")
    (project / "folder/deep/leaf").write_text("")
    (project / "empty").mkdir()
    (project / "link").symlink_to("file")
    (project / os.fsdecode(b"old\xe9")).write_text("x")
    before = contents(project)
    await agent.turn(bash(command.replace("/tmp/$$", str(project.parent / "copy"))), failing=True)
    after = contents(project)
    assert after != before

    report = await agent.undo()
    assert (contents(project), report.ok) == (before, True), report.text
    assert "\x1b" not in report.text
    assert (await agent.redo()).ok
    assert contents(project) == after


@pytest.mark.parametrize("has_git", [True, False])
async def test_shell_changes_come_back_outside_git(start, tmp_path, monkeypatch, has_git):
    folder = tmp_path / "plain"
    folder.mkdir()
    (folder / "v.txt").write_text("1\n")
    (folder / "old.txt").write_text("old\n")
    (folder / ".gitignore").write_text("*.pyc\n")
    if not has_git:
        (folder / ".git").mkdir()
        (tools := tmp_path / "bin").mkdir()
        for name in ("bash", "sh", "sed", "rm"):
            (tools / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(tools))
    before = contents(folder)
    agent = await start(folder)
    await agent.turn(bash("sed -i s/1/2/ v.txt; rm old.txt; : > x.pyc"))
    report = await agent.undo()
    assert (report.changed, report.generated) == (["old.txt", "v.txt"], ["x.pyc"])
    (folder / "x.pyc").unlink()
    assert contents(folder) == before


async def test_turns_are_undone_in_order_and_those_that_changed_nothing_are_skipped(agent, project):
    states = [contents(project)]
    for number in range(3):
        await agent.turn(bash(f"echo {number} >> log"), prompt=f"Step {number}")
        await agent.turn(bash("ls"))
        await agent.turn()
        states.append(contents(project))
    for number in (2, 1, 0):
        assert f'Undid the turn "Step {number}"' in (await agent.undo()).text
        assert contents(project) == states[number]
    assert not (await agent.undo()).ok
    for state in states[1:]:
        await agent.redo()
        assert contents(project) == state
    assert (await agent.redo()).text == "There is nothing to redo."


async def test_a_dry_run_shows_the_diff_and_changes_nothing(agent, project):
    await agent.turn(edit("README.md", "Demo", "Other"), write("new/file.txt", "new\n"))
    after = contents(project)
    report = await agent.undo(dry_run=True)
    assert report.text.startswith("Would undo")
    assert "-# Other\n+# Demo\n" in report.diff and "+++ /dev/null" in report.diff
    assert contents(project) == after
    assert not agent.session.conversation.notes
    assert (await agent.undo()).changed == report.changed == ["README.md", "new", "new/file.txt"]


async def test_rewinding_takes_back_later_turns_as_one_step(agent, project):
    await agent.turn(bash("echo 1 > a"))
    middle, moment = contents(project), time.time()
    await agent.turn(bash("echo 2 >> a; mkdir d; touch d/x"), prompt="Second")
    await agent.turn(bash("echo 3 >> a; rm -r d; touch d"))
    end = contents(project)
    assert 'Undid 2 turns, from "Second"' in (await agent.undo_since(moment)).text
    assert contents(project) == middle
    await agent.redo()
    assert contents(project) == end


async def test_a_fork_can_undo_the_turns_before_it_but_not_those_of_its_origin_since(
    start, project
):
    origin = await start()
    await origin.turn(bash("touch shared"))
    fork = await start(resume=origin.session.id, fork=True)
    await origin.turn(bash("touch later"))
    assert (await fork.undo_since(0)).changed == ["shared"]
    assert (await origin.undo()).changed == ["later"]
    assert not (await origin.undo()).ok


async def test_sessions_in_one_project_undo_only_their_own_turns(start, project):
    one, other = await start(), await start()
    await one.turn(bash("touch first"), lambda: other.turn(bash("touch other")), bash("touch last"))
    assert (await one.undo()).changed == ["first", "last"]
    assert (await other.undo()).changed == ["other"]


async def test_file_tools_are_undone_in_ignored_large_and_outside_files(
    start, project, tmp_path, configure
):
    configure(max_file_mb=1)
    (project / ".gitignore").write_text("local.cfg\nbuild/\n")
    (project / "local.cfg").write_text("a = 1\n")
    (project / "large.txt").write_text("first\n" + "line\n" * 250_000)
    (outside := tmp_path / "outside.txt").write_text("a = 1\n")
    before = contents(tmp_path)
    agent = await start(allow=(f"edit({tmp_path}/**)",))
    await agent.turn(
        edit("local.cfg", "1", "2"),
        edit("large.txt", "first", "last"),
        bash("true"),
        edit(outside, "1", "2"),
        write("build/deep/out", "x"),
        bash("true"),
        write(tmp_path / "new/folder/file", "x"),
    )
    assert (await agent.undo()).text.startswith("Undid")
    assert contents(tmp_path) == before


async def test_a_hard_linked_file_stays_linked(agent, project):
    os.link(project / "README.md", project / "twin")
    await agent.turn(bash("echo more >> twin"))
    assert (await agent.undo()).ok
    assert (project / "twin").read_text() == "# Demo\n"
    assert (project / "twin").samefile(project / "README.md")


async def test_restoring_never_writes_through_a_link(agent, project, tmp_path):
    (project / "src").mkdir()
    for name in ("edited", "deleted"):
        (project / "src" / name).write_text("old\n")
    await agent.turn(bash("echo new | tee src/edited src/added README.md; rm src/deleted"))
    (project / "src").rename(outside := tmp_path / "outside")
    (project / "src").symlink_to(outside)
    (project / "README.md").rename(outside / "readme")
    (project / "README.md").symlink_to(outside / "readme")
    theirs = contents(outside)
    report = await agent.undo()
    assert report.conflicts == ["README.md", "src/deleted", "src/edited"]
    assert contents(outside) == theirs


async def test_files_of_nested_repositories_are_covered_by_their_own_rules(agent, project):
    (project / ".gitignore").write_text("*.txt\n")
    git(project, "init", "-q", "inner")
    (project / "inner/a.txt").write_text("a\n")
    await agent.turn(bash("rm -rf inner"))
    report = await agent.undo()
    assert (project / "inner/a.txt").read_text() == "a\n"
    assert report.not_restored == ["inner/.git"] and not report.ok


async def test_a_submodule_is_restored_without_touching_its_repository(agent, project, tmp_path):
    git(tmp_path, "clone", "-q", project, "library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "lib")
    await agent.turn(bash("rm lib/README.md"))
    everything = contents(project / ".git", skip=())
    assert (await agent.undo()).changed == ["lib/README.md"]
    assert contents(project / ".git", skip=()) == everything


async def test_the_repository_is_never_changed_and_none_of_its_programs_run(agent, project):
    spy = project.parent / "spy"
    spy.write_text(f"#!/bin/sh\ntouch {spy}.ran\ncat\n")
    spy.chmod(0o755)
    (project / ".gitattributes").write_text("* filter=spy\n")
    for key in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge", "core.pager"):
        git(project, "config", key, str(spy))
    shutil.copy(spy, project / ".git/hooks/post-index-change")
    (project / "README.md").touch()
    repository = contents(project / ".git", skip=())
    await agent.turn(bash("echo x > README.md"))
    assert (await agent.undo()).ok and (await agent.redo()).ok
    # While a sandbox runs, its private copy of the configuration lies beside the real one.
    now = contents(project / ".git", skip=())
    assert {n: e for n, e in now.items() if not n.startswith(b"config.sandbox-")} == repository
    assert not spy.with_suffix(".ran").exists()


async def test_a_git_that_was_put_in_the_project_is_never_run(agent, project, monkeypatch):
    (project / "bin").mkdir()
    (project / "bin/git").write_text(f"#!/bin/sh\ntouch {project.parent}/ran\n")
    (project / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    await agent.turn(write("new", "x"))
    assert (await agent.undo()).ok and not (project.parent / "ran").exists()


async def test_a_moved_head_is_reported_and_stays(agent, project):
    was = git(project, "rev-parse", "HEAD")
    await agent.turn(bash("echo x > README.md"))
    git(project, "commit", "-qam", "More")
    now = git(project, "rev-parse", "HEAD")
    assert f"moved from {was[:8]} (main) to {now[:8]} (main)" in (await agent.undo()).text
    assert git(project, "rev-parse", "HEAD") == now


async def test_the_turn_announces_its_changes_before_it_ends(agent, project):
    (project / "gone").write_text("1\n2\n")
    (project / ".gitignore").write_text("*.log\n")
    await agent.turn(
        edit("README.md", "# Demo", "one\ntwo"), bash(r"rm gone; printf '\0' > blob; touch x.log")
    )
    assert [event.type for event in agent.events[-2:]] == ["files_changed", "done"]
    assert agent.files_changed == [
        FileChange("README.md", "modified", 2, 1),
        FileChange("blob", "added"),
        FileChange("gone", "deleted", 0, 2),
    ]
    await agent.turn(bash("true"))
    assert not agent.files_changed


async def test_the_model_is_told_of_an_undo(agent):
    await agent.turn(write("new.txt", "x"))
    await agent.session.command("undo")
    await agent.turn()
    assert "removed   new.txt" in agent.provider.requests[-1].messages[-1].text


async def test_diff_shows_the_session_or_its_last_turn(agent):
    assert (await agent.session.command("diff")).text == "There are no saved changes."
    await agent.turn(bash("echo one > a"))
    await agent.turn(bash("echo two >> a"))
    whole, last = [await agent.session.command("diff", scope) for scope in ("", "turn")]
    assert whole.format == "diff" and whole.text.endswith("@@ -0,0 +1,2 @@\n+one\n+two\n")
    assert last.text.endswith(" one\n+two\n")


async def test_a_check_command_is_part_of_the_turn(agent, project):
    await agent.session.prompt("Go", until="touch checked")
    assert (await agent.undo()).changed == ["checked"]
