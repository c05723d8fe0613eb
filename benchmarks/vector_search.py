"""A query to the embedded store against a bare numpy search of the same vectors.

    .venv/bin/python benchmarks/vector_search.py [--vectors 100000]

The two take turns, so that they meet the same load. Exits 1 if the store takes over twice as long.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from treadle.retrieval import Document, Entry, Equal, Range, SQLiteStore

LIMIT = 10
TARGET = 2.0
FILTERS = {"1% of rows": Equal("group", 7), "50% of rows": Range("group", lt=50)}


def unit_vectors(count, dimensions, seed):
    vectors = np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def bare_search(vectors, query):
    scores = vectors @ query
    best = np.argpartition(scores, -LIMIT)[-LIMIT:]
    return best[np.argsort(-scores[best])]


async def fill(store, vectors, rows):
    chunks = {row: Document(str(row), f"Chunk {row}", {"group": row % 100}) for row in rows}
    entries = {chunk.id: [Entry(chunk, vectors[row])] for row, chunk in chunks.items()}
    await store.replace(entries, "random")


async def milliseconds(work):
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def compare(store, vectors, queries):
    bare = []
    ours = []
    for query in queries:
        start = time.perf_counter()
        expected = bare_search(vectors, query)
        middle = time.perf_counter()
        found = await store.search(query, limit=LIMIT)
        ours.append(time.perf_counter() - middle)
        bare.append(middle - start)
        assert {int(chunk.id) for chunk in found} == set(expected.tolist())
    return statistics.median(bare) * 1000, statistics.median(ours) * 1000


async def main(options, path):
    vectors = unit_vectors(options.vectors, options.dimensions, seed=0)
    queries = unit_vectors(options.queries, options.dimensions, seed=1)
    start = time.perf_counter()
    async with SQLiteStore(path) as store:
        for first in range(0, len(vectors), 5000):
            await fill(store, vectors, range(first, min(first + 5000, len(vectors))))
    print(f"{len(vectors):,} vectors of {options.dimensions} dimensions, top {LIMIT}")
    print(f"writing: {time.perf_counter() - start:.1f} s, {path.stat().st_size / 1e6:.0f} MB")

    async with SQLiteStore(path) as store:
        print(f"first query, from disk: {await milliseconds(store.search(queries[0])):.0f} ms")
        bare, ours = await compare(store, vectors, queries)
        print(f"median: numpy {bare:.2f} ms, store {ours:.2f} ms, ratio {ours / bare:.2f}")
        for name, filter in FILTERS.items():
            searches = (store.search(query, limit=LIMIT, filter=filter) for query in queries[:20])
            median = statistics.median([await milliseconds(search) for search in searches])
            print(f"filtered to {name}: {median:.2f} ms")
        await fill(store, vectors, [0])
        print(f"first query after a write: {await milliseconds(store.search(queries[0])):.0f} ms")
    return ours / bare <= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=100_000)
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--queries", type=int, default=200)
    with tempfile.TemporaryDirectory() as folder:
        met = asyncio.run(main(parser.parse_args(), Path(folder, "index.db")))
    sys.exit(0 if met else f"over the target ratio of {TARGET}")
