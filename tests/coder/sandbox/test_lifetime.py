import os
import signal
import time

import pytest

from tests.coder.sandbox import harness
from tests.coder.sandbox.harness import (
    CONFINING,
    MOUNTING,
    confined,
    eventually,
    launchers,
    pids_of,
    sleeper,
)
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox, manager, service
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.errors import TreadleError
from treadle.testing import call


@pytest.fixture
def restless(bench, monkeypatch):
    monkeypatch.setattr(service, "WARM_UP_SECONDS", 0)
    monkeypatch.setattr(manager, "IDLE_SECONDS", 0.01)


async def once_warm(request):
    await eventually(launchers)
    return "Hello."


@pytest.mark.parametrize("kind", [*CONFINING, "old-bubblewrap"])
async def test_an_idle_session_keeps_its_files_but_no_process(bench, restless, kind, home, project):
    (home / ".cache/torch").mkdir(parents=True)
    (home / ".m2").mkdir()
    opened, files = await bench(kind, once_warm), "$TMPDIR/a ${XDG_CACHE_HOME:-~/.cache}/b"
    await opened.ok(f"echo kept | tee {files}")
    await opened.ok("true", sandbox=False)
    await eventually(lambda: not launchers())
    (home / ".npm").mkdir()
    (project / ".mcp.json").write_text("{}")
    (project / ".git/hooks/pre-commit").write_text("the user's")
    assert (await opened.session.prompt("Hi")).text == "Hello."
    finished = await opened.run(f"cat {files}")
    assert (finished.output, finished.notes) == ("kept\nkept\n", ())
    await opened.run("echo changed > .git/hooks/pre-commit")
    assert (project / ".git/hooks/pre-commit").read_text() == "the user's"
    assert (project / ".mcp.json").exists() and not (home / ".cache/b").exists()
    temp_folder = os.path.dirname(await opened.ok("echo $TMPDIR"))
    await eventually(lambda: not launchers())
    await opened.session.aclose()
    assert not os.path.exists(temp_folder)


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_job_keeps_only_its_own_launcher_until_it_ends(bench, restless, sandbox):
    opened, sleep = await bench("bubblewrap"), sleeper()
    job = (await opened.run(f"{sleep} &", sandbox=sandbox)).task
    await opened.ok("true", sandbox=not sandbox)
    await eventually(lambda: len(launchers()) == 1 and pids_of(sleep))
    await opened.session.tasks[job].stop()
    await eventually(lambda: not launchers())


@pytest.mark.parametrize("kind", MOUNTING)
async def test_links_left_in_tmp_do_not_lead_the_next_mounts(bench, restless, kind, home, project):
    if not str(project).startswith("/tmp/"):
        pytest.skip("the project must have a mount point in /tmp")
    opened = await bench(kind)
    (elsewhere := home / "elsewhere").mkdir()
    await opened.ok(f"mv {project.parent} /tmp/moved && ln -s {elsewhere} {project.parent}")
    await eventually(lambda: not launchers())
    assert await opened.ok("cat README.md") == "# Demo"
    assert not list(elsewhere.iterdir())


async def test_a_scratch_folder_that_was_cleared_away_is_replaced(bench, restless):
    opened = await bench("bubblewrap")
    first = await opened.ok("echo $TMPDIR")
    await eventually(lambda: not launchers())
    os.rename(os.path.dirname(first), opened.session.workspace.root.parent / "cleared")
    assert await opened.ok("touch $TMPDIR/a; echo $TMPDIR") != first


async def test_a_session_that_runs_no_command_keeps_no_sandbox(bench, restless):
    seen = []
    opened = await bench(
        "bubblewrap", call("read", path="README.md"), lambda _: seen.extend(launchers()) or "Hello."
    )
    assert (await opened.session.prompt("Hi")).text == "Hello."
    assert not seen and "manager" not in vars(opened.session.get(Sandbox))
    assert await confined(opened)
    await eventually(lambda: not launchers())


async def test_each_root_has_its_own_sandbox_until_it_is_released(bench, home):
    (root := home / "other").mkdir()
    opened, child, sleep = await bench("bubblewrap"), Workspace(root, root), sleeper()
    await opened.ok("touch /tmp/of-the-parent")
    job = (await opened.run(f"test -e /tmp/of-the-parent || {sleep} &", child)).task
    await eventually(lambda: pids_of(sleep))
    await eventually(lambda: len(launchers()) == 2)
    await opened.session.get(Sandbox).release(root)
    assert not pids_of(sleep)
    await eventually(lambda: len(launchers()) == 1)
    assert opened.session.tasks[job].state != "running"
    await opened.ok("test -e /tmp/of-the-parent")


@pytest.mark.parametrize("kind", [*CONFINING, "none"])
async def test_a_command_that_kills_its_supervisor_leaves_nothing(bench, kind):
    opened, sleep = await bench(kind), sleeper()
    assert await opened.ok("kill $PPID; kill -INT $PPID; echo unmoved") == "unmoved"
    assert (await opened.run(f"setsid {sleep} & kill -9 $PPID; {sleep}")).exit_code == 137
    await eventually(lambda: not pids_of(sleep))
    await opened.ok("true")


@pytest.mark.parametrize("kind", ["landlock", "none"])
async def test_after_a_command_kills_the_launcher_the_next_gets_a_new_one(bench, kind):
    opened = await bench(kind)
    launcher = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    first = await opened.ok(f"echo {launcher}")
    await opened.run(
        f"kill -9 {first}; while grep -qs '(treadle-launch) [RSD]' /proc/{first}/stat; do :; done"
    )
    assert await opened.ok(f"echo {launcher}") != first
    assert await opened.ok("echo $TREADLE_SANDBOX") == kind.replace("none", "")


async def test_a_sandbox_that_cannot_start_again_runs_nothing(bench, home, monkeypatch):
    opened = await bench("bubblewrap")
    await opened.ok("true")
    await opened.session.get(Sandbox).release(opened.session.workspace.root)
    monkeypatch.setattr(harness.backends, "find_program", lambda *_: "/bin/false")
    with pytest.raises(TreadleError, match="the sandbox would not start"):
        await opened.run("touch ~/escaped")
    assert not (home / "escaped").exists()


async def test_a_stopped_supervisor_does_not_keep_its_command_alive(bench):
    opened, sleep = await bench("none"), sleeper()
    supervisor = int(await opened.ok(f"echo $PPID; {sleep} &"))
    await eventually(lambda: pids_of(sleep))
    os.kill(supervisor, signal.SIGSTOP)
    await opened.session.tasks["job-1"].stop()
    assert not pids_of(sleep)


def test_only_abandoned_scratch_folders_are_cleared_away(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    live, abandoned = TempFolder(), tmp_path / "treadle-box-killed"
    (abandoned / "cache/module").mkdir(parents=True)
    (abandoned / "cache").chmod(0o500)
    for folder in (live.path, abandoned):
        os.utime(folder, (time.time() - 3600,) * 2)
    live.remove_abandoned()
    assert list(tmp_path.iterdir()) == [live.path]
    live.remove()
