"""A BERT cross-encoder in numpy, for models that are published without an ONNX export."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from treadle.errors import ConfigError

Array = NDArray[np.float32]
WEIGHTS = "model.safetensors"
#: Abramowitz and Stegun's formula 7.1.26 for the error function, which numpy lacks.
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class BertCrossEncoder:
    """Scores a query against texts, from a folder with the weights, config and tokenizer."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        design = (
            config.get("model_type"),
            config.get("hidden_act"),
            config.get("position_embedding_type", "absolute"),
        )
        weights = load_file(folder / WEIGHTS) if design == ("bert", "gelu", "absolute") else {}
        if len(weights.get("classifier.bias", ())) != 1:
            raise ConfigError(
                f"{folder} holds no BERT cross-encoder with one score: export the model to ONNX"
            )
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._layers = config["num_hidden_layers"]
        self._heads = config["num_attention_heads"]
        self._epsilon = config.get("layer_norm_eps", 1e-12)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(config["max_position_embeddings"])

    def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        """The logit of each text. Pairs run one by one, so none needs padding."""
        return [self._score(query, text) for text in texts]

    def _score(self, query: str, text: str) -> float:
        tokens = self._tokenizer.encode(query, text)
        rows = {"word": tokens.ids, "token_type": tokens.type_ids, "position": range(len(tokens))}
        embedded = [self._weights[f"bert.embeddings.{k}_embeddings.weight"][rows[k]] for k in rows]
        x = self._normalise(np.sum(embedded, axis=0), "bert.embeddings")
        for number in range(self._layers):
            layer = f"bert.encoder.layer.{number}"
            x = self._add(
                x, self._attend(x, f"{layer}.attention.self"), f"{layer}.attention.output"
            )
            x = self._add(
                x, _gelu(self._linear(x, f"{layer}.intermediate.dense")), f"{layer}.output"
            )
        pooled = np.tanh(self._linear(x[0], "bert.pooler.dense"))
        return float(self._linear(pooled, "classifier")[0])

    def _attend(self, x: Array, name: str) -> Array:
        query, key, value = (
            self._linear(x, f"{name}.{part}").reshape(len(x), self._heads, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / math.sqrt(key.shape[-1])
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Array = shares / shares.sum(axis=-1, keepdims=True) @ value
        return mixed.swapaxes(0, 1).reshape(x.shape)

    def _add(self, residual: Array, x: Array, name: str) -> Array:
        return self._normalise(residual + self._linear(x, f"{name}.dense"), name)

    def _linear(self, x: Array, name: str) -> Array:
        result: Array = x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return result

    def _normalise(self, x: Array, name: str) -> Array:
        deviation = np.sqrt(x.var(axis=-1, keepdims=True) + self._epsilon)
        standard = (x - x.mean(axis=-1, keepdims=True)) / deviation
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        result: Array = standard * scale + shift
        return result


def _gelu(x: Array) -> Array:
    z = np.abs(x) / math.sqrt(2)
    t = 1 / (1 + 0.3275911 * z)
    series: Any = 0
    for coefficient in _ERF:
        series = (series + coefficient) * t
    result: Array = (x + np.abs(x) * (1 - series * np.exp(-z * z))) / 2
    return result
