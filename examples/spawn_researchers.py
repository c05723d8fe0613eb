"""A parent starts two children, and sleeps until their results arrive in its inbox."""

import asyncio
import re

from treadle import Runner, tool
from treadle.llm import Request
from treadle.spawn import Profile, Spawner
from treadle.testing import ScriptedProvider, call

STOCK = {"bolts": 140, "nuts": 95}


@tool(read_only=True)
def count(part: str) -> int:
    """How many of a part are in stock."""
    return STOCK[part]


def clerk(request: Request) -> object:
    """Stands in for the children's model: look the part up, then report."""
    part = request.messages[0].text.split()[-1]
    if results := request.messages[-1].results:
        return f"There are {results[0].output} {part}."
    return call("count", part=part)


def manager(request: Request) -> str:
    """Stands in for the parent's model: wait until both reports are in, then add them up."""
    heard = " ".join(message.text for message in request.messages if message.role == "user")
    counts = [int(number) for number in re.findall(r"There are (\d+)", heard)]
    return f"{sum(counts)} parts in all." if len(counts) == len(STOCK) else "Waiting."


async def main() -> None:
    profile = Profile(
        "clerk", "Counts one part.", model=ScriptedProvider(then=clerk), tools=[count]
    )
    model = ScriptedProvider(
        [call("spawn", agent="clerk", prompt=f"Count the {part}") for part in STOCK], then=manager
    )
    async with Spawner([profile]) as spawner:
        runner = Runner(model, tools=[spawner], inboxes=[spawner])
        async for event in runner.stream("How many parts do we have?"):
            if event.type == "task_done" or event.type == "done":
                print(f"{event.agent or 'parent'}: {event.text}")


if __name__ == "__main__":
    asyncio.run(main())
