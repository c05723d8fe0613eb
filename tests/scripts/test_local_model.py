import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from scripts.local_model.console import SetupError
from scripts.local_model.download import download
from tests.support.command import wait_until
from tests.support.programs import ROOT

SCRIPT = [sys.executable, ROOT / "scripts/local-model"]
FAKE = Path(__file__).with_name("fake_ollama.py")
SHOW_MODEL = ["--run", "/bin/sh", "-c", "echo $TREADLE_MODEL"]


@pytest.fixture(autouse=True)
def fake(tmp_path, monkeypatch):
    """A folder that is the whole PATH, holding a fake `ollama` and its state."""
    folder = tmp_path / "fake"
    folder.mkdir()
    program(folder / "ollama", f'exec "{sys.executable}" "{FAKE}"')
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("FAKE_OLLAMA", str(folder))
    return folder


@pytest.fixture
def built(home):
    cache = home / ".cache/treadle/local-model"
    (cache / "build").mkdir(parents=True)
    (cache / "smollm3-3b-q4_0.gguf").write_bytes(b"GGUF")
    return cache


def program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def run(*arguments, input="", **options):
    command = [*SCRIPT, *arguments]
    return subprocess.run(command, input=input, capture_output=True, text=True, **options)


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def test_the_command_gets_the_directory_the_streams_and_its_own_exit_status(tmp_path):
    script = 'read line; echo "$line $1 $(pwd -P)"; echo $OLLAMA_HOST; exit 7'
    result = run("--run", "/bin/sh", "-c", script, "sh", "--help", input="hi\n", cwd=tmp_path)
    first, url = result.stdout.splitlines()
    assert (first, result.returncode) == (f"hi --help {tmp_path.resolve()}", 7)
    assert url.startswith("http://127.0.0.1:")
    wait_until(lambda: not listening(url))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_a_signal_reaches_the_command_and_the_server_stops(number):
    command = [*SCRIPT, "--run", "/bin/sh", "-c", "echo $OLLAMA_HOST; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().decode()
        assert listening(url)
        process.send_signal(number)
        assert process.wait() == -number
    wait_until(lambda: not listening(url))


def test_a_port_that_is_taken_meanwhile_is_tried_again(fake):
    once = (
        f'[ -e "{fake}/tried" ] || {{ : > "{fake}/tried"; echo Address already in use; exit 1; }}'
    )
    program(fake / "ollama", f'{once}\nexec "{sys.executable}" "{FAKE}"')
    assert run(*SHOW_MODEL).stdout.startswith("ollama/")


def test_a_recommended_model_is_pulled_once_with_its_size_and_progress(fake):
    first, second = run(*SHOW_MODEL), run(*SHOW_MODEL)
    assert first.stdout == second.stdout
    assert first.stdout.startswith("ollama/qwen3:")
    assert "GB download" in first.stderr
    assert "50% of 2.0 GB" in first.stderr
    assert (fake / "calls").read_text() == first.stdout.replace("ollama/", "pull ")


def test_the_strongest_installed_model_is_used(fake):
    (fake / "models.json").write_text(json.dumps({"qwen3:8b": {}, "qwen3-coder:30b": {}}))
    assert run(*SHOW_MODEL).stdout == "ollama/qwen3-coder:30b\n"
    assert not (fake / "calls").exists()


def test_a_failed_pull_falls_back_to_the_build(fake, home):
    (fake / "offline").touch()
    (home / ".cache/treadle/local-model").mkdir(parents=True)
    (home / ".cache/treadle/local-model/build").write_text("in the way, to stop the build")
    result = run(*SHOW_MODEL)
    assert "so using SmolLM3" in result.stderr
    assert "no route to the registry" in result.stderr
    assert "build/weights" in result.stderr
    assert (result.returncode, result.stdout) == (2, "")


def test_a_model_that_the_user_named_is_never_swapped_for_another(fake, built, monkeypatch):
    (fake / "offline").touch()
    monkeypatch.setenv("TREADLE_LOCAL_MODEL", "mine:7b")
    result = run(*SHOW_MODEL)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith("no route to the registry\n")


def test_a_finished_build_is_reused_from_another_home(fake, built, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TREADLE_LOCAL_CACHE", str(built))
    assert run(*SHOW_MODEL).stdout == run(*SHOW_MODEL).stdout == "ollama/treadle-smollm3\n"
    assert (fake / "calls").read_text() == "create treadle-smollm3\n"
    assert not (built / "build").exists()


def test_a_model_with_an_old_template_is_made_again(fake, built):
    (fake / "models.json").write_text(json.dumps({"treadle-smollm3": {"template": "old"}}))
    run(*SHOW_MODEL)
    assert ".ToolCalls" in (fake / "models.json").read_text()


def test_with_no_command_it_serves_and_other_runs_leave_its_server_alone(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    monkeypatch.setenv("OLLAMA_HOST", url.removeprefix("http://"))
    with subprocess.Popen(SCRIPT, stderr=subprocess.PIPE, text=True) as serving:
        try:
            assert any(f"use it with: OLLAMA_HOST={url}" in line for line in serving.stderr)
            assert run("--run", "/bin/sh", "-c", "echo $OLLAMA_HOST").stdout == f"{url}\n"
            assert listening(url)
        finally:
            serving.terminate()
    wait_until(lambda: not listening(url))


def test_micromamba_installs_ollama_once(fake):
    os.rename(fake / "ollama", fake / "packaged")
    program(
        fake / "micromamba",
        'PATH=/usr/bin:/bin; echo installing; while [ "$1" != -p ]; do shift; done\n'
        'mkdir -p "$2/bin" && cp "$FAKE_OLLAMA/packaged" "$2/bin/ollama"',
    )
    first, second = run(*SHOW_MODEL), run(*SHOW_MODEL)
    assert first.stdout == second.stdout != ""
    assert "installing" not in second.stderr


def test_with_neither_program_it_names_both(fake):
    (fake / "ollama").unlink()
    result = run(*SHOW_MODEL)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert "Ollama" in line and "micromamba" in line


def test_a_server_that_cannot_start_gives_its_reason(fake):
    (fake / "broken").touch()
    assert "did not start: Error: no such device" in run(*SHOW_MODEL).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(["--run"], "Usage"), (["--serve"], "Usage"), (["--run", "nothing"], "command not found")],
)
def test_wrong_arguments_are_refused_before_any_download(fake, arguments, complaint):
    result = run(*arguments)
    assert result.returncode == 2
    assert complaint in result.stderr
    assert not (fake / "calls").exists()


CONTENT = bytes(range(256)) * 40
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def hub():
    """Serves CONTENT, hanging up after `most` bytes."""
    state = SimpleNamespace(most=len(CONTENT), ranges=True, starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers["Range"][6:-1]) if state.ranges else 0
            state.starts.append(start)
            self.send_response(206 if state.ranges else 200)
            self.send_header("Content-Length", str(len(CONTENT) - start))
            self.end_headers()
            self.wfile.write(CONTENT[start : start + state.most])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{server.server_port}/weights"
        yield state
        server.shutdown()


def test_an_interrupted_download_resumes(hub, tmp_path):
    hub.most = 2000
    with pytest.raises(SetupError, match="again to resume"):
        download(hub.url, tmp_path / "weights", len(CONTENT), DIGEST)
    assert not (tmp_path / "weights").exists()
    download(hub.url, tmp_path / "weights", len(CONTENT), DIGEST)
    assert (tmp_path / "weights").read_bytes() == CONTENT
    assert hub.starts == [0, 2000, 4000, 6000, 8000, 10000]


def test_a_server_that_cannot_resume_starts_the_file_again(hub, tmp_path):
    hub.ranges = False
    (tmp_path / "weights.part").write_bytes(CONTENT[:100])
    download(hub.url, tmp_path / "weights", len(CONTENT), DIGEST)
    assert (tmp_path / "weights").read_bytes() == CONTENT


def test_a_damaged_download_is_discarded(hub, tmp_path):
    (tmp_path / "weights.part").write_bytes(b"wrong")
    with pytest.raises(SetupError, match="damaged"):
        download(hub.url, tmp_path / "weights", len(CONTENT), DIGEST)
    assert not list(tmp_path.glob("weights*"))
