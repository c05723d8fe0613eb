"""Reviewers that decide by rule, and leave the rest to a person."""

import inspect
from collections.abc import Awaitable, Callable

from treadle.review.types import Review, Reviewer, ReviewRequest


class RequireHuman(Reviewer):
    """Never decides, so the run pauses."""

    async def review(self, request: ReviewRequest) -> None:
        return None


class Policy(Reviewer):
    """Decides with a plain or async function. What that leaves open goes to `otherwise`."""

    def __init__(
        self,
        decide: Callable[[ReviewRequest], Review | Awaitable[Review | None] | None],
        otherwise: Reviewer | None = None,
    ) -> None:
        self._decide = decide
        self._otherwise = otherwise or RequireHuman()

    async def review(self, request: ReviewRequest) -> Review | None:
        review = self._decide(request)
        review = await review if inspect.isawaitable(review) else review
        return review or await self._otherwise.review(request)


class ApproveLowRisk(Policy):
    """Approves what has a `low` risk. The rest goes to `otherwise`, or pauses the run."""

    def __init__(self, otherwise: Reviewer | None = None) -> None:
        super().__init__(lambda asked: asked.approve() if asked.risk == "low" else None, otherwise)
