"""Sessions follow their project and their user, and go only when the user says so."""

import json
import os
import shutil
import time

import pytest

from tests.support.command import wait_until
from tests.support.model_server import Hold, call
from treadle.coder import Options, Project, open_session
from treadle.coder.store import list_sessions
from treadle.testing import ScriptedProvider

RUN = ("-p", "--mode", "yolo")


def last_message(model):
    return str(model.requests[-1]["messages"][-1])


@pytest.fixture
def session_id(treadle, model, project):
    model.play(call("bash", command="rm README.md"))
    assert treadle(*RUN, "Remove it").returncode == 0
    return list_sessions(project)[0].id


@pytest.mark.parametrize("leaves", ["nothing", "a link", "a new project"])
def test_a_renamed_project_keeps_its_sessions_and_their_undo_history(
    treadle, model, project, session_id, leaves
):
    moved = project.rename(project.with_name("renamed"))
    if leaves == "a link":
        project.symlink_to(moved)
    elif leaves == "a new project":
        project.mkdir()
        treadle(*RUN, "Another project")
    assert treadle(*RUN, "-c", "Go on", cwd=moved).returncode == 0
    assert "Remove it" in str(model.requests[-1]) and f"now {moved}," in last_message(model)
    assert treadle("undo", cwd=moved).returncode == 0
    assert (moved / "README.md").read_text() == "# Demo\n"
    assert [info.id for info in list_sessions(moved)] == [session_id]
    if leaves == "a new project":
        assert [info.title for info in list_sessions(project)] == ["Another project"]


@pytest.mark.parametrize("leaves_a_link", [True, False])
def test_a_project_may_be_renamed_in_mid_turn(treadle, model, project, leaves_a_link):
    model.play(call("bash", command="rm README.md"), [hold := Hold(), "done"])
    with treadle.start(*RUN, "Remove it") as running:
        wait_until(hold.reached.is_set)
        moved = project.rename(project.with_name("renamed"))
        if leaves_a_link:
            project.symlink_to(moved)
        hold.release.set()
        running.communicate()
    assert treadle("undo", cwd=moved).returncode == 0 and (moved / "README.md").exists()


def test_a_project_that_was_moved_by_copying_is_found_by_the_sessions_id(
    treadle, model, project, session_id
):
    copy = shutil.copytree(project, project.with_name("on-another-disk"))
    refused = treadle(*RUN, "--resume", session_id, "Go on", cwd=copy)
    assert f"belongs to {project}" in refused.stderr and "--fork" in refused.stderr
    assert treadle(*RUN, "--resume", session_id, "--fork", "In a copy", cwd=copy).returncode == 0
    assert len(list_sessions(project)) == 1

    shutil.rmtree(project)
    assert f"{session_id}  " in treadle("sessions", "--all", cwd=copy).stdout
    assert treadle(*RUN, "--resume", session_id[:6], "Go on", cwd=copy).returncode == 0
    assert treadle("undo", cwd=copy).returncode == 0
    assert (copy / "README.md").read_text() == "# Demo\n"


def test_the_model_is_told_once_that_it_goes_on_in_another_folder(treadle, model, project):
    for name in ("api", "web"):
        (project / name).mkdir()
    treadle(*RUN, "Start", cwd=project / "api")
    model.play(call("write", path="made.txt", content="x"))
    treadle(*RUN, "-c", "Write", cwd=project / "web")
    assert (project / "web/made.txt").exists()
    assert f"now {project / 'web'}, and no longer {project / 'api'}" in str(model.requests[-1])
    treadle(*RUN, "-c", "More", cwd=project / "web")
    assert "working directory" not in last_message(model)
    treadle(*RUN, "-c", "Back", cwd=project / "api")
    assert f"now {project / 'api'}," in last_message(model)


async def stored_session(folder, prompt, days_old):
    project = Project(folder)
    async with await open_session(project, Options(model=ScriptedProvider("ok"))) as session:
        await session.prompt(prompt)
    await project.aclose()
    [info] = list_sessions(folder, session.id)
    os.utime(info.path, (time.time() - days_old * 86_400,) * 2)
    return info


def titles(project):
    return {info.title for info in list_sessions(project)}


async def test_old_sessions_go_by_command_except_named_and_open_ones(treadle, project):
    old, named, in_use = [await stored_session(project, name, 400) for name in ("old", "a", "b")]
    new = await stored_session(project, "new", 1)
    named.rename("precious")
    assert titles(project) == {"old", "a", "b", "new"}
    options = Options(model=ScriptedProvider(), resume=in_use.id)
    async with await open_session(Project(project), options):
        assert f"Would delete {old.id}" in treadle("sessions", "--prune", "30", "--dry-run").stdout
        assert old.path.exists()
        assert treadle("sessions", "--prune", "30").returncode == 0
        assert "open somewhere else" in treadle("sessions", "--delete", in_use.id).stderr
    assert titles(project) == {"a", "b", "new"} and not old.path.with_suffix("").exists()
    assert treadle("sessions", "--delete", "").returncode == 2
    assert treadle("sessions", "--delete", new.id).returncode == 0
    assert titles(project) == {"a", "b"}


async def test_only_the_users_own_setting_prunes(treadle, project):
    await stored_session(project, "old", 40)
    (project / ".treadle").mkdir()
    (project / ".treadle/config.json").write_text(json.dumps({"sessions": {"keep_days": 1}}))
    await stored_session(project, "recent", 20)
    assert titles(project) == {"old", "recent"}
    treadle.configure(sessions={"keep_days": 30})
    await stored_session(project, "new", 0)
    assert titles(project) == {"recent", "new"}
