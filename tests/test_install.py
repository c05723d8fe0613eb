"""The package as a stranger gets it: a wheel, in an environment of its own."""

import os
import shutil
import subprocess
import sys

import httpx2
import pytest

from tests.support.command import TREADLE
from tests.support.model_server import call
from tests.support.programs import PROGRAMS, REAL_ENVIRONMENT, ROOT

EXTRAS = (
    "acp",
    "fastembed",
    "numpy",
    "opentelemetry.sdk",
    "psycopg",
    "qdrant_client",
    "temporalio",
)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.timeout(600)
def test_the_wheel_does_the_main_job_with_no_extras(treadle, model, project, tmp_path):
    wheels, bin = tmp_path / "wheels", tmp_path / "env/bin"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    built = run(*pip, "wheel", "--no-deps", "-w", wheels, ROOT, env=REAL_ENVIRONMENT)
    assert built.returncode == 0, built.stderr
    run(sys.executable, "-m", "venv", "--without-pip", bin.parent, check=True)
    install = [*pip, "--python", bin / "python", "install", "--no-compile"]
    if uv := shutil.which("uv", path=PROGRAMS / "installer/bin"):  # .ci/run set up .venv with it
        install = [uv, "pip", "install", "--python", bin / "python"]
    installed = run(*install, *wheels.iterdir(), env=REAL_ENVIRONMENT)
    assert installed.returncode == 0, installed.stderr

    model.play(call("write", path="a.txt", content="x"), call("grep", pattern="Demo"), "Made it.")
    job = run(bin / "treadle", "-p", "go", "--until", "test -f a.txt", cwd=project, input="")
    assert (job.returncode, job.stdout) == (0, "Made it.\n"), job.stderr
    assert "README.md" in model.results()[1]
    assert run(bin / "treadle", "undo", cwd=project).returncode == 0
    assert not (project / "a.txt").exists()
    assert "04-fix-bug" in run(bin / "treadle", "bench", "--list").stdout

    serve = [bin / "treadle", "web", "--no-open", "--addr", "127.0.0.1:0"]
    with subprocess.Popen(serve, cwd=project, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().partition("/#")[0]
            for name in ("", "page/main.js", "page/base.css", "page/icon.svg"):
                assert httpx2.get(f"{url}/{name}", verify=False).status_code == 200
        finally:
            server.terminate()

    for module in EXTRAS:
        assert "ModuleNotFoundError" in run(bin / "python", "-c", f"import {module}").stderr
    for command, extra in (("acp", "acp"), ("worker", "temporal")):
        refused = run(bin / "treadle", command, cwd=project, input="")
        assert (refused.returncode, f"pip install '.[{extra}]'" in refused.stderr) == (2, True)


def test_a_headless_run_imports_nothing_heavy(treadle, model):
    model.play(call("read", path="README.md"), call("bash", command="true"))
    traced = treadle("-p", "go", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip().split(".")[0] for line in traced.stderr.splitlines()}
    assert {"msgspec", "asyncio"} <= imported
    heavy = {
        "pydantic",
        "mcp",
        "rich",
        "starlette",
        "genai_prices",
        "tree_sitter",
    }
    assert imported & {*heavy, "yaml", "bs4", *EXTRAS} == set()


#: Prints the loaded modules as the first connection is made. Timers never fire, so that
#: work which is put off by a moment stays put off on a busy machine.
AT_FIRST_REQUEST = """
import os, sys, time

def report(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        print(*sys.modules, file=sys.stderr, flush=True)
        os._exit(0)

sys.addaudithook(report)
time.monotonic = lambda: 0.0
from treadle.cli import main
main()
"""
NOT_FOR_THE_FIRST_REQUEST = """
click dataclasses difflib h11 random shutil sqlite3 tempfile
treadle.coder.globs treadle.llm.clouds treadle.llm.expiring_credentials treadle.llm.media
treadle.coder.access.protected treadle.coder.claude.report treadle.coder.config.claude.manifest
treadle.coder.dialect.tools treadle.coder.diff treadle.coder.files.reading
treadle.coder.hooks.handlers treadle.coder.permissions.policy treadle.coder.sandbox.manager
treadle.coder.undo.recorder treadle.coder.worktrees.service treadle.compact treadle.llm.discovery
treadle.mcp treadle.tui
"""


def test_the_first_request_does_not_wait_for_what_tools_need(treadle, project):
    run = subprocess.run(
        [sys.executable, "-c", AT_FIRST_REQUEST, "-p", "go"],
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    loaded = set(run.stderr.split())
    assert "treadle.llm.wire.chat" in loaded, run.stderr
    assert loaded & set(NOT_FOR_THE_FIRST_REQUEST.split()) == set()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("treadle und", ["undo"]),
        ("treadle -p --mode p", ["plan"]),
        ("treadle undo --d", ["--dry-run"]),
    ],
)
def test_shell_completion(line, offered):
    script = f"""
        eval "$(_TREADLE_COMPLETE=bash_source {TREADLE})"
        COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
        _treadle_completion {TREADLE}; echo "${{COMPREPLY[@]}}"
    """
    assert run(shutil.which("bash"), "-c", script).stdout.split() == offered


def test_the_checkouts_script_runs_in_the_callers_folder_through_a_link(
    treadle, model, project, home
):
    (home / "treadle").symlink_to(ROOT / "scripts/treadle")
    done = run(home / "treadle", "-p", "where?", cwd=project, input="")
    assert (done.returncode, done.stdout, "Setting up" in done.stderr) == (0, "done\n", False)
    assert f"Working directory: {project}" in model.requests[0]["messages"][0]["content"]
