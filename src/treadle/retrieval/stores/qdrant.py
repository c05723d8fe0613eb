"""A store in Qdrant: a server, or its client's local mode."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec import json

from treadle.errors import TreadleError, needs_extra
from treadle.retrieval.filters import Condition, Filter, Range, Scalar, scalars
from treadle.retrieval.stores.base import FORMAT_VERSION, BlockingStore, Space, check_name
from treadle.retrieval.types import Document, Entry, RetrievalError, Vector

if TYPE_CHECKING:
    from qdrant_client import QdrantClient, models

PAGE = 256
_CHUNK = ["document", "position", "id", "text", "metadata"]


class QdrantStore(BlockingStore):
    """`location` is a server's URL, a folder for local mode (one process at a time) or ":memory:".

    Qdrant has no transactions: after a crash during a write, index the same documents again.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] = ":memory:",
        *,
        collection: str = "treadle_chunks",
        api_key: str | None = None,
    ) -> None:
        check_name("collection", collection)
        super().__init__(f"Qdrant collection {collection}")
        self._location = os.path.expanduser(location)
        self._is_server = self._location.startswith(("http://", "https://"))
        self._collection = collection
        self._api_key = api_key
        self._opened: QdrantClient | None = None

    @property
    def _client(self) -> "QdrantClient":
        if self._opened is None:
            with needs_extra("qdrant"):
                from qdrant_client import QdrantClient
            options: dict[str, Any] = {"path": self._location}
            if self._is_server:
                key = self._api_key or os.environ.get("QDRANT_API_KEY")
                options = {"url": self._location, "api_key": key, "check_compatibility": False}
            self._opened = QdrantClient(**options, timeout=60, force_disable_check_same_thread=True)
        return self._opened

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        try:
            yield
        except TreadleError:
            raise
        except Exception as error:  # local mode raises built-in errors of many kinds
            raise self._failure(error) from error

    def _space(self) -> Space | None:
        if not self._client.collection_exists(self._collection):
            return None
        metadata = self._client.get_collection(self._collection).config.metadata or {}
        if (ours := metadata.get("treadle")) is None:
            raise RetrievalError(
                f"{self._label} was not made by Treadle, or the server is older than 1.16"
            )
        self._check_version(ours["version"])
        return Space(ours["embedder"], ours["dimensions"])

    def _create(self, space: Space) -> None:
        from qdrant_client import models

        ours = {"embedder": space.embedder, "dimensions": space.dimensions}
        self._client.create_collection(
            self._collection,
            models.VectorParams(size=space.dimensions, distance=models.Distance.DOT),
            metadata={"treadle": {"version": FORMAT_VERSION, **ours}},
        )
        if self._is_server:
            kinds = models.PayloadSchemaType
            for field, kind in (("document", kinds.KEYWORD), ("position", kinds.INTEGER)):
                self._client.create_payload_index(self._collection, field, kind)

    def _put(self, documents: Mapping[str, Sequence[Entry]]) -> None:
        from qdrant_client import models

        points = [
            _point(id, position, entry)
            for id, entries in documents.items()
            for position, entry in enumerate(entries)
        ]
        # New chunks overwrite the old before the rest are deleted, so a document is never absent.
        for start in range(0, len(points), PAGE):
            self._client.upsert(self._collection, points[start : start + PAGE])
        kept = models.HasIdCondition(has_id=[point.id for point in points])
        stale = models.Filter(must=[_of(list(documents))], must_not=[kept] if points else None)
        self._client.delete(self._collection, stale)

    def _load(self, ids: Sequence[str]) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        points = self._scroll(_of(ids), with_payload=_CHUNK, with_vectors=True)
        for point in sorted(points, key=lambda point: point.payload["position"]):
            entry = Entry(_chunk(point.payload), point.vector)
            found.setdefault(point.payload["document"], []).append(entry)
        return found

    def _ids(self) -> set[str]:
        from qdrant_client import models

        first = models.FieldCondition(key="position", match=models.MatchValue(value=0))
        return {p.payload["document"] for p in self._scroll(first, with_payload=["document"])}

    def _scroll(self, condition: "models.FieldCondition", **options: Any) -> Iterator[Any]:
        from qdrant_client import models

        passing = models.Filter(must=[condition])
        offset = None
        while True:
            points, offset = self._client.scroll(
                self._collection, passing, limit=PAGE, offset=offset, **options
            )
            yield from points
            if offset is None:
                return

    def _search(self, vector: Vector, limit: int, filter: Condition | None) -> list[Document]:
        response = self._client.query_points(
            self._collection,
            list(vector),
            query_filter=None if filter is None else _translate(filter),
            limit=limit,
            with_payload=_CHUNK,
        )
        return [_chunk(point.payload or {}, point.score) for point in response.points]

    def _clear(self) -> None:
        self._client.delete_collection(self._collection)

    def _close(self) -> None:
        if self._opened is not None:
            self._opened.close()
        self._opened = None


def _point(document: str, position: int, entry: Entry) -> "models.PointStruct":
    from qdrant_client import models

    chunk = entry.chunk
    fields: dict[str, list[Scalar]] = {}
    for key, values in chunk.metadata.items():
        for value in scalars(values):
            fields.setdefault(_field(key, value), []).append(_plain(value))
    parts = (document, position, chunk.id, chunk.text, json.encode(chunk.metadata).decode())
    return models.PointStruct(
        id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"{position}:{document}")),
        vector=list(entry.vector),
        payload=dict(zip(_CHUNK, parts, strict=True)) | fields,
    )


def _chunk(payload: Mapping[str, Any], score: float | None = None) -> Document:
    return Document(payload["id"], payload["text"], json.decode(payload["metadata"]), score)


def _field(key: str, value: Scalar) -> str:
    """Qdrant reads dots and brackets in a name as a path, and local mode takes True for 1."""
    kind = "text" if isinstance(value, str) else "flag" if isinstance(value, bool) else "number"
    return f"{kind}_" + re.sub(r"[^A-Za-z0-9_]", lambda match: f"-{ord(match[0]):x}-", key)


def _plain(value: Scalar) -> Scalar:
    """A whole number as an integer if 64 bits hold it, since only integers match exactly."""
    if isinstance(value, str | bool):
        return value
    return int(value) if value == int(value) and abs(value) < 2**63 else float(value)


def _of(documents: Sequence[str]) -> "models.FieldCondition":
    from qdrant_client import models

    return models.FieldCondition(key="document", match=models.MatchAny(any=list(documents)))


def _translate(condition: Condition) -> "models.Filter":
    from qdrant_client import models

    if isinstance(condition, Filter):
        return models.Filter(
            must=[*map(_translate, condition.must)] or None,
            should=[*map(_translate, condition.should)] or None,
            must_not=[*map(_translate, condition.must_not)] or None,
        )
    if isinstance(condition, Range):
        span = models.Range(gt=condition.gt, gte=condition.gte, lt=condition.lt, lte=condition.lte)
        return models.Filter(must=[models.FieldCondition(key=_field(condition.key, 0), range=span)])
    # An empty `should` would pass everything.
    return models.Filter(should=[_equals(condition.key, v) for v in condition.values] or [_of([])])


def _equals(key: str, value: Scalar) -> "models.FieldCondition":
    from qdrant_client import models

    field = _field(key, value)
    value = _plain(value)
    if isinstance(value, float):
        return models.FieldCondition(key=field, range=models.Range(gte=value, lte=value))
    return models.FieldCondition(key=field, match=models.MatchValue(value=value))
