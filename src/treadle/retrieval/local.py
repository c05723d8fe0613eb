"""Embedding and reranking on this machine, mostly with ONNX models run by fastembed."""

import asyncio
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from treadle.errors import ConfigError, TreadleError, describe_error, needs_extra
from treadle.retrieval.embedders import PrefixingEmbedder
from treadle.retrieval.storable import storable_text
from treadle.retrieval.types import Document, RetrievalError, Vector

_MODEL_FILES = ("onnx/model.onnx", "model.onnx")
_WEIGHTS = "model.safetensors"
_REGISTRY_LOCK = threading.Lock()  # fastembed's list of models is global


class LocalEmbedder(PrefixingEmbedder):
    """`model` is a name that fastembed knows, a Hugging Face repository or a folder.

    A repository or folder holds `onnx/model.onnx` and its tokenizer, and is pooled by `pooling`.
    The model is loaded, and if need be downloaded, on first use.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2",
        *,
        pooling: Literal["mean", "cls"] = "mean",
        query_prefix: str = "",
        document_prefix: str = "",
    ) -> None:
        if pooling not in ("mean", "cls"):
            raise ConfigError(f"pooling must be 'mean' or 'cls', not {pooling!r}")
        self._model = _Model(model, self._load)
        self._pooling = pooling
        name = f"local/{self._model.identity()}" + ("" if pooling == "mean" else f" ({pooling})")
        super().__init__(name, query_prefix, document_prefix)

    async def _embed(self, texts: Sequence[str], query: bool) -> Sequence[Vector]:
        def embed(model: Any) -> list[Vector]:
            return [row.tolist() for row in (model.query_embed if query else model.embed)(texts)]

        return await self._model.run(embed)

    def _load(self) -> Any:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import PoolingType

        pooling = PoolingType[self._pooling.upper()]
        # fastembed only reports `dim`; the vectors have the length that the model gives them.
        return self._model.open(TextEmbedding, pooling=pooling, normalization=True, dim=0)


class CrossEncoderReranker:
    """Reads the query and each document together: slower than an embedder, and more exact.

    `model` is as for `LocalEmbedder`, or a BERT cross-encoder with `model.safetensors` in place of
    the ONNX file. Scores are the model's logits.
    """

    def __init__(self, model: str | os.PathLike[str] = "Xenova/ms-marco-MiniLM-L-6-v2") -> None:
        self._model = _Model(model, self._load, (*_MODEL_FILES, _WEIGHTS))

    async def rerank(self, query: str, documents: Sequence[Document]) -> list[Document]:
        """The same documents with the model's scores, best first."""
        texts = [storable_text(document.text) for document in documents]
        scores = await self._model.run(lambda m: list(m.rerank(storable_text(query), texts)))
        ranked = sorted(zip(scores, documents, strict=True), key=lambda pair: -pair[0])
        return [replace(document, score=float(score)) for score, document in ranked]

    def _load(self) -> Any:
        from fastembed.rerank.cross_encoder import TextCrossEncoder

        if folder := self._model.plain_weights(TextCrossEncoder):
            from treadle.retrieval.bert import BertCrossEncoder

            return BertCrossEncoder(folder)
        return self._model.open(TextCrossEncoder)


class _Model:
    """Loaded once, and run off the event loop one call at a time, since a call uses every core."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        load: Callable[[], Any],
        files: Sequence[str] = _MODEL_FILES,
    ) -> None:
        path = Path(model).expanduser()
        is_path = not isinstance(model, str) or model.startswith((".", "/", "~")) or path.is_dir()
        self._folder = path.resolve() if is_path else None
        self._file = _model_file(path, files) if is_path else _MODEL_FILES[0]
        self.name = str(self._folder or model)
        self._load = load
        self._loaded: Any = None
        self._lock = threading.Lock()

    def identity(self) -> str:
        """A folder can be moved, or its model replaced, so it is known by its weights."""
        if self._folder is None:
            return self.name
        with (self._folder / self._file).open("rb") as file:
            return f"onnx-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"

    async def run(self, work: Callable[[Any], list[Any]]) -> list[Any]:
        return await asyncio.to_thread(self._run, work)

    def plain_weights(self, kind: Any) -> Path | None:
        """The model's folder, downloaded if need be, if it has safetensors and no ONNX export."""
        if self._folder or _is_known(kind, self.name):
            return self._folder if self._file == _WEIGHTS else None
        from huggingface_hub import snapshot_download

        def download(*files: str) -> Path:
            patterns = [*files, "config.json", "tokenizer.json"]
            return Path(
                snapshot_download(self.name, allow_patterns=patterns, cache_dir=_cache_folder())
            )

        return None if (download(self._file) / self._file).exists() else download(_WEIGHTS)

    def open(self, kind: Any, **description: Any) -> Any:
        """Load it as this class of fastembed's, registering it first if it is not built in."""
        from fastembed.common.model_description import ModelSource

        name = self.name
        with _REGISTRY_LOCK:
            if self._folder or not _is_known(kind, name):
                name = f"{self.name} {self._file} {description}"
                if not _is_known(kind, name):
                    source = ModelSource(hf=self.name)
                    kind.add_custom_model(
                        name, sources=source, model_file=self._file, **description
                    )
        folder = str(self._folder) if self._folder else None
        return kind(name, cache_dir=_cache_folder(), specific_model_path=folder)

    def _run(self, work: Callable[[Any], list[Any]]) -> list[Any]:
        with self._lock:
            try:
                if self._loaded is None:
                    with needs_extra("rag"):
                        self._loaded = self._load()
                return work(self._loaded)
            except TreadleError:
                raise
            except Exception as error:  # onnxruntime and tokenizers have no narrower root
                reason = describe_error(error).partition("\n")[0]
                raise RetrievalError(f"cannot run the model {self.name}: {reason}") from error


def _is_known(kind: Any, name: str) -> bool:
    return any(name.lower() == model["model"].lower() for model in kind.list_supported_models())


def _model_file(folder: Path, files: Sequence[str]) -> str:
    for name in files:
        if (folder / name).is_file():
            return name
    raise ConfigError(f"{folder} holds no {' or '.join(files)}: export the model to ONNX")


def _cache_folder() -> str:
    """fastembed's own default is the temporary folder, which a restart empties."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return os.environ.get("FASTEMBED_CACHE_PATH") or str(Path(cache, "treadle/models"))
