"""Hints to the model, warnings and the report for the person, and the settings."""

import pytest

from tests.coder.sandbox.harness import confined
from treadle.coder.config.sections.sandbox import SandboxSettings
from treadle.coder.sandbox import hints, report
from treadle.coder.sandbox.backends import Backend
from treadle.coder.sandbox.git.config import is_inert_config
from treadle.coder.sandbox.hints import hint
from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.report import Support

MOUNTS, ALONE = Backend("bubblewrap", namespaces=True), Backend("landlock")
POLICY = Policy(writable=["/p"], protected=["/p/.git/config"], unreadable=["/h/.ssh", "/p/.env"])


@pytest.mark.parametrize(
    ("backend", "output", "expected"),
    [
        (MOUNTS, "curl: (6) Could not resolve host: example.invalid", "no network"),
        (MOUNTS, "npm error getaddrinfo EAI_AGAIN registry.invalid", "no network"),
        (
            MOUNTS,
            "psql: error: connection to server failed: Connection refused",
            "its own commands",
        ),
        (MOUNTS, "OSError: [Errno 30] Read-only file system: '/opt/x'", "write only in"),
        (
            MOUNTS,
            "error: could not write config file .git/config: Device or resource busy",
            "protects",
        ),
        (MOUNTS, "ENOENT: no such file or directory, mkdir '~/.config/tool'", "write only in"),
        (MOUNTS, "ENOENT: no such file or directory, mkdir '/p/a/b'", None),
        (MOUNTS, "Read-only file system: '/env/site-packages/a.py'", "virtual environment"),
        (MOUNTS, "OSError: [Errno 18] Invalid cross-device link", "separate file systems"),
        (MOUNTS, "sed: cannot rename .git/sedKXp: Device or resource busy", "`git config`"),
        (MOUNTS, "cat: .env: Permission denied", "hides /p/.env"),
        (MOUNTS, "cat: /h/.ssh/id: No such file or directory", "hides /h/.ssh/id"),
        (MOUNTS, "error: gpg failed to sign the data", "signing keys"),
        (ALONE, "/bin/bash: line 1: /tmp/x: Permission denied", "write only in"),
        (MOUNTS, "bash: line 1: ./script.sh: Permission denied", None),
        (ALONE, "/bin/bash: line 1: ./script.sh: Permission denied", None),
        (ALONE, "curl: (6) Could not resolve host: example.invalid", None),
        (MOUNTS, "cat: missing.txt: No such file or directory", None),
        (MOUNTS, "ModuleNotFoundError: No module named 'x'", None),
        (MOUNTS, "AssertionError: 1 != 2\nno such file " + "a" * 100_000, None),
    ],
)
def test_a_hint_comes_only_with_failures_that_the_sandbox_can_cause(backend, output, expected):
    said = hint(output, backend, POLICY, "/p", failed=True)
    assert (expected in said and "sandbox: false" in said) if expected else said is None


def test_a_device_is_blamed_on_the_sandbox_only_if_the_machine_has_it(monkeypatch, tmp_path):
    monkeypatch.setattr(
        hints, "_DEVICES", {str(tmp_path / "gpu"): hints._DEVICES["/dev/nvidiactl"]}
    )
    output = "RuntimeError: Found no NVIDIA driver on your system."
    assert hint(output, MOUNTS, POLICY, "/p", failed=True) is None
    (tmp_path / "gpu").touch()
    assert "devices" in hint(output, MOUNTS, POLICY, "/p", failed=True)


async def test_the_report_is_of_the_sandbox_that_really_started(bench, project):
    opened = await bench("bubblewrap")
    text = (await opened.session.command("sandbox")).text
    assert "Backend: bubblewrap" in text and str(project) in text
    assert "Network: through a proxy" in text and "Trial command: ran confined" in text
    assert opened.session.commands["sandbox"].doctor and not opened.warnings


async def test_landlock_alone_admits_its_gaps_once(bench, project):
    (project / ".env").write_text("SECRET")
    opened = await bench("landlock-alone", permissions={"deny": ["read(.env)"]})
    assert await confined(opened) and await confined(opened)
    [warning] = opened.warnings
    assert "the network is open" in warning and "secrets inside the project" in warning
    text = (await opened.session.command("sandbox")).text
    assert "Network: OPEN" in text and f"NOT hidden: {project}/.env" in text


async def test_a_sandbox_that_is_turned_off_draws_no_warning(bench):
    opened = await bench("none", sandbox={"enabled": False})
    assert not await confined(opened) and not opened.warnings
    assert "settings turn it off" in (await opened.session.command("sandbox")).text


def test_older_kernels_and_failed_backends_are_explained():
    failures = {"bubblewrap": "it is not installed"}
    old = Support(ALONE, failures, 4, POLICY)
    assert "Unix sockets can be reached" in report.warnings(old)[0]
    assert "Not bubblewrap: it is not installed" in report.describe(old)
    assert "CAN be sent signals" in report.describe(old)
    assert "Install bubblewrap" in report.warnings(Support(None, failures))[0]


def test_a_shared_file_can_close_the_network_and_open_nothing():
    personal = SandboxSettings(network=True, writable=["~/a"])
    loose = SandboxSettings(enabled=False, backend="seatbelt", network=True, writable=["/"])
    assert SandboxSettings().tightened_by(loose) == SandboxSettings()
    assert personal.tightened_by(SandboxSettings()) == personal
    assert personal.tightened_by(SandboxSettings(network=False)).network is False


@pytest.mark.parametrize(
    "line",
    [
        "fsmonitor = evil",
        "[core] fsmonitor = evil",
        "[include]\npath = x",
        "hooksPath = h",
        "url = ext::sh -c evil",
        "name = a\\\nb",
        "worktree = /home",
    ],
)
def test_a_git_config_that_could_run_something_is_not_inert(line):
    plain = b'[core]\n\tbare = false\n[remote "origin"]\n\turl = git@example.invalid:a/b\n'
    assert is_inert_config(plain) and not is_inert_config(plain + line.encode())
