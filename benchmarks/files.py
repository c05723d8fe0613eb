"""Time and peak memory of the file tools on large inputs.

    .venv/bin/python benchmarks/files.py [--files 5000 50000] [--gigabytes 1] [--runs 5]

Each case runs in a process of its own, on files in the page cache. Memory is that process's peak,
to be compared with the first row, which only reads a small file.
"""

import argparse
import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = "".join(f"def function_{n}(value):\n    return value + {n}\n" for n in range(40))
LOG_LINE = b"2026-01-01T00:00:00Z INFO a request was served in a short time.\n"


def make_tree(root, count):
    for n in range(count):
        folder = root / f"package{n // 2500}" / f"module{n // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        needle = "NEEDLE = 1\n" if n % 1000 == 0 else ""
        (folder / f"file{n}.{'ts' if n % 10 == 0 else 'py'}").write_text(SOURCE + needle)


def make_log(path, gigabytes):
    """Returns its number of lines."""
    lines_per_block = 2**20 // len(LOG_LINE)
    blocks = max(1, int(gigabytes * 1024))
    with path.open("wb") as file:
        for _ in range(blocks):
            file.write(LOG_LINE * lines_per_block)
    return lines_per_block * blocks


async def measure(root, name, arguments, runs):
    from treadle.coder.assembly import open_session
    from treadle.coder.files import Files
    from treadle.coder.options import Options
    from treadle.coder.project import Project
    from treadle.llm.messages import ToolUse
    from treadle.testing import ScriptedProvider
    from treadle.tools import RunContext

    async with await open_session(Project(root), Options(model=ScriptedProvider())) as session:
        tool = getattr(session.get(Files), name)
        ctx = RunContext(deps=session.workspace)
        seconds = []
        for _ in range(runs + 1):  # the first imports the tool's code
            started = time.perf_counter()
            output = await tool.run(ToolUse("id", name, arguments), ctx)
            seconds.append(time.perf_counter() - started)
            if output.is_error:
                sys.exit(output.text)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{statistics.median(seconds[1:]) * 1000:.2f} | {megabytes:.0f} | {len(output.text):,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--files", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        asyncio.run(measure(*json.loads(options.case)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        environment = {"PATH": os.environ["PATH"], "HOME": str(top / "home")}

        def report(label, root, name, **arguments):
            case = json.dumps([str(root), name, arguments, options.runs])
            command = [sys.executable, "-P", __file__, "--case", case]
            row = subprocess.check_output(command, env=environment, text=True).strip()
            print(f"| {label} | {row} |", flush=True)

        print("| Case | Median ms | Peak MB | Characters |\n|---|---|---|---|")
        (top / "small.py").write_text(SOURCE)
        report("read, 80 lines", top, "read", path="small.py")
        for count in options.files:
            make_tree(root := top / str(count), count)
            report(f"grep a rare word, {count:,} files", root, "grep", pattern="NEEDLE")
            report(f"grep a common word, {count:,} files", root, "grep", pattern="return")
            report(f"glob a tenth of {count:,} files", root, "glob", pattern="**/*.ts")
            report(f"glob all of {count:,} files", root, "glob", pattern="**/*")
        lines = make_log(top / "big.log", options.gigabytes)
        size = f"{options.gigabytes:g} GB"
        report(f"read the start of {size}", top, "read", path="big.log")
        report(f"read the end of {size}", top, "read", path="big.log", offset=lines - 99)
        report(f"grep {size}", top, "grep", pattern="NEEDLE", path="big.log")


if __name__ == "__main__":
    main()
