"""Carrying out a write, an edit or a patch: all is worked out in memory, then saved."""

import contextlib
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from treadle.coder.diff import unified_diff
from treadle.coder.files import paths
from treadle.coder.files.document import MAX_FILE_BYTES, Document, decode, digest, legible
from treadle.coder.files.editing import edited, rewritten
from treadle.coder.files.notebooks import Notebook
from treadle.coder.files.patches import Section, apply_chunks, parse_patch
from treadle.coder.files.reading import open_regular
from treadle.coder.files.saving import create, replace_content
from treadle.coder.files.syntax import new_fault
from treadle.coder.project import Workspace
from treadle.llm import Json
from treadle.tools import ToolError, ToolOutput

#: Given a file, its bytes and its name: why the agent cannot be said to know it, or None if it can.
Ignorance = Callable[[Path, bytes, str], str | None]
#: Changes a document's text. Returns the new text, and a few words on where it changed.
_Rewrite = Callable[[Document], tuple[str, str]]

_locks: "weakref.WeakValueDictionary[object, threading.Lock]" = weakref.WeakValueDictionary()
_locks_guard = threading.Lock()


class _File(Struct):
    """A file as it is on disk, and as it is to be. None stands for a file that is not there."""

    path: Path
    name: str
    info: os.stat_result | None = None
    before: bytes | None = None
    after: bytes | None = None
    unknown: str | None = None  # why the agent does not know its content
    moved_from: "_File | None" = None


def apply_change(
    arguments: Json,
    targets: dict[str, Path],
    workspace: Workspace,
    ignorance: Ignorance,
    broken: set[str],
) -> tuple[ToolOutput, dict[Path, str]]:
    """Carry out a call, whose paths lead to `targets`. It blocks, and raises `ToolError`.

    Also returns a digest for each file whose whole new content the agent knows. `broken` names the
    files whose syntax the agent has broken, and is kept up to date.
    """
    with contextlib.ExitStack() as held:
        for lock in _locks_for(targets.values()):
            held.enter_context(lock)
        plan = _Plan(arguments, targets, workspace, ignorance)
        _save([file for file in plan.files if file.after != file.before])
    faults = [fault for file in plan.files if (fault := _syntax_fault(file, broken))]
    details = {"diff": plan.diff(), "path": workspace.show(plan.files[0].path)}
    known = {f.path: digest(f.after) for f in plan.files if f.after is not None and not f.unknown}
    return ToolOutput("\n".join([*plan.summaries, *faults]), details=details), known


def preview_change(arguments: Json, written: list[str], workspace: Workspace) -> str | None:
    """The diff that a call on the `written` paths would make, or None if it would fail."""
    try:
        targets = {path: paths.resolve(path, workspace) for path in written}
        return _Plan(arguments, targets, workspace, lambda *_: None).diff() or None
    except (ToolError, LookupError, TypeError, AttributeError):  # its arguments are unchecked
        return None


