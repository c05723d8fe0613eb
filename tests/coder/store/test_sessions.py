import json
import os
import resource
import signal

import pytest

from tests.support.command import wait_until
from tests.support.model_server import call as wire_call
from treadle import ConfigError, Conversation, Message, Runner, TreadleError
from treadle.coder import Options, Project, open_session
from treadle.coder.store import Store, list_sessions, session_folder
from treadle.llm import Text
from treadle.session import SessionLockedError, Transcript
from treadle.testing import ScriptedProvider, call


@pytest.fixture
def opened(project):
    async def opened(*script, options=None, cwd=project, **chosen):
        model = ScriptedProvider(*script, then="ok")
        return await open_session(Project(cwd), options or Options(model=model, **chosen))

    return opened


@pytest.fixture
def stored(opened):
    async def stored(*prompts, **chosen):
        async with await opened(**chosen) as session:
            for prompt in prompts:
                assert (await session.prompt(prompt)).reason == "completed"
        return session

    return stored


def prompts_of(session):
    blocks = [block for message in session.conversation.messages for block in message.blocks]
    return [block.text for block in blocks if isinstance(block, Text) and block.source == "user"]


async def test_an_unused_session_leaves_nothing_on_disk(opened, home):
    async with await opened() as session:
        await session.set_mode("plan")
    assert not list(home.glob(".local/share/treadle/sessions/*"))


async def test_the_latest_session_is_resumed_from_any_folder_of_the_project(
    stored, opened, project
):
    await stored("older")
    latest = await stored("one", "two")
    (project / "src").mkdir()
    async with await opened(resume_latest=True, cwd=project / "src") as session:
        assert (session.id, session.usage) == (latest.id, latest.usage)
        assert session.conversation.messages == latest.conversation.messages
        assert session.get(Store).folder == session_folder(project, latest.id)
    assert latest.usage.input_tokens > 0


async def test_a_session_is_found_by_the_start_of_its_id(stored, opened, project, tmp_path):
    with pytest.raises(ConfigError, match="no earlier session"):
        await opened(resume_latest=True)
    for name in ("ab12", "ab34"):
        path = (await stored(name)).get(Store).path
        path.rename(path.with_stem(name))
    async with await opened(resume="ab3") as session:
        assert prompts_of(session) == ["ab34"]
    with pytest.raises(ConfigError, match="starts 2 session ids"):
        await opened(resume="ab")
    for unknown in ("zz", "*", f"../{path.parent.name}/ab12"):
        with pytest.raises(ConfigError, match="there is no session"):
            await opened(resume=unknown)
    with pytest.raises(ConfigError, match=r"belongs to .*--resume ab12 --fork"):
        await opened(resume="ab12", cwd=tmp_path)


async def test_an_open_session_can_be_forked_but_not_resumed(opened):
    async with await opened() as first:
        await first.prompt("shared")
        before = first.get(Store).path.read_bytes()
        with pytest.raises(SessionLockedError, match=f"--resume {first.id} --fork"):
            await opened(resume_latest=True)
        async with await opened(resume_latest=True, fork=True) as copy:
            assert copy.usage.total_tokens == 0
            await copy.prompt("apart")
        assert first.get(Store).path.read_bytes() == before
    assert prompts_of(copy) == ["shared", "apart"]
    assert copy.conversation.id == copy.id != first.id


async def test_a_given_conversation_starts_a_session_of_its_own(stored, project):
    given = Conversation(id="../x", messages=[Message.user("old"), Message.assistant("yes")])
    sessions = [await stored("new", conversation=given) for _ in range(2)]
    listed = [(info.id, info.title) for info in list_sessions(project)]
    assert sorted(listed) == sorted((session.id, "old") for session in sessions)
    assert Transcript(sessions[0].get(Store).path).conversation == sessions[0].conversation


async def test_damage_is_reported_and_a_session_with_no_header_still_lists(stored, opened, project):
    path = (await stored("my task")).get(Store).path
    path.write_bytes(b"\0" * 40 + path.read_bytes()[40:] + b'{"type":"mess')
    path.with_stem("empty").touch()
    assert [info.title for info in list_sessions(project)] == ["my task"]
    async with await opened(resume_latest=True) as session:
        assert any("2 damaged lines (1, " in notice.text for notice in session.take_notices())
        assert prompts_of(session) == ["my task"]


async def test_clearing_is_stored_and_the_old_messages_stay_in_the_file(opened):
    async with await opened() as session:
        await session.prompt("before")
        await session.clear()
    transcript = Transcript(session.get(Store).path)
    assert (transcript.conversation, transcript.title) == (session.conversation, "before")


async def test_a_child_has_its_own_transcript_through_several_runs(opened):
    async with await opened() as session:
        store = session.get(Store)
        runner = Runner(ScriptedProvider(then="found"), sinks=[store.child_sink("../a1")])
        result = await runner.run("look")
        result = await runner.run("look again", conversation=result.conversation)
    [path] = (store.folder / "agents").iterdir()
    assert Transcript(path).conversation == result.conversation


