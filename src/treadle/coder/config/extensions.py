"""Where extensions are kept, and what the settings say about them. Nothing here runs one."""

import os
from pathlib import Path
from typing import Any

from treadle.coder.config.document import Document
from treadle.coder.config.jsonc import is_remark
from treadle.coder.config.pins import digest
from treadle.errors import ConfigError

PROJECT_FOLDER = ".treadle/extensions"
MAX_FILES = 500  # in one extension
#: The keys of an extension's entry that are Treadle's. The rest are the extension's own.
SWITCHES = ("enabled", "required")


def extensions_in(folder: Path) -> dict[str, Path]:
    """By name, each `NAME.py` and each package `NAME/`. A name may not start with `_` or `.`."""
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:  # one of them may be a guard
        raise ConfigError(f"cannot read {folder}: {error.strerror}") from error
    paths = [folder / name for name in names if name[0] not in "_."]
    return {name_of(p): p for p in paths if p.suffix == ".py" or (p / "__init__.py").exists()}


def name_of(path: Path) -> str:
    """The name of the extension at `path`."""
    return path.name.removesuffix(".py")


def files_of(path: Path) -> list[Path]:
    """The extension's one file, or up to `MAX_FILES` + 1 of its package's."""
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    # Links are followed, as dotfile managers make them. A loop of them runs into the limit.
    for count, (folder, subfolders, names) in enumerate(os.walk(path, followlinks=True)):
        subfolders[:] = sorted(n for n in subfolders if n != "__pycache__" and n[0] != ".")
        files += [Path(folder, name) for name in sorted(names) if name[0] != "."]
        if len(files) > MAX_FILES or count > MAX_FILES:
            break
    return files[: MAX_FILES + 1]


def pin_extension(path: Path) -> dict[str, str]:
    """The digest of each of its files, which trust is tied to."""
    return {str(file): digest(str(file)) for file in files_of(path)}


def read_entries(document: Document, written: Any) -> dict[str, dict[str, Any]]:
    """The `extensions` setting, with each entry as an object.

    It may be written as a list of names, and an entry as just `true` or `false`.
    """
    if isinstance(written, list):
        names = document.convert(written, list[str], "extensions")
        return {name: {"enabled": True} for name in names}
    entries = {}
    for name, entry in document.convert(written, dict[str, Any], "extensions").items():
        if entry is None or is_remark(name):
            continue
        if not isinstance(entry, dict):
            entry = {"enabled": document.convert(entry, bool, "extensions", name)}
        entries[name] = {key: value for key, value in entry.items() if not is_remark(key)}
        for key in entry.keys() & SWITCHES:
            entries[name][key] = document.convert(entry[key], bool, "extensions", name, key)
    return entries
