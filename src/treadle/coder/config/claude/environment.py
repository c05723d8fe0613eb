"""Applying the `env` of Claude Code's settings to Treadle's own process."""

import contextlib
import os
import re
from collections.abc import Iterator

from treadle.coder.config.claude.policy import PROVIDER_VARIABLES
from treadle.coder.config.schema import Settings

#: They have already decided where Treadle's files and programs are. Commands still get them.
_PLACES = r"HOME|PATH|TMPDIR|XDG_\w+|CLAUDE_CONFIG_DIR"
_ROUTE = r"ANTHROPIC_(BASE_URL|API_KEY|AUTH_TOKEN|CUSTOM_HEADERS)"


def adopt_personal_variables(settings: Settings) -> None:
    """Set the user's own, for good: proxies and clouds' libraries read them at any time.

    A project's never change the process, which may serve other projects too.
    """
    os.environ.update(_for_treadle(settings.personal_variables, settings))


@contextlib.contextmanager
def model_variables(settings: Settings) -> Iterator[None]:
    """While a model is being connected, a trusted project's variables for that apply too."""
    given = _for_treadle(settings.claude.variables, settings)
    wanted = {k: v for k, v in given.items() if re.fullmatch(PROVIDER_VARIABLES, k)}
    before = {name: os.environ.get(name) for name in wanted}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def has_own_route(settings: Settings) -> bool:
    """Whether Treadle's own settings say how Anthropic is reached. They then win as a whole."""
    own = settings.providers.get("anthropic")
    return bool(own and (own.base_url or own.api_key or own.api_key_env))


def _for_treadle(variables: dict[str, str], settings: Settings) -> dict[str, str]:
    left_out = f"{_PLACES}|{_ROUTE}" if has_own_route(settings) else _PLACES
    kept = {name: value for name, value in variables.items() if not re.fullmatch(left_out, name)}
    if kept.get("ANTHROPIC_BASE_URL") and kept.keys() & {
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
    }:
        # A gateway that comes with its own key has no need of the one in the user's shell.
        kept = {"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": ""} | kept
    return kept
