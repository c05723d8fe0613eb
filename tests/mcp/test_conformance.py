"""Every client scenario of MCP's conformance suite. docs/reference/mcp.md gives the count."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import programs

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

PACKAGES = ("@modelcontextprotocol/conformance@0.1.16", "node@26.10.0")
CLIENT = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])


def test_every_scenario_passes(tmp_path):
    folder = programs.npm(*PACKAGES)
    environment = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}

    def conformance(*arguments):
        command = [folder / "conformance", *arguments]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    scenarios = re.findall(r"^ +- (\S+)", conformance("list", "--client").stdout, re.MULTILINE)
    runs = {s: conformance("client", "--command", CLIENT, "--scenario", s) for s in scenarios}
    failed = {name for name, run in runs.items() if run.returncode}
    assert not failed, {name: runs[name].stderr[-2000:] for name in failed}
    claim = f"passes all {len(scenarios)} client scenarios"
    assert claim in (programs.ROOT / "docs/reference/mcp.md").read_text()
