"""Compactors: ways to shrink a history that has outgrown the model's window."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.compact.base import Sizes, WindowCompactor
    from treadle.compact.pressure import DEFAULT_WINDOW, tokens_in_use
    from treadle.compact.structural import Structural, Tiered
    from treadle.compact.summary import Executive, Summary
else:
    __getattr__ = lazy_exports(
        __name__,
        base=["Sizes", "WindowCompactor"],
        pressure=["DEFAULT_WINDOW", "tokens_in_use"],
        structural=["Structural", "Tiered"],
        summary=["Executive", "Summary"],
    )

__all__ = [
    "DEFAULT_WINDOW",
    "Executive",
    "Sizes",
    "Structural",
    "Summary",
    "Tiered",
    "WindowCompactor",
    "tokens_in_use",
]
