"""The `undo` and `sessions` settings: what is kept, and for how long."""

from typing import Annotated, Self

from msgspec import Meta, Struct

_Positive = Annotated[int, Meta(ge=1)]


class UndoSettings(Struct, frozen=True, kw_only=True):
    """What undo saves. Only personal settings can change it."""

    enabled: bool = True
    keep_days: _Positive = 14
    max_file_mb: _Positive = 20  # a snapshot leaves larger files out
    max_files: _Positive = 1_000_000  # a folder with more gets no snapshot
    max_total_mb: _Positive = 2_000  # nor does one with more than this to save
    max_ignored_mb: Annotated[int, Meta(ge=0)] = 5  # larger ignored files are left out; 0 for all

    def tightened_by(self, shared: Self) -> Self:
        """A shared file has no say: it could only take protection away, or fill the disk."""
        return self


class SessionSettings(Struct, frozen=True, kw_only=True):
    """How long sessions are stored. Only personal settings can change it."""

    keep_days: _Positive | None = None  # by default, for ever

    def tightened_by(self, shared: Self) -> Self:
        """A shared file has no say: it could only delete the user's sessions."""
        return self
