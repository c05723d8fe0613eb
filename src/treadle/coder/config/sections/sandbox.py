"""The `sandbox` setting."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace


class SandboxSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = "auto"
    #: Unset, commands go through a proxy that asks about each new host. False opens no host.
    network: bool | None = None
    writable: list[str] = []  # folders beside the project
    read_only: list[str] = []  # paths that neither commands nor file tools may change
    publish_ports: bool = True  # a job's servers can be reached on the user's loopback
    unconfined: bool = False  # no sandbox and no limits on paths, as for a throwaway container

    def __post_init__(self) -> None:
        if any("\0" in folder for folder in self.writable):
            raise ValueError("each entry of `writable` must name a folder")
        if any("\0" in path or not path.strip() for path in self.read_only):
            raise ValueError("each entry of `read_only` must name a path")

    def tightened_by(self, shared: Self) -> Self:
        """These personal settings, with only the restrictions of a shared file added."""
        return replace(
            self,
            network=False if shared.network is False else self.network,
            read_only=list(dict.fromkeys([*self.read_only, *shared.read_only])),
            publish_ports=self.publish_ports and shared.publish_ports,
        )