async def test_new_and_fork_reopen_with_the_present_mode(opened):
    async with await opened() as first:
        with pytest.raises(ConfigError, match="no messages yet"):
            await first.command("fork")
        await first.prompt("one")
        await first.set_mode("plan")
        fork, new = await first.command("fork"), await first.command("new")
    for answer, prompts in ((fork, ["one"]), (new, [])):
        async with await opened(options=answer.reopen) as session:
            assert (prompts_of(session), session.mode) == (prompts, "plan")
            assert session.id != first.id


async def test_resume_offers_sessions_and_checks_one_before_this_one_closes(stored, opened):
    apples, _ = await stored("about apples"), await stored("about pears")
    async with await opened() as session, await opened() as busy:
        await busy.prompt("in use")
        labels = [choice.label for choice in (await session.command("resume")).choices]
        assert labels == ["in use", "about pears", "about apples"]
        [choice] = (await session.command("resume", "APPLES")).choices
        assert (await session.command("resume", choice.arguments)).reopen.resume == apples.id
        with pytest.raises(SessionLockedError):
            await session.command("resume", busy.id)
        with pytest.raises(ConfigError, match="plums"):
            await session.command("resume", "plums")
        assert (await busy.command("resume", busy.id)).reopen is None


async def test_export_never_overwrites(opened, project):
    async with await opened(call("read", path="README.md")) as session:
        await session.prompt("What is this?")
        assert (await session.command("export", '"my chat.md"')).text == "Wrote my chat.md."
        assert await session.command("export") != await session.command("export")
        with pytest.raises(ConfigError, match="exists"):
            await session.command("export", "README.md")
        with pytest.raises(TreadleError, match="No such file"):
            await session.command("export", "nowhere/chat.md")
    assert (project / "README.md").read_text() == "# Demo\n"
    assert "# Demo" in (project / "my chat.md").read_text()
    assert len(list(project.glob("session-*.md"))) == 2


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_a_call_that_was_interrupted_is_reported_and_not_run_again(treadle, model, project, end):
    slow = "echo b >> ledger; while [ ! -e release ]; do sleep 0.05; done"
    model.play([wire_call("bash", command=c) for c in ("echo a | tee ledger", slow)])
    ledger = project / "ledger"
    with treadle.start("-p", "--mode", "yolo", "go") as process:
        wait_until(lambda: ledger.exists() and "b" in ledger.read_text())
        process.send_signal(end)
        process.wait()
        (project / "release").touch()
    assert treadle("-p", "--mode", "yolo", "-c", "next").stdout == "done\n"
    finished, interrupted = model.results()
    assert finished.strip() == "a"
    assert ("outcome unknown" if end == signal.SIGKILL else "Interrupted") in interrupted
    assert ledger.read_text() == "a\nb\n"


def test_a_disk_that_fills_up_stops_the_turn_and_the_session_goes_on_later(treadle, model, project):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    model.play(["long " * 10_000, wire_call("write", path="made.txt", content="x")])
    full = treadle("-p", "--mode", "yolo", "my task", preexec_fn=small_files)
    assert full.returncode == 1
    assert "cannot save the session file" in full.stderr and "Traceback" not in full.stderr
    assert not (project / "made.txt").exists()
    later = treadle("-p", "-c")
    assert (later.returncode, later.stdout, "damaged" in later.stderr) == (0, "done\n", False)
    assert "my task" in json.dumps(model.requests[-1])


async def test_the_sessions_command_lists_searches_and_exports(stored, treadle):
    assert "No session in" in treadle("sessions").stderr
    old = await stored("Fix the \x1b[31mparser\nplease", 'It is in C:\\Straße "x".')
    new = await stored("Write docs")
    os.utime(old.get(Store).path, (1e9, 1e9))
    old.get(Store).path.with_stem("junk").write_bytes(b"\xff parser")
    os.utime(old.get(Store).path.with_stem("junk"), (1, 1))

    first, second, third = treadle("sessions").stdout.splitlines()
    assert first.startswith(new.id) and third.endswith("(unreadable)")
    assert second == f"{old.id}  2001-09-09 01:46  Fix the parser please"
    found = treadle("sessions", "--output", "json", 'c:\\STRASSE "x"', "parser").stdout
    assert (json.loads(found)["id"], "Straße" in json.loads(found)["excerpt"]) == (old.id, True)
    assert not treadle("sessions", "blocks").stdout  # a word of the format, not of the content
    assert "There are more" in treadle("sessions", "--limit", "1").stderr
    assert treadle("sessions", "--export", new.id[:6]).stdout.startswith("# Write docs\n")
    assert treadle("sessions", "--export", "zz").returncode == 2
