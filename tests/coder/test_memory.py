"""Notes that outlive a session."""

import pytest

from tests.support.command import git
from tests.support.model_server import call
from tests.support.sessions import notices, outputs, scripted_session, write
from treadle import testing
from treadle.coder.memory import MAX_CHARACTERS, Memory
from treadle.errors import TreadleError


def test_a_note_is_shown_as_it_is_saved_and_reaches_later_sessions(treadle, model, project):
    model.play(call("remember", note="Tests run with\n`make check`."))
    assert "Remembered: Tests run with `make check`." in treadle("-p", "Learn").stderr
    assert git(project, "status", "--short", "--ignored") == ""

    treadle("-p", "--worktree", "Hello")
    assert "- Tests run with `make check`." in model.requests[-1]["messages"][0]["content"]

    treadle.configure(memory={"enabled": False})
    treadle("-p", "Hello")
    assert "make check" not in str(model.requests[-1])
    assert "remember" not in [tool["function"]["name"] for tool in model.requests[-1]["tools"]]


async def test_a_full_memory_refuses_a_note_and_takes_a_replacement(project):
    turns = [testing.call("remember", note="x" * 300, replaces=old) for old in ("", "n", "n3 ")]
    async with scripted_session(project, *turns) as session:
        memory = session.get(Memory)
        for number in range(MAX_CHARACTERS // 300):
            memory.change(f"n{number} ".ljust(300, "y"))
        await session.prompt("Go")
        full, unclear, saved = outputs(session)
        assert "the memory is full" in full
        assert "13 notes hold 'n'" in unclear
        assert (saved, memory.notes()[3]) == ("Saved.", "x" * 300)
        assert "Forgot: n3" in notices(session)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_file_edited_by_hand_loads_as_far_as_the_limit(project, encoding):
    async with scripted_session(project) as session:
        memory = session.get(Memory)
        write(memory.path, "").write_text(f"* café\r\n\r\nplain\r\n- {'z' * 5000}", encoding)
        await session.prompt("Go")
        assert session.requests[0].system.endswith("\n- café\n- plain")
        assert "left out" in notices(session)
        assert (await session.command("memory", "forget 3")).text.startswith("Forgot: zzz")


async def test_a_newer_format_is_left_untouched(project):
    async with scripted_session(project) as session:
        path = write(session.get(Memory).path, text := "<!-- Treadle memory, format 2 -->\n- a")
        with pytest.raises(TreadleError, match="newer"):
            await session.command("memory", "add b")
        assert path.read_text() == text
