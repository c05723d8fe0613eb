"""Exact nearest-neighbour search over unit vectors in memory."""

import heapq
import operator
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable
from itertools import groupby

from treadle.retrieval.types import Vector

# Below this share of the rows, copying them out costs less than scoring them all.
_FEW = 0.2


class Matrix:
    """Rows of float32 under ascending integer keys. numpy, if installed, makes it far faster."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self._keys = array("q")
        self._values = array("f")

    @property
    def last_key(self) -> int:
        return self._keys[-1] if self._keys else 0

    def __len__(self) -> int:
        return len(self._keys)

    def extend(self, rows: Iterable[tuple[int, bytes]]) -> None:
        for key, row in rows:
            self._values.frombytes(row)
            self._keys.append(key)

    def keep(self, keys: Collection[int]) -> None:
        """Drop every other row, closing the gaps in place."""
        width = self.dimensions
        read = 0
        written = 0
        with memoryview(self._values) as values:
            for is_kept, run in groupby(self._keys, keys.__contains__):
                length = len(list(run)) * width
                if is_kept:
                    values[written : written + length] = values[read : read + length]
                    written += length
                read += length
        del self._values[written:]
        self._keys = array("q", filter(keys.__contains__, self._keys))

    def nearest(
        self, query: Vector, limit: int, among: Collection[int] | None = None
    ) -> dict[int, float]:
        """The best keys in order, with their dot products. `among` holds only keys of rows."""
        if not (self._keys if among is None else among):
            return {}
        try:
            import numpy as np
        except ImportError:
            return self._nearest_without_numpy(query, limit, self._keys if among is None else among)

        matrix = np.frombuffer(self._values, np.float32).reshape(-1, self.dimensions)
        keys = np.frombuffer(self._keys, np.int64)
        vector = np.asarray(query, np.float32)
        if among is None:
            scores = matrix @ vector
        else:
            rows = keys.searchsorted(np.sort(np.fromiter(among, np.int64)))
            few = len(rows) < _FEW * len(keys)
            keys = keys[rows]
            scores = matrix[rows] @ vector if few else (matrix @ vector)[rows]
        best = np.argpartition(scores, -min(limit, len(scores)))[-limit:]
        best = best[np.lexsort((best, -scores[best]))]
        return dict(zip(keys[best].tolist(), scores[best].tolist(), strict=True))

    def _nearest_without_numpy(
        self, query: Vector, limit: int, among: Iterable[int]
    ) -> dict[int, float]:
        def score(key: int) -> tuple[int, float]:
            start = bisect_left(self._keys, key) * self.dimensions
            row = self._values[start : start + self.dimensions]
            return key, sum(map(operator.mul, row, query))

        return dict(heapq.nlargest(limit, map(score, sorted(among)), key=operator.itemgetter(1)))
