"""The `web` setting."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace


class WebSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    #: Unless it is set: the first engine with a variable, else the model's provider.
    search: Literal["brave", "tavily", "searxng", "provider"] | None = None
    search_url: str | None = None

    def tightened_by(self, shared: Self) -> Self:
        """These personal settings, with only the restrictions of a shared file added."""
        return replace(self, enabled=self.enabled and shared.enabled)
