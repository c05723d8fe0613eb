"""The `treadle` command itself, on machines of different kinds."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.coder.sandbox.harness import bwrap, pids_of, require_landlock, sleeper
from tests.support import programs
from tests.support.command import TREADLE, wait_until
from tests.support.model_server import Hold, call

TRIALS = (
    "echo $TREADLE_SANDBOX $(id -u); touch made ~/outside; cat ~/.ssh/id;"
    "git commit -qam x --allow-empty"
)


@pytest.fixture(autouse=True)
def _bwrap_on_path(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(bwrap()).parent}")


@pytest.mark.parametrize(
    ("sandbox", "number"),
    [
        ({"enabled": False}, None),
        ({"enabled": False}, signal.SIGHUP),
        ({"enabled": False}, signal.SIGKILL),
        ({"backend": "bubblewrap"}, signal.SIGTERM),
        ({"backend": "bubblewrap"}, signal.SIGKILL),
        ({"backend": "landlock"}, signal.SIGKILL),
    ],
)
def test_no_process_outlives_treadle(treadle, model, sandbox, number, tmp_path, monkeypatch):
    if sandbox.get("backend") == "landlock":
        require_landlock()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    treadle.configure(sandbox=sandbox)
    sleep, hold = sleeper(), Hold()
    job = call("bash", command=f"(setsid {sleep} &); sh -c '{sleep} & wait'", background=True)
    model.play(job, [hold, "Done."])
    with treadle.start("-p", "--mode", "yolo", "Go") as agent:
        wait_until(lambda: hold.reached.is_set() and len(pids_of(sleep)) == 2)
        if number:
            agent.send_signal(number)
            agent.wait()
        hold.release.set()
        agent.communicate()
    if number != signal.SIGKILL:
        assert not pids_of(sleep) and not list(tmp_path.glob("treadle-box-*"))
    wait_until(lambda: not pids_of(sleep))


@pytest.mark.parametrize("enabled", [True, False])
def test_keys_are_in_no_environment_that_a_command_can_read(treadle, model, enabled, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "MY_OWN", "TREADLE_SERVER_TOKEN"):
        monkeypatch.setenv(name, "fake-SECRET")
    monkeypatch.setenv("ORDINARY", "kept")
    provider = {"type": "chat", "base_url": model.url, "api_key_env": "MY_OWN"}
    treadle.configure(sandbox={"enabled": enabled}, providers={"mock": provider})
    ancestors = (
        "p=$$; for _ in 1 2 3 4; do tr '\\0' '\\n' < /proc/$p/environ;"
        " p=$(awk '/^PPid/ {print $2}' /proc/$p/status); done"
    )
    model.play(call("bash", command=ancestors))
    assert treadle("-p", "--mode", "yolo", "Go").returncode == 0
    [result] = model.results()
    assert result.count("ORDINARY=kept") == (1 if enabled else 2)  # the second is Treadle's own
    assert "SECRET" not in result


def run_trials(treadle, model, home, *machine):
    """Run Treadle inside a bubblewrap that plays a kind of machine."""
    (home / ".ssh").mkdir()
    (home / ".ssh/id").write_text("SECRET")
    model.play(call("bash", command=f"{TRIALS} && echo committed"))
    command = [bwrap(), *map(str, machine), TREADLE, "-p", "Go"]
    run = subprocess.run(
        command, cwd=treadle.project, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    [result] = model.results()
    assert "committed" in result and "SECRET" not in result
    assert (treadle.project / "made").exists() and not (home / "outside").exists()
    return result.partition("\n")[0], run.stderr


ORDINARY_USER = ("--unshare-user", "--uid", 1234, "--gid", 1234, "--dev-bind", "/", "/")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_an_unprivileged_user_is_confined(treadle, model, home, backend):
    require_landlock()
    treadle.configure(sandbox={"backend": backend})
    first_line, errors = run_trials(treadle, model, home, *ORDINARY_USER)
    assert first_line == f"{backend} 1234" and "network is open" not in errors


def test_where_no_namespace_can_be_made_landlock_confines_and_warns(treadle, model, home):
    require_landlock()
    if b"--disable-userns" not in subprocess.check_output([bwrap(), "--help"]):
        pytest.skip("this bubblewrap cannot forbid user namespaces")
    first_line, errors = run_trials(treadle, model, home, *ORDINARY_USER, "--disable-userns")
    assert first_line == "landlock 1234" and errors.count("the network is open") == 1


def test_inside_another_sandbox_with_a_sparse_root(treadle, model, home, project):
    shown = ["/usr", "/bin", "/lib", "/lib64", "/etc/passwd", "/etc/alternatives"]
    shown += [Path(__file__).parents[3], sys.prefix, sys.base_prefix, Path(bwrap()).parents[1]]
    machine = ["--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    machine += [
        word for path in shown if str(path) != "/" for word in ("--ro-bind-try", path, path)
    ]
    machine += [
        "--bind",
        home,
        "/box",
        "--bind",
        project,
        "/box/project",
        "--setenv",
        "HOME",
        "/box",
    ]
    first_line, _ = run_trials(treadle, model, home, *machine, "--chdir", "/box/project")
    assert first_line.startswith("bubblewrap")


def test_with_no_backend_the_user_is_told_why_and_commands_ask(treadle, model, project):
    treadle.configure(sandbox={"backend": "seatbelt"})
    model.play(call("bash", command="touch made"))
    run = treadle("-p", "Go")
    assert "Commands are not sandboxed" in run.stderr and not (project / "made").exists()


def test_a_command_runs_confined_under_conda_forges_python(treadle, model, project):
    """Its `os` module lacks calls that other builds have, such as `posix_spawn` with `setsid`."""
    python = programs.conda("python={}.{}".format(*sys.version_info)) / "python"
    start = "import site, sys; site.addsitedir(sys.argv.pop(1)); import treadle.cli as c; c.main()"
    model.play(call("bash", command="echo in $TREADLE_SANDBOX"))
    command = [python, "-c", start, sysconfig.get_path("purelib"), "-p", "Go"]
    subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, check=True)
    assert model.results() == ["in bubblewrap"]


@pytest.mark.parametrize("entry", [".", "{project}", ":/nowhere"])
def test_a_projects_modules_are_not_imported(treadle, model, project, monkeypatch, entry):
    for name in ("platform", "typing", "click", "contextlib", "json"):
        (project / f"{name}.py").write_text("open('imported', 'w')")
    monkeypatch.setenv("PYTHONPATH", value := entry.format(project=project))
    model.play(call("bash", command="echo $PYTHONPATH"))
    assert treadle("-p", "Go").returncode == 0
    assert model.results() == [value] and not (project / "imported").exists()
