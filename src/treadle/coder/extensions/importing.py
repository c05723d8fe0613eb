"""Importing an extension from the very bytes that were trusted.

Python's own import would read each file again, at a later time, and would prefer bytecode that
lies beside it. The agent can write both, so the source is read once, checked and kept in memory.
"""

import hashlib
import importlib
import re
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType

from treadle.coder.config.extensions import MAX_FILES, files_of
from treadle.coder.config.pins import MAX_HASHED_BYTES
from treadle.errors import ConfigError


class _Source(SourceLoader):
    """One module's source. It has no `path_stats`, so no bytecode is read or written."""

    def __init__(self, path: Path, source: bytes) -> None:
        self._path = path
        self._source = source

    def get_filename(self, fullname: str) -> str:
        return str(self._path)

    def get_data(self, path: str) -> bytes:
        return self._source if path == str(self._path) else Path(path).read_bytes()


class _Finder(MetaPathFinder):
    """Finds the modules of extensions, and lets nothing else be imported below their names."""

    def __init__(self) -> None:
        self.sources: dict[str, _Source] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in self.sources:
            return spec_from_loader(fullname, self.sources[fullname])
        top, _, rest = fullname.partition(".")
        if top not in self.sources:
            return None
        if any(name.startswith(f"{fullname}.") for name in self.sources):
            return ModuleSpec(fullname, None, is_package=True)  # a folder with no __init__.py
        raise ModuleNotFoundError(f"the extension has no module {rest!r}", name=fullname)


_finder = _Finder()


def import_extension(name: str, path: Path, pins: dict[str, str] | None) -> ModuleType:
    """The module at `path`, which runs once in a process for each version of its content.

    Raises `ConfigError` if `pins` are given and the content differs from them.
    """
    files = files_of(path)
    if len(files) > MAX_FILES:
        raise ConfigError(f"it has over {MAX_FILES} files: install it as a package instead")
    if path.is_dir() and path / "__init__.py" not in files:
        raise ConfigError("it is a folder with no __init__.py")
    sources = {file: _read(file) for file in files if file == path or file.suffix == ".py"}
    digests = {str(file): hashlib.sha256(source).hexdigest() for file, source in sources.items()}
    if pins is not None and any(pins.get(file) != digest for file, digest in digests.items()):
        raise ConfigError("it has changed since you trusted it. `treadle trust` shows it")
    version = hashlib.sha256(ascii(digests).encode()).hexdigest()[:12]
    top = "_".join(["treadle_extension", re.sub(r"\W", "_", name), version])
    for file, source in sources.items():
        inner = () if file == path else file.relative_to(path).with_suffix("").parts
        module = ".".join((top, *inner)).removesuffix(".__init__")
        _finder.sources[module] = _Source(file, source)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return importlib.import_module(top)


def _read(file: Path) -> bytes:
    try:
        if not file.is_file() or file.stat().st_size > MAX_HASHED_BYTES:
            limit = MAX_HASHED_BYTES // 1_000_000
            raise ConfigError(f"{file.name} is not a regular file of up to {limit} MB")
        return file.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {file.name}: {error.strerror}") from error
