import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from tests.coder.sandbox.harness import bwrap, eventually, pids_of, sleeper
from tests.support.model_server import call as wire_call
from tests.support.sessions import outputs, scripted_session, write
from treadle.coder import output
from treadle.coder.project import Workspace
from treadle.coder.shell import Shell, running, service
from treadle.review import Policy
from treadle.testing import call
from treadle.tools import RunContext

WAIT_FOR_GO = "until [ -e go ]; do sleep .01; done"


def notes(opened):
    blocks = [block for message in opened.session.conversation.messages for block in message.blocks]
    return [b.text for b in blocks if getattr(b, "source", "") == "note" and "job-" in b.text]


async def test_results_say_how_the_command_ended(bench):
    commands = ["echo hi", "true", "echo no; exit 3", " "]
    calls = [call("bash", command=command) for command in commands]
    opened = await bench("none", [*calls, call("bash", command="sleep 600", timeout=0.05)])
    await opened.session.prompt("Go")
    hi, silent, failed, empty, late = opened.results
    assert (hi.output, hi.is_error, hi.details) == ("hi", False, {"exit_code": 0})
    assert silent.output == "[No output]"
    assert failed.output.startswith("no\n[Exit code 3]") and failed.is_error
    assert "empty" in empty.output and empty.is_error
    assert "Timed out after 0.05 s" in late.output and late.is_error
    assert "hi\n" in [event.text for event in opened.events if event.type == "tool_progress"]


async def test_a_job_gives_each_part_of_its_output_once(bench):
    opened = await bench(
        "bubblewrap",
        call("bash", command=f"echo first; {WAIT_FOR_GO}; echo second; exit 2", background=True),
        call("bash", command="touch go"),
        call("task_wait", id="job-1"),
        call("task_status", id="job-1"),
    )
    await opened.session.prompt("Go")
    started, _, waited, again = opened.results
    assert started.output.startswith("job-1 is running") and started.details == {"task": "job-1"}
    assert waited.output.startswith("job-1 ended with exit code 2")
    assert (started.output + waited.output).count("first") == 1 and "second" in waited.output
    assert "No new output" in again.output
    assert opened.session.tasks["job-1"].state == "failed"


async def test_the_model_is_told_once_when_a_job_has_ended(bench, project):
    opened = await bench("none", call("bash", command=WAIT_FOR_GO, background=True))
    assert (await opened.session.prompt("Go")).reason == "completed"
    (project / "go").touch()
    await eventually(lambda: any("job-1 ended" in getattr(e, "text", "") for e in opened.events))
    await opened.session.prompt("And now?")
    await opened.session.prompt("And now?")
    [note] = notes(opened)
    assert f"job-1 ended with exit code 0: {WAIT_FOR_GO}" in note


async def test_a_stopped_job_needs_no_note(bench):
    sleep = sleeper()
    opened = await bench(
        "none", call("bash", command=sleep, background=True), call("task_stop", id="job-1")
    )
    await opened.session.prompt("Go")
    assert opened.results[1].output.startswith("job-1 was stopped")
    assert not notes(opened) and not pids_of(sleep)


async def test_a_childs_job_is_reported_to_that_child(bench, project):
    opened = await bench("none")
    shell, main = opened.session.get(Shell), RunContext(deps=opened.session.workspace)
    child = RunContext(deps=Workspace(project, project, agent="agent-1"))
    await shell.bash(child, "sleep 600", timeout=0.01, background=True)
    await eventually(lambda: opened.events)
    assert await shell.take(main) == []
    [note] = await shell.take(child)
    assert "job-1 timed out" in note.text


async def test_a_flooding_job_is_reported_in_bounded_size(bench):
    opened = await bench("none")
    job = opened.session.tasks[(await opened.run(f"({WAIT_FOR_GO}; yes spam) &")).task]
    await opened.ok("touch go")
    reports = []
    await eventually(lambda: reports.append(job.report()) or "bytes dropped" in reports[-1])
    assert max(map(len, reports)) < 31_000


async def test_jobs_are_limited_in_number(bench, monkeypatch):
    monkeypatch.setattr(running, "MAX_JOBS", 1)
    sleep, extra = sleeper(), sleeper()
    job = call("bash", command=sleep, background=True)
    opened = await bench("none", [job, job, call("bash", command=f"{extra} &")])
    await opened.session.prompt("Go")
    assert "stop one with task_stop" in opened.results[1].output
    assert "were stopped" in opened.results[2].output
    assert len(opened.session.tasks.running) == 1 and not pids_of(extra)


