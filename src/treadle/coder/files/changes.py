"""Carrying out a write or an edit: check what the agent saw, work out the bytes, save them."""

import os
import threading
import weakref
from pathlib import Path

from msgspec import Struct

from treadle.coder.diff import unified_diff
from treadle.coder.files import paths
from treadle.coder.files.document import MAX_FILE_BYTES, Document, decode, digest, legible
from treadle.coder.files.editing import edited, rewritten
from treadle.coder.files.reading import open_regular
from treadle.coder.files.saving import create, replace_content
from treadle.coder.project import Workspace
from treadle.llm.messages import ToolUse
from treadle.tools import ToolError, ToolOutput

_locks: "weakref.WeakValueDictionary[object, threading.Lock]" = weakref.WeakValueDictionary()
_locks_guard = threading.Lock()


class _Existing(Struct, frozen=True):
    data: bytes
    document: Document
    info: os.stat_result


class _Change(Struct, frozen=True):
    data: bytes
    diff: str
    summary: str


def apply_change(
    call: ToolUse, path: Path, workspace: Workspace, seen: str | None
) -> tuple[ToolOutput, str]:
    """Blocks. `seen` is the digest of what the agent last saw there; the new one is returned."""
    name = paths.show(path, workspace)
    try:
        with _lock_for(path):
            existing = _load(path, name)
            if existing:
                _require_changeable(path, name, existing, seen)
            change = _plan(call, path, workspace, existing)
            if existing is None:
                create(path, change.data)
            elif change.data != existing.data:
                replace_content(path, change.data, existing.info)
    except OSError as error:
        raise ToolError(f"Cannot write {name}: {error.strerror}. It is as it was.") from error
    details = {"diff": change.diff, "path": workspace.show(path)}
    return ToolOutput(change.summary, details=details), digest(change.data)


def preview_change(call: ToolUse, workspace: Workspace) -> str | None:
    required = ("path", "content") if call.name == "write" else ("path", "old_string", "new_string")
    if not all(isinstance(call.input.get(key), str) for key in required):
        return None
    try:
        path = paths.resolve(call.input["path"], workspace)
        return _plan(call, path, workspace, _load(path, path.name)).diff or None
    except (ToolError, OSError):
        return None


def _lock_for(path: Path) -> threading.Lock:
    """One lock for each file in the process, whichever session or hard link leads to it."""
    key: object = path
    if os.path.exists(path) and (info := os.stat(path)).st_nlink > 1:
        key = info.st_dev, info.st_ino
    with _locks_guard:
        return _locks.setdefault(key, threading.Lock())


def _load(path: Path, name: str) -> _Existing | None:
    try:
        paths.require_regular(os.stat(path), name)
    except FileNotFoundError:
        return None
    with open_regular(path, name) as file:
        info = os.fstat(file.fileno())
        if info.st_size > MAX_FILE_BYTES:
            raise ToolError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Change it with bash.")
        data = file.read()
    if (document := decode(data)) is None:
        raise ToolError(f"{name} is a binary file. Change or remove it with bash.")
    return _Existing(data, document, info)


def _require_changeable(path: Path, name: str, existing: _Existing, seen: str | None) -> None:
    # The superuser may write anything, but a file with no write bit was marked so on purpose.
    if not existing.info.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only. Ask the user before you make it writable.")
    if seen is None:
        raise ToolError(f"{name} exists, and you have not read it. Read it first.")
    if seen != digest(existing.data):
        raise ToolError(f"{name} has changed since you read it. Read it again first.")


def _plan(call: ToolUse, path: Path, workspace: Workspace, existing: _Existing | None) -> _Change:
    name = paths.show(path, workspace)
    given = call.input
    before = existing.document if existing else Document("")
    if call.name == "write":
        if given["path"].endswith("/"):
            raise ToolError("The path ends with a slash. Name a file; its folders are made for it.")
        text = rewritten(before, given["content"])
        count = given["content"].count("\n") + (given["content"][-1:] not in "\n")
        summary = f"{'Wrote' if existing else 'Created'} {name} ({count} line{'s' * (count != 1)})."
    elif existing is None:
        raise paths.missing(path, workspace)
    else:
        everywhere = bool(given.get("replace_all"))
        text, where = edited(before, given["old_string"], given["new_string"], everywhere)
        if text == before.text:
            raise ToolError(f"The edit changes nothing: {name} already has that text.")
        summary = f"Edited {name} {where}."
    data = before.encode(text)
    if existing and data == existing.data:
        return _Change(data, "", f"{name} already has this content.")
    old_view = before.view
    new_view = Document(text).view
    if old_view == new_view:  # only line endings change, so show them
        old_view = before.text
        new_view = text
    diff = unified_diff(old_view if existing else None, new_view, name)
    return _Change(data, legible(diff), summary)
