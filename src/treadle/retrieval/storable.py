"""Bringing documents and vectors into the one form that every store can hold and give back."""

import math
from array import array
from typing import Any

import msgspec

from treadle.llm.text import escape_surrogates


def storable_text(text: str) -> str:
    """PostgreSQL cannot hold a NUL, and no database a lone surrogate."""
    return escape_surrogates(text).replace("\0", "\ufffd")


def storable_json(value: Any) -> Any:
    """The value as JSON gives it back: dates become text, and tuples and sets become lists."""
    if isinstance(value, str):
        return storable_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, dict):
        return {storable_text(str(key)): storable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(storable_json, value), key=repr)
    return storable_json(msgspec.json.decode(msgspec.json.encode(value)))


def unit_vector(vector: Any) -> "array[float]":
    """Scaled to length 1, so that a dot product is a cosine. A zero vector stays zero."""
    values = vector.tolist() if hasattr(vector, "tolist") else vector
    length = math.hypot(*values)
    if not math.isfinite(length):
        raise ValueError("it holds NaN or infinity")
    if length == 0 or abs(length - 1) < 1e-6:
        return array("f", values)
    return array("f", [value / length for value in values])
