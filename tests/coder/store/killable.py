"""Runs the `treadle` command many times, each in a fresh process that may be killed mid-way.

A request is a line of JSON on standard input. Each run is a fork of this process, which has done
the imports: they would otherwise be most of the test's time.
"""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import signal
import sys

import treadle.cli
from treadle.runner.run import Run

PRELOADED = ("llm", "session", "compact", "headless", "guardrails", "coder")
SOURCE = os.path.dirname(treadle.__file__)
WATCHED = tuple(f"{SOURCE}/{part}" for part in ("session", "runner", "coder/files", "coder/shell"))


def run(request):
    """The points are all calls and returns in the watched code, from the first message's on."""
    os.chdir(request["cwd"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(request[name], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    points = 0

    def count(frame, event, argument):
        nonlocal points
        if frame.f_code.co_filename.startswith(WATCHED):
            points += 1
            if points == request["kill_at"]:
                os.kill(os.getpid(), signal.SIGKILL)

    def count_from_here(self):
        """Counting slows all code down, so it starts no earlier than the first point."""
        Run.open_context = open_context
        sys.setprofile(count)
        return open_context(self)

    open_context = Run.open_context
    sys.argv = ["treadle", *request["arguments"]]
    if request["kill_at"] is not None:
        Run.open_context = count_from_here
    try:
        treadle.cli.main()
    except SystemExit as end:
        print(json.dumps({"type": "points", "count": points}), flush=True)
        os._exit(end.code)


def serve():
    importlib.import_module("treadle.cli.root")
    for name in PRELOADED:
        for module in pkgutil.walk_packages([f"{SOURCE}/{name}"], f"treadle.{name}."):
            if not any(part in module.name for part in ("mcp", "web", "lsp", "__main__")):
                importlib.import_module(module.name)
    for name in ("httpx2", "httptools", "genai_prices.data"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            run(json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
