"""Treadle's end of a sandbox's warden, which makes its mounts and watches its git folders."""

import functools
import marshal
import os
import socket
from typing import Any

from treadle.coder.sandbox import layout
from treadle.coder.sandbox.git.sentry import Orders, Refusal
from treadle.coder.sandbox.launcher import wire
from treadle.coder.sandbox.policy import Policy

_GUARDING = ("read", "hide", "pin")


class WardenLink:
    """Its methods block, so call them in a thread, and one at a time."""

    def __init__(
        self, channel: socket.socket, handles: list[int], made: list[layout.Mount], stage: str
    ) -> None:
        """`handles` are those of the mount namespace, if there is one. `made` are its mounts."""
        self.alive = True
        self.mounts = bool(made)  #: the sandbox has mounts of its own
        self._channel = channel
        self._handles = handles
        self._stage = stage
        self._first = made
        self._made = [mount for mount in made if mount[0] in _GUARDING]

    def guards(self, path: str) -> bool:
        """Whether a mount keeps commands from changing it."""
        return self.has(("read", path, path)) or self.has(("hide", "", path))

    def covers(self, path: str) -> bool:
        """Whether it is read-only by a mount of its own, or by that of the folder that holds it."""
        return any(self.has(("read", place, place)) for place in (path, os.path.dirname(path)))

    def has(self, mount: layout.Mount) -> bool:
        """Whether it was in place at the last look."""
        return mount in self._made

    def missing(self, policy: Policy) -> list[layout.Mount]:
        """The mounts that the policy needs, beyond those in place."""
        wanted = layout.guard_mounts(policy)
        in_sight = functools.partial(layout.shows, self._first)
        return [mount for mount in wanted if mount not in self._made and in_sight(mount[2])]

    def add(self, mounts: list[layout.Mount]) -> bool:
        """Mount these, and any that have been lost. False if that failed."""
        handles = self._handles
        self._handles = []
        answer = self._ask(wire.MOUNT, (self._made, mounts, self._stage), handles)
        succeeded, self._made = answer or (False, self._made)
        return bool(succeeded)

    def forget_lost(self) -> bool:
        """Whether any mount has gone since the last look, with the path that it covered."""
        count = len(self._made)
        return self.mounts and (not self.add([]) or len(self._made) < count)

    def order(self, orders: Orders, places: list[str]) -> None:
        """Give its sentry the state to keep, and the paths to watch for that."""
        self._ask(wire.ORDERS, (marshal.dumps(tuple(orders)), places))

    def expect(self, path: str, mode: int, content: bytes) -> None:
        """See `Sentry.expect`."""
        self._ask(wire.EXPECT, (path, mode, content))

    def keep(self, state: bytes) -> None:
        """Have it hold what recovery needs. Commands could read a file, and this has secrets."""
        self._ask(wire.KEEP, state)

    def patrol(self) -> list[str]:
        """Have it look now. Returns what it has disarmed since the last call."""
        findings = self._ask(wire.PATROL, None) or []
        return [Refusal(note) if refusal else note for note, refusal in findings]

    def _ask(self, request: bytes, details: object, handles: list[int] | None = None) -> Any:
        if self.alive:
            try:
                wire.send(self._channel, request, handles or [])
                self._channel.sendall(wire.pack_value(details))
                return wire.read_value(self._channel.recv)
            except (OSError, EOFError):
                self.alive = False
        return None
