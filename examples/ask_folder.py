"""Answer a question from the files in a folder, citing where the answer came from.

    python examples/ask_folder.py FOLDER "QUESTION" --model anthropic/claude-sonnet-5-5

With no arguments, a scripted model answers a question about a small sample.
"""

import argparse
import asyncio
import re
import sys
import tempfile
from pathlib import Path

from treadle import Runner
from treadle.errors import TreadleError
from treadle.rag import RetrievalNotes, retrieval_tool
from treadle.retrieval import (
    HybridRetriever,
    KeywordRetriever,
    LocalEmbedder,
    Pipeline,
    Retriever,
    SQLiteStore,
    VectorRetriever,
    read_folder,
)
from treadle.testing import ScriptedProvider

INSTRUCTIONS = (
    "Answer from the retrieved documents, and cite each as path:line. If they do not hold the "
    "answer, search with other words. If that fails too, say that you do not know."
)
SAMPLE = {
    "backups.md": "# Backups\n\nBackups run every night and are kept for 35 days.\n",
    "releases.md": "# Releases\n\nA release goes out on the first Tuesday of each month.\n",
}


async def ask(folder, question, model, index=":memory:", embedder=None):
    async with SQLiteStore(index) as store:
        documents = read_folder(folder, on_skip=lambda path, why: log(f"Skipped {path}: {why}"))
        report = await Pipeline(store, embedder).index(documents, prune=True, progress=show)
        log(f"Indexed {report.documents} files ({report.unchanged} unchanged).")

        retriever: Retriever = KeywordRetriever(store)
        if embedder:
            retriever = HybridRetriever(retriever, VectorRetriever(store, embedder))
        runner = Runner(
            model,
            system=INSTRUCTIONS,
            inboxes=[RetrievalNotes(retriever)],
            tools=[retrieval_tool(retriever)],
        )
        return await runner.run(question)


async def ask_sample():
    def quote_best_match(request):
        match = re.search(r'path="(.*?)" line="(\d+)".*\n.*\n\n(.*)', request.messages[-1].text)
        assert match
        return f"(scripted) {match[3]} [{match[1]}:{match[2]}]"

    with tempfile.TemporaryDirectory() as folder:
        for name, text in SAMPLE.items():
            Path(folder, name).write_text(text)
        return await ask(folder, "How long are backups kept?", ScriptedProvider(quote_best_match))


def show(report):
    if sys.stderr.isatty():
        print(f"{report.documents} files", end="\r", file=sys.stderr)


def log(text):
    print(text, file=sys.stderr)


async def main():
    if len(sys.argv) == 1:
        return await ask_sample()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("question")
    parser.add_argument("--model", required=True, help="PROVIDER/MODEL")
    parser.add_argument("--index", default=":memory:", help="a file to keep the index in")
    parser.add_argument("--embed", action="store_true", help="search by meaning too (rag extra)")
    options = parser.parse_args()
    embedder = LocalEmbedder() if options.embed else None
    return await ask(options.folder, options.question, options.model, options.index, embedder)


if __name__ == "__main__":
    try:
        result = asyncio.run(main())
    except TreadleError as error:
        sys.exit(str(error))
    if result.reason != "completed":
        sys.exit(result.error or result.reason)
    print(result.text)
