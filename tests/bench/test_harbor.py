"""The adapter under real Harbor, in a sandbox with no network. Opt in with `-m live`."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.coder.sandbox.harness import bwrap
from tests.support import programs
from tests.support.sessions import write

FETCH = "import urllib.request as u; assert u.urlopen('http://127.0.0.1:8123').read() == b'up\\n'"
ASK = f'python3 -c "{FETCH}"'
TASKS = {
    "file": ("- Write `hello` in $(a file).", "grep -qx hello /etc-like/hello.txt"),
    "server": ("Start a server.", f"(for _ in {{1..50}}; do {ASK} && exit; sleep .2; done; false)"),
}


@pytest.fixture
def harbor():
    """A Python that has Harbor and this checkout, and a folder of the wheels that Treadle needs."""
    python = programs.conda("python=3.12", "pip") / "python"
    wheels = python.parents[1] / "wheels"
    needs = tomllib.loads((programs.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for command in (
        [python, "-m", "pip", "install", "-q", "harbor==0.26.0", "-e", f"{programs.ROOT}[harbor]"],
        [sys.executable, "-m", "pip", "download", "-q", "-d", wheels, "hatchling", *needs],
    ):
        subprocess.run(command, env=programs.REAL_ENVIRONMENT, check=True, capture_output=True)
    return python, wheels


@pytest.mark.live
@pytest.mark.timeout(1800)
def test_a_file_task_and_a_lasting_server_both_score_one(harbor, tmp_path):
    python, wheels = harbor
    for name, (instruction, check) in TASKS.items():
        task = tmp_path / "tasks" / name
        write(task / "task.toml", 'version = "1.0"\n')
        write(task / "instruction.md", instruction)
        write(task / "environment/Dockerfile", "FROM scratch\n")
        score = f"#!/bin/bash\n{check}\necho $((! $?)) >/logs/verifier/reward.txt\n"
        write(task / "tests/test.sh", score).chmod(0o755)
    # A new, writable root with this machine's programs. Every process in it ends with the first.
    sandbox = [bwrap(), "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    sandbox += ["--tmpfs", "/tmp", "--bind", tmp_path, tmp_path]
    needed = (programs.ROOT, programs.PROGRAMS.resolve(), sys.base_prefix)
    for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc", *needed):
        sandbox += ["--ro-bind-try", folder, folder]
    here = Path(__file__).with_name("harbor")
    variables = {
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(here), str(programs.ROOT)]),
        "CONTAINER_PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    command = [*sandbox, "--chdir", tmp_path, python, here / "drive.py", tmp_path]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("jobs/*/*/result.json")]
    assert [result["exception_info"] for result in results] == [None, None]
    assert [result["verifier_result"]["rewards"] for result in results] == [{"reward": 1}] * 2
    assert all(result["agent_result"]["n_input_tokens"] > 0 for result in results)
    assert run.stdout.count("Valid steps:") == 2
