"""The `guardrails` setting."""

from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace


class GuardrailSettings(Struct, frozen=True, kw_only=True):
    test_edits: Literal["allow", "advise", "deny"] = "advise"
    repetition: Literal["allow", "advise", "stop"] = "stop"
    shell_policy: bool = True
    fan_out: dict[str, Annotated[int, Meta(ge=0)]] = {}  # calls in a turn, by tool
    verify: str | None = None  # a command to run after edits
    check_work: bool = True  # ask once, in an unattended run, for changed code to be run

    def tightened_by(self, shared: Self) -> Self:
        """These personal settings, with only the restrictions of a shared file added.

        A value at its default may be one that the file never set, so it changes nothing.
        """
        caps = {tool: min(n, self.fan_out.get(tool, n)) for tool, n in shared.fan_out.items()}
        return replace(
            self,
            test_edits="deny" if shared.test_edits == "deny" else self.test_edits,
            fan_out=self.fan_out | caps,
        )
