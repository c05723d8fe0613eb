"""The file that keeps one server's sign-in, shared safely between processes."""

import asyncio
import fcntl
import hashlib
import os
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.mcp.failures import ServerError
from treadle.storage import replace_file, require_format

FORMAT_VERSION = 1


class _Versioned(Struct):
    version: int = FORMAT_VERSION


class _Stored(_Versioned):
    entries: dict[str, tuple[str, float | None]] = {}  # each value, and when it expires


class TokenFile:
    """The SDK's `OAuthStore`. With no folder it lasts as long as the process."""

    def __init__(self, folder: Path | None, url: str) -> None:
        name = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:24]
        self._path = folder and folder / f"{name}.json"
        self._memory = _Stored()

    async def get(self, key: object, /) -> str | None:
        return self._read().entries.get(str(key), (None,))[0]

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        entry = None if value is None else (value, None if ttl is None else time.time() + ttl)
        if self._path is None:
            self._memory = self._read()
            return _swap(self._memory, str(key), expected, entry)
        return await asyncio.to_thread(self._swap_on_disk, self._path, str(key), expected, entry)

    def _read(self) -> _Stored:
        try:
            stored = _decode(self._path) if self._path else self._memory
        except (FileNotFoundError, msgspec.DecodeError, UnicodeError):  # signing in replaces it
            return _Stored()
        live = {k: e for k, e in stored.entries.items() if e[1] is None or e[1] > time.time()}
        return _Stored(entries=live)

    def _swap_on_disk(
        self, path: Path, key: str, expected: str | None, entry: tuple[str, float | None] | None
    ) -> bool:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not _swap(stored := self._read(), key, expected, entry):
                return False
            replace_file(path, msgspec.json.encode(stored))
            return True
        finally:
            os.close(folder)


def _decode(path: Path) -> _Stored:
    data = path.read_bytes()
    version = msgspec.json.decode(data, type=_Versioned).version
    require_format(f"has a sign-in in {path} that", version, FORMAT_VERSION, ServerError)
    return msgspec.json.decode(data, type=_Stored)


def _swap(
    stored: _Stored, key: str, expected: str | None, entry: tuple[str, float | None] | None
) -> bool:
    if stored.entries.get(key, (None,))[0] != expected:
        return False
    if entry is None:
        del stored.entries[key]
    else:
        stored.entries[key] = entry
    return True
