"""Throughput of 1, 2 and 4 worker processes, with a scripted model of fixed latency.

Run it from the checkout: `.venv/bin/python -m benchmarks.workers`. It starts its own Temporal
development server, and all the processes share this machine and an SQLite store (or `--store`).
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path

from tests.support.temporal import Fleet, development_server
from treadle import Runner, tool
from treadle.durable import Cluster
from treadle.testing import ScriptedProvider, call

LATENCY = 0.5
ROUNDS = 4
SLOTS = 4


@tool
def step() -> str:
    return "ok"


async def reply(request):
    await asyncio.sleep(LATENCY)
    made = sum(message.role == "assistant" for message in request.messages)
    return call("step") if made < ROUNDS - 1 else "Done."


KINDS = {"agent": Runner(ScriptedProvider(then=reply), tools=[step])}


async def seconds_for(jobs, fleet):
    """From the first submission until the last result has been read."""
    where = fleet.environment
    store = where["TREADLE_STORE"]
    queue = where["TREADLE_QUEUE"]
    async with await Cluster.connect(
        where["TEMPORAL_ADDRESS"], store=store, queue=queue
    ) as cluster:
        started = time.perf_counter()
        ids = [await cluster.submit("agent", "Go.", id=f"{queue}/{n}") for n in range(jobs)]
        ended = [job async for job in cluster.watch(ids) if job.ended]
        seconds = time.perf_counter() - started
        assert [(job.status, job.rounds) for job in ended] == [("completed", ROUNDS)] * jobs
        for job_id in ids:
            await cluster.delete(job_id)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=96)
    parser.add_argument("--store", help="a postgresql:// URL")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]  # a real cluster's key and TLS settings do not fit this server
    print(f"{options.jobs} jobs of {ROUNDS} requests at {LATENCY} s; {SLOTS} slots a worker")
    print("workers  seconds  jobs/s  speed-up  of ideal")
    rates = []
    with development_server() as address:
        for count in (1, 2, 4):
            with tempfile.TemporaryDirectory() as folder:
                fleet = Fleet(address, Path(folder))
                if options.store:
                    fleet.environment["TREADLE_STORE"] = options.store
                try:
                    app = ("--app", "benchmarks.workers:KINDS", "--slots", str(SLOTS))
                    fleet.start(*app, count=count, cwd=Path(__file__).parents[1])
                    seconds = asyncio.run(seconds_for(options.jobs, fleet))
                finally:
                    fleet.kill_all()
            rates.append(rate := options.jobs / seconds)
            ideal = count * SLOTS / (ROUNDS * LATENCY)
            gain = rate / rates[0]
            print(f"{count:7}  {seconds:7.1f}  {rate:6.2f}  {gain:7.2f}x  {rate / ideal:8.0%}")


if __name__ == "__main__":
    main()
