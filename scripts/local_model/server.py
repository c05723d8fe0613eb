"""Finding an Ollama server on loopback, or installing and starting one."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path

from .console import SetupError, run_step, say
from .ollama import Ollama

DEFAULT_PORT = 11434
PORT_RETRIES = 3
START_SECONDS = 120


def usual_url() -> str:
    """Where the user's own server would listen."""
    host = os.environ.get("OLLAMA_HOST", "").strip()
    try:
        address = urllib.parse.urlsplit(host if "://" in host else f"http://{host}")
        name = address.hostname
        port = address.port or DEFAULT_PORT
    except ValueError:
        raise SetupError(f"OLLAMA_HOST is {host!r}, which is not HOST:PORT") from None
    if name in ("::1", "::"):
        return f"http://[::1]:{port}"
    if name in (None, "localhost", "127.0.0.1", "0.0.0.0"):
        return f"http://127.0.0.1:{port}"
    raise SetupError(
        f"OLLAMA_HOST names {name}, which is not loopback. Unset it, or use that server "
        "directly with `treadle --model ollama/NAME`."
    )


def start_private(cache: Path) -> tuple[str, subprocess.Popen]:
    """Serve on a free port. Another program can take that port before the server has."""
    for _ in range(PORT_RETRIES):
        try:
            return (url := _private_url()), start(url, cache)
        except SetupError as error:
            if "already in use" not in str(error):
                raise
    return (url := _private_url()), start(url, cache)


def _private_url() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


def start(url: str, cache: Path) -> subprocess.Popen:
    """Serve at `url` until this process ends, or until the returned one is terminated."""
    environment = {**os.environ, "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    # Otherwise a new server deletes the part of a pull that an earlier one was interrupted in.
    environment["OLLAMA_NOPRUNE"] = "1"
    program = shutil.which("ollama")
    if program is None:
        program = str(_install(cache / "ollama"))
        environment.setdefault("OLLAMA_MODELS", str(cache / "models"))
    log = cache / "ollama.log"
    script = Path(__file__).with_name("supervisor.py")
    with log.open("w") as output:
        supervisor = subprocess.Popen(
            [sys.executable, script, str(os.getpid()), program, "serve"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is meant for the command
        )
    deadline = time.monotonic() + START_SECONDS
    while not Ollama(url).answers():
        if supervisor.poll() is not None or time.monotonic() > deadline:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SetupError(f"Ollama did not start: {last_line} (see {log})")
        time.sleep(0.05)
    return supervisor


def _install(folder: Path) -> Path:
    done = folder / ".installed"
    if not done.exists():
        micromamba = shutil.which("micromamba")
        if micromamba is None:
            raise SetupError(
                "a local model needs Ollama (https://ollama.com), or micromamba to install it "
                "with. Neither is on PATH."
            )
        say("installing Ollama's CPU build with micromamba (about 50 MB)")
        shutil.rmtree(folder, ignore_errors=True)
        options = ["--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p", folder]
        run_step("install Ollama", micromamba, "create", *options, "ollama>=0.24=cpu*")
        done.touch()
    return folder / "bin/ollama"
