"""Where the agent's start and its rounds go.

    python benchmarks/hot_paths.py start    # instructions until it connects; needs valgrind
    python benchmarks/hot_paths.py round    # each step's share of a round that reads a file

Both run the real command in a new repository of 200 files, against a scripted server. A step's time
is its 15th percentile over 200 rounds, which leaves out the machine's other work.
"""

import inspect
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from peers import mockmodel

FILES = 200
FLOORS = {
    "the interpreter": "import os; os._exit(0)",
    "with the libraries": "import gc, os; gc.disable(); import asyncio, json, pathlib, msgspec; "
    "os._exit(0)",
}
# The clock stands still, or valgrind's slowness would set off the work that is put off by a moment.
UNTIL_CONNECTION = """
import os, sys, time
time.monotonic = lambda: 0.0
sys.addaudithook(lambda e, a: e == "socket.connect" and isinstance(a[1], tuple) and os._exit(0))
from treadle.cli import main
main()
"""
Marks = list[tuple[float, str]]


def run(folder: Path, url: str, *command: str) -> str:
    """Run a command line that ends in Treadle's, in a new home and repository. Gives its errors."""
    project = Path(tempfile.mkdtemp(dir=folder))
    for number in range(FILES):
        (project / f"{number}.txt").write_text(f"{number} {'x' * 60}\n" * 16)
    git = ("git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
    for step in (("init", "-q"), ("add", "."), ("commit", "-qm", "Start")):
        subprocess.run([*git, *step], cwd=project, check=True)
    provider = {"type": "chat", "base_url": f"{url}/v1", "api_key": "x", "context_window": 10**6}
    settings = folder / ".config/treadle/config.json"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(json.dumps({"model": "mock/mock", "providers": {"mock": provider}}))
    return subprocess.run(
        [*command, "-p", "go", "--max-rounds", "1000"],
        cwd=project,
        env={"HOME": str(folder), "PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    ).stderr


def profile_start(folder: Path) -> None:
    valgrind = ("valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/profile")
    with mockmodel.MockModel(mockmodel.sequence()) as model:
        for name, code in {**FLOORS, "with Treadle": UNTIL_CONNECTION}.items():
            report = run(folder, model.url, *valgrind, sys.executable, "-c", code)
            count = int(re.findall(r"Collected : (\d+)", report)[0])
            print(f"{name}: {count / 1e6:.0f} million instructions")


def profile_round(folder: Path) -> None:
    script = mockmodel.tool_rounds(FILES, "read", lambda number: {"path": f"{number}.txt"})
    with mockmodel.MockModel(script) as model:
        run(folder, model.url, sys.executable, __file__, "timed")
    marks = [tuple(mark) for mark in json.loads((folder / "marks.json").read_text())]
    marks += [(turn.ended, "receiving") for turn in model.turns]
    marks += [(turn.arrived, "") for turn in model.turns]
    rounds: list[dict[str, float]] = []
    for (start, step), (end, _) in itertools.pairwise(sorted(marks)):
        if step == "receiving":
            rounds.append(defaultdict(float))
        if step and rounds:
            rounds[-1][step] += end - start
    times = {step: sorted(r[step] for r in rounds)[len(rounds) * 15 // 100] for step in rounds[0]}
    for step, seconds in times.items():
        print(f"{step}: {seconds * 1e6:.0f} µs, {seconds / sum(times.values()):.0%}")


def run_timed() -> None:
    """Be the `treadle` command, and note when each step begins."""
    from treadle.cli import main
    from treadle.llm.wire.adapter import Adapter
    from treadle.runner import dispatch

    marks: Marks = []

    def time_it(owner: object, name: str, step: str, following: str) -> None:
        function = inspect.getattr_static(owner, name)

        async def timed(*arguments: object) -> object:
            marks.append((time.monotonic(), step))
            result = await function(*arguments)
            marks.append((time.monotonic(), following))
            return result

        setattr(owner, name, timed)

    time_it(Adapter, "complete", "sending", "storing")
    time_it(dispatch.Dispatcher, "judge", "guarding", "storing")
    time_it(dispatch, "_run_tool", "reading", "guarding")
    time_it(dispatch.Dispatcher, "_advise", "guarding", "storing")
    del sys.argv[1]
    try:
        main()
    finally:
        (Path.home() / "marks.json").write_text(json.dumps(marks))


if __name__ == "__main__":
    if sys.argv[1:2] == ["timed"]:
        run_timed()
    elif sys.argv[1:] not in (["start"], ["round"]):
        sys.exit(__doc__)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (profile_start if sys.argv[1] == "start" else profile_round)(Path(scratch))
