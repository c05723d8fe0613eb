"""A command that has been started, as the shell tool and hooks see it."""

import os
import re
from typing import TYPE_CHECKING

from treadle.coder.sandbox.git.closed import Completion
from treadle.coder.sandbox.hints import hint
from treadle.coder.sandbox.instance import SandboxInstance
from treadle.coder.sandbox.process import Process

if TYPE_CHECKING:
    from treadle.coder.sandbox.network.service import Link


class Started:
    """A command's process, with what the sandbox knows about it."""

    def __init__(
        self,
        process: Process,
        notes: list[str],
        instance: SandboxInstance | None,
        cwd: str,
        link: "Link | None",
    ) -> None:
        self.process = process
        self.notes = notes  #: for the model; complete once the command has left the foreground
        self.instance = instance  #: None if it is not confined
        self.cwd = cwd
        self._link = link

    @property
    def waiting(self) -> bool:
        """Whether a question to the user holds it up. That time should not count as its own."""
        return self._link is not None and self._link.consent.waiting

    @property
    def waited_seconds(self) -> float:
        """For how long questions have held it up, in all."""
        return self._link.consent.waited_seconds if self._link else 0.0

    @property
    def addresses(self) -> list[str]:
        """The URLs at which the user reaches a job's servers."""
        return self._link.addresses if self._link else []

    async def find_addresses(self) -> list[str]:
        """Look for its servers now, rather than within the next second."""
        if self._link:
            await self._link.find_servers(self.process)
        return self.addresses

    @property
    def refused_hosts(self) -> tuple[str, ...]:
        """Those that it was kept from reaching so far."""
        return tuple(self._link.consent.refusals) if self._link else ()

    def take_notes(self) -> list[str]:
        """What the model has not been told yet: refused hosts, and published ports."""
        if self._link is None:
            return []
        notes = self._link.consent.notes
        self._link.consent.notes = []
        return notes

    def hint(self, output: str, *, failed: bool) -> str | None:
        """A sentence for the model, if the output looks like the sandbox's doing."""
        if self.instance is None or (self._link and self._link.consent.refusals):
            return None
        if not failed and any(isinstance(note, Completion) for note in self.notes):
            return None
        policy = self.instance.protection.policy
        return hint(output, self.instance.backend, policy, self.cwd, failed=failed)


def private_tmp_note(command: str, cwd: str, instance: SandboxInstance) -> list[str]:
    """Say so if a command wrote at a place in /tmp that only looks like one of the user's."""
    for named in dict.fromkeys(re.findall(r"(?<![\w.}/-])(?:/tmp|\.\.)/[\w.@+/-]+", command)):
        real = os.path.normpath(os.path.join(cwd, named))
        if not real.startswith("/tmp/") or not instance.replaces(real):
            continue
        inner = real.removeprefix("/tmp/")
        private = instance.temp_folder.tmp / inner
        meant_the_users = named.startswith("..") or os.path.lexists(f"/tmp/{inner.split('/')[0]}")
        if meant_the_users and os.path.lexists(private):
            return [
                f"The sandbox's /tmp is private, so the user's own {real} was not touched. They "
                f"find the command's at {private}, until the session ends."
            ]
    return []
