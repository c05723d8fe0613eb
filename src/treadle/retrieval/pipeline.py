"""Indexing: chunk, embed what is new, store."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized

from msgspec import Struct, json
from msgspec.structs import replace

from treadle.retrieval.structure import AutoChunker
from treadle.retrieval.types import (
    NO_EMBEDDER,
    Chunker,
    Document,
    Embedder,
    Entry,
    RetrievalError,
    Vector,
    VectorStore,
    check_count,
    storable,
)


class IndexReport(Struct):
    """What `Pipeline.index` has done so far."""

    total: int | None = None  # documents given, if they came in a collection with a length
    documents: int = 0  # dealt with, the unchanged among them
    unchanged: int = 0
    chunks: int = 0
    embedded: int = 0  # texts sent to the embedder
    removed: int = 0  # documents pruned


Progress = Callable[[IndexReport], object]


class Pipeline:
    """Keeps a store in step with some documents. With no embedder, it indexes for keywords only."""

    def __init__(
        self,
        store: VectorStore,
        embedder: Embedder | None = None,
        *,
        chunker: Chunker | None = None,
        batch_size: int = 64,
    ) -> None:
        check_count("batch_size", batch_size)
        self.store = store
        self.embedder = embedder
        self.chunker = chunker or AutoChunker()
        self.batch_size = batch_size
        self._embedder_name = embedder.name if embedder else NO_EMBEDDER

    async def index(
        self,
        documents: Iterable[Document],
        *,
        prune: bool = False,
        progress: Progress = lambda report: None,
    ) -> IndexReport:
        """Replace each document's chunks, embedding only the texts that it did not have before.

        Work is saved in batches of whole documents, so a second try goes on where one failed.
        `prune` then removes every stored document that was not among these.
        """
        await self.store.check_embedder(self._embedder_name)
        report = IndexReport(total=len(documents) if isinstance(documents, Sized) else None)
        seen: set[str] = set()
        batch: dict[str, list[Document]] = {}
        waiting = 0
        for document in map(storable, documents):
            if document.id in seen:
                raise RetrievalError(f"two documents have the id {document.id!r}")
            seen.add(document.id)
            batch[document.id] = await asyncio.to_thread(self._chunk, document)
            waiting += len(batch[document.id])
            if waiting >= self.batch_size:
                await self._save(batch, report, progress)
                batch = {}
                waiting = 0
        if batch:
            await self._save(batch, report, progress)
        if prune and (gone := await self.store.ids() - seen):
            await self.store.delete(gone)
            report.removed = len(gone)
            progress(replace(report))
        return report

    def _chunk(self, document: Document) -> list[Document]:
        return [storable(chunk) for chunk in self.chunker.chunk(document)]

    async def _save(
        self, batch: Mapping[str, list[Document]], report: IndexReport, progress: Progress
    ) -> None:
        stored = await self.store.load(batch)
        changed = {
            id: chunks
            for id, chunks in batch.items()
            if _canonical(chunks) != _canonical([entry.chunk for entry in stored.get(id, ())])
        }
        vectors = {e.chunk.text: e.vector for entries in stored.values() for e in entries}
        texts = dict.fromkeys(chunk.text for chunks in changed.values() for chunk in chunks)
        vectors |= await self._embed([t for t in texts if t not in vectors], report, progress)
        if changed:
            entries = {
                id: [Entry(chunk, vectors.get(chunk.text, ())) for chunk in chunks]
                for id, chunks in changed.items()
            }
            await self.store.replace(entries, self._embedder_name)
        report.documents += len(batch)
        report.unchanged += len(batch) - len(changed)
        report.chunks += sum(map(len, batch.values()))
        progress(replace(report))

    async def _embed(
        self, texts: Sequence[str], report: IndexReport, progress: Progress
    ) -> dict[str, Vector]:
        vectors: dict[str, Vector] = {}
        if self.embedder is None:
            return vectors
        for start in range(0, len(texts), self.batch_size):
            if start:  # a long document takes many requests
                progress(replace(report))
            part = texts[start : start + self.batch_size]
            vectors.update(zip(part, await embed_all(self.embedder, part), strict=True))
            report.embedded += len(part)
        return vectors


async def embed_all(
    embedder: Embedder, texts: Sequence[str], *, query: bool = False
) -> Sequence[Vector]:
    vectors = await embedder.embed(texts, query=query)
    if len(vectors) != len(texts):
        raise RetrievalError(f"{embedder.name} gave {len(vectors)} vectors for {len(texts)} texts")
    return vectors


def _canonical(chunks: Sequence[Document]) -> bytes:
    """For comparing: to Python, metadata that changed from 1 to True is the same."""
    return json.encode(chunks, order="sorted")
