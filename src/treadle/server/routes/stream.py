"""A session's events, as server-sent events."""

import asyncio
from collections.abc import AsyncIterator

from msgspec import UNSET
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from treadle.server.bodies import Position
from treadle.server.loaded import LoadedSession
from treadle.server.operation import SESSION, Call, Operations, parse_text
from treadle.server.refusal import RefusedError

MAX_STREAMS = 64

operations = Operations()


class EventStream(StreamingResponse):
    """Server-sent events. With `loaded`, it counts as one of that session's streams."""

    media_type = "text/event-stream"

    def __init__(self, frames: AsyncIterator[bytes], loaded: LoadedSession | None = None) -> None:
        # The second header keeps nginx from holding events back.
        super().__init__(frames, headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._loaded = loaded

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Unlike Starlette's own, it notices at once when the client of a quiet stream leaves."""
        if self._loaded:
            self._loaded.streams += 1
        sending = asyncio.create_task(self.stream_response(send))
        leaving = asyncio.create_task(self.listen_for_disconnect(receive))
        try:
            await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if self._loaded:
                self._loaded.streams -= 1
            sending.cancel()
            leaving.cancel()
        if sending.done() and not isinstance(sending.exception(), OSError):
            sending.result()


@operations.add("GET", f"{SESSION}/events", {200: EventStream}, Position)
async def stream_events(call: Call, query: Position) -> EventStream:
    """The events from now on, or from after `Last-Event-ID`, or else `after`."""
    loaded = call.loaded
    after = query.after
    if last_id := call.request.headers.get("last-event-id"):
        after = parse_text({"after": last_id}, Position, "Last-Event-ID").after
    if loaded.streams >= MAX_STREAMS:
        raise RefusedError("too_many", f"{MAX_STREAMS} streams of this session are open")
    start = loaded.feed.seq if after is UNSET else after
    return EventStream(loaded.feed.read(start, follow=query.follow), loaded)
