"""An extension's own settings, checked against its own type."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from treadle.coder.config.document import nearest
from treadle.coder.config.extensions import SWITCHES, name_of
from treadle.coder.config.schema import Settings
from treadle.errors import ConfigError

T = TypeVar("T")


def typed_settings(settings: Settings, name: str, kind: type[T], warn: Callable[[str], None]) -> T:
    """`extensions.NAME` as a `kind`. Raises `ConfigError`, naming the key and the files."""
    written: dict[str, Any] = {}
    for key, entry in settings.extensions.items():
        if name in (key, name_of(Path(key))):  # an entry may name its extension by path
            written |= {k: value for k, value in entry.items() if k not in SWITCHES}
    files = " or ".join(file.path for file in settings.files if "extensions" in file.keys)
    where = f" (in {files})" if files else ""
    known = _keys_of(kind)
    for key in written:
        if known is not None and key not in known:
            near = nearest(key, known)
            advice = f"Did you mean {near!r}?" if near else f"Its keys are {', '.join(known)}."
            warn(f"There is no setting extensions.{name}.{key}{where}. {advice}")
    try:
        return msgspec.convert(written, kind, strict=False, dec_hook=_decode_path)
    except msgspec.ValidationError as error:
        problem, _, route = str(error).replace("`", "").partition(" - at $")
        raise ConfigError(f"extensions.{name}{route}{where}: {problem}") from error


def _keys_of(kind: type) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    keys = getattr(kind, "__struct_encode_fields__", None)
    return None if keys is None else list(keys)


def _decode_path(kind: type, value: Any) -> Any:
    if kind is Path and isinstance(value, str):
        return Path(os.path.expanduser(value))
    raise TypeError(f"{value!r} cannot be read as {kind.__name__}")
