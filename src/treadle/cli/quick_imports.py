"""A shorter way through Python's import system, for the hundreds of modules that start-up loads.

Python's own finder and loader are ready for anything, and spend a dozen system calls on each
module. These take only the plain case, a `.py` file with fresh bytecode, in four. They find what
Python's would find, and leave every other case to them.
"""

import marshal
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType

#: Bytecode begins with these, and then with its source's time and size (PEP 552).
_CHECKED_BY_TIME = MAGIC_NUMBER + bytes(4)
_HEADER_BYTES = 16
_FOLDER = ""
_SOURCE = ".py"
_OTHER = "?"  # several entries have that name


def install() -> None:
    """Stand just before Python's finder, unless that has been set to work differently."""
    customised = sys.flags.optimize or sys.flags.verbose or sys.pycache_prefix or sys.path_hooks[2:]
    if PathFinder in sys.meta_path and not customised:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), QuickFinder())


class QuickFinder:
    """It lists each folder once. A module that appears later is left to Python's finder."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, str] | None] = {}

    def invalidate_caches(self) -> None:
        """For `importlib.invalidate_caches`."""
        self._listings = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """None passes the question on."""
        name = fullname.rpartition(".")[2]
        for folder in sys.path if path is None else path:
            if (listing := self._listing(folder)) is None:
                return None
            if (kind := listing.get(name)) == _SOURCE:
                return _spec(fullname, folder, name)
            if kind == _FOLDER:
                return self._package(fullname, f"{folder}/{name}")
            if kind is not None:
                return None
        return None

    def _package(self, fullname: str, folder: str) -> ModuleSpec | None:
        if (self._listing(folder) or {}).get("__init__") != _SOURCE:
            return None
        spec = _spec(fullname, folder, "__init__")
        spec.submodule_search_locations = [folder]
        return spec

    def _listing(self, folder: str) -> dict[str, str] | None:
        """What kind of thing each module's name stands for. None if only Python can tell."""
        if folder not in self._listings:
            self._listings[folder] = _list(folder)
        return self._listings[folder]


def _list(folder: str) -> dict[str, str] | None:
    if not isinstance(folder, str) or not folder.startswith("/") or folder.endswith("/"):
        return None
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return {}
    except OSError:
        return None
    kinds: dict[str, str] = {}
    for name in names:
        stem, dot, suffix = name.partition(".")
        if suffix != "pyi":
            kinds[stem] = _OTHER if stem in kinds else dot + suffix
    return kinds


def _spec(fullname: str, folder: str, name: str) -> ModuleSpec:
    loader = _QuickLoader(fullname, f"{folder}/{name}.py")
    loader.bytecode = f"{folder}/__pycache__/{name}.{sys.implementation.cache_tag}.pyc"
    spec = ModuleSpec(fullname, loader, origin=loader.path)
    spec.has_location = True
    spec.cached = loader.bytecode
    return spec


class _QuickLoader(SourceFileLoader):
    bytecode: str

    def get_code(self, fullname: str) -> CodeType | None:
        try:
            source = os.stat(self.path)
            with open(self.bytecode, "rb", buffering=0) as file:
                data = file.readall()
            stamp = source.st_size << 32 | int(source.st_mtime) & 0xFFFFFFFF
            is_fresh = data.startswith(_CHECKED_BY_TIME + stamp.to_bytes(8, "little"))
            # Bytecode names its source. If that has moved since, Python must correct the name.
            if is_fresh and os.fsencode(self.path) in data:
                code: CodeType = marshal.loads(data[_HEADER_BYTES:])
                if code.co_filename == self.path:
                    return code
        except (OSError, EOFError, ValueError):
            pass
        return super().get_code(fullname)
