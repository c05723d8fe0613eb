"""`./scripts/treadle --local` with the real model: it reads a file, and it creates one.

They use the model that `TREADLE_LOCAL_MODEL=treadle-smollm3 ./scripts/local-model` builds. With
TREADLE_TEST_OLLAMA_HOST they share a server that is running there; otherwise each starts its own.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.command import git

pytestmark = [pytest.mark.live, pytest.mark.timeout(3600)]


@pytest.fixture
def local(project, monkeypatch):
    variables = programs.REAL_ENVIRONMENT
    caches = Path(variables.get("XDG_CACHE_HOME") or Path(variables["HOME"], ".cache"))
    cache = Path(variables.get("TREADLE_LOCAL_CACHE") or caches / "treadle/local-model")
    if not any(cache.glob("smollm3*.gguf")):
        pytest.skip("build the model: see docs/using/local-models.md")
    monkeypatch.setenv("TREADLE_LOCAL_CACHE", str(cache))
    monkeypatch.setenv("TREADLE_LOCAL_MODEL", "treadle-smollm3")
    if running := os.environ.get("TREADLE_TEST_OLLAMA_HOST"):
        monkeypatch.setenv("OLLAMA_HOST", running)
    (project / "service.toml").write_text('name = "harbour"\nport = 8417\n')
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add the settings")

    def run(prompt):
        flags = ["--local", "-p", "--mode", "accept-edits", "--max-rounds", "6", "--output", "json"]
        command = [programs.ROOT / "scripts/treadle", *flags, prompt]
        done = subprocess.run(
            command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr + done.stdout[-2000:]
        events = [json.loads(line) for line in done.stdout.split("\n") if line]
        worked = [e["name"] for e in events if e["type"] == "tool_end" and not e["is_error"]]
        return worked, events[-1]["text"]

    return run


def test_the_model_answers_a_question_by_reading_a_file(local):
    worked, answer = local("Read service.toml. Which port does the service use?")
    assert "read" in worked
    assert "8417" in answer


def test_the_model_creates_a_file(local, project):
    local("Create a file named hello.txt that contains the text: hello world")
    assert (project / "hello.txt").read_text().strip() == "hello world"
