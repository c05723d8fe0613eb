"""Bounding connections, so that stalled ones never use up the files that sessions need."""

import asyncio
import contextlib
import os
import resource

from uvicorn.protocols.http.h11_impl import H11Protocol

#: A session holds its file, its streams and its sandbox's pipes. macOS starts with 256.
OPEN_FILES = 10240
#: A request's line and headers must all arrive within this time.
HEADER_SECONDS = 10
#: No session is loaded unless this many more files can be opened.
FILES_FOR_A_SESSION = 32


def raise_file_limit() -> None:
    """Ask for `OPEN_FILES`, or for as many as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def file_limit() -> int:
    """How many files this process may have open."""
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return OPEN_FILES if soft == resource.RLIM_INFINITY else soft


def has_files_for_a_session() -> bool:
    """Whether one more session could work without running out of files."""
    try:
        return file_limit() - len(os.listdir("/dev/fd")) >= FILES_FOR_A_SESSION
    except FileNotFoundError:
        return True
    except OSError:
        return False


def max_connections() -> int:
    """Clients get a third of the files, and sessions the rest."""
    return file_limit() // 3


class BoundedConnection(H11Protocol):
    """Closes a request that stalls. Past the limit, the longest idle connection makes room."""

    _deadline: asyncio.TimerHandle | None = None
    _idle_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_since = self.loop.time()
        self._watch()
        if len(self.connections) > max_connections():
            idle = [c for c in self.connections if isinstance(c, BoundedConnection) and c._is_idle]
            oldest = min(idle, key=lambda each: each._idle_since)  # at worst, this one
            self.connections.discard(oldest)
            oldest.transport.abort()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._watch()

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_watching()

    @property
    def _is_idle(self) -> bool:
        """No request is being answered, and no answer is still on its way out."""
        return not self._is_answering and not self.transport.get_write_buffer_size()

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _watch(self) -> None:
        """The deadline counts from the first byte, so trickling more does not put it off."""
        if self._is_answering:
            self._stop_watching()
        elif self._deadline is None:
            self._deadline = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _stop_watching(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
