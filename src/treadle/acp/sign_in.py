"""The ways in which an editor can have the person connect a model."""

import asyncio
from pathlib import Path

from acp import schema

from treadle.browser import open_browser
from treadle.coder import CodingSession
from treadle.coder.config import load_settings
from treadle.errors import ConfigError

Method = schema.TerminalAuthMethod | schema.AuthMethodAgent

_IN_TERMINAL = "setup"
_CHATGPT = "chatgpt"


def methods(capabilities: schema.ClientCapabilities | None) -> list[Method]:
    """An editor that can open a terminal is offered `treadle acp --login` in one."""
    in_terminal = schema.TerminalAuthMethod(
        id=_IN_TERMINAL,
        name="Choose a model",
        description="Enter an API key, sign in with ChatGPT, or use a local model",
        args=["--login"],
    )
    in_browser = schema.AuthMethodAgent(
        id=_CHATGPT, name="Sign in with ChatGPT", description="Opens a browser, and uses your plan"
    )
    has_terminal = capabilities and capabilities.auth and capabilities.auth.terminal
    return [in_terminal, in_browser] if has_terminal else [in_browser]


async def authenticate(method: str) -> None:
    """Sign in by one of `methods`. The terminal's has happened by the time an editor asks."""
    if method == _CHATGPT:
        from treadle.llm import chatgpt_login

        settings = await asyncio.to_thread(load_settings, Path.cwd())
        await chatgpt_login.login(open_browser, settings.providers.get("chatgpt"))
    elif method != _IN_TERMINAL:
        raise ConfigError(f"there is no sign-in method {method!r}")


async def take_up_model(session: CodingSession) -> None:
    """Give a session that opened with no model the one that has been set up since, if any has."""
    saved = await asyncio.to_thread(load_settings, session.project.cwd)
    session.settings.model = saved.model
    session.settings.providers = saved.providers
    await session.models.choose_default(session.options.model)
