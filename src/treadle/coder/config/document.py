"""One settings file: its text, its data, and errors that point into it."""

import json
import os
import re
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from treadle.coder.config import jsonc
from treadle.coder.config.jsonc import Key
from treadle.decoding import decode_exactly
from treadle.errors import ConfigError
from treadle.storage import newer_format

T = TypeVar("T")
MAX_BYTES = 2_000_000
FORMAT_VERSION = 1


class Document:
    """Raises `ConfigError` unless the text is a JSON object."""

    def __init__(self, path: Path, text: str, encoding: str = "utf-8") -> None:
        self.path = path
        self.text = text
        self.encoding = encoding
        try:
            data = jsonc.loads(text)
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at").removesuffix(" starting")
            raise ConfigError(f"{self._place(error.pos)}: {problem}") from error
        except (RecursionError, ValueError) as error:
            raise ConfigError(f"{path}: it is nested too deeply, or a number is huge") from error
        if not isinstance(data, dict):
            raise self.error((), "the settings must be an object, in { and }")
        self.data: dict[str, Any] = data

    @classmethod
    def read(cls, path: Path, limit: int = MAX_BYTES) -> Self | None:
        """None if there is no such file."""
        data = read_bytes(path, limit)
        return None if data is None else cls(path, *decode_exactly(data, path, legacy=True))

    def at(self, keys: Sequence[Key], message: str) -> str:
        """`message`, after the file, line and column of the value at `keys`."""
        return f"{self._place(jsonc.locate(self.text, keys))}: {message}"

    def error(self, keys: Sequence[Key], message: str) -> ConfigError:
        """An error to raise about the value at `keys`."""
        return ConfigError(self.at(keys, message))

    def require_known_version(self) -> None:
        """Raise `ConfigError` if a newer Treadle wrote it."""
        version = self.convert(self.data.get("version", FORMAT_VERSION), int, "version")
        if version > FORMAT_VERSION:
            raise self.error(["version"], newer_format("it", version, FORMAT_VERSION))

    def convert(self, value: Any, kind: type[T], *keys: Key) -> T:
        """`value`, which stands at `keys`, as a `kind`."""
        try:
            return msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            problem, _, route = str(error).partition(" - at `$")
            where = [*keys, *_follow(route, value, kind, str(error))]
            name = ".".join(key for key in where if isinstance(key, str))
            problem = problem[0].lower() + problem[1:].replace("`", "")
            raise self.error(where, f"{name}: {problem}" if name else problem) from error

    def _place(self, offset: int) -> str:
        line, column = jsonc.line_and_column(self.text, offset)
        return f"{self.path}, line {line}, column {column}"


def read_bytes(path: Path, limit: int) -> bytes | None:
    try:
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode) or stat.S_ISCHR(info.st_mode):  # a sandbox's mount point
            return None
        if not stat.S_ISREG(info.st_mode) or info.st_size > limit:
            raise ConfigError(f"{path} is not a regular file of up to {limit // 1_000_000} MB")
        with open(path, "rb") as file:
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise ConfigError(f"{path} is a link to a file that does not exist") from None
        return None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error


def nearest(key: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known key that `key` is probably a misspelling of."""
    import difflib

    def letters(text: str) -> str:
        return re.sub(r"[\s_-]", "", text.lower())

    spelled = {letters(name): name for name in known}
    shuffled = [name for name in spelled if sorted(name) == sorted(letters(key))]
    close = shuffled or difflib.get_close_matches(letters(key), spelled, n=1, cutoff=cutoff)
    return spelled[close[0]] if close else None


def _follow(route: str, value: Any, kind: type, message: str) -> list[Key]:
    """The keys behind msgspec's `.providers[...].type`, which does not name an object's entry."""
    keys: list[Key] = []
    inner = value
    for field, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", route):
        if index == "...":
            alone = (k for k in inner if _fails(_only(value, [*keys, k]), kind, message))
            key: Key | None = next(alone, None)
        else:
            key = field or int(index)
        if key is None:
            break
        keys.append(key)
        inner = inner[key]
    return keys


def _only(value: Any, keys: Sequence[Key]) -> Any:
    """A copy without the siblings of the last of `keys`."""
    key, *rest = keys
    if not rest:
        return {key: value[key]}
    copy = value.copy()
    copy[key] = _only(value[key], rest)
    return copy


def _fails(value: Any, kind: type, message: str) -> bool:
    try:
        msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        return str(error) == message
    return False
