"""Which installer scripts/venv.sh uses, and what it says. The installers are stand-ins."""

import os
import shutil
import subprocess

import pytest

from tests.support.programs import ROOT

PYTHON = """#!/bin/sh
case "$*" in
"-m venv"*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
*"pip install"*)
    echo "Collecting rich>=15 (from treadle)"
    echo "  Downloading rich.whl"
    echo "Installing collected packages: rich"
    exit "$PIP_STATUS" ;;
esac
"""
UV = """#!/bin/sh
echo "uv $1 in $PWD"
[ "$1" != venv ] || { mkdir -p .venv/bin && cp "$PYTHON" .venv/bin/python; }
exit "$UV_STATUS"
"""


@pytest.fixture
def set_up(tmp_path):
    """Runs `ensure_venv` for a checkout in `tmp_path`, with only the programs that it needs."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("cat", "cksum", "cp", "mkdir", "rm"):
        (programs / name).symlink_to(shutil.which(name))
    (tmp_path / "pyproject.toml").touch()

    def run(*, uv=None, pip=0):
        for name, text in {"python": PYTHON, **({} if uv is None else {"uv": UV})}.items():
            (programs / name).write_text(text)
            (programs / name).chmod(0o755)
        variables = {"PATH": programs, "PYTHON": programs / "python", "root": tmp_path}
        variables |= {"UV_STATUS": str(uv), "PIP_STATUS": str(pip)}
        command = ["/bin/sh", "-euc", '. "$0"; ensure_venv base', ROOT / "scripts/venv.sh"]
        done = subprocess.run(command, env=variables, cwd=os.sep, capture_output=True, text=True)
        assert done.stdout == ""  # that belongs to the program which runs next
        return done

    return run


def test_uv_is_used_once_and_from_the_checkout(set_up, tmp_path):
    first = set_up(uv=0)
    assert first.returncode == 0
    assert f"uv pip in {tmp_path}\n" in first.stderr
    assert "fetching" not in first.stderr
    assert set_up(uv=0).stderr == ""


@pytest.mark.parametrize("uv", [None, 1])
def test_pip_takes_over_and_shows_its_progress(set_up, uv):
    done = set_up(uv=uv)
    assert done.returncode == 0
    assert done.stderr.endswith("  fetching rich\n  installing\n")


def test_a_failed_install_is_tried_again(set_up):
    assert set_up(pip=1).returncode == 2
    assert "Setting up" in set_up().stderr
