"""What a command costs: `python benchmarks/shell.py [--rounds N] [--gigabytes N]`.

Each backend gets a fresh process, home and repository. A round is one `bash` call through the whole
agent, with permissions, undo and the session file, from one model request to the next.
"""

import argparse
import asyncio
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from treadle.coder import Options, open_session
from treadle.coder.shell import Shell
from treadle.testing import ScriptedProvider, call

SETTINGS = {
    "bubblewrap": {"backend": "bubblewrap"},
    "landlock": {"backend": "landlock"},
    "off": {"enabled": False},
}


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


async def timed(work) -> float:
    started = time.perf_counter()
    await work
    return (time.perf_counter() - started) * 1000


async def flood(shell: Shell, workspace, gigabytes: float) -> dict[str, float]:
    before = peak_megabytes()
    longest = 0.0
    started = time.perf_counter()
    command = f"yes 'a line of output' | head -c {int(gigabytes * 1e9)}"
    running = asyncio.create_task(shell.run(command, workspace, timeout=None))
    while not running.done():
        longest = max(longest, await timed(asyncio.sleep(0.01)) - 10)
    assert running.result().exit_code == 0 and "bytes dropped" in running.result().output
    return {
        f"{gigabytes:g} GB of output, s": time.perf_counter() - started,
        "  longest stall of the loop, ms": longest,
        "  peak memory before, MB": before,
        "  peak memory after, MB": peak_megabytes(),
    }


async def measure(name: str, rounds: int, gigabytes: float) -> dict[str, float]:
    times = []

    def respond(request):
        times.append(time.perf_counter())
        return call("bash", command=f"true {len(times)}") if len(times) <= rounds else "Done."

    options = Options(model=ScriptedProvider(then=respond), mode="yolo", max_rounds=rounds + 10)
    session = await open_session(options=options)
    shell = session.get(Shell)
    workspace = session.workspace
    figures = {"first command, ms": await timed(shell.run("true", workspace))}
    used = (await shell.run("echo ${TREADLE_SANDBOX:-off}", workspace)).output.strip()
    if used != name:
        await session.aclose()
        return {}
    alone = [await timed(shell.run("true", workspace)) for _ in range(rounds)]
    figures["Shell.run('true'), median ms"] = statistics.median(alone)
    assert (await session.prompt("Go")).reason == "completed"
    gaps = [(later - earlier) * 1000 for earlier, later in itertools.pairwise(times)]
    figures["a whole round, median ms"] = statistics.median(gaps)
    figures |= await flood(shell, workspace, gigabytes)
    figures["closing, ms"] = await timed(session.aclose())
    return figures


def in_a_fresh_process(name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        config = Path(folder, ".config/treadle/config.json")
        config.parent.mkdir(parents=True)
        config.write_text(json.dumps({"sandbox": SETTINGS[name]}))
        environment = {"PATH": os.environ["PATH"], "HOME": folder}
        subprocess.run(["git", "init", "-q", project], env=environment, check=True)
        command = [sys.executable, Path(__file__).resolve(), *sys.argv[1:], "--only", name]
        return json.loads(subprocess.check_output(command, cwd=project, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        figures = asyncio.run(measure(arguments.only, arguments.rounds, arguments.gigabytes))
        print(json.dumps(figures))
        return
    columns = {name: figures for name in SETTINGS if (figures := in_a_fresh_process(name))}
    print(f"{'':34}" + "".join(f"{name:>12}" for name in columns))
    for row in columns["off"]:
        print(f"{row:34}" + "".join(f"{column[row]:12.1f}" for column in columns.values()))


if __name__ == "__main__":
    main()
