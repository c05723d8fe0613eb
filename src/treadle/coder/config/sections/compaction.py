"""The `compaction` setting."""

from typing import Annotated, Self

from msgspec import Meta, Struct


class CompactionSettings(Struct, frozen=True, kw_only=True):
    auto: bool = True  # compact without being asked
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.8  # the share of the window that sets it off
    keep: Annotated[float, Meta(ge=0, le=0.5)] = 0.2  # of the room, for the latest messages
    #: The size that sets it off, in place of the vendor's long-context price step.
    at_tokens: Annotated[int, Meta(ge=10_000)] | None = None

    def tightened_by(self, shared: Self) -> Self:
        """Nothing here restricts the agent, so a shared file has no say."""
        return self
