"""`treadle undo` and `treadle redo`, after real runs of the command."""

import os
import shutil

import pytest

from tests.coder.undo.harness import Agent, bash, contents, eventually
from tests.support.command import wait_until
from tests.support.model_server import Hold, call
from treadle.coder.undo.session_lock import SessionLock, undo_folder

RUN = ("-p", "--mode", "yolo", "Change things")


def test_a_turn_is_undone_and_redone_with_no_model_and_the_model_is_told(treadle, model, project):
    before = contents(project)
    model.play(call("write", path="new.txt", content="new"), call("bash", command="rm README.md"))
    events = treadle.events(*RUN[1:])
    assert [file["status"] for file in events[-2]["files"]] == ["deleted", "added"]
    after = contents(project)
    treadle.config_path.unlink()

    preview = treadle("undo", "--dry-run")
    assert "+# Demo" in preview.stdout and contents(project) == after
    (project / "folder").mkdir()
    undone = treadle("undo", cwd=project / "folder")
    (project / "folder").rmdir()
    expected = 'Undid the turn "Change things":\n  restored  README.md\n  removed   new.txt\n'
    assert (undone.returncode, undone.stdout, contents(project)) == (0, expected, before)
    assert treadle("redo").returncode == 0 and contents(project) == after

    treadle.configure()
    for _ in range(2):
        treadle("-p", "-c", "Go on")
    told, later = (str(request["messages"][-1]) for request in model.requests[-2:])
    assert "Undid" in told and "Redid" in told and "Undid" not in later


def test_it_fails_when_there_is_nothing_to_undo_or_the_snapshots_are_gone(treadle, model, project):
    first = treadle("undo")
    assert first.returncode == 1 and "has no session" in first.stderr
    model.play(call("bash", command="echo more >> README.md"))
    treadle(*RUN)
    shutil.rmtree(undo_folder(project))
    assert treadle("undo").returncode == 1
    assert (project / "README.md").read_text() == "# Demo\nmore\n"


def test_it_refuses_during_a_turn_in_another_process(treadle, model, project):
    model.play(call("bash", command="touch new"), [hold := Hold(), "done"])
    with treadle.start(*RUN) as running:
        wait_until(hold.reached.is_set)
        refused = treadle("undo")
        hold.release.set()
        running.communicate()
    assert refused.returncode == 1 and "in another process" in refused.stderr
    assert (project / "new").exists()


async def test_it_works_beside_an_idle_session_which_then_hears_of_it(treadle, project):
    def unclaimed():
        if session_lock := SessionLock.take(project, agent.session.id):
            session_lock.release()
        return session_lock

    agent = await Agent.open(project, interactive=True)
    try:
        await agent.turn(bash("touch new"), bash("sleep 600", background=True))
        await eventually(unclaimed)
        assert treadle("undo").returncode == 0 and agent.session.tasks.running
        await agent.turn()
        assert "removed   new" in agent.provider.requests[-1].messages[-1].text
    finally:
        await agent.close()


@pytest.mark.parametrize("during", ["a command", "a request"])
def test_a_killed_turn_is_undone_but_not_what_the_user_did_since(treadle, model, project, during):
    (project / "sub").mkdir()
    (project / "sub/old").write_text("old")
    before, hold = contents(project), Hold()
    command = "rm sub/old; echo more >> README.md; touch ready"
    command += "; sleep 600" * (during == "a command")
    model.play(call("write", path="new", content="x"), call("bash", command=command), [hold])
    with treadle.start(*RUN) as running:
        wait_until((project / "ready").exists if during == "a command" else hold.reached.is_set)
        running.kill()
    hold.release.set()
    [journal] = undo_folder(project).glob("journals/*")
    wait_until(lambda: journal.read_bytes().endswith(b"\n\n"))  # the time of death
    stamp, later = journal.stat().st_mtime_ns, project / "later"
    wait_until(lambda: later.write_text("mine") and later.stat().st_ctime_ns > stamp)
    with journal.open("ab") as file:
        file.write(b'{"type":"ended","ca')
    os.utime(journal, ns=(stamp, stamp))

    run = treadle("undo")
    assert (project / "later").read_text() == "mine"
    (project / "later").unlink()
    assert contents(project) == before, run.stdout + run.stderr


def test_a_crash_during_a_deletion_is_undone_though_the_user_saved_beside_it(
    treadle, model, project
):
    for name in ("src/a", "src/deep/b", "docs/c"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(name)
    before = contents(project)
    model.play(call("bash", command="rm -r src; find docs -delete; sleep 600"))
    with treadle.start(*RUN) as running:
        wait_until(lambda: not (project / "docs").exists())
        running.kill()
    [journal] = undo_folder(project).glob("journals/*")
    wait_until(lambda: journal.read_bytes().endswith(b"\n\n"))
    mine = project / "mine"
    wait_until(
        lambda: mine.write_text("x") and mine.stat().st_ctime_ns > journal.stat().st_mtime_ns
    )
    run = treadle("undo")
    assert contents(project) == before | {b"mine": contents(project)[b"mine"]}, run.stdout


def test_paths_start_in_the_current_folder_and_a_confirmation_is_a_flag(treadle, model, project):
    (project / "sub").mkdir()
    (project / "sub/c").write_text("c")
    model.play(call("bash", command="gzip README.md"))
    treadle(*RUN)
    model.play(call("bash", command="echo x | tee sub/a sub/b; mv sub/c sub/d"))
    treadle("-c", *RUN)
    assert treadle("undo", "a", cwd=project / "sub").returncode == 0
    assert sorted(os.listdir(project / "sub")) == ["b", "d"]
    unknown = treadle("undo", "nothing")
    assert unknown.returncode and "no change to nothing" in unknown.stderr
    held = treadle("undo", "README.md.gz")
    assert held.returncode == 1 and (project / "README.md.gz").exists()
    assert treadle("undo", *held.stdout.split()[-2:]).returncode == 0
    assert not (project / "README.md.gz").exists()
    assert treadle("undo", "--keep", "sub/b").returncode == 0
    assert sorted(os.listdir(project / "sub")) == ["b", "c"]
    assert treadle("undo").returncode == 0 and (project / "README.md").exists()
