"""Sessions are stored by their project's path. This brings them along when that path changes."""

import contextlib
import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.coder.birth import birth_time
from treadle.coder.places import data_dir, project_key
from treadle.errors import TreadleError
from treadle.session import Log
from treadle.storage import replace_file

FORMAT_VERSION = 1
#: A project's other files that are kept by its path: the prompt history and the memory.
_SIDE_FILES = ("history/{}.jsonl", "memory/{}.md")


class _Sighting(Struct):
    """Where a project's folder was last seen. The file is named by the folder's inode number."""

    version: int
    root: bytes
    born: int


def sessions_folder(root: Path) -> Path:
    """Where a project's transcripts are."""
    return data_dir() / "sessions" / project_key(root)


def follow_rename(root: Path) -> None:
    """If this very folder was last seen under another path, move its sessions here."""
    with contextlib.suppress(OSError, TreadleError):  # `--resume ID` tries again, and says why
        seen = _last_sighting(root)
        if seen is None or seen.root == os.fsencode(root):
            return
        old = Path(os.fsdecode(seen.root))
        if not seen.born or seen.born != _born(root):
            return  # it is another folder, with the inode number of one that was deleted
        transcripts = list(sessions_folder(old).glob("*.jsonl"))
        whole = is_vacated(old)
        if not whole:
            if old.samefile(root):  # it has two paths, as through a bind mount
                return
            # A new project has taken the old path, and may have sessions of its own by now.
            taken = _born(old)
            transcripts = [path for path in transcripts if path.stat().st_mtime_ns < taken]
        if move_sessions(old, root, transcripts, whole=whole):
            _write_sighting(root)


def remember_place(root: Path, *, verify: bool) -> None:
    """Note where the project's folder is, so that `follow_rename` will know it again.

    To `verify` a note that exists takes a slow import, so that waits until a turn has ended.
    """
    with contextlib.suppress(OSError):
        seen = _last_sighting(root)
        # One of the same folder under another path stays until all its sessions have followed.
        if seen is None or (verify and seen.born != _born(root)):
            _write_sighting(root)


def is_vacated(root: Path) -> bool:
    """Whether no project is at this path any more. A link that was left there is none."""
    return not root.is_dir() or root.resolve() != root


def move_sessions(old: Path, new: Path, transcripts: list[Path], *, whole: bool) -> bool:
    """Move sessions with their undo history. Says whether all moved: those that are open stay."""
    from treadle.coder.undo import move_history

    folder = sessions_folder(new)
    with contextlib.ExitStack() as locks:
        closed = [path for path in transcripts if lock_transcript(path, locks)]
        everything = len(closed) == len(transcripts)
        if closed:
            move_history(old, new, [path.stem for path in closed], whole=whole and everything)
            folder.mkdir(0o700, exist_ok=True)
        for path in closed:  # the transcript comes last, since it is what makes a session exist
            _move_if_free(path.with_suffix(""), folder / path.stem)
            _move_if_free(path, folder / path.name)
    if whole and everything:
        for name in _SIDE_FILES:
            _move_if_free(*(data_dir() / name.format(project_key(root)) for root in (old, new)))
    return everything


def lock_transcript(path: Path, locks: contextlib.ExitStack) -> bool:
    """Keep a session from being opened until `locks` closes. False if it is open now."""
    log = locks.enter_context(contextlib.closing(Log(path)))
    return log.try_lock()


def root_of(transcript: Path) -> Path | None:
    """The project that a stored session belongs to. Its folder's name is a digest of that path."""
    from treadle.session import Transcript, records

    for change in reversed(Transcript(transcript).changes):
        named = None
        if isinstance(change, records.Setup):
            named = working_directory_in(change.system or "")
        elif isinstance(change, records.State) and change.section == "place":
            named = change.set.get("cwd")
        for folder in (Path(named), *Path(named).parents) if isinstance(named, str) else ():
            if project_key(folder) == transcript.parent.name:
                return folder
    for path in (data_dir() / "projects").glob("*.json"):  # as for one in a worktree
        seen = _read_sighting(path)
        if seen and project_key(root := Path(os.fsdecode(seen.root))) == transcript.parent.name:
            return root
    return None


def working_directory_in(system: str) -> str | None:
    """The folder that a system prompt gives as the working directory."""
    match = re.search(r"^Working directory: (.*)$", system, re.MULTILINE)
    return match[1] if match else None


def _born(folder: Path) -> int:
    return birth_time(os.fsencode(folder.resolve()))  # it may have become a link in mid-turn


def _move_if_free(source: Path, target: Path) -> None:
    if source.exists() and not target.exists():
        source.rename(target)


def _sighting_path(root: Path) -> Path:
    return data_dir() / "projects" / f"{root.stat().st_ino}.json"


def _last_sighting(root: Path) -> _Sighting | None:
    return _read_sighting(_sighting_path(root))


def _read_sighting(path: Path) -> _Sighting | None:
    try:
        seen = msgspec.json.decode(path.read_bytes(), type=_Sighting)
    except (OSError, msgspec.DecodeError):
        return None
    return seen if seen.version <= FORMAT_VERSION else None


def _write_sighting(root: Path) -> None:
    path = _sighting_path(root)
    for folder in (data_dir(), path.parent):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    location = os.fsencode(root)
    replace_file(path, msgspec.json.encode(_Sighting(FORMAT_VERSION, location, _born(root))))
