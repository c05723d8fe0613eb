"""Usage: scripts/local-model [--run COMMAND [ARGS]]

Brings up Ollama on loopback with an open model. With --run, runs the command with OLLAMA_HOST and
TREADLE_MODEL set. Without it, serves until Ctrl-C. A server that was running already is left so.

  TREADLE_LOCAL_MODEL  the Ollama model to use; treadle-smollm3 builds one and pulls nothing
  TREADLE_LOCAL_CACHE  where downloads are kept (default: $XDG_CACHE_HOME/treadle/local-model)
"""

import fcntl
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import models, server
from .console import SetupError, say
from .ollama import Ollama


def main(arguments: list[str]) -> int:
    command = arguments[1:]
    if arguments and not (arguments[0] == "--run" and command):
        print(__doc__, end="", file=sys.stderr)
        return 0 if arguments[0] in ("-h", "--help") else 2
    try:
        _serve(command)
    except (SetupError, OSError) as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _serve(command: list[str]) -> None:
    if command and shutil.which(command[0]) is None:
        raise SetupError(f"{command[0]}: command not found")
    cache = _cache_folder()
    url = server.usual_url()
    supervisor = None
    try:
        with _locked(cache):
            if not Ollama(url).answers():
                if command:  # a server that ends with one command must not be found by another
                    url, supervisor = server.start_private(cache)
                else:
                    supervisor = server.start(url, cache)
            model = models.provide(Ollama(url), cache)
        variables = {"OLLAMA_HOST": url, "TREADLE_MODEL": f"ollama/{model}"}
        say(f"{model} is ready at {url}")
        if command:
            _become(command, variables)
        settings = " ".join(f"{name}={value}" for name, value in variables.items())
        say(f"use it with: {settings} {Path(__file__).resolve().parents[1] / 'treadle'}")
        if supervisor:
            say("serving until Ctrl-C")
            supervisor.wait()
            raise SetupError(f"Ollama stopped (see {cache / 'ollama.log'})")
    finally:
        if supervisor:
            supervisor.terminate()
            supervisor.wait()


def _become(command: list[str], variables: dict[str, str]) -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, {**os.environ, **variables})


def _cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    chosen = os.environ.get("TREADLE_LOCAL_CACHE") or Path(base, "treadle/local-model")
    folder = Path(chosen).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _locked(cache: Path) -> Iterator[None]:
    with (cache / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another run that is setting up the model")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
