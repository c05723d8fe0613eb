"""Cutting a stream of bytes, split anywhere, into JSON payloads."""

from typing import Generic, TypeVar

import msgspec

MAX_LINE_BYTES = 64 * 2**20
MAX_STRAY_LINES = 100_000

T = TypeVar("T")


class StreamError(Exception):
    """The bytes are not what the protocol promises."""


class Lines:
    """Newline-delimited JSON."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The payloads that `data` completes."""
        return [line for line in self._split(data) if line.strip()]

    def close(self) -> list[bytes]:
        """What was still waiting for a line end."""
        return self.feed(b"\n\n")

    def _split(self, data: bytes) -> list[bytes]:
        lines = data.split(b"\n")
        rest = lines.pop()
        if self._rest and lines:
            lines[0] = bytes(self._rest) + lines[0]
            self._rest.clear()
        if rest:
            self._rest += rest
            if len(self._rest) > MAX_LINE_BYTES:
                raise StreamError(f"a line is longer than {MAX_LINE_BYTES >> 20} MB")
        return lines


class Events(Lines):
    """The data of server-sent events. Every protocol repeats an event's name in its data."""

    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []
        self._stray: list[bytes] | None = []  # the body so far, while it shows no sign of events
        self._ended_in_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._ended_in_cr or b"\r" in data:  # a line may end in CR, LF or both
            data = data.removeprefix(b"\n") if self._ended_in_cr else data
            self._ended_in_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        payloads = []
        for line in self._split(data):
            if self._stray is not None:
                line = self._before_first_event(line, self._stray)
            if line.startswith(b"data:"):
                line = line[5:].strip()
                # Some servers leave out the blank line, so what looks whole is not kept waiting.
                if not self._data and (line.endswith(b"}") or line == b"[DONE]"):
                    payloads.append(line)
                elif line:
                    self._data.append(line)
            elif self._data and not line.strip():
                payloads.append(b"\n".join(self._data))
                self._data.clear()
            elif line.startswith(b'{"error"') and self._stray is None:
                payloads.append(line)
            elif line.startswith(b"error:"):  # older llama.cpp
                payloads.append(b'{"error":%s}' % line[6:])
        return payloads

    def close(self) -> list[bytes]:
        """A server that ignored `stream` has sent one document, which comes out here."""
        payloads = super().close()
        return payloads or ([b"\n".join(self._stray)] if self._stray else [])

    def _before_first_event(self, line: bytes, stray: list[bytes]) -> bytes:
        line = line.removeprefix(b"\xef\xbb\xbf")
        if line.startswith((b"data:", b"event:")):
            self._stray = None
        elif line.strip() and not line.startswith(b":") and len(stray) < MAX_STRAY_LINES:
            stray.append(line)
        return line


class Decoder(Generic[T]):
    """Typed decoding that also takes what strict JSON parsers refuse but servers send."""

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._strict = msgspec.json.Decoder(shape, strict=False).decode

    def __call__(self, payload: bytes) -> T:
        try:
            return self._strict(payload)
        except (ValueError, RecursionError):
            import json

        try:  # half a surrogate pair, a broken UTF-8 sequence, a raw control character
            value = json.loads(payload.decode(errors="replace"), strict=False)
            return msgspec.convert(value, self._shape, strict=False)
        except (ValueError, RecursionError) as error:
            start = payload[:60].decode(errors="replace")
            raise StreamError(f"cannot read {start!r}: {error}") from error
