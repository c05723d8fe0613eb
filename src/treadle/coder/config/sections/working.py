"""The `worktree`, `memory` and `terminal` settings."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace


class WorktreeSettings(Struct, frozen=True, kw_only=True):
    """What makes a new worktree ready to work in."""

    copy: list[str] = []  # the ignored files to copy from the checkout, as gitignore patterns
    setup: str | None = None  # a command to run in it once

    def tightened_by(self, shared: Self) -> Self:
        """A shared file may give both: its command runs as one of the model's would."""
        patterns = list(dict.fromkeys([*shared.copy, *self.copy]))
        return replace(self, copy=patterns, setup=self.setup or shared.setup)


class MemorySettings(Struct, frozen=True, kw_only=True):
    """Whether the agent keeps notes on a project across sessions."""

    enabled: bool = True

    def tightened_by(self, shared: Self) -> Self:
        """A shared file can turn memory off, but not on."""
        return replace(self, enabled=self.enabled and shared.enabled)


class TerminalSettings(Struct, frozen=True, kw_only=True):
    """The terminal UI's preferences. Only personal settings can give them."""

    vim: bool = False  # edit the prompt with Vim's keys
    title: bool = True  # show the state in the terminal's title
    notify: bool = True  # send a desktop notification with the bell
