"""Many sessions streaming at once to clients that drop and reconnect, and their idle memory.

    .venv/bin/python benchmarks/server.py [--sessions 100] [--deltas 300] [--seed 1]

A real `treadle serve` talks to a scripted model on loopback, which starts no reply until every
session has asked for one. Each client drops its stream after 1 to 60 events and comes back with
`Last-Event-ID`. Memory is the proportional set size (Linux only) of the server and all its
descendants, beyond what they had with one used session. Exits with 1 if an event is out of place.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx2

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.command import Command
from tests.support.model_server import Hold, ModelServer, call

SETTLE_SECONDS = 2


def memory(pid: int) -> tuple[float, int]:
    """The megabytes and the number of a process and its descendants."""
    megabytes = 0.0
    count = 0
    with contextlib.suppress(OSError, IndexError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        megabytes = int(rollup.split("\nPss:")[1].split()[0]) * 1024 / 1e6
        count = 1
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                more, others = memory(int(child))
                megabytes = megabytes + more
                count = count + others
    return megabytes, count


class Script:
    """Replies with numbered words that name their session, once all sessions are waiting."""

    def __init__(self, sessions: int, deltas: int) -> None:
        self.deltas = deltas
        self._together = threading.Barrier(sessions)

    def words(self, name: str) -> list[str]:
        return [f"{name}:{number} " for number in range(self.deltas)]

    def __call__(self, body: dict) -> list:
        last = body["messages"][-1]
        said = json.dumps(last["content"])
        if last["role"] == "user" and "run a command" in said:
            return [call("bash", command="true")]
        if "stream " not in said:
            return ["done"]
        self._together.wait(120)
        pause = Hold()
        pause.release.wait = lambda _: time.sleep(0.01)  # a model's pace
        words = self.words(said.split("stream ")[1][:16])
        return [part for word in words for part in (word, pause)]


async def follow(http: httpx2.AsyncClient, name: str, chance: random.Random) -> tuple[list, int]:
    """A turn's events, and how many connections it took to get them."""
    accepted = await http.post(f"/v1/sessions/{name}/prompt", json={"text": f"stream {name}"})
    last = accepted.json()["after_seq"]
    events = []
    connections = 0
    while True:
        connections = connections + 1
        patience = len(events) + chance.randint(1, 60)
        headers = {"Last-Event-ID": str(last)}
        async with http.sse(f"/v1/sessions/{name}/events", headers=headers) as stream:
            async for frame in stream:
                events.append(json.loads(frame.data))
                last = frame.id
                if frame.event == "done":
                    return events, connections
                if len(events) == patience:
                    break
        await asyncio.sleep(chance.uniform(0, 0.05))


def is_intact(events: list[dict], words: list[str]) -> bool:
    numbers = [event["seq"] for event in events]
    return (
        numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        and (events[0]["type"], events[-1]["reason"]) == ("run_start", "completed")
        and [event["text"] for event in events if event["type"] == "text_delta"] == words
    )


async def measure(http: httpx2.AsyncClient, pid: int, script: Script, count: int, seed: int) -> int:
    async def create() -> str:
        return (await http.post("/v1/sessions")).json()["id"]

    async def run_command(name: str) -> None:
        body = {"text": "run a command", "wait": True}
        result = (await http.post(f"/v1/sessions/{name}/prompt", json=body)).json()
        assert (result["reason"], result["rounds"]) == ("completed", 2), result

    async def report(stage: str) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        megabytes, processes = memory(pid)
        each = (megabytes - base) / count
        helpers = (processes - base_processes) / count
        print(f"idle, {stage}: {each:.2f} MB and {helpers:.1f} helper processes a session")

    await run_command(await create())
    await asyncio.sleep(SETTLE_SECONDS)
    base, base_processes = memory(pid)
    print(f"with one used session: {base:.0f} MB in {base_processes} processes")
    names = [await create() for _ in range(count)]
    await report("new")

    started = time.perf_counter()
    clients = [follow(http, name, random.Random(seed + n)) for n, name in enumerate(names)]
    results = await asyncio.gather(*clients)
    broken = sum(not is_intact(r[0], script.words(n)) for n, r in zip(names, results, strict=True))
    print(
        f"{count} sessions, {sum(len(events) for events, _ in results):,} events over "
        f"{sum(connections for _, connections in results):,} connections in "
        f"{time.perf_counter() - started:.1f} s; sessions with an event lost, repeated or "
        f"reordered: {broken}"
    )
    await report("after that turn")
    for name in names:
        await run_command(name)
    await report("after a command")
    return 1 if broken else 0


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--sessions", 100), ("--deltas", 300), ("--seed", 1)):
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        home = Path(scratch, "home")
        project = Path(scratch, "project")
        project.mkdir()
        model.respond = script = Script(given.sessions, given.deltas)
        flags = ["--addr", "127.0.0.1:0", "--mode", "yolo", f"--max-sessions={given.sessions + 1}"]
        variables = {"HOME": str(home), "PATH": os.environ["PATH"]}
        command = Command(project, home, model.url)
        with command.start("serve", *flags, env=variables, stderr=None) as server:
            try:
                ready = json.loads(server.stdout.readline())
                async with httpx2.AsyncClient(
                    base_url=ready["url"],
                    headers={"Authorization": f"Bearer {ready['token']}"},
                    limits=httpx2.Limits(max_connections=None),
                    timeout=180,
                    trust_env=False,
                ) as http:
                    return await measure(http, server.pid, script, given.sessions, given.seed)
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
