"""How the cost of storing, resuming and listing sessions grows.

    .venv/bin/python benchmarks/resume.py [--messages 1000 2000 5000 10000] [--sessions 5000]

Each session is written by a real run of one-call rounds, whose results have 2 KB each. `store` is
the time that the file takes from each of the last hundred rounds, and `resume` that of opening a
coding session from the file, in the page cache. Growth is linear if the last column is level.
"""

import argparse
import asyncio
import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

from treadle import Conversation, Limits, Message, RunContext, Runner, Usage
from treadle.coder import Options, Project, open_session
from treadle.coder.store import list_sessions
from treadle.coder.store.catalog import new_session_id, session_path
from treadle.coder.store.search import search_sessions
from treadle.llm import Reply, Text, ToolUse
from treadle.runner.events import RequestStart
from treadle.session import SessionFile
from treadle.testing import ScriptedProvider

OUTPUT = "def function(value):\n    return value + 1\n" * 48


async def read(ctx: RunContext, path: str) -> str:
    """Read a file."""
    ctx.state("seen")[path] = "0" * 32
    return OUTPUT


class Timed:
    """A sink that notes how long another takes over each round."""

    def __init__(self, sink):
        self.sink = sink
        self.rounds = [0.0]

    async def emit(self, event, conversation):
        if isinstance(event, RequestStart):
            self.rounds.append(0.0)
        started = time.perf_counter()
        await self.sink.emit(event, conversation)
        self.rounds[-1] += time.perf_counter() - started


def reply(request):
    number = len(request.messages)
    call = ToolUse(f"call_{number}", "read", {"path": f"src/file{number % 400}.py"})
    return Reply(Message("assistant", (Text("Reading.", "model"), call)), Usage(number, 20))


async def write_session(root, messages):
    with SessionFile(session_path(root, new_session_id())) as file:
        runner = Runner(ScriptedProvider(then=reply), tools=[read], sinks=[timed := Timed(file)])
        await runner.run("Read everything.", limits=Limits(rounds=messages // 2))
    return file.path, statistics.median(timed.rounds[-100:])


async def resume(root, path, messages):
    options = Options(model=ScriptedProvider(), resume=path.stem)
    gc.collect()
    started = time.perf_counter()
    async with await open_session(Project(root), options) as session:
        seconds = time.perf_counter() - started
        assert len(session.conversation.messages) >= messages
    return seconds


def time_listing(root, count, runs):
    for number in range(count):
        messages = [Message.user(f"Task {number}"), Message.assistant(OUTPUT * 10)]
        with SessionFile(session_path(root, new_session_id())) as file:
            file.save(Conversation(messages=messages))
    cases = {
        "list, with 50 titles": lambda: [info.title for info in list_sessions(root)[:50]],
        "search them all": lambda: list(search_sessions(list_sessions(root), "needle")),
    }
    print(f"\n{count:,} sessions of 20 KB")
    for name, case in cases.items():
        times = []
        for _ in range(runs):
            started = time.perf_counter()
            case()
            times.append(time.perf_counter() - started)
        print(f"{name:<22}{statistics.median(times) * 1e3:>8.0f} ms")


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--messages", type=int, nargs="+", default=[1000, 2000, 5000, 10_000])
    parser.add_argument("--sessions", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
            os.environ[name] = str(root / "home")
        print("messages  file MB  store ms/round  resume ms  resume ms/1,000 messages")
        for count in arguments.messages:
            path, storing = await write_session(root, count)
            times = [await resume(root, path, count) for _ in range(arguments.runs)]
            size = path.stat().st_size / 1e6
            resuming = statistics.median(times) * 1e3
            print(
                f"{count:>8,}{size:>9.1f}{storing * 1e3:>16.3f}{resuming:>11.1f}"
                f"{resuming / count * 1000:>26.1f}"
            )
        time_listing(root / "another", arguments.sessions, arguments.runs)


if __name__ == "__main__":
    asyncio.run(main())
