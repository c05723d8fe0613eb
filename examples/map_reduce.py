"""Summarise each review, ask a person for a headline, and join them into a digest.

Usage: map_reduce.py [PROVIDER/MODEL]. By default the model is scripted. The run is kept in
digest.db: stop the program at its question, start it again, and no review is summarised twice.
"""

import asyncio
import sys
from dataclasses import dataclass
from typing import Literal

from treadle import Runner, llm
from treadle.checkpoint import SQLiteStore
from treadle.testing import ScriptedProvider
from treadle.workflow import END, START, Graph, NodeContext

REVIEWS = """\
The kettle boils in a minute, and I love it.
The lid broke in the first week.
Quiet, quick, and I love the colour."""


@dataclass
class Gist:
    mood: Literal["good", "bad"]
    topic: str


def pretend(request: llm.Request) -> str:
    """Stands in for a model."""
    good = "love" in request.messages[0].text
    return '{"mood": "good", "topic": "speed"}' if good else '{"mood": "bad", "topic": "lid"}'


model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(then=pretend)
graph = Graph("digest")


@graph.node
def split(text: str) -> list[str]:
    return text.splitlines()


reader = Runner(model, name="summarise", system="Give the gist of a product review.")
summarise = graph.map(reader, output=Gist, concurrency=4, retries=2)


@graph.node
async def digest(gists: list[Gist], ctx: NodeContext) -> str:
    good = sum(gist.mood == "good" for gist in gists)
    headline = await ctx.ask(f"{good} of {len(gists)} reviews are good. Headline?")
    return "\n".join([headline, *(f"- {gist.topic}: {gist.mood}" for gist in gists)])


graph.edge(START, split, summarise, digest, END)
workflow = graph.compile()


async def main() -> None:
    async with SQLiteStore("digest.db") as store:
        if not await store.runs("paused"):
            async for event in workflow.stream(REVIEWS, store=store):
                if event.type == "node_end" and event.node == summarise:
                    print(event.step, event.error or event.output)
                elif event.type == "workflow_end" and event.reason != "paused":
                    sys.exit(event.error)
        waiting = (await store.runs("paused"))[0]
        [request] = waiting.pending
        print(request.summary, flush=True)
        if headline := sys.stdin.readline().strip():
            reviews = [request.answer(headline)]
            print((await workflow.resume(waiting.run_id, store=store, reviews=reviews)).unwrap())


asyncio.run(main())