class _Plan:
    """What one call comes to. Making it changes nothing."""

    def __init__(
        self, arguments: Json, targets: dict[str, Path], workspace: Workspace, ignorance: Ignorance
    ) -> None:
        self.summaries: list[str] = []
        self._workspace = workspace
        loaded = {path: _load(path, workspace, ignorance) for path in targets.values()}
        self.files = list(loaded.values())
        self._named = {written: loaded[path] for written, path in targets.items()}
        if "patch" in arguments:
            for section in parse_patch(arguments["patch"]):
                self._patch(section)
        elif "content" in arguments:
            self._write(arguments["path"], arguments["content"])
        else:
            self._edit(arguments["path"], arguments.get("edits") or [arguments])

    def diff(self) -> str:
        return "".join(_diff(file) for file in self.files if file.after != file.before)

    def _write(self, written: str, content: str) -> None:
        file = self._named[written]
        if written.endswith("/"):
            raise ToolError("The path ends with a slash. Name a file; its folders are made for it.")
        existing = file.after
        document = Document("") if existing is None else self._document(file)
        if existing is not None and file.unknown:
            raise ToolError(file.unknown)
        if file.path.suffix == ".ipynb" and content.startswith("[cell"):  # as read shows them
            content = (Notebook.parse(document.text) or Notebook.empty()).changed_to(content)
        file.after = document.encode(rewritten(document, content))
        file.unknown = None
        count = content.count("\n") + (content[-1:] not in "\n")
        verb = "Created" if existing is None else "Wrote"
        done = f"{verb} {file.name} ({count} line{'s' * (count != 1)})."
        self.summaries.append(
            f"{file.name} already has this content." if file.after == existing else done
        )

    def _edit(self, written: str, edits: list[Json]) -> None:
        file = self._named[written]
        if not file.after and not edits[0]["old_string"]:  # how Claude's models make a file
            self._write(written, edits[0]["new_string"])
            edits = edits[1:]
        places = []
        for number, edit in enumerate(edits, 1):
            try:
                places.append(self._change(file, _replacing(edit, file.unknown)))
            except ToolError as error:
                if len(edits) == 1:
                    raise
                raise ToolError(f"No edit was made, since edit {number} failed: {error}") from None
        if edits and file.after == file.before:
            raise ToolError(f"The edit changes nothing: {file.name} already has that text.")
        self.summaries += [f"Edited {file.name} {'; '.join(places)}."] if edits else []

    def _patch(self, section: Section) -> None:
        file = self._named[section.path]
        if section.action == "Add File":
            self._write(section.path, section.content)
            return
        if file.after is None:
            raise paths.missing(file.path, self._workspace)
        if section.chunks:
            try:
                self._change(file, lambda document: (apply_chunks(document, section.chunks), ""))
            except ToolError as error:
                raise ToolError(f"No file was changed. In {file.name}: {error}") from None
            self.summaries.append(f"Edited {file.name}.")
        target = self._named[section.move_to] if section.move_to else None
        if target is not file and (target or section.action == "Delete File"):
            self._remove(section.path, target)

    def _remove(self, written: str, target: _File | None) -> None:
        """Delete a file, or move it to `target`."""
        file = self._named[written]
        if os.path.islink(self._workspace.cwd / written):
            raise ToolError(f"{written} is a symbolic link. Move or remove it with bash.")
        if target and target.after is not None:
            raise ToolError(f"{target.name} exists. To replace it, delete it earlier in the patch.")
        if target:
            target.after = file.after
            target.unknown = file.unknown
            target.moved_from = file.moved_from or file
        file.after = None
        done = f"Moved {file.name} to {target.name}." if target else f"Deleted {file.name}."
        self.summaries.append(done)

    def _change(self, file: _File, rewrite: _Rewrite) -> str:
        document = self._document(file)
        notebook = Notebook.parse(document.text) if file.path.suffix == ".ipynb" else None
        text, where = _in_cells(notebook, document, rewrite) if notebook else rewrite(document)
        file.after = document.encode(text)
        return where

    def _document(self, file: _File) -> Document:
        if file.after is None:
            raise paths.missing(file.path, self._workspace)
        if (document := decode(file.after)) is None:
            raise ToolError(f"{file.name} is a binary file. Change or remove it with bash.")
        return document


def _replacing(edit: Json, unknown: str | None) -> _Rewrite:
    old = edit["old_string"]
    new = edit["new_string"]
    return lambda document: edited(document, old, new, bool(edit.get("replace_all")), unknown)


