"""What the terminal UI costs for a keystroke, for a streamed chunk and while idle (Linux).

    .venv/bin/python benchmarks/tui.py [--lines 10 1000 10000] [--keys 500] [--chunks 200]

The real program runs in an 80x24 pseudo-terminal against a scripted model on loopback. Each row is
a fresh process that has first printed that many lines. Each key and chunk is sent only once the
one before it is on screen, so none shares a frame. CPU is that of the whole process.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.command import Command
from tests.support.model_server import Hold, ModelServer
from tests.support.terminal import BACKSPACE, IDLE, Terminal

IDLE_SECONDS = 5
COLUMNS = (
    *("history lines", "launch ms", "key ms", "key CPU ms", "key bytes"),
    *("chunk CPU ms", "chunk bytes", "idle CPU ms", "idle wake-ups"),
)


def cpu_ms(terminal):
    fields = Path(f"/proc/{terminal.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def wake_ups(terminal):
    threads = Path(f"/proc/{terminal.process.pid}/task").glob("*/status")
    lines = (line for path in threads for line in path.read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt"))


def settle(terminal):
    while terminal.read(1):
        pass


def measure_keys(terminal, count):
    cpu = cpu_ms(terminal)
    written = len(terminal.output)
    waits = []
    terminal.send("typing ")
    settle(terminal)
    for index in range(count):
        started = time.perf_counter()
        terminal.send(BACKSPACE if index % 2 else "x")
        assert terminal.read(30)
        waits.append((time.perf_counter() - started) * 1000)
    spent = cpu_ms(terminal) - cpu
    sent = len(terminal.output) - written
    return statistics.median(waits), spent / count, sent / count


def measure_chunks(terminal, model, count):
    """A reply of paragraphs, ten chunks each."""
    steps = [(Hold(), f"word{n:04}" + (" " if n % 10 < 9 else "\n\n")) for n in range(count)]
    model.play([part for step in steps for part in step])
    terminal.enter("")
    terminal.wait_until(steps[0][0].reached.is_set)
    cpu = cpu_ms(terminal)
    written = len(terminal.output)
    for hold, text in steps:
        mark = len(terminal.output)
        word = text.strip().encode()
        hold.release.set()
        terminal.wait_until(lambda mark=mark, word=word: word in terminal.output[mark:])
    return (cpu_ms(terminal) - cpu) / count, (len(terminal.output) - written) / count


def measure_idle(terminal):
    terminal.wait_for(IDLE)
    settle(terminal)
    cpu = cpu_ms(terminal)
    woken = wake_ups(terminal)
    assert not terminal.read(IDLE_SECONDS), "it wrote while idle"
    return cpu_ms(terminal) - cpu, wake_ups(terminal) - woken


def measure(home, lines, options):
    with ModelServer() as model:
        model.prompt_tokens = lambda body: 1000
        Command(home, home, model.url).configure(compaction={"auto": False})
        model.play("".join(f"- item {n}\n" for n in range(lines)))
        started = time.perf_counter()
        with Terminal(home) as terminal:
            terminal.wait_for(IDLE)
            launch = (time.perf_counter() - started) * 1000
            terminal.enter("Fill the history")
            terminal.wait_for(f"item {lines - 1}", IDLE)
            settle(terminal)
            keys = measure_keys(terminal, options.keys)
            chunks = measure_chunks(terminal, model, options.chunks)
            return (lines, launch, *keys, *chunks, *measure_idle(terminal))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--lines", type=int, nargs="+", default=[10, 1000, 10_000])
    parser.add_argument("--keys", type=int, default=500)
    parser.add_argument("--chunks", type=int, default=200)
    options = parser.parse_args()
    path = os.environ["PATH"]
    print("  ".join(COLUMNS))
    for lines in options.lines:
        with tempfile.TemporaryDirectory() as home:
            os.environ.clear()
            os.environ.update(HOME=home, PATH=path, LANG="C.UTF-8")
            figures = zip(COLUMNS, measure(Path(home), lines, options), strict=True)
            print("  ".join(f"{round(value, 1):>{len(name)}g}" for name, value in figures))
    print(f"Idle figures are totals over {IDLE_SECONDS} s.")


if __name__ == "__main__":
    main()
