"""Changing the personal settings, and nothing else in them."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treadle.coder.config import jsonc
from treadle.coder.config.document import FORMAT_VERSION, Document
from treadle.coder.config.layer import present, treadle_layer
from treadle.coder.config.loading import personal_path
from treadle.coder.places import config_dir, project_root
from treadle.errors import ConfigError
from treadle.storage import replace_file


def save_personal(changes: Mapping[str, Any], *, project: Path | None = None) -> Path:
    """Set keys for every project, or for the one that holds the folder `project`.

    Objects are merged key by key, and None removes a key. Comments, layout, unknown keys and a
    link to the file survive. Raises `ConfigError`, with nothing written, if the file is broken or
    would be. Returns the file.
    """

    def change(document: Document) -> str:
        text = document.text
        for keys, value in _leaves(changes, document.data):
            text = jsonc.put(text, keys, value)
        return text

    return _edit(project, change)


def save_allow_rules(rules: list[str], project: Path) -> Path:
    """Add allow rules to the personal settings for a project, and return the file."""
    return save_permissions("allow", rules, project)


def save_permissions(key: str, entries: list[str], project: Path) -> Path:
    """Add to one list under `permissions` in the personal settings for a project."""

    def change(document: Document) -> str:
        text = document.text
        saved = present(present(document.data).get("permissions", {})).get(key, [])
        for index, entry in enumerate((e for e in entries if e not in saved), len(saved)):
            text = jsonc.put(text, ["permissions", key, index], entry)
        return text

    return _edit(project, change)


def remove_permission(key: str, entry: str, project: Path) -> Path:
    """Take an entry out of a list that `save_permissions` adds to."""

    def change(document: Document) -> str:
        saved = present(present(document.data).get("permissions", {})).get(key, [])
        kept = [other for other in saved if other.strip() != entry]
        return jsonc.put(document.text, ["permissions", key], kept)

    return _edit(project, change)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold off other savers while `path` is read and replaced. An `OSError` names the file."""
    try:
        for folder in (config_dir(), path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(config_dir(), os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ConfigError(f"cannot save {path}: {error.strerror}") from error


def _edit(project: Path | None, change: Callable[[Document], str]) -> Path:
    path = personal_path(project and project_root(Path(os.path.realpath(project))))
    with locked(path):
        document = Document.read(path) or Document(path, f'{{\n  "version": {FORMAT_VERSION}\n}}\n')
        treadle_layer(document, shared=False)
        text = change(document)
        try:
            treadle_layer(Document(path, text), shared=False)
            data = _encode(text, document.encoding)
        except (ConfigError, UnicodeError) as error:
            raise ConfigError(f"nothing was saved, because of this: {error}") from error
        replace_file(path, data)
    return path


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError:  # a legacy encoding lacks one of the new characters
        return text.encode()


def _leaves(changes: Mapping[str, Any], existing: Any) -> Iterator[tuple[list[str], Any]]:
    for key, value in changes.items():
        inside = existing.get(key) if isinstance(existing, dict) else None
        if isinstance(value, Mapping) and (value or isinstance(inside, dict)):
            yield from (([key, *keys], leaf) for keys, leaf in _leaves(value, inside))
        else:
            yield [key], value
