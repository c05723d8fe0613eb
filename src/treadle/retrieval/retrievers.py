"""Ways to answer a query, and to combine them."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.retrieval.filters import Condition
from treadle.retrieval.pipeline import embed_all
from treadle.retrieval.storable import storable_text
from treadle.retrieval.stores.sqlite import SQLiteStore
from treadle.retrieval.types import (
    Document,
    Embedder,
    Reranker,
    Retriever,
    VectorStore,
    check_count,
)

# The usual constant of reciprocal rank fusion. It keeps one first place from outweighing the rest.
_RANK_OFFSET = 60


class VectorRetriever:
    """Search by meaning. Scores are cosine similarities; `min_score` drops the poor ones."""

    def __init__(
        self, store: VectorStore, embedder: Embedder, *, min_score: float | None = None
    ) -> None:
        self.store = store
        self.embedder = embedder
        self.min_score = min_score

    async def retrieve(
        self, query: str, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The chunks nearest in meaning that pass the filter, best first."""
        await self.store.check_embedder(self.embedder.name)
        if not query.strip():
            return []
        [vector] = await embed_all(self.embedder, [storable_text(query)], query=True)
        return _above(await self.store.search(vector, limit=limit, filter=filter), self.min_score)


class KeywordRetriever:
    """Search by words, with no model. Scores are BM25's. A query is plain text, never syntax."""

    def __init__(self, store: SQLiteStore) -> None:
        if not isinstance(store, SQLiteStore):
            raise ConfigError(
                "keyword search needs a SQLiteStore: index the same documents into one with "
                "Pipeline(SQLiteStore(PATH)), which needs no embedder"
            )
        self.store = store

    async def retrieve(
        self, query: str, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The chunks that best match the query's words and pass the filter."""
        return await self.store.search_keywords(query, limit=limit, filter=filter)


class HybridRetriever:
    """Fuses the best `candidates` of each retriever by rank, since their scores do not compare."""

    def __init__(
        self, *retrievers: Retriever, weights: Sequence[float] | None = None, candidates: int = 50
    ) -> None:
        check_count("candidates", candidates)
        self.retrievers = retrievers
        self.weights = [1.0] * len(retrievers) if weights is None else weights
        self.candidates = candidates
        if not retrievers or len(self.weights) != len(retrievers) or min(self.weights) <= 0:
            raise ConfigError("hybrid search needs retrievers, and a positive weight for each")

    async def retrieve(
        self, query: str, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The chunks that the retrievers together rank highest."""
        check_count("limit", limit)
        depth = max(limit, self.candidates)
        searches = (each.retrieve(query, limit=depth, filter=filter) for each in self.retrievers)
        documents: dict[str, Document] = {}
        scores: dict[str, float] = {}
        for weight, ranking in zip(self.weights, await asyncio.gather(*searches), strict=True):
            for rank, document in enumerate(ranking, 1):
                documents.setdefault(document.id, document)
                scores[document.id] = scores.get(document.id, 0) + weight / (_RANK_OFFSET + rank)
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:limit]
        return [replace(documents[id], score=scores[id]) for id in best]


class RerankedRetriever:
    """Has a reranker order the best `candidates` of a retriever. `min_score` is on its scale."""

    def __init__(
        self,
        retriever: Retriever,
        reranker: Reranker,
        *,
        candidates: int = 20,
        min_score: float | None = None,
    ) -> None:
        check_count("candidates", candidates)
        self.retriever = retriever
        self.reranker = reranker
        self.candidates = candidates
        self.min_score = min_score

    async def retrieve(
        self, query: str, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The retriever's best candidates, in the reranker's order."""
        check_count("limit", limit)
        depth = max(limit, self.candidates)
        found = await self.retriever.retrieve(query, limit=depth, filter=filter)
        ranked = await self.reranker.rerank(query, found) if found else []
        return _above(ranked, self.min_score)[:limit]


def _above(documents: list[Document], floor: float | None) -> list[Document]:
    return [each for each in documents if floor is None or (each.score or 0) >= floor]
