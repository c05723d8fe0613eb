"""The search engines, and which one the user has set up."""

import os

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.sections.web import WebSettings


class Engine(Struct, frozen=True):
    """A search service with an API of its own."""

    name: str
    variable: str  # holds its key; for SearXNG, its address
    url: str = ""
    key: str = ""


ENGINES = {
    "brave": Engine("Brave", "BRAVE_API_KEY", "https://api.search.brave.com/res/v1/web/search"),
    "tavily": Engine("Tavily", "TAVILY_API_KEY", "https://api.tavily.com/search"),
    "searxng": Engine("SearXNG", "SEARXNG_URL"),
}


def choose_engine(settings: WebSettings) -> Engine | None:
    """The engine that the settings name, or else the first whose variable is set."""
    if settings.search == "provider":
        return None
    for name in [settings.search] if settings.search else ENGINES:
        engine = ENGINES[name]
        value = os.environ.get(engine.variable, "").strip()
        if name == "searxng" and (url := settings.search_url or value):
            return replace(engine, url=url.rstrip("/").removesuffix("/search") + "/search")
        if value:
            return replace(engine, url=settings.search_url or engine.url, key=value)
    return None
