import asyncio
import os
import random
import re
import tracemalloc

import pytest

from tests.coder.sandbox.harness import PYTHON, eventually, pids_of, sleeper
from treadle.coder.project import Workspace
from treadle.coder.shell import Shell
from treadle.coder.shell.output import MAX_SHOWN_BYTES, Capture
from treadle.errors import TreadleError

both = pytest.mark.parametrize("kind", ["none", "bubblewrap"])
everywhere = pytest.mark.parametrize("kind", ["none", "bubblewrap", "landlock-alone"])


@both
async def test_streams_are_merged_in_order_with_the_exit_code(bench, kind):
    opened = await bench(kind)
    finished = await opened.run("echo one; echo two >&2; echo three; exit 7")
    assert (finished.output, finished.exit_code, finished.task) == ("one\ntwo\nthree\n", 7, None)
    assert (await opened.run("kill -TERM $$")).exit_code == 143
    assert (await opened.run("-x")).exit_code == 127
    assert await opened.ok("yes | head -1") == "y"  # with no complaint of a broken pipe


async def test_each_command_starts_afresh_in_the_working_directory(bench, project):
    (project / "src").mkdir()
    opened = await bench("none", folder=project / "src")
    await opened.ok("cd /; export LEFT=over")
    opened.session.get(Shell).environment["FROM_HOOK"] = "yes"
    assert await opened.ok('echo "$PWD $LEFT $FROM_HOOK"') == f"{project}/src  yes"


async def test_a_missing_working_directory_is_named(bench, project):
    opened = await bench("none")
    finished = await opened.fails("true", Workspace(project, project / "gone"))
    assert f"{project}/gone: No such file" in finished.output


@both
async def test_no_pager_or_editor_is_waited_for(bench, kind, project, monkeypatch):
    (waiter := project / "waiter").write_text("#!/bin/sh\ntouch waited; sleep 600\n")
    waiter.chmod(0o755)
    for name in ("PAGER", "GIT_PAGER", "GIT_EDITOR", "EDITOR", "VISUAL"):
        monkeypatch.setenv(name, str(waiter))
    opened = await bench(kind)
    assert "Start" in await opened.ok("git --paginate log")
    assert "empty commit message" in (await opened.fails("git commit --allow-empty")).output
    assert not (project / "waited").exists()


@both
async def test_there_is_no_input_no_terminal_and_no_stray_descriptor(bench, kind):
    opened = await bench(kind)
    assert "EOFError" in (await opened.fails(f"{PYTHON} -c \"input('ok? ')\"")).output
    assert not (await opened.fails("read x </dev/tty")).timed_out
    assert await opened.ok("readlink /proc/self/fd/0") == "/dev/null"
    assert (await opened.ok("ls /proc/$$/fd; true")).split() == ["0", "1", "2"]


@everywhere
async def test_a_child_that_holds_the_pipe_is_tracked_not_waited_for(bench, kind):
    opened, sleep = await bench(kind), sleeper()
    finished = await opened.run(
        f"(until [ -e go ]; do sleep .01; done; echo tick; {sleep}) & echo up"
    )
    assert (finished.output, finished.exit_code) == ("up\n", 0)
    job = opened.session.tasks[finished.task]
    await opened.ok("touch go")
    await eventually(lambda: job.report().endswith("\ntick"))
    await eventually(lambda: pids_of(sleep))
    await job.stop()
    assert (job.state, pids_of(sleep)) == ("cancelled", [])


@everywhere
async def test_a_timeout_ends_children_in_new_sessions_but_no_other_job(bench, kind):
    opened, other, own = await bench(kind), sleeper(), sleeper()
    await opened.ok(f"{other} &")
    await eventually(lambda: pids_of(other))
    finished = await opened.run(f"(setsid {own} &); env -i {own}", timeout=0.3)
    assert finished.timed_out and finished.exit_code != 0 and finished.task is None
    assert not pids_of(own) and pids_of(other)


async def test_cancelling_sends_term_and_then_kill(bench, project):
    opened, sleep = await bench("none"), sleeper()
    command = f"(trap '' TERM; exec {sleep}) & trap 'touch polite' TERM; touch ready; wait; wait"
    running = asyncio.create_task(opened.run(command))
    await eventually(lambda: pids_of(sleep) and (project / "ready").exists())
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (project / "polite").exists() and not pids_of(sleep)


