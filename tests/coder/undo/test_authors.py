"""What someone else does while one of the agent's commands runs."""

import asyncio
import contextlib
import json

import pytest

from tests.coder.undo.harness import bash, edit, eventually, write

WAIT = "touch started; while [ ! -e release ]; do sleep 0.01; done"


@contextlib.asynccontextmanager
async def running(agent, project, command="", *, first=()):
    """The block runs while the agent's command waits."""
    turn = asyncio.create_task(agent.turn(*first, bash(f"{WAIT}; rm started release; {command}")))
    await eventually((project / "started").exists)
    yield
    (project / "release").touch()
    await turn


@pytest.mark.parametrize("own", ["echo a > a", "sh ./make-a"])
@pytest.mark.parametrize("how", ["a file tool", "a command", "an undo"])
async def test_another_sessions_work_stays(start, project, own, how):
    (project / "make-a").write_text("echo a > a")
    one, other = await start(), await start()
    if how == "an undo":
        (project / "b").write_text("b\n")
        await other.turn(bash("rm b"))
    async with running(one, project, own):
        if how == "an undo":
            await other.undo()
        else:
            await other.turn(write("b", "b\n") if how == "a file tool" else bash("echo b > b"))
    report = await one.undo()
    assert (report.changed, report.ok, (project / "b").read_text()) == (["a"], True, "b\n")


async def test_two_sessions_edits_to_one_file_come_apart(start, project):
    (project / "list").write_text("1\n2\n3\n4\n5\n")
    one, other = await start(), await start()
    async with running(one, project, "sed -i s/5/five/ list"):
        await other.turn(edit("list", "1", "one"))
    assert (await one.undo()).ok
    assert (project / "list").read_text() == "one\n2\n3\n4\n5\n"


async def test_what_either_of_two_scripts_may_have_made_is_held_back_by_both(start, project):
    (project / "script").write_text('echo x > "$1.out"')
    one, other = await start(), await start()
    async with running(one, project, "sh ./script a"):
        await other.turn(bash("sh ./script b"))
    for agent, changed in ((other, []), (one, ["a.out"])):
        report = await agent.undo()
        assert (report.changed, report.held) == (changed, ["b.out"])


async def test_five_sessions_at_once_each_undo_their_own_files(start, project):
    agents = [await start() for _ in range(5)]
    await asyncio.gather(
        *(
            agent.turn(*(bash(f"sleep 0.0{k}; echo x > file-{n}-{k}") for k in range(3)))
            for n, agent in enumerate(agents)
        )
    )
    for n, agent in enumerate(agents):
        assert (await agent.undo()).changed == [f"file-{n}-{k}" for k in range(3)]


@pytest.mark.parametrize("sign", ["the command", "a swap file", "its history", "an earlier save"])
async def test_a_save_during_a_command_is_held_back_if_there_is_a_sign(agent, project, home, sign):
    notes = project / "my notes"
    notes.write_text("old\n")
    (project / "make-a").write_text("echo a > a")
    command = "echo a > a" if sign == "the command" else "sh ./make-a"
    first = [lambda: notes.write_text("draft\n")] * (sign == "an earlier save")
    async with running(agent, project, command, first=first):
        notes.write_text("mine\n")
        if sign == "a swap file":
            (project / ".my notes.swp").touch()
        elif sign == "its history":
            (folder := home / ".config/Code/User/History/1a2b").mkdir(parents=True)
            (folder / "entries.json").write_text(json.dumps({"resource": notes.as_uri()}))
    report = await agent.undo()
    assert (report.changed, report.held, notes.read_text()) == (["a"], ["my notes"], "mine\n")


async def test_with_no_sign_the_preview_shows_the_save_and_it_can_be_left_out(agent, project):
    (project / "make-a").write_text("echo a > a")
    async with running(agent, project, "sh ./make-a"):
        (project / "README.md").write_text("mine\n")
    assert "-mine\n" in (await agent.undo(dry_run=True)).diff
    assert (await agent.undo(keep=["README.md"])).changed == ["a"]
    assert (project / "README.md").read_text() == "mine\n"
    assert (await agent.undo()).text.startswith("There is nothing")
