"""The reviewer whose answers come over HTTP."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from treadle.llm import Event
from treadle.review import Decision, Review, Reviewer, ReviewRequest
from treadle.runner.events import ReviewRequested
from treadle.server.events import Outcome, PermissionResolved
from treadle.server.refusal import RefusedError

_OUTCOMES: dict[Decision, Outcome] = {"approve": "allowed", "edit": "edited", "deny": "denied"}


class _Waiting(Struct):
    request: ReviewRequest
    answer: asyncio.Future[Review | None]
    after: asyncio.Future[Any] | None = None  # the call waits for this once it is answered


class PendingReviews(Reviewer):
    """A request belongs to no connection. It waits until it is answered or its run ends."""

    def __init__(self) -> None:
        self.publish: Callable[[Event], None] = lambda event: None  # until the session has a feed
        self._waiting: dict[str, _Waiting] = {}

    @property
    def requests(self) -> list[ReviewRequest]:
        """Those that can still be answered, the oldest first."""
        return [each.request for each in self._waiting.values() if not each.answer.done()]

    async def review(self, request: ReviewRequest) -> Review | None:
        """Announce the request, and wait for a client to answer it."""
        waiting = _Waiting(request, asyncio.get_running_loop().create_future())
        self._waiting[request.id] = waiting
        self.publish(ReviewRequested(request, agent=request.agent))
        outcome: Outcome = "expired"
        try:
            if review := await waiting.answer:
                outcome = _OUTCOMES[review.decision]
            if waiting.after:
                await asyncio.wait([waiting.after])
            return review
        finally:
            del self._waiting[request.id]
            self.publish(PermissionResolved(request.id, outcome, agent=request.agent))

    def find(self, request_id: str) -> ReviewRequest:
        """A request that can still be answered. Raises `RefusedError` for any other."""
        for request in self.requests:
            if request.id == request_id:
                return request
        raise RefusedError(
            "not_found", f"no review {request_id!r} is waiting: it may be answered or expired"
        )

    def answer(self, review: Review, after: asyncio.Future[Any] | None = None) -> None:
        """Settle a request that `find` has just returned. Its call goes on once `after` is done."""
        waiting = self._waiting[review.request_id]
        waiting.after = after
        waiting.answer.set_result(review)

    def pause(self, request_ids: Collection[str]) -> None:
        """Leave these undecided. Their turn pauses, and asks again when it is resumed."""
        for request in self.requests:
            if request.id in request_ids:
                self._waiting[request.id].answer.set_result(None)
