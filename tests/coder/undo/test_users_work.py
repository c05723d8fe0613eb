"""Undo never costs the user anything, whenever they worked."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from tests.coder.undo.harness import bash, contents, edit, eventually, write
from treadle.coder.undo import Undo
from treadle.errors import TreadleError
from treadle.review import Review
from treadle.testing import call
from treadle.tools import RunContext

LINES = "".join(f"line {number}\n" for number in range(10))


def replacing(path, old, new):
    return lambda: path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def notes(project):
    (project / "notes").write_text(LINES)
    return project / "notes"


async def test_a_later_new_file_stays_and_a_later_edit_is_a_conflict(agent, project):
    (project / "a.txt").write_text("one\n")
    await agent.turn(edit("a.txt", "one", "two"), call("read", path="b.txt"), failing=True)
    (project / "b.txt").write_text("mine\n")
    (project / "a.txt").write_text("two\nmine\n")
    theirs = contents(project)
    report = await agent.undo()
    assert (report.conflicts, report.changed, report.ok) == (["a.txt"], [], False)
    assert report.text.startswith("Nothing was changed")
    assert contents(project) == theirs
    assert Path(re.search(r"asked for is (.*)\)", report.text)[1]).read_text() == "one\n"


async def test_later_edits_elsewhere_in_the_file_survive_undo_and_redo(agent, notes):
    await agent.turn(bash("sed -i 's/line 1/agent/' notes"))
    replacing(notes, "line 8", "user")()
    notes.chmod(0o600)
    assert "merged    notes" in (await agent.undo()).text
    assert notes.read_text() == LINES.replace("line 8", "user")
    replacing(notes, "line 5", "again")()
    await agent.redo()
    expected = LINES.replace("line 8", "user").replace("line 5", "again")
    assert notes.read_text() == expected.replace("line 1", "agent")
    assert notes.stat().st_mode & 0o777 == 0o600


async def test_a_new_file_that_the_user_went_on_with_stays_with_its_folder(agent, project):
    await agent.turn(bash("mkdir a b; echo x | tee a/edited a/untouched b/untouched"))
    (project / "a/edited").write_text("x\nmine\n")
    (project / "b/mine").touch()
    report = await agent.undo()
    assert (report.changed, report.conflicts) == (["a/untouched", "b/untouched"], ["a/edited"])
    assert report.text.startswith("Partly undid")
    assert (project / "a/edited").exists() and (project / "b/mine").exists()


async def test_a_deleted_file_that_the_user_made_again_is_not_overwritten(agent, notes):
    await agent.turn(bash("rm notes"))
    notes.write_text("mine")
    assert (await agent.undo()).conflicts == ["notes"]
    assert notes.read_text() == "mine"


@pytest.mark.usefixtures("either_pace")
async def test_other_files_changed_during_a_request_are_the_users(agent, project, notes):
    (project / "own").mkdir()
    (project / "own/doomed").touch()
    await agent.turn(
        bash("touch first"),
        replacing(notes, "line 1", "user"),
        (project / "mine").touch,
        (project / "own/doomed").unlink,
        bash("touch second"),
        (project / "mine too").touch,
    )
    assert (await agent.undo()).changed == ["first", "second"]
    assert "user" in notes.read_text()


@pytest.mark.usefixtures("either_pace")
async def test_the_users_edits_between_two_of_the_agents_are_kept(agent, notes):
    await agent.turn(
        bash("true"),
        edit("notes", "line 0", "agent"),
        replacing(notes, "line 3", "between"),
        edit("notes", "line 6", "agent"),
    )
    await agent.undo()
    assert "between" in notes.read_text()


@pytest.mark.parametrize("by_shell", [True, False])
async def test_edits_before_between_and_after_the_agents_are_merged(agent, notes, by_shell):
    def change(old):
        return bash(f"sed -i 's/{old}/agent/' notes") if by_shell else edit("notes", old, "agent")

    await agent.turn(
        bash("true"),
        replacing(notes, "line 0", "A"),
        change("line 2"),
        replacing(notes, "line 4", "B"),
        change("line 6"),
        replacing(notes, "line 8", "C"),
    )
    assert (await agent.undo()).ok
    expected = LINES.replace("line 0", "A").replace("line 4", "B").replace("line 8", "C")
    assert notes.read_text() == expected


async def test_an_edit_during_a_long_review_is_kept_in_a_large_project(start, project, notes):
    for number in range(200):
        (project / f"padding-{number}").touch()

    class Slow:
        async def review(self, request):
            await asyncio.sleep(0.3)  # the first snapshot is taken meanwhile
            replacing(notes, "line 8", "user")()
            await asyncio.sleep(0.02)  # a pause worth a new one
            return Review(request.id, "approve")

    agent = await start(reviewer=Slow(), mode="default")
    await agent.turn(bash("sed -i 's/line 1/agent/' notes", sandbox=False))
    assert "review_request" in [event.type for event in agent.events]
    await agent.undo()
    assert notes.read_text() == LINES.replace("line 8", "user")


@pytest.mark.usefixtures("no_rescans")
async def test_doubt_is_a_conflict(agent, notes):
    await agent.turn(bash("sed -i 's/line 1/agent/' notes"), replacing(notes, "line 8", "user"))
    theirs = notes.read_text()
    assert (await agent.undo()).conflicts == ["notes"]
    assert notes.read_text() == theirs


@pytest.mark.usefixtures("either_pace")
async def test_a_folder_that_the_user_renamed_is_not_taken_for_the_agents(agent, project):
    (project / "old").mkdir()
    (project / "old/file").write_text("1\n")
    await agent.turn(bash("echo 2 > old/file"), lambda: (project / "old").rename(project / "new"))
    await agent.undo()
    assert (project / "new/file").read_text() == "2\n"


@pytest.mark.usefixtures("no_rescans")
async def test_changes_an_instant_outside_a_call_are_told_from_those_inside(agent, project):
    async def alternate():
        for number in range(30):
            (project / f"user-{number}").touch()
            async with agent.session.get(Undo).changing():
                (project / f"agent-{number}").touch()

    await agent.turn(alternate)
    assert set((await agent.undo()).changed) == {f"agent-{number}" for number in range(30)}


async def test_undo_leaves_a_dev_server_running_unless_told_to_stop_it(start, project):
    agent = await start(interactive=True)
    await agent.turn(bash("touch made"), bash("sleep 600", background=True))
    assert "outlasted the turn" in (await agent.session.command("undo")).text
    assert agent.session.tasks.running and not (project / "made").exists()
    await agent.session.command("redo", "--stop-tasks")
    assert not agent.session.tasks.running and (project / "made").exists()


async def test_undo_asks_before_it_stops_a_subagent(agent, project):
    class Child:
        id, kind, description, state = "agent-1", "agent", "Look", "running"

        async def wait(self):
            await eventually(lambda: self.state != "running")

        async def stop(self):
            self.state = "cancelled"

    await agent.turn(bash("touch made other"))
    agent.session.tasks.add(Child())
    with pytest.raises(TreadleError, match="background work"):
        await agent.undo()
    stop, cancel = (await agent.session.command("undo", "made")).choices
    await agent.session.command("undo", cancel.arguments)
    assert agent.session.tasks.running and (project / "made").exists()
    await agent.session.command("undo", stop.arguments)
    assert not agent.session.tasks.running
    assert not (project / "made").exists() and (project / "other").exists()


async def test_what_may_be_a_background_jobs_or_the_users_is_a_conflict(start, project):
    agent = await start(interactive=True)
    await agent.turn(bash("sleep 600", background=True))
    await agent.turn(write("new", "x"), (project / "whose").touch)
    report = await agent.undo(stop_tasks=True)
    assert (report.changed, report.conflicts) == (["new"], ["whose"])


async def test_a_call_that_spans_turns_is_undone_with_each(agent, project):
    child = RunContext(deps=agent.session.workspace)
    async with agent.session.get(Undo).around(bash("make"), child):
        (project / "before").touch()
        await agent.turn((project / "during").touch)
        (project / "after").touch()
    assert [(await agent.undo()).changed for _ in range(3)] == [["after"], ["during"], ["before"]]


async def test_a_cancelled_turn_can_be_undone(agent, project):
    agent.script = [bash("touch started; sleep 600")]
    turn = asyncio.create_task(agent.session.prompt("Go"))
    await eventually((project / "started").exists)
    agent.session.cancel()
    assert (await turn).reason == "cancelled"
    assert (await agent.undo()).changed == ["started"]


async def test_a_file_changed_while_undo_runs_is_not_overwritten(agent, notes, monkeypatch):
    from treadle.coder.undo.transaction import Execution

    await agent.turn(bash("echo agent > notes"))
    run = Execution.run
    monkeypatch.setattr(Execution, "run", lambda *a, **k: (notes.write_text("now"), run(*a, **k)))
    report = await agent.undo()
    assert (report.changed, report.conflicts, notes.read_text()) == ([], ["notes"], "now")


async def test_an_undo_that_was_cut_short_can_be_finished_and_redone(agent, project, monkeypatch):
    await agent.turn(bash("touch a b c"))
    after, unlink = contents(project), os.unlink

    def die_at_b(name, **options):
        if name == b"b":
            raise SystemError
        unlink(name, **options)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(os, "unlink", die_at_b)
        await agent.undo()
    assert (await agent.undo()).changed == ["a", "b", "c"]
    await agent.redo()
    assert contents(project) == after


async def test_a_moved_file_stays_if_it_cannot_go_back(agent, project, notes):
    await agent.turn(bash("mv notes archive"))
    notes.write_text("new notes")
    assert (await agent.undo()).conflicts == ["archive", "notes"]
    assert (project / "archive").read_text() == LINES


async def test_a_formatting_hook_is_part_of_the_turn_and_other_hooks_are_no_turn(
    start, project, home
):
    def running(command, **more):
        return [{"hooks": [{"type": "command", "command": command}], **more}]

    hooks = {
        "PostToolUse": running("echo formatted > new", matcher="Write"),
        "UserPromptSubmit": running("echo prompt >> log"),
        "SessionEnd": running("echo end >> log"),
    }
    (home / ".config/treadle").mkdir(parents=True)
    (home / ".config/treadle/config.json").write_text(json.dumps({"hooks": hooks}))
    first = await start()
    await first.turn(write("new", "raw"))
    await first.close()
    assert (project / "log").read_text() == "prompt\nend\n"
    assert (project / "new").read_text() == "formatted\n"
    report = await (await start(resume_latest=True)).undo()
    assert (report.changed, report.ok) == (["new"], True)


async def test_a_childs_changes_are_part_of_the_turn(agent, project):
    await agent.turn(
        call("task", prompt="Make a file"), (project / "mine").touch, bash("touch by-child")
    )
    assert any(event.agent and event.type == "tool_end" for event in agent.events)
    assert (await agent.undo()).changed == ["by-child"]