async def test_a_flood_keeps_both_ends_in_bounded_memory_and_lets_the_loop_run(bench):
    opened, passes = await bench("none"), 0
    await opened.ok("true")
    tracemalloc.start()
    running = asyncio.create_task(opened.run("echo first; yes spam | head -c 50000000; echo last"))
    while not running.done():
        passes += 1
        await asyncio.sleep(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gap = r"\[\.\.\. ([\d,]+) bytes dropped.*\]\n"
    head, dropped, tail = re.split(gap, running.result().output)
    assert head.startswith("first\nspam\n") and tail.endswith("spam\nlast\n")
    assert len(head) + int(dropped.replace(",", "")) + len(tail) == 50_000_011
    assert peak < 3_000_000
    assert passes > 700  # one for each read


async def test_live_output_comes_while_the_command_runs(bench, project):
    opened, seen = await bench("none"), []

    async def watch(text):
        seen.append(text)
        (project / "seen").touch()

    await opened.ok("echo early; until [ -e seen ]; do sleep .01; done; echo late", on_output=watch)
    assert seen == ["early\n", "late\n"]


async def test_any_bytes_become_printable_text(bench):
    opened = await bench("none")
    command = r"printf '\033[31mred\033[0m \033]0;title\007\377 a\0b\r\n10%%\r100%%\n\342\200\250é'"
    assert await opened.ok(command) == "red \ufffd a\u2400b\n100%\n\u2028é"
    assert len(await opened.ok("head -c 70000 /dev/zero | tr '\\0' x")) < 31_000


async def test_a_long_command_runs_and_an_impossible_one_is_refused(bench, project):
    opened, text = await bench("none"), "é  $x 'q'\n" * 30_000
    assert await opened.ok(f"cat > big <<'END'\n{text}END\necho $# $(echo a  b)") == "0 a b"
    assert (project / "big").read_text() == text
    for command, cause in [("a\0b", "NUL"), ("\ud800", "invalid text"), ("x" * 600_000, "a file")]:
        with pytest.raises(TreadleError, match=cause):
            await opened.run(command)


@both
async def test_commands_run_together_and_leave_no_descriptors(bench, kind):
    opened = await bench(kind)
    await opened.ok("true")
    before = len(os.listdir("/proc/self/fd"))
    meet = "touch at-{0}; until [ $(ls at-* | wc -l) = 6 ]; do sleep .01; done; echo {0}"
    outputs = await asyncio.gather(*(opened.ok(meet.format(n)) for n in range(6)))
    assert outputs == list("012345")
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("seed", range(20))
def test_a_capture_does_not_depend_on_how_the_output_was_cut(seed, project):
    chance = random.Random(seed)
    size = chance.choice([5, MAX_SHOWN_BYTES, 90_000]) + chance.randint(-3, 3)
    text = "".join(chance.choices("ab é東\n", k=size)).encode()[:size].decode(errors="ignore")
    text += "\n"
    redraws = ["", "", "50%\r", "\x1b[1m9%\x1b[0m\x1b[1G"]
    data = "\r\n".join(
        chance.choice(redraws) * bool(line) + line for line in text.split("\n")
    ).encode()
    whole, pieces, position = Capture(project), Capture(project), 0
    whole.add(data)
    while position < len(data):
        pieces.add(data[position : (position := position + chance.choice([1, 7, 999, 25_000]))])
    shown = pieces.take()
    assert shown.replace(pieces.save().path.name, "") == whole.take().replace(
        whole.save().path.name, ""
    )
    assert (shown == text) == (len(text.encode()) <= MAX_SHOWN_BYTES)
    assert pieces.save().path.read_text() == text
    assert pieces.take() == ""


@pytest.mark.parametrize(
    ("frame", "last"),
    [
        ("{n:4}\b\b\b\b", "5999"),
        ("a {n}\nb {n}\n\x1b[1A\x1b[2K\x1b[1A\x1b[2K", ""),
        ("a {n}\nb {n}\n\x1b[2A\x1b[J", ""),
    ],
)
def test_other_ways_to_redraw_are_folded_too(project, frame, last):
    capture = Capture(project)
    capture.add(b"WARNING\n")
    for n in range(6000):
        capture.add(frame.format(n=n).encode())
    assert capture.take() == f"WARNING\n{last}"
