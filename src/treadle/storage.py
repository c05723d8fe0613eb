"""What every stored format shares: writing a file whole, and refusing a newer format."""

import os
from contextlib import suppress
from pathlib import Path

from treadle.errors import TreadleError

__all__ = ["newer_format", "replace_file", "require_format"]


def replace_file(path: Path, data: bytes, *, private: bool = True) -> None:
    """Write a file so that a reader, or a crash, sees all of the old content or all of the new.

    A link is written through, not replaced. The folder must exist. A `private` file can be read
    only by its owner.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def newer_format(what: object, version: int, known: int) -> str:
    """What to tell someone whose stored data, `what`, a newer Treadle wrote."""
    return (
        f"{what} has format {version}, from a newer Treadle, and this one reads up to {known}: "
        "upgrade Treadle"
    )


def require_format(
    what: object, version: int, known: int, error: type[Exception] = TreadleError
) -> None:
    """Raise `error` if `version` is above `known`, so that the data is left untouched."""
    if version > known:
        raise error(newer_format(what, version, known))
