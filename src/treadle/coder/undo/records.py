"""What undo stores. Paths are bytes: from the project's root, or absolute if outside it."""

import os
import stat
from typing import Literal, Self

from msgspec import Struct, field

#: Why a snapshot knows only the outside of something.
Skip = Literal[
    "", "ignored", "generated", "too large", "unreadable", "a repository", "a special file"
]


class State(Struct, frozen=True, array_like=True, gc=False):
    """What is at a path. None stands for nothing."""

    mode: int  # with the type
    size: int
    mtime: int
    ctime: int
    inode: int
    #: The ids of a file's chunks, of a link's target or of a folder's tree. None if not saved.
    content: bytes | None = None
    skipped: Skip = ""
    ignored: bool = False  # it was saved although git ignores it

    @classmethod
    def of(cls, info: os.stat_result, content: bytes | None = None, skipped: Skip = "") -> Self:
        """The state that a stat describes."""
        # Any program may set an mtime, even one that 64 bits cannot hold.
        mtime = info.st_mtime_ns % 2**63
        return cls(
            info.st_mode, info.st_size, mtime, info.st_ctime_ns, info.st_ino, content, skipped
        )

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def stamp(self) -> tuple[int, int, int, int, int]:
        """What changes whenever the content does."""
        return self.mode, self.size, self.mtime, self.ctime, self.inode


def same(one: State | None, other: State | None) -> bool:
    """Whether the type, mode and content agree. What is in a folder is no part of its state."""
    if one is None or other is None:
        return one is other
    if one.skipped == other.skipped == "a repository" and not (one.inode and other.inode):
        return True  # format 1 knew a `.git` only by its name
    if one.content is None or other.content is None:
        return one.stamp == other.stamp
    return one.mode == other.mode and (one.is_folder or one.content == other.content)


def is_replaced_folder(old: State | None, new: State | None) -> bool:
    """Whether one folder has taken another's place. Their states may well be the `same`."""
    if old is None or new is None or not (old.inode and new.inode):
        return False
    return old.is_folder and new.is_folder and old.inode != new.inode


def is_folder(state: State | None) -> bool:
    """Whether there is a folder."""
    return state is not None and state.is_folder


class Tree(Struct, frozen=True, array_like=True, gc=False):
    """One folder of a snapshot."""

    signature: bytes  # of its names, their stats and the rules; empty if it must be read again
    taken: int  # when the scan that listed `files` began
    folders: dict[bytes, State]
    files: bytes  # the id of all else, in the same shape; read only where something has changed


class Step(Struct, frozen=True, array_like=True, gc=False):
    """What a path held before one change, and after it."""

    before: State | None
    after: State | None


class Change(Struct, omit_defaults=True):
    """What the agent did to a path. Between two steps, someone else changed it."""

    path: bytes
    steps: list[Step] = []
    #: It also changed while no tool was running.
    unattributed: bool = field(default=False, name="doubt")
    by_command: bool = False  # and not only by file tools
    uncertain: str = ""  # why its steps may be someone else's
    moved_in: bool = False  # an older file arrived here from where no snapshot looks


class Head(Struct, frozen=True):
    """Where git's HEAD is."""

    commit: str
    branch: str


class TurnRecord(Struct, kw_only=True):
    """What one turn changed."""

    session: str
    started: int  # nanoseconds since 1970, like all times here
    ended: int  # when its last changing call did
    prompt: str
    head: Head | None
    changes: list[Change]
    no_snapshot: str = field(default="", name="blind")  # why its commands ran with no snapshot
    unwatched: list[bytes] = []  # folders that its commands may have changed unseen
    background: bool = False  # a command was still running at its end
    inputs: dict[bytes, bool] = {}  # the paths that its commands name, and if each is generated
    #: What other files held before someone changed them, who may have been one of its commands.
    bystanders: dict[bytes, State] = {}
    commits: list[str] = []  # of the stashes and branches that it may have taken content from
    version: int = 1

    @property
    def id(self) -> str:
        return f"{self.started}-{self.session}"

    @property
    def has_work(self) -> bool:
        """Whether there is more to it than builds and caches at work."""
        return bool(self.no_snapshot) or not all(map(_needs_no_undo, self.changes))


def _needs_no_undo(change: Change) -> bool:
    return bool(change.steps) and all(
        same(step.before, step.after)
        or (step.after and step.after.skipped == (step.before or step.after).skipped == "generated")
        for step in change.steps
    )


class UndoRecord(Struct, kw_only=True):
    """What an undo changed. Redo takes it back as undo does a turn."""

    session: str
    started: int
    turns: list[str]
    changes: list[Change]
    finished: bool = False  # only format 1 stored unfinished ones
    #: Set if only part of the turns was undone: for each, the changes that replace those of the
    #: same paths. A change with no steps is gone from its turn.
    amended: dict[str, list[Change]] | None = None

    @property
    def id(self) -> str:
        return f"{self.started}-{self.session}"
