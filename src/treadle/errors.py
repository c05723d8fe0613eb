"""The root of Treadle's exceptions. Each message is one line, fit to show to a user."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["ConfigError", "TreadleError", "describe_error", "needs_extra"]


class TreadleError(Exception):
    """A failure with a known cause. The command line prints it and exits with status 1."""


class ConfigError(TreadleError, ValueError):
    """An argument, variable or setting is wrong. The command line exits with status 2."""


def describe_error(error: BaseException) -> str:
    """One line on any exception: our own speak for themselves, others need their type."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TreadleError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"this needs Treadle's {extra!r} extra ({error.name} is missing): "
            f"in Treadle's checkout, run `pip install '.[{extra}]'`, or if uv or pipx installed "
            f"Treadle, `uv tool install --force '.[{extra}]'` or the same with `pipx install`"
        ) from error
