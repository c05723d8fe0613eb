"""Conditions on a chunk's metadata. They mean the same in every store.

A key is a top-level name, taken literally. If its value is a list, any item may match. A missing
key matches nothing. `True` is not `1`, and `"1"` is not `1`, but `1.0` is.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from treadle.errors import ConfigError
from treadle.retrieval.storable import storable_text

Scalar = str | int | float | bool
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


class _OnKey(Struct, frozen=True):
    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.key, str):
            raise ConfigError(f"a filter's key must be text, not {self.key!r}")
        force_setattr(self, "key", storable_text(self.key))


class Equal(_OnKey, frozen=True):
    """Holds if the metadata's `key` has this `value`, or is a list with it."""

    value: Scalar

    def __post_init__(self) -> None:
        super().__post_init__()
        force_setattr(self, "value", _scalar(self.key, self.value))

    @property
    def values(self) -> Sequence[Scalar]:
        """The one value, in the form that `In` has."""
        return (self.value,)


class In(_OnKey, frozen=True):
    """Equal to any of the values. With none, it matches nothing."""

    values: Sequence[Scalar]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.values, str):
            raise ConfigError(f"In({self.key!r}, ...) takes a list; for one value, use Equal")
        force_setattr(self, "values", tuple(_scalar(self.key, value) for value in self.values))


class Range(_OnKey, frozen=True, kw_only=True):
    """A number within all the bounds given."""

    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bounds or not all(is_number(bound) for bound in self.bounds.values()):
            raise ConfigError(
                f"Range({self.key!r}) needs gt, gte, lt or lte, as finite numbers "
                "(store a date as a timestamp)"
            )

    @property
    def bounds(self) -> dict[str, float]:
        """By comparison operator."""
        given = zip(COMPARISONS, (self.gt, self.gte, self.lt, self.lte), strict=True)
        return {sign: bound for sign, bound in given if bound is not None}


class Filter(Struct, frozen=True, kw_only=True):
    """All of `must`, at least one of `should` if it has any, and none of `must_not`."""

    must: Sequence["Condition"] = ()
    should: Sequence["Condition"] = ()
    must_not: Sequence["Condition"] = ()

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            parts = getattr(self, name)
            if not isinstance(parts, list | tuple):
                raise ConfigError(f"a filter's {name} must be a list of conditions")
            force_setattr(self, name, tuple(map(checked, parts)))


Condition = Equal | In | Range | Filter


def checked(condition: Condition) -> Condition:
    if not isinstance(condition, Condition):
        raise ConfigError(f"a filter is an Equal, In, Range or Filter, not {condition!r}")
    return condition


def matches(condition: Condition, metadata: Mapping[str, Any]) -> bool:
    if isinstance(condition, Filter):
        return (
            all(matches(part, metadata) for part in condition.must)
            and (not condition.should or any(matches(part, metadata) for part in condition.should))
            and not any(matches(part, metadata) for part in condition.must_not)
        )
    present = scalars(metadata.get(condition.key))
    if isinstance(condition, Range):
        bounds = condition.bounds.items()
        numbers = filter(is_number, present)
        return any(all(COMPARISONS[sign](n, bound) for sign, bound in bounds) for n in numbers)
    return any(
        value == wanted and isinstance(value, bool) == isinstance(wanted, bool)
        for value in present
        for wanted in condition.values
    )


def scalars(value: Any) -> Iterator[Scalar]:
    """What a condition can match in a metadata value."""
    items = value if isinstance(value, list) else [value]
    return (item for item in items if isinstance(item, Scalar))


def is_number(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def _scalar(key: str, value: Scalar) -> Scalar:
    if isinstance(value, str):
        return storable_text(value)
    if isinstance(value, bool) or is_number(value):
        return value
    raise ConfigError(f"a filter on {key!r} takes text, a number or a boolean, not {value!r}")