async def test_sandbox_false_runs_outside(bench, home):
    command = "touch ~/outside"
    opened = await bench("bubblewrap")
    bash, ctx = opened.session.get(Shell).bash, RunContext(deps=opened.session.workspace)
    inside, outside = await bash(ctx, command), await bash(ctx, command, sandbox=False)
    assert inside.is_error and "sandbox: false" in inside.text
    assert not outside.is_error and (home / "outside").exists()


def saved_path(text):
    return re.search(r" in (\S+) for read or grep", text)[1]


def shows(session, text):
    return lambda: any(e.type == "tool_progress" and text in e.text for e in session.heard)


async def test_long_output_is_whole_in_a_file_that_the_tools_open(project):
    def look(request):
        path = saved_path(request.messages[-1].results[0].output)
        return [call("grep", pattern="FAILED", path=path), call("read", path=path, offset=20_001)]

    log = call("bash", command="seq 10000; echo FAILED; seq 10000")
    async with scripted_session(project, log, look, mode="yolo") as session:
        await session.prompt("Go")
    shown, found, last = outputs(session)
    assert "FAILED" not in shown and len(shown) < 31_000
    first, final = map(int, re.search(r"lines (\d+)-(\d+)", shown).groups())
    assert f"\n{first - 1}\n[..." in shown and f"]\n{final - 10_000}\n" in shown
    assert found.endswith(":10001:FAILED") and last == "20001|10000"
    assert os.stat(saved_path(shown)).st_mode & 0o077 == 0


