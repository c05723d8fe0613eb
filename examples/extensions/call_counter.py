"""An event listener and a footer item: how many calls have run, and how many were denied."""

from collections import Counter

from treadle import Event
from treadle.coder import CodingSession
from treadle.runner.events import ToolEnd


async def install(session: CodingSession) -> None:
    outcomes: Counter[str] = Counter()

    def count(event: Event) -> None:
        if isinstance(event, ToolEnd):
            outcomes[event.outcome] += 1
            session.set_footer("calls", f"calls: {outcomes.total()}, denied: {outcomes['denied']}")

    session.subscribe(count)
