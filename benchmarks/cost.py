"""What a long coding session costs with each provider's default model.

Run it with `python -m benchmarks.cost [PROVIDER...]`. The real coding agent works for 300 rounds
against a simulated vendor on loopback, which caches by its own rules (`tests/llm/vendors.py`).
Each round adds about 2,500 tokens: a reply of 500, and a file of 2,000 that it reads. Prices are
the catalogue's. No time passes between rounds, so no cache expires.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from tests.llm.loopback import Server
from tests.llm.vendors import ROUTES, Turn, Vendor
from treadle import Usage
from treadle.coder import Options, Project, open_session

ROUNDS = 300
LEAST_CACHED = 0.9
MOST_FOR_OPENAI = 10.0  # US dollars


def worker(rounds: int):
    """A model that reads one file after another, and writes a summary when asked for one."""
    done = iter(range(rounds - 1))

    def reply(request) -> Turn:
        if b"Write a summary of the conversation" in request.content[-3000:]:
            return Turn("The work so far. " * 450)
        if (number := next(done, None)) is None:
            return Turn("All read.")
        return Turn(f"Part {number} is next. " * 105, [("read", {"path": f"part{number}.txt"})])

    return reply


async def session(folder: Path, model: str, rounds: int = ROUNDS) -> tuple[Usage, int]:
    """What the session used, and how often it was compacted."""
    for number in range(rounds):
        lines = (f"line {line} of part {number}: {'some words ' * 5}\n" for line in range(100))
        (folder / f"part{number}.txt").write_text("".join(lines))
    project = Project(folder)
    options = Options(model=model, mode="yolo", max_rounds=2 * rounds)
    try:
        async with await open_session(project, options) as opened:
            result = await opened.prompt("Read every part.")
            assert (result.reason, result.text) == ("completed", "All read."), result.error
            return opened.usage, opened.conversation.context
    finally:
        await project.aclose()


def measure(name: str, **settings: object) -> tuple[str, Usage, int]:
    """One session, in a home of its own and with none of the caller's keys."""
    path = os.environ["PATH"]
    with tempfile.TemporaryDirectory() as home, Server() as server:
        os.environ.clear()
        os.environ |= {"PATH": path, "HOME": home, "AWS_EC2_METADATA_DISABLED": "true"}
        vendor = Vendor(name, worker(ROUNDS))
        server.play(lambda request: server.requests.clear() or vendor(request))
        config = Path(home, ".config/treadle/config.json")
        config.parent.mkdir(parents=True)
        providers = vendor.set_up(server.url, os.environ.__setitem__)
        config.write_text(json.dumps({"providers": providers, **settings}))
        (folder := Path(home, "project")).mkdir()
        usage, compactions = asyncio.run(session(folder, vendor.spec))
        assert not vendor.rejections, vendor.rejections
        return vendor.spec, usage, compactions


def main() -> int:
    names = sys.argv[1:] or [name for name, route in ROUTES.items() if route.model is None]
    runs = [(name, "", {}) for name in names]
    if "openai" in names:
        runs.append(("openai", ", past the price step", {"compaction": {"at_tokens": 10**6}}))
    print("| Model | Cost | Read from the cache | Compactions |\n|---|---|---|---|")
    missed = False
    for name, remark, settings in runs:
        model, usage, compactions = measure(name, **settings)
        share = usage.cache_read_tokens / usage.prompt_tokens
        print(
            f"| `{model}`{remark} | ${usage.cost:.2f} | {share:.1%} | {compactions} |", flush=True
        )
        is_dear = name == "openai" and not settings and usage.cost > MOST_FOR_OPENAI
        missed |= share < LEAST_CACHED or is_dear
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
