"""How the loop's cost grows with the rounds of a run, and with the runs that share a runner.

The model is a scripted Chat Completions server in another process, on loopback.
"""

import asyncio
import json
import multiprocessing
import resource
import socket
import time
from concurrent.futures import ProcessPoolExecutor

from treadle import Limits, Runner, connect, tool


@tool(read_only=True)
async def lookup(n: int) -> str:
    """Look a number up."""
    return f"{n:04}" + "x" * 1020


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The URL's first segment says how many calls to make before the answer."""
    while head := await reader.readline():
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        made = body.count(b'"tool_call_id"')
        wanted = int(head.split(b"/")[1])
        function = {"name": "lookup", "arguments": json.dumps({"n": made})}
        call = {"tool_calls": [{"index": 0, "id": f"call_{made}", "function": function}]}
        choice = {"delta": call if made < wanted else {"content": "done"}, "finish_reason": "stop"}
        reply = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))
    writer.close()


def serve(listener: socket.socket) -> None:
    async def forever() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=2048)).serve_forever()

    asyncio.run(forever())


def measure(port: int, rounds: int, runs: int) -> str:
    provider = connect("chat/scripted", base_url=f"http://127.0.0.1:{port}/{rounds}")
    runner = Runner(provider, tools=[lookup], limits=Limits(rounds=None))

    async def work() -> None:
        results = await asyncio.gather(*(runner.run("Go.") for _ in range(runs)))
        assert all(r.reason == "completed" and r.rounds == rounds + 1 for r in results), results[0]

    started = time.process_time()
    asyncio.run(work())
    per_round = (time.process_time() - started) * 1000 / (runs * (rounds + 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{runs:5} x {rounds:5} rounds: {per_round:.2f} ms of CPU a round, {peak:.0f} MB at peak"


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    fresh = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        server = fresh.Process(target=serve, args=(listener,), daemon=True)
        server.start()
        for rounds, runs in ((200, 1), (2000, 1), (10, 100), (10, 1000)):
            with ProcessPoolExecutor(1, fresh) as pool:
                print(pool.submit(measure, listener.getsockname()[1], rounds, runs).result())
        server.terminate()


if __name__ == "__main__":
    main()
