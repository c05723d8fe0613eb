"""Context windows and prices of hosted models, from the data that genai-prices ships."""

import functools
import threading
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from treadle.llm.provider import Price
from treadle.llm.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

FREE = Price(0.0, 0.0)
USUAL_SEARCH_PRICE = 0.01  # US dollars for one hosted search, where the catalogue has no figure

_loading = threading.Lock()


class Listing:
    """What the catalogue knows of one model, which may be nothing."""

    def __init__(self, entry: "ModelInfo | None") -> None:
        self._entry = entry
        self.context_window = entry.context_window if entry else None

    def price(self, prompt_tokens: int = 0) -> Price | None:
        """At this hour, for a prompt of this size: vendors vary their rates with both."""
        if self._entry is None:
            return None
        rates = self._entry.get_prices(datetime.now(UTC))
        read, written, cached, stored = (
            _rate(getattr(rates, f"{name}_mtok"), prompt_tokens)
            for name in ("input", "output", "cache_read", "cache_write")
        )
        return None if read is None or written is None else Price(read, written, cached, stored)

    @property
    def price_step(self) -> int | None:
        """The size of prompt above which the rates first rise."""
        tiers = getattr(self._listed_rate("input_mtok"), "tiers", ())
        return min((int(tier.start) for tier in tiers), default=None)

    @property
    def search_price(self) -> float:
        """US dollars for one use of the vendor's own web search."""
        thousand = _rate(self._listed_rate("web_searches_kcount"), 0)
        return USUAL_SEARCH_PRICE if thousand is None else thousand / 1000

    def _listed_rate(self, name: str) -> Any:
        return self._entry and getattr(self._entry.get_prices(datetime.now(UTC)), name, None)


def look_up(provider: str, model: str) -> Listing:
    """The first call takes a fifth of a second, so keep it off the event loop."""
    with _loading:
        return _look_up(provider, model)


@functools.cache
def _look_up(provider: str, model: str) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    model = model.rpartition("/")[2] if model.startswith("arn:") else model
    try:
        listing = Listing(
            get_snapshot().find_provider_model(model.lower(), None, provider, None)[1]
        )
    except LookupError:
        return Listing(None)
    listing.price()  # its first call imports more
    return listing


def _rate(rate: Any, prompt_tokens: int) -> float | None:
    if hasattr(rate, "tiers"):
        reached = [tier.price for tier in rate.tiers if prompt_tokens > tier.start]
        rate = reached[-1] if reached else rate.base
    return None if rate is None else float(rate)


def cost_of(usage: Usage, price: Price) -> float:
    """US dollars for the tokens in `usage`."""
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return (
        usage.input_tokens * price.input
        + usage.output_tokens * price.output
        + usage.cache_read_tokens * read
        + usage.cache_write_tokens * write
    ) / 1e6
