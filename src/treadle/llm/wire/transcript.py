"""Encoding a growing history without encoding its beginning again for every request."""

import threading
from collections.abc import Callable, Sequence

from msgspec import Struct

from treadle.llm.history import Exchange, Rules, adapt, opening, spans
from treadle.llm.messages import Json, Message
from treadle.llm.profiles import Profile
from treadle.llm.text import to_json
from treadle.llm.tokens import estimate_tokens
from treadle.llm.wire.monitor import Monitor

MAX_TRANSCRIPTS = 2048
MAX_BYTES = 64 * 2**20

#: An exchange as a protocol's items. The flag is set on the last few, which may get cache marks.
EncodeExchange = Callable[[Exchange, Profile, bool], list[Json]]


class _Piece(Struct):
    """One exchange, encoded."""

    messages: Sequence[Message]
    items: bytes
    tokens: int  # an estimate


class Transcript:
    """The encoded form of one conversation's settled exchanges, and what its server rejected."""

    def __init__(self, rules: Rules, profile: Profile, monitor: Monitor) -> None:
        self.rules = rules
        self.profile = profile
        self.monitor = monitor  # outlives this transcript, as long as the conversation does
        self.tokens = 0  # an estimate for the messages of the latest request
        self._rejected: list[Message] = []  # those that the rules take something from
        self._start_over()

    def _start_over(self) -> None:
        self._messages: list[Message] = []
        self._encoded = bytearray()
        self._ids: set[str] = set()
        self._settled_tokens = 0
        self._latest: tuple[_Piece, set[str]] | None = None  # with the ids in use after it

    def __len__(self) -> int:
        return len(self._encoded)

    @property
    def settled(self) -> int:
        """How many messages are encoded for good."""
        return len(self._messages)

    def is_start_of(self, messages: Sequence[Message]) -> bool:
        """Whether `messages` goes on from what was encoded."""
        # Comparing shared messages is a pointer check. The next one shows that they are settled.
        count = len(self._messages)
        if count and (len(messages) <= count or messages[count].role != "assistant"):
            return False
        starts = (self._messages, self._rejected)
        return all(list(messages[: len(start)]) == start for start in starts)

    def encode(
        self, messages: Sequence[Message], encode: EncodeExchange, recent: int
    ) -> list[bytes | bytearray]:
        """The items, in pieces to join. The last `recent` exchanges are encoded afresh."""
        last_changed = max(self.rules.without_media, default=-1)
        self._rejected = list(messages[: max(self.rules.thinking_from, last_changed + 1)])
        found = list(spans(messages, len(self._messages)))
        if len(found) < recent:  # rewound, so that settled exchanges are recent again
            self._start_over()
            found = list(spans(messages))
        for span in found[:-recent]:
            self._settle(messages, span, encode)
        ids = set(self._ids)
        tail = [self._piece(messages, span, encode, ids, True) for span in found[-recent:]]
        # With no mark in it, an exchange is the same once settled, so it is encoded only once.
        is_final = recent == 1 and not (self.profile.cache_marks or self.rules.resumes)
        self._latest = (tail[0], ids) if is_final else None
        self.tokens = self._settled_tokens + sum(piece.tokens for piece in tail)
        return [self._encoded, b",".join([piece.items for piece in tail])]

    def _settle(self, messages: Sequence[Message], span: range, encode: EncodeExchange) -> None:
        if self._latest and self._latest[0].messages == messages[span.start : span.stop]:
            piece, self._ids = self._latest
        else:
            piece = self._piece(messages, span, encode, self._ids, False)
        self._latest = None
        self._encoded += piece.items
        self._encoded += b","
        self._messages += piece.messages
        self._settled_tokens += piece.tokens

    def _piece(
        self,
        messages: Sequence[Message],
        span: range,
        encode: EncodeExchange,
        ids: set[str],
        recent: bool,
    ) -> _Piece:
        exchange = adapt(messages, span, self.rules, self.profile.files, ids)
        items = encode(opening(), self.profile, False) if span.start == 0 and exchange.reply else []
        items += encode(exchange, self.profile, recent)
        own = messages[span.start : span.stop]
        return _Piece(own, to_json(items)[1:-1], estimate_tokens(own))


class Transcripts:
    """The most recently used, by cache key. Losing one costs time and changes nothing else."""

    def __init__(self) -> None:
        self._kept: dict[str, Transcript] = {}
        self._bytes = 0
        self._lock = threading.Lock()  # `run_sync` may be called from several threads

    def take(self, key: str | None) -> Transcript | None:
        """The caller has it to itself until it is put back."""
        with self._lock:
            return None if key is None else self._remove(key)

    def put(self, key: str | None, transcript: Transcript) -> None:
        """Keep it for the conversation's next request."""
        if key is None:
            return
        with self._lock:
            self._remove(key)
            self._kept[key] = transcript
            self._bytes += len(transcript)
            while len(self._kept) > 1 and (
                len(self._kept) > MAX_TRANSCRIPTS or self._bytes > MAX_BYTES
            ):
                self._remove(next(iter(self._kept)))

    def _remove(self, key: str) -> Transcript | None:
        transcript = self._kept.pop(key, None)
        if transcript is not None:
            self._bytes -= len(transcript)
        return transcript
