"""The private copies of git's settings and hooks that one sandbox has, and what to tell of them.

A command that sets out to change what git may run fails, and its change is undone. One that does so
in passing, as an install does, succeeds, and its change holds in the sandbox alone.
"""

import contextlib
import os
import re

from msgspec import Struct

from treadle.coder.sandbox.git import config
from treadle.coder.sandbox.git.config import FILE_MODE, Own, PrivateConfig
from treadle.coder.sandbox.git.hooks import PrivateHooks
from treadle.coder.sandbox.git.lines import changes_hooks, configures_git, runs_git
from treadle.coder.sandbox.git.sentry import Refusal, not_kept
from treadle.coder.sandbox.layout import Mount
from treadle.coder.sandbox.plain_files import read_plain
from treadle.coder.sandbox.temp_folder import TempFolder

_MAX_NAMED = 4


class Kept(Struct):
    """What commands have changed in passing, by the user's path. It lasts for the session."""

    settings: dict[str, dict[str, Own]] = {}
    hooks: dict[str, PrivateHooks] = {}


class Copies:
    """Its methods block."""

    def __init__(self, root: str, kept: Kept) -> None:
        self._root = root
        self._kept = kept
        self._configs: dict[str, PrivateConfig] = {}

    @property
    def places(self) -> list[str]:
        """Where commands change them."""
        configs = [private.copy for private in self._configs.values()]
        return configs + [hooks.copy for hooks in self._kept.hooks.values()]

    def mounts(self, configs: list[str], hooks: list[str], temp_folder: TempFolder) -> list[Mount]:
        """What covers these files and folders with copies. One that fails stays read-only."""
        mounts = []
        for path in configs:
            own = self._kept.settings.setdefault(path, {})
            private = self._configs.get(path) or PrivateConfig(path, own)
            with contextlib.suppress(OSError):
                if not os.path.isfile(private.copy):
                    private.sync(self._root)
            if os.path.isfile(private.copy):
                self._configs[path] = private
                mounts.append(("link", temp_folder.link(os.path.basename(private.copy)), path))
        for path in hooks:
            with contextlib.suppress(OSError):
                if path not in self._kept.hooks:
                    self._kept.hooks[path] = PrivateHooks(path, temp_folder.new_path("hooks"))
                mounts.append(("cover", self._kept.hooks[path].copy, path))
        return mounts

    def settings_for(self, line: str) -> list[tuple[str, str]]:
        """What git must be told for this command line, because of the link. It does not block."""
        configs = self._configs.values() if runs_git(line, "init") else ()
        heeded = any(re.search(rb"(?i)filemode = true", each.real) for each in configs)
        return [(FILE_MODE, "true")] if heeded else []

    def sync(self, line: str) -> list[str]:
        """Bring each copy and its original together, after this line. Returns what to tell."""
        on_purpose = changes_hooks(line)
        notes: list[str] = []
        for private in self._configs.values():
            notes += self._sync_config(private, line)
        for hooks in self._kept.hooks.values():
            if names := hooks.sync(keep=not on_purpose):
                what = f"hooks in {hooks.path} ({_listed(names)})"
                notes.append(_undone(what) if on_purpose else _sandbox_only(what))
        return notes

    def exposed(self) -> list[str]:
        """A save from outside uncovers the real file for an instant, to whatever runs just then."""
        notes = []
        for private in self._configs.values():
            real = read_plain(private.path) or b""
            if real == private.real:
                continue
            if keys := config.carry(private.real, real, b"", private.path, self._root).dropped:
                notes.append(
                    f"{private.path} changed while a command was running: {', '.join(keys)}. "
                    "If that was not you, check it before you run git."
                )
        return notes

    def remove(self) -> None:
        """Delete the copies that lie in the project."""
        for private in self._configs.values():
            private.remove()

    def _sync_config(self, private: PrivateConfig, line: str) -> list[str]:
        try:
            keys = private.sync(self._root, line)
        except FileExistsError:  # another git is saving it, and the next look will do
            return []
        except OSError as error:
            return [f"Git's changes to {private.path} could not be kept: {error.strerror}."]
        if keys and not configures_git(line) and private.own.keys() >= set(keys):
            return [_sandbox_only(f"settings ({_listed(keys)})")]
        return [Refusal(not_kept(private.path, keys))] if keys else []


def _undone(what: str) -> Refusal:
    return Refusal(
        f"The sandbox protects git's {what}, and did not keep the change. All else that the "
        "command did stands. If the task needs it, make it with sandbox: false."
    )


def _sandbox_only(what: str) -> str:
    return (
        f"A command changed git's {what}. Since that can make git run a program, it holds in the "
        "sandbox alone, for this session. The user's own git gets it if they run the command."
    )


def _listed(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
