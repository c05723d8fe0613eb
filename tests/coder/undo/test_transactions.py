"""An undo or a redo that is killed, or fails, is finished by running it again."""

import errno
import itertools
import os

import pytest

from tests.coder.undo.harness import bash, contents, killed_at
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.history import open_history

WORK = """
rm file; mkdir -p file/deep; echo x > file/deep/x; rm -r folder; echo x > folder
mv one t; mv two one; mv t two; mv app web; echo more >> twin; ln -sfn nowhere link
chmod 755 locked; rm locked/inner; chmod 555 locked
"""


@pytest.fixture
async def states(agent, project):
    for name in ("file", "folder/inner", "one", "two", "locked/inner", "app/node_modules/x"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(name)
    (project / "folder").chmod(0o751)
    (project / "locked").chmod(0o555)
    (project / "link").symlink_to("file")
    os.link(project / "README.md", project / "twin")
    before = contents(project)
    await agent.turn(bash(WORK))
    return {"undo": before, "redo": contents(project)}


@pytest.mark.parametrize(("verb", "reverse"), [("undo", "redo"), ("redo", "undo")])
async def test_a_kill_at_any_point_is_finished_by_running_it_again(
    agent, project, states, verb, reverse
):
    def run(name):
        with open_history(project, agent.session.settings.undo, agent.session.id, {}) as history:
            return getattr(history, name)(False)

    if verb == "redo":
        run("undo")
    for point in itertools.count(1):
        if not killed_at(point, lambda: run(verb)):
            break
        if point % 3 == 0 and not killed_at(2, lambda: run(verb)):  # and again, on the way
            assert contents(project) == states[verb], point
        else:
            report = run(verb)
            assert (contents(project), report.ok) == (states[verb], True), (point, report.text)
        run(reverse)
        assert contents(project) == states[reverse], point
    assert point > 20


@pytest.fixture
def full_disk(monkeypatch):
    def write(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        yield lambda: patch.setattr(Disk, "write", write), patch.undo


async def test_a_failure_removes_nothing_more_and_can_be_mended(agent, project, states, full_disk):
    fill, free = full_disk
    fill()
    for _ in range(2):
        report = await agent.undo()
        assert not report.ok and "no space left" in report.text and "not finished" in report.text
    assert "An unfinished undo comes first" in (await agent.undo(dry_run=True)).text
    free()
    assert (await agent.undo()).ok and contents(project) == states["undo"]
    assert (await agent.redo()).ok and contents(project) == states["redo"]


async def test_a_failure_that_stays_can_be_skipped(agent, project, full_disk):
    await agent.turn(bash("touch first"))
    await agent.turn(bash("gzip README.md"))
    full_disk[0]()
    await agent.undo()
    assert (await agent.undo(skip=True)).not_restored == ["README.md"]
    assert (await agent.undo()).changed == ["first"] and (project / "README.md.gz").exists()


async def test_the_next_turn_of_any_session_finishes_it_first(agent, start, project, states):
    def undo():
        with open_history(project, agent.session.settings.undo, agent.session.id, {}) as history:
            history.undo(False)

    assert killed_at(8, undo)
    other = await start()
    await other.turn(bash("true"))
    assert contents(project) == states["undo"]
    assert any("cut short is now finished" in notice for notice in other.notices)
