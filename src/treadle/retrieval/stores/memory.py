"""A store that lasts as long as the process."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy

from msgspec.structs import replace

from treadle.retrieval.filters import Condition, matches
from treadle.retrieval.stores.base import BlockingStore, Space
from treadle.retrieval.stores.matrix import Matrix
from treadle.retrieval.types import Document, Entry, Vector


class MemoryVectorStore(BlockingStore):
    """Exact cosine search, in memory."""

    def __init__(self) -> None:
        super().__init__("the store")
        self._clear()

    def _transaction(self, write: bool) -> AbstractContextManager[None]:
        return nullcontext()

    def _space(self) -> Space | None:
        return self._held

    def _create(self, space: Space) -> None:
        self._held: Space | None = space
        self._matrix = Matrix(space.dimensions)

    def _put(self, documents: Mapping[str, Sequence[Entry]]) -> None:
        for id, entries in documents.items():
            for key in self._keys.pop(id, ()):
                del self._entries[key]
            for key, entry in enumerate(entries, self._matrix.last_key + 1):
                self._matrix.extend([(key, array("f", entry.vector).tobytes())])
                self._entries[key] = entry
                self._keys.setdefault(id, []).append(key)
        if len(self._matrix) > 2 * len(self._entries):
            self._matrix.keep(self._entries)

    def _load(self, ids: Sequence[str]) -> dict[str, list[Entry]]:
        held = (id for id in ids if id in self._keys)
        return {id: [deepcopy(self._entries[key]) for key in self._keys[id]] for id in held}

    def _ids(self) -> set[str]:
        return set(self._keys)

    def _search(self, vector: Vector, limit: int, filter: Condition | None) -> list[Document]:
        entries = self._entries
        among = None
        if len(self._matrix) > len(entries):
            self._matrix.keep(entries)
        if filter is not None:
            among = [key for key, entry in entries.items() if matches(filter, entry.chunk.metadata)]
        scores = self._matrix.nearest(vector, limit, among)
        return [replace(deepcopy(entries[key].chunk), score=scores[key]) for key in scores]

    def _clear(self) -> None:
        self._held = None
        self._matrix = Matrix(0)
        self._entries: dict[int, Entry] = {}
        self._keys: dict[str, list[int]] = {}

    def _close(self) -> None:
        """There is nothing to let go of."""
