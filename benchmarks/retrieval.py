"""Recall and latency of keyword, vector, hybrid and reranked search, on real text and models.

    .venv/bin/python benchmarks/retrieval.py [--reranker FOLDER] [--index FILE]

The documents are the standard library's docstrings; `retrieval_corpus.py` says how they and the
queries are made. With `--index`, a second run embeds nothing again.
"""

import argparse
import asyncio
import platform
import statistics
import time

import retrieval_corpus as corpus

from treadle.retrieval import (
    CrossEncoderReranker,
    HybridRetriever,
    KeywordRetriever,
    LocalEmbedder,
    Pipeline,
    RerankedRetriever,
    SQLiteStore,
    VectorRetriever,
)

DEPTHS = (1, 5, 10)


async def measure(retriever, queries):
    """A row of the table. A query is recalled if a chunk of a right document is among the best."""
    await retriever.retrieve("Load the model before the clock starts")
    ranks = []
    times = []
    for query, answers in queries:
        start = time.perf_counter()
        found = await retriever.retrieve(query, limit=max(DEPTHS))
        times.append((time.perf_counter() - start) * 1000)
        hits = (n for n, chunk in enumerate(found, 1) if chunk.metadata["parent_id"] in answers)
        ranks.append(next(hits, float("inf")))
    recalls = [statistics.fmean(rank <= depth for rank in ranks) for depth in DEPTHS]
    quality = [f"{value:.2f}" for value in (*recalls, statistics.fmean(1 / r for r in ranks))]
    slow = statistics.quantiles(times, n=20)[-1]
    return [*quality, f"{statistics.median(times):.1f}", f"{slow:.1f}"]


async def main(options):
    documents, summaries = corpus.documents_and_summaries(options.summaries)
    query_sets = {"Held-out summaries": summaries, "Questions": corpus.questions(documents)}
    embedder = LocalEmbedder(options.embedder)
    async with SQLiteStore(options.index) as store:
        start = time.perf_counter()
        report = await Pipeline(store, embedder).index(documents, prune=True)
        print(
            f"Python {platform.python_version()}: {report.documents:,} docstrings in "
            f"{report.chunks:,} chunks; {report.embedded:,} embedded in "
            f"{time.perf_counter() - start:.1f} s"
        )
        keyword = KeywordRetriever(store)
        vector = VectorRetriever(store, embedder)
        hybrid = HybridRetriever(keyword, vector)
        reranked = RerankedRetriever(hybrid, CrossEncoderReranker(options.reranker))
        searches = {"keyword": keyword, "vector": vector, "hybrid": hybrid, "reranked": reranked}
        columns = ["Search", *(f"Recall@{n}" for n in DEPTHS), "MRR@10", "Median ms", "95% ms"]
        for title, queries in query_sets.items():
            print(f"\n{title} ({len(queries)})\n\n| {' | '.join(columns)} |")
            print("|---" * len(columns) + "|")
            for name, retriever in searches.items():
                print(f"| {name} | {' | '.join(await measure(retriever, queries))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="Xenova/ms-marco-MiniLM-L-6-v2")
    parser.add_argument("--index", default=":memory:")
    parser.add_argument("--summaries", type=int, default=200, help="how many to hold out")
    asyncio.run(main(parser.parse_args()))
