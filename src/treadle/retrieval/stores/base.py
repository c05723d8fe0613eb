"""What every store does alike: checking input, and keeping a blocking driver off the event loop."""

import asyncio
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.retrieval.filters import Condition, checked
from treadle.retrieval.storable import storable_text, unit_vector
from treadle.retrieval.types import (
    NO_EMBEDDER,
    Document,
    EmbedderMismatchError,
    Entry,
    RetrievalError,
    Vector,
    check_count,
    storable,
)
from treadle.storage import require_format

FORMAT_VERSION = 1
MAX_RESULTS = 10_000
T = TypeVar("T")


class Space(Struct, frozen=True):
    """The kind of vector that a store holds."""

    embedder: str
    dimensions: int


class BlockingStore(ABC):
    """A `VectorStore` made of blocking steps. It opens on first use, and works on any loop."""

    _searches_keywords = False

    def __init__(self, label: str) -> None:
        self._label = label
        self._lock = threading.Lock()

    async def check_embedder(self, embedder: str) -> None:
        """Raise `EmbedderMismatchError` if another embedder filled the store."""
        self._check_embedder(await self._call(self._space), embedder)

    async def replace(self, documents: Mapping[str, Sequence[Entry]], embedder: str) -> None:
        """Make these the only entries of each document id."""
        await self._call(lambda: self._replace(documents, embedder), write=True)

    async def load(self, ids: Iterable[str]) -> dict[str, list[Entry]]:
        """The entries of those documents that have any, in order."""
        wanted = _id_list(ids)
        return await self._call(lambda: self._load(wanted) if self._space() else {})

    async def delete(self, ids: Iterable[str]) -> None:
        """Remove these documents, if they are there."""
        emptied: dict[str, list[Entry]] = {id: [] for id in _id_list(ids)}
        await self._call(lambda: self._put(emptied) if self._space() else None, write=True)

    async def ids(self) -> set[str]:
        """The ids of the documents that have entries."""
        return await self._call(lambda: self._ids() if self._space() else set())

    async def search(
        self, vector: Vector, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The nearest chunks that pass the filter, scored by cosine similarity."""
        check_query(limit, filter)
        query = _unit(vector, "the query")

        def search() -> list[Document]:
            if (space := self._space()) is None:
                return []
            self._check_dimensions(space, query)
            return self._search(query, limit, filter) if query else []

        return await self._call(search)

    async def clear(self) -> None:
        """Remove everything, so that any embedder may fill the store again."""
        await self._call(lambda: self._clear() if self._space() else None, write=True)

    async def aclose(self) -> None:
        """Let go of the connection. The next call would open another."""

        def close() -> None:
            with self._lock:
                self._close()

        await asyncio.to_thread(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, work: Callable[[], T], *, write: bool = False) -> T:
        def call() -> T:
            with self._lock, self._transaction(write):
                return work()

        return await asyncio.to_thread(call)

    def _replace(self, documents: Mapping[str, Sequence[Entry]], embedder: str) -> None:
        ready = {
            storable_text(id): [Entry(storable(e.chunk), _unit(e.vector, id)) for e in entries]
            for id, entries in documents.items()
        }
        vectors = [entry.vector for entries in ready.values() for entry in entries]
        stored = self._space()
        self._check_embedder(stored, embedder)
        if stored is None and not vectors:
            return
        space = stored or Space(embedder, len(vectors[0]))
        if not space.dimensions and not (self._searches_keywords and embedder == NO_EMBEDDER):
            raise RetrievalError(f"{self._label} was given chunks with no vectors: use an embedder")
        for vector in vectors:
            self._check_dimensions(space, vector)
        if stored is None:
            self._create(space)
        self._put(ready)

    def _check_embedder(self, space: Space | None, embedder: str) -> None:
        if space and space.embedder != embedder:
            raise EmbedderMismatchError(
                f"{self._label} was indexed with {space.embedder or 'no embedder'}, and this uses "
                f"{embedder or 'none'}: use the same, or clear() the store and index again"
            )

    def _check_dimensions(self, space: Space, vector: Vector) -> None:
        if len(vector) != space.dimensions:
            raise EmbedderMismatchError(
                f"{self._label} holds vectors of {space.dimensions} dimensions, not {len(vector)}"
            )

    def _check_version(self, version: int) -> None:
        require_format(self._label, version, FORMAT_VERSION, RetrievalError)

    def _failure(self, error: Exception) -> RetrievalError:
        return RetrievalError(f"{self._label}: {' '.join(str(error).split())}")

    @abstractmethod
    def _transaction(self, write: bool) -> AbstractContextManager[Any]:
        """Surrounds each use of the steps below. It connects, and rewords the driver's errors."""

    @abstractmethod
    def _space(self) -> Space | None:
        """None until `_create`. The steps after that one are taken only once there is a space."""

    @abstractmethod
    def _create(self, space: Space) -> None: ...

    @abstractmethod
    def _put(self, documents: Mapping[str, Sequence[Entry]]) -> None: ...

    @abstractmethod
    def _load(self, ids: Sequence[str]) -> dict[str, list[Entry]]: ...

    @abstractmethod
    def _ids(self) -> set[str]: ...

    @abstractmethod
    def _search(self, vector: Vector, limit: int, filter: Condition | None) -> list[Document]: ...

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...


def check_query(limit: int, filter: Condition | None) -> None:
    check_count("limit", limit)
    if limit > MAX_RESULTS:
        raise ConfigError(f"limit must be at most {MAX_RESULTS:,}, not {limit:,}")
    if filter is not None:
        checked(filter)


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,47}", name):
        raise ConfigError(f"a {kind} name is up to 48 letters, digits, _ and -, not {name!r}")


def _id_list(ids: Iterable[str]) -> list[str]:
    if isinstance(ids, str):
        raise ConfigError(f"give a list of ids, such as [{ids!r}]")
    return list(dict.fromkeys(map(storable_text, ids)))


def _unit(vector: Vector, owner: str) -> Vector:
    try:
        return unit_vector(vector)
    except (TypeError, ValueError) as error:
        raise RetrievalError(f"the vector for {owner} is unusable: {error}") from None