def _in_cells(notebook: Notebook, document: Document, rewrite: _Rewrite) -> tuple[str, str]:
    """Rewrite the cells' sources; failing that, the text with their outputs, or else the JSON."""
    failures = []
    for view in (notebook.view(outputs=False), notebook.view()):
        try:
            changed, _ = rewrite(Document(view))
        except ToolError as error:
            failures.append(error)
            continue
        if (text := notebook.changed_to(changed)) == document.text:
            raise ToolError("That changes no cell's source, and outputs cannot be edited.")
        return text, "in its cells, which were not run again"
    with contextlib.suppress(ToolError):
        text, where = rewrite(document)
        if Notebook.parse(text):
            return text, where
    raise failures[-1]


def _locks_for(files: Iterable[Path]) -> list[threading.Lock]:
    """One lock for each file in the process, whichever session or hard link leads to it.

    They come in a fixed order, so that two patches cannot each wait for the other.
    """
    keys: set[object] = set()
    for path in files:
        linked = os.path.exists(path) and (info := os.stat(path)).st_nlink > 1
        keys.add((info.st_dev, info.st_ino) if linked else path)
    with _locks_guard:
        return [_locks.setdefault(key, threading.Lock()) for key in sorted(keys, key=str)]


def _load(path: Path, workspace: Workspace, ignorance: Ignorance) -> _File:
    name = paths.show(path, workspace)
    try:
        paths.require_regular(os.stat(path), name)
        with open_regular(path, name) as file:
            info = os.fstat(file.fileno())
            if info.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Change it with bash.")
            data = file.read()
    except FileNotFoundError:
        return _File(path, name)
    except OSError as error:
        raise ToolError(f"Cannot write {name}: {error.strerror}. It is as it was.") from error
    # The superuser may write anything, but a file with no write bit was marked so on purpose.
    if not info.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only. Ask the user before you make it writable.")
    return _File(path, name, info, data, data, ignorance(path, data, name))


def _save(files: list[_File]) -> None:
    """If one file fails, those before it are put back. Deletions are last, so a kill loses none."""
    done: list[_File] = []
    for file in sorted(files, key=lambda file: file.after is None):
        try:
            _put(file.path, file.after, file.info, (file.moved_from or file).info)
        except (OSError, ToolError) as error:
            stuck = [earlier.name for earlier in reversed(done) if not _put_back(earlier)]
            why = f"{error.strerror}." if isinstance(error, OSError) else error
            state = "It is as it was." if len(files) == 1 else "No file was changed."
            state = f"These were changed all the same: {', '.join(stuck)}." if stuck else state
            raise ToolError(f"Cannot write {file.name}: {why} {state}") from error
        done.append(file)


def _put(
    path: Path, data: bytes | None, present: os.stat_result | None, like: os.stat_result | None
) -> None:
    if data is None:
        path.unlink()
    elif present:
        replace_content(path, data, present)
    else:
        create(path, data, stat.S_IMODE(like.st_mode) if like else None)


def _put_back(file: _File) -> bool:
    try:
        _put(file.path, file.before, None if file.after is None else file.path.stat(), file.info)
    except (OSError, ToolError):
        return False
    return True


def _diff(file: _File) -> str:
    old, new = (decode(data or b"") for data in (file.before, file.after))
    if old is None or new is None:
        return f"--- a/{file.name}\n+++ b/{file.name}\n\\ Binary file\n"
    views = [_shown(file.path, document) for document in (old, new)]
    if views[0] == views[1]:  # only line endings or a notebook's metadata change, so show them
        views = [old.text, new.text]
    return legible(unified_diff(None if file.before is None else views[0], views[1], file.name))


def _shown(path: Path, document: Document) -> str:
    notebook = Notebook.parse(document.text) if path.suffix == ".ipynb" else None
    return notebook.view(outputs=False) if notebook else document.view


def _syntax_fault(file: _File, broken: set[str]) -> str | None:
    before = (file.moved_from or file).before
    if file.after in (None, before) or (new := decode(file.after or b"")) is None:
        return None
    old = None if before is None or file.name in broken else decode(before)
    fault = new_fault(file.path, legible(old.view) if old else None, legible(new.view))
    (broken.add if fault else broken.discard)(file.name)
    return fault
