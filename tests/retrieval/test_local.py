"""fastembed and onnxruntime really run here, mostly on models small enough to write out."""

import json
import os
import struct
import subprocess
import sys

import pytest

from tests.support.programs import PROGRAMS, REAL_ENVIRONMENT, unavailable
from treadle.errors import ConfigError
from treadle.retrieval import CrossEncoderReranker, Document, LocalEmbedder, RetrievalError

WORDS = {"[PAD]": (0, 0), "[UNK]": (0, 0), "cat": (1, 0), "kitten": (3, 0), "car": (0, 1)}
REAL_MODEL = """
import asyncio
from treadle.retrieval import *

async def main():
    store, embedder = MemoryVectorStore(), LocalEmbedder()
    texts = ["The invoice is overdue.", "A kitten naps on the sofa.", "Rust has no null."]
    await Pipeline(store, embedder).index(Document(text, text) for text in texts)
    print((await VectorRetriever(store, embedder).retrieve("sleeping cat"))[0].text)

asyncio.run(main())
"""


def message(*fields):
    """Protocol Buffers, from pairs of a field's number and its integer, text or bytes."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        data = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(data)) + data

    return b"".join(field(*pair) for pair in fields)


def write_model(folder, file, *, summed):
    """An ONNX graph that looks each token up in WORDS, and may add up the rows."""
    import tokenizers

    def port(name, element_type):
        return message((1, name), (2, message((1, message((1, element_type))))))

    table = b"".join(struct.pack("<2f", *row) for row in WORDS.values())
    nodes = [message((1, "table"), (1, "input_ids"), (2, "rows"), (4, "Gather"))]
    if summed:
        axes, keep = (
            message((1, "axes"), (8, 1), (20, 7)),
            message((1, "keepdims"), (3, 0), (20, 2)),
        )
        nodes.append(message((1, "rows"), (2, "sum"), (4, "ReduceSum"), (5, axes), (5, keep)))
    graph = message(
        *((1, node) for node in nodes),
        (2, "tiny"),
        (5, message((1, len(WORDS)), (1, 2), (2, 1), (8, "table"), (9, table))),
        *((11, port(name, 7)) for name in ("input_ids", "attention_mask")),
        (12, port("sum" if summed else "rows", 1)),
    )
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_bytes(message((1, 7), (7, graph), (8, message((2, 11)))))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"model_max_length": 16, "pad_token": "[PAD]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


async def test_an_embedder_loads_from_a_folder_and_pools_as_asked(tmp_path):
    write_model(tmp_path, "onnx/model.onnx", summed=False)
    mean, first = LocalEmbedder(tmp_path), LocalEmbedder(str(tmp_path), pooling="cls")
    texts = ["kitten car car car car", "car"]
    assert await mean.embed(texts) == [pytest.approx([0.6, 0.8]), [0, 1]]
    assert await first.embed(texts, query=True) == [[1, 0], [0, 1]]
    assert mean.name != first.name


async def test_two_models_in_folders_of_one_name_are_different_embedders(tmp_path):
    for parent, summed in (("a", False), ("b", True), ("copy", False)):
        (tmp_path / parent / "model").mkdir(parents=True)
        write_model(tmp_path / parent / "model", "model.onnx", summed=summed)
    a, b, copy = (LocalEmbedder(tmp_path / parent / "model").name for parent in ("a", "b", "copy"))
    assert copy == a != b


async def test_a_reranker_loads_from_a_folder_and_orders_by_its_scores(tmp_path):
    write_model(tmp_path, "model.onnx", summed=True)
    documents = [Document(text, text, {"kept": 1}) for text in ("car", "kitten", "cat")]
    ranked = await CrossEncoderReranker(tmp_path).rerank("cat", documents)
    assert [(d.id, d.score) for d in ranked] == [("kitten", 4), ("cat", 2), ("car", 1)]
    assert ranked[0].metadata == {"kept": 1}
    assert await CrossEncoderReranker(tmp_path).rerank("cat", []) == []


async def test_a_missing_or_damaged_model_is_one_clear_line(tmp_path):
    with pytest.raises(ConfigError, match="export the model to ONNX"):
        CrossEncoderReranker(tmp_path)
    write_model(tmp_path, "model.onnx", summed=False)
    (tmp_path / "model.onnx").write_text("version https://git-lfs")
    with pytest.raises(RetrievalError, match=r"cannot run the model [^\n]*$"):
        await LocalEmbedder(tmp_path).embed(["cat"])


@pytest.mark.live
def test_the_default_embedder_downloads_and_finds_by_meaning():
    command = [sys.executable, "-c", REAL_MODEL]
    run = subprocess.run(command, env=REAL_ENVIRONMENT, capture_output=True, text=True)
    assert run.stdout == "A kitten naps on the sofa.\n", run.stderr


REAL_RERANKER = """
import asyncio
from treadle.retrieval import CrossEncoderReranker, Document

texts = [
    "Berlin is well known for its museums.",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
    "kilometers.",
    "Far too long. " * 300,
]
reranker = CrossEncoderReranker("cross-encoder/ms-marco-MiniLM-L6-v2")
documents = [Document(str(number), text) for number, text in enumerate(texts)]
for found in asyncio.run(reranker.rerank("How many people live in Berlin?", documents))[:2]:
    print(found.id, round(found.score, 3))
"""


def test_a_real_reranker_gives_the_scores_on_its_model_card():
    names = ("HF_HUB_", "SSL_CERT_", "HTTPS_PROXY")
    environment = {k: v for k, v in REAL_ENVIRONMENT.items() if k.upper().startswith(names)}
    environment |= os.environ | {"FASTEMBED_CACHE_PATH": str(PROGRAMS / "models")}
    command = [sys.executable, "-c", REAL_RERANKER]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if "LocalEntryNotFoundError" in run.stderr:
        unavailable("this test downloads a model from huggingface.co")
    assert run.stdout.splitlines() == ["1 8.607", "0 -4.32"], run.stderr
