"""A session's mode, model and effort, as the editor's pickers show them."""

from collections.abc import Mapping
from typing import Any

from acp import schema

from treadle.coder import CodingSession
from treadle.coder.commands import EFFORTS, MODES
from treadle.errors import ConfigError


def describe(session: CodingSession) -> dict[str, Any]:
    """For a response that opens a session. Older editors know only `modes`."""
    modes = [schema.SessionMode(id=m, name=_label(m), description=d) for m, d in MODES.items()]
    state = schema.SessionModeState(current_mode_id=session.mode, available_modes=modes)
    return {"modes": state, "config_options": options(session)}


def options(session: CodingSession) -> list[Any]:
    """The editor's pickers for the mode, the effort and the model."""
    modes = {str(mode): _label(mode) for mode in MODES}
    efforts = {effort: _label(effort) for effort in EFFORTS}
    pickers = [
        _picker("mode", "mode", session.mode, modes),
        _picker("effort", "thought_level", session.effort or "auto", efforts),
    ]
    if current := session.models.name:
        # Those that the settings name. Asking every provider is slow, and is left to /model.
        settings = session.settings
        named = [current, settings.model, *settings.roles.values(), *settings.models]
        specs = {spec: spec for spec in named if spec and "/" in spec}
        pickers.insert(1, _picker("model", "model", current, specs))
    return pickers


async def change(session: CodingSession, option: str, value: str) -> None:
    """Apply a choice from one of the pickers. Raises `ConfigError`."""
    if option not in ("mode", "model", "effort"):
        raise ConfigError(f"there is no option {option!r}: use mode, model or effort")
    if len(value.split()) != 1:
        raise ConfigError(f"there is no {option} {value!r}")
    await session.command(option, value)


def _picker(
    name: str, category: str, current: str, choices: Mapping[str, str]
) -> schema.SessionConfigOptionSelect:
    return schema.SessionConfigOptionSelect(
        id=name,
        name=_label(name),
        category=category,
        current_value=current,
        options=[schema.SessionConfigSelectOption(value=v, name=n) for v, n in choices.items()],
    )


def _label(name: str) -> str:
    return name.replace("-", " ").capitalize()