def test_saved_output_is_bounded_and_a_failure_to_save_is_told(project, home, monkeypatch):
    monkeypatch.setattr(output, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(output, "MAX_TOTAL_BYTES", 2**20)
    texts = [output.shorten("x" * 2**21, 100, project) for _ in range(3)]
    assert "The first 1 MiB" in texts[2]
    paths = [Path(saved_path(text)) for text in texts]
    assert [path.exists() and path.stat().st_size for path in paths] == [False, 2**20, 2**20]
    monkeypatch.setenv("XDG_DATA_HOME", str(project / "README.md"))
    assert "could not be saved: Not a directory" in output.shorten("x" * 200, 100, project)


async def test_redraws_are_folded_before_anything_is_cut(bench):
    bar = "printf 'step %s of 6000\\r' $(seq 6000)"
    assert await (await bench("none")).ok(f"{bar}; echo WARNING; {bar}") == (
        "WARNING\nstep 6000 of 6000"
    )


async def test_a_command_that_outlasts_the_default_goes_on_as_a_job(project, monkeypatch):
    monkeypatch.setattr(service, "DEFAULT_TIMEOUT", 0.05)
    build = call("bash", command=f"{WAIT_FOR_GO}; echo built")
    turns = [build, call("write", path="go", content=""), call("task_wait", id="job-1")]
    async with scripted_session(project, *turns, mode="yolo") as session:
        await session.prompt("Go")
    first, _, last = outputs(session)
    assert "it goes on as job-1" in first and "stopped when you finish" in first
    assert last == "job-1 ended with exit code 0. New output:\nbuilt"


async def test_the_user_can_send_a_command_to_the_background_and_watch_it(project):
    command = call("bash", command=f"echo one; {WAIT_FOR_GO}; echo two")
    async with scripted_session(project, command, mode="yolo") as session:
        shell = session.get(Shell)
        assert not shell.send_to_background()
        turn = asyncio.create_task(session.prompt("Go"))
        await eventually(shows(session, "one"))
        assert not shell.send_to_background("another call") and shell.send_to_background()
        await turn
        assert outputs(session)[0].startswith("one\n[The user sent it to the background")
        [job] = shell.jobs
        (project / "go").touch()
        await job.wait()
        assert job.tail() == job.log.read_text() == "one\ntwo\n"
        assert job.report().endswith("New output:\ntwo")


async def test_an_interrupt_keeps_the_output_so_far(project):
    sleep = sleeper()
    command = call("bash", command=f"echo FAILED; {sleep}")
    async with scripted_session(project, command, mode="yolo") as session:
        turn = asyncio.create_task(session.prompt("Go"))
        await eventually(shows(session, "FAILED"))
        session.cancel()
        assert (await turn).reason == "cancelled"
        assert outputs(session)[0].startswith("FAILED\n[Interrupted") and not pids_of(sleep)


async def test_a_job_that_fails_wakes_an_idle_session(project):
    job = call("bash", command=f"{WAIT_FOR_GO}; echo 'no such port'; exit 1", background=True)
    async with scripted_session(project, job, mode="yolo", interactive=True) as session:
        await session.prompt("Go")
        (project / "go").touch()
        await eventually(lambda: len(session.requests) == 3)
        news = session.requests[2].messages[-1].text
        assert "job-1 ended with exit code 1" in news and "no such port" in news


async def test_a_long_command_gives_way_to_the_warning_that_time_is_short(project, monkeypatch):
    monkeypatch.setattr("treadle.tools.budget.LAST_FRACTION", 0.98)
    command = call("bash", command="sleep 600")
    async with scripted_session(project, command, mode="yolo", timeout=150) as session:
        assert (await session.prompt("Go")).reason == "completed"
    assert "Wrap up now" in session.requests[1].messages[-1].text


async def test_a_cd_that_will_not_last_says_so(project):
    (project / "sub").mkdir()
    commands = [f"cd {project} && true", "cd sub && true", "cd sub && true", "cd sub", "echo cd x"]
    calls = [call("bash", command=command) for command in commands]
    async with scripted_session(project, calls, mode="yolo") as session:
        await session.prompt("Go")
    told = ["cd does not last" in text for text in outputs(session)]
    assert told == [False, True, False, True, False]


def test_cwd_is_where_a_command_starts_and_its_paths_are_judged(treadle, model, project):
    write(project / "vault/key", "SECRET\n")
    write(project / "sub/key", "plain\n")
    treadle.configure(sandbox={"enabled": False})
    model.play([wire_call("bash", command="cat key", cwd=cwd) for cwd in ("sub", "vault", "no")])
    treadle("-p", "--mode", "yolo", "--deny", "read(vault/**)", "Go")
    inside, denied, absent = model.results()
    assert inside == "plain" and denied.startswith("Denied") and "not a folder" in absent
    [bash] = [t["function"] for t in model.requests[0]["tools"] if t["function"]["name"] == "bash"]
    assert "no sandbox" in bash["description"] and "sandbox" not in bash["parameters"]["properties"]


async def test_a_job_with_a_terminal_takes_input(bench):
    opened = await bench(
        "bubblewrap",
        call(
            "bash",
            command='test -t 0 && read -p "Name? " name </dev/tty; echo "Hi $name"; cat',
            tty=True,
        ),
        call("bash", command="Ada", job="job-1"),
        call("bash", command="\x03", job="job-1"),
        call("task_wait", id="job-1"),
    )
    await opened.session.prompt("Go")
    assert "Hi Ada" in "".join(result.output for result in opened.results)
    assert "Name?" in opened.results[0].output and "exit code 130" in opened.results[3].output


async def test_typing_reaches_no_further_than_a_command_could(project):
    bwrap()
    start = call("bash", command="echo ready; sh", tty=True, sandbox=False)
    turns = [start, *(call("bash", command="ls", job="job-1", sandbox=s) for s in (True, False))]
    reviewer = Policy(lambda asked: asked.approve() if asked.payload.get("tty") else asked.deny())
    async with scripted_session(project, *turns, reviewer=reviewer, allow=("bash(ls)",)) as session:
        await session.prompt("Go")
    assert "outside the sandbox" in outputs(session)[1] and outputs(session)[2].startswith("Denied")


@pytest.mark.parametrize("confined", [True, False])
async def test_explore_can_run_commands_but_change_nothing(project, home, confined):
    bwrap()
    write(home / ".config/treadle/config.json", json.dumps({"sandbox": {"enabled": confined}}))
    commands = [call("bash", command="cat README.md"), call("bash", command="sh -c 'echo >made'")]
    commands.append(call("bash", command="touch made", sandbox=False))
    turns = [call("task", agent="explore", prompt="Look"), commands]
    async with scripted_session(project, *turns, mode="yolo") as session:
        await session.prompt("Go")
    looked, wrote, left = session.requests[2].messages[-1].results
    assert looked.output == "# Demo" and not (project / "made").exists()
    assert ("Read-only file system" if confined else "Denied") in wrote.output
    assert left.output.startswith("Denied")
