"""Taking back part of a turn: by path, by file and by hunk."""

import pytest

from tests.coder.undo.harness import bash, contents, write
from treadle.coder.undo import Undo
from treadle.errors import ConfigError, TreadleError

LINES = "".join(f"line {number}\n" for number in range(30))


@pytest.fixture
def notes(project):
    (project / "notes").write_text(LINES)
    return project / "notes"


def change(*numbers):
    return bash("sed -i " + " ".join(f"-e 's/^line {n}$/agent {n}/'" for n in numbers) + " notes")


def with_changes(*numbers):
    return "".join(f"{'agent' if n in numbers else 'line'} {n}\n" for n in range(30))


async def test_a_path_goes_back_and_the_rest_can_still_be_undone(agent, project):
    before = contents(project)
    await agent.turn(bash("mkdir 'a dir' b; echo x | tee 'a dir/x' b/x b/y c; rm README.md"))
    after = contents(project)
    answer = await agent.session.command("undo", "'a dir' @b/x")
    assert answer.text.startswith("Undid part of the turn")
    assert sorted(path.name for path in project.iterdir()) == [".git", "b", "c"]
    with pytest.raises(ConfigError, match="no change to b/x"):
        await agent.undo(paths=["c", "b/x"])
    await agent.turn()
    assert "removed   b/x" in agent.provider.requests[-1].messages[-1].text
    assert (await agent.undo()).ok and contents(project) == before
    await agent.redo()
    await agent.redo()
    assert contents(project) == after


async def test_a_path_goes_back_through_the_turns_that_changed_it(agent, project, notes):
    await agent.turn(change(1))
    await agent.turn(change(20))
    await agent.turn(write("other", "x"))
    for left in ([1], []):
        assert (await agent.undo(paths=["notes"])).changed == ["notes"]
        assert notes.read_text() == with_changes(*left)
    assert (await agent.undo()).changed == ["other"]


async def test_half_of_a_move_or_of_an_archive_does_not_go_alone(agent, project, notes):
    await agent.turn(bash("mv notes moved; gzip README.md"))
    assert (await agent.undo(paths=["moved"])).changed == ["moved", "notes"]
    assert (await agent.undo(paths=["README.md.gz"])).held == ["README.md.gz"]
    assert (await agent.undo()).ok


async def test_a_hunk_goes_back_from_any_turn_and_later_undos_do_not_revive_it(agent, notes):
    service = agent.session.get(Undo)
    await agent.turn(change(1, 28))
    await agent.turn(change(14))
    notes.write_text(notes.read_text().replace("line 21", "user"))
    [file] = (await service.changes()).files
    first, middle, last = file.hunks
    assert (await service.revert([first.id])).ok
    assert notes.read_text() == with_changes(14, 28).replace("line 21", "user")
    [file] = (await service.keep([last.id])).files
    assert [(hunk.id, hunk.kept) for hunk in file.hunks] == [(middle.id, False), (last.id, True)]
    with pytest.raises(TreadleError, match="out of date"):
        await service.revert([first.id])
    for left in ([28], []):
        assert (await agent.undo()).ok
        assert notes.read_text() == with_changes(*left).replace("line 21", "user")


async def test_the_users_edits_between_turns_are_no_part_of_the_diff(agent, notes):
    await agent.turn(change(1))
    notes.write_text(notes.read_text().replace("line 14", "user"))
    await agent.turn(change(28))
    service = agent.session.get(Undo)
    assert "user" not in await service.diff()
    [file] = (await service.changes()).files
    await service.revert([file.id])
    assert notes.read_text() == LINES.replace("line 14", "user")


async def test_diff_walks_through_the_hunks(start, project, notes):
    agent = await start(interactive=True)
    await agent.turn(change(1, 28), write("other", "x\n"))
    answer = await agent.session.command("diff", "turn")
    for label in ("Keep or revert", "Revert this hunk", "Keep the file", "Revert the file"):
        [choice] = [choice for choice in answer.choices if choice.label.startswith(label)]
        answer = await agent.session.command("diff", choice.arguments)
    assert "Review finished: 1 of 1" in answer.text and not answer.choices
    assert notes.read_text() == with_changes(28) and not (project / "other").exists()


async def test_only_finished_turns_are_offered_for_review_during_a_turn(agent):
    async def look():
        seen.append(await agent.session.get(Undo).changes())

    seen = []
    await agent.turn(write("first", "x\n"))
    await agent.turn(write("second", "x\n"), look)
    assert [file.path for file in seen[0].files] == ["first"]


async def test_a_program_can_record_its_own_changes_as_a_turn(agent, project):
    async with agent.session.get(Undo).as_turn("Apply the best"):
        (project / "README.md").unlink()
    assert (await agent.undo()).text == 'Undid the turn "Apply the best":\n  restored  README.md'


async def test_edits_near_both_ends_of_a_long_file_merge_with_one_in_the_middle(agent, notes):
    text = "".join(f"line {number}\n" for number in range(11_000))
    notes.write_text(text)
    await agent.turn(change(3, 10_995))
    notes.write_text(notes.read_text().replace("line 5000\n", "user\n"))
    assert len((await agent.session.command("diff")).text) < 400
    assert (await agent.undo()).ok
    assert notes.read_text() == text.replace("line 5000\n", "user\n")
