"""Options for a model's requests that mean the same at every vendor."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from treadle.errors import ConfigError
from treadle.llm.messages import Json


class ModelSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the model should answer. What is left unset is the model's own default.

    A provider that lacks one of these leaves it out, and names it in a warning `Notice`.
    """

    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: Sequence[str] = ()  # texts that end the reply
    max_output_tokens: int | None = None  # thinking included
    #: `auto`, `none`, `required` (a call to any tool), or the name of the tool to call.
    tool_choice: str | None = None
    #: Tools that the vendor runs: `"web_search"`, or a definition in the vendor's own format.
    hosted_tools: Sequence[Literal["web_search"] | Json] = ()

    def __post_init__(self) -> None:
        for name in ("stop", "hosted_tools"):
            value = getattr(self, name) or ()
            force_setattr(self, name, (value,) if isinstance(value, str | dict) else tuple(value))
        _require_number("temperature", self.temperature, 2)
        _require_number("top_p", self.top_p, 1)
        if self.seed is not None and type(self.seed) is not int:
            raise ConfigError(f"seed must be a whole number, not {self.seed!r}")
        limit = self.max_output_tokens
        if limit is not None and (type(limit) is not int or limit < 1):
            raise ConfigError(f"max_output_tokens must be a whole number above 0, not {limit!r}")
        if not all(isinstance(text, str) and text for text in self.stop):
            raise ConfigError(f"stop must hold texts that are not empty, not {self.stop!r}")
        if not isinstance(self.tool_choice, str | None) or self.tool_choice == "":
            raise ConfigError("tool_choice must be 'auto', 'none', 'required' or a tool's name")
        for tool in self.hosted_tools:
            if tool != "web_search" and not isinstance(tool, dict):
                raise ConfigError(f"a hosted tool is 'web_search' or a dict, not {tool!r}")

    @property
    def forces_a_call(self) -> bool:
        """Whether `tool_choice` makes the model call a tool."""
        return self.tool_choice not in (None, "auto", "none")


def _require_number(name: str, value: object, highest: int) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value <= highest):  # type: ignore[operator]
        raise ConfigError(f"{name} must be a number from 0 to {highest}, not {value!r}")
