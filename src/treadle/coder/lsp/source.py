"""Source files as a server sees them, and its positions as people count them."""

import os
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from treadle.coder.files.document import decode, legible

MAX_SOURCE_BYTES = 2 * 2**20
_LANGUAGES = {
    "python": ".py .pyi",
    "typescript": ".ts .mts .cts",
    "typescriptreact": ".tsx",
    "javascript": ".js .mjs .cjs",
    "javascriptreact": ".jsx",
    "rust": ".rs",
    "cpp": ".h .cc .cpp .cxx .hh .hpp",
    "csharp": ".cs",
    "ruby": ".rb",
    "kotlin": ".kt",
    "haskell": ".hs",
    "elixir": ".ex .exs",
    "shellscript": ".sh",
}

Stamp = tuple[int, int, int] | None


def stamp(path: Path | str) -> Stamp:
    """A value that changes whenever the file does. None if there is no such file."""
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_ctime_ns


def load(path: Path) -> str | None:
    """The text, with the lines that `read` numbers. None if it is not text, or is too large."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
            return None
        document = decode(path.read_bytes())
    except OSError:
        return None
    return None if document is None else legible(document.view).replace("\r", " ")


def language_of(path: Path) -> str:
    """The protocol's name for a file's language."""
    suffix = path.suffix.lower()
    return next((name for name, ends in _LANGUAGES.items() if suffix in ends.split()), suffix[1:])


def path_of(uri: str) -> Path | None:
    """Servers escape a URI in their own ways, so files are compared by path."""
    parts = urlsplit(uri)
    if parts.scheme != "file":
        return None
    return Path(os.path.realpath(os.fsdecode(unquote_to_bytes(parts.path))))


def line_at(text: str, index: int) -> str:
    """The line at `index`, counted from 0, or nothing if there is none."""
    lines = text.split("\n", index + 1)
    return lines[index] if 0 <= index < len(lines) else ""


def to_units(line: str, column: int) -> int:
    """The protocol counts UTF-16 units from 0. People count characters from 1."""
    return len(line[: column - 1].encode("utf-16-le")) // 2


def to_column(line: str, units: int) -> int:
    """The reverse of `to_units`."""
    return len(line.encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore")) + 1
