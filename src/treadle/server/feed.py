"""A session's recent events, numbered and ready to send."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import AsyncIterator

from treadle.llm import Event
from treadle.llm.text import to_json
from treadle.server.events import Gap, SessionClosed

MAX_EVENTS = 4096
MAX_BYTES = 16 << 20
#: After this long without an event, only this much is kept.
IDLE_SECONDS = 60.0
IDLE_BYTES = 512 << 10
KEEP_ALIVE_SECONDS = 15.0
KEEP_ALIVE = b": keep-alive\n\n"
_WRITE_BYTES = 64 << 10
# JSON lets these through, and some clients' line readers split at them.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def frame_data(data: bytes) -> bytes:
    """JSON that stays on one line for every client."""
    if not data.isascii():
        for raw, escaped in _LINE_BREAKS:
            data = data.replace(raw, escaped)
    return data


class Feed:
    """One buffer serves every client. A client is only a position in it, so a slow one holds up
    nothing and has no queue to grow.
    """

    def __init__(self, session_id: str, start: int = 0) -> None:
        self.seq = self._start = start  # that of the latest event
        self._session = to_json(session_id)
        self._frames: deque[bytes] = deque()
        self._bytes = 0
        self._changed = asyncio.Event()
        self._closed = False
        self._idle_check: asyncio.TimerHandle | None = None

    def publish(self, event: Event) -> None:
        """Give the event the next number, and wake the clients that wait."""
        if self._closed:
            return
        self.seq += 1
        self._frames.append(frame := self._frame(event, self.seq))
        self._bytes += len(frame)
        self._trim(max(MAX_BYTES, len(frame)))
        self._changed.set()
        self._changed.clear()
        if self._idle_check is None:
            self._check_later()

    def close(self) -> None:
        """Send `session_closed`, after which every stream ends."""
        self.publish(SessionClosed())
        self._closed = True
        if self._idle_check:
            self._idle_check.cancel()

    async def read(self, after: int, *, follow: bool = True) -> AsyncIterator[bytes]:
        """The stream from just after that number. Zero stands for the start of this feed."""
        position = after or self._start
        end = self.seq
        while follow or position != end:
            before_oldest = self.seq - len(self._frames)
            if not before_oldest <= position <= self.seq:
                yield self._frame(Gap(position), before_oldest)
                position = before_oldest
                end = max(end, before_oldest)
            elif position < self.seq:
                count, data = self._batch(position, self.seq if follow else end)
                position += count
                for offset in range(0, len(data), _WRITE_BYTES):
                    yield data[offset : offset + _WRITE_BYTES]
                    await asyncio.sleep(0)  # a long replay lets turns run, and sees its client go
            elif self._closed:
                return
            else:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                        await self._changed.wait()
                if position == self.seq:
                    yield KEEP_ALIVE

    def _batch(self, after: int, last: int) -> tuple[int, bytes]:
        """How many frames fit in one write, and their bytes. A large one comes alone, uncopied."""
        # From the right, because most clients are near the end.
        unread = list(itertools.islice(reversed(self._frames), self.seq - last, self.seq - after))
        batch = [unread.pop()]
        size = len(batch[0])
        while unread and (size := size + len(unread[-1])) <= _WRITE_BYTES:
            batch.append(unread.pop())
        return len(batch), b"".join(batch)

    def _frame(self, event: Event, seq: int) -> bytes:
        data = frame_data(event.to_json())
        fields = (seq, event.type.encode(), data[:-1], seq, self._session)
        return b'id: %d\nevent: %s\ndata: %s,"seq":%d,"session":%s}\n\n' % fields

    def _trim(self, limit: int) -> None:
        while len(self._frames) > MAX_EVENTS or self._bytes > limit:
            self._bytes -= len(self._frames.popleft())

    def _check_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._idle_check = loop.call_later(IDLE_SECONDS, self._trim_if_idle, self.seq)

    def _trim_if_idle(self, seen: int) -> None:
        self._idle_check = None
        if seen == self.seq:
            self._trim(IDLE_BYTES)
        else:
            self._check_later()
