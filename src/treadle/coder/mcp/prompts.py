"""Servers' prompts as the commands `/mcp__SERVER__PROMPT`."""

import functools
import re

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession
from treadle.coder.turn import Turn
from treadle.errors import ConfigError
from treadle.llm import Text
from treadle.llm.text import strip_controls
from treadle.mcp import McpServer, McpTools, RemotePrompt, ServerTools, full_names

_WORD = r"""(?:([\w-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))"""


class Prompts:
    def __init__(self, session: CodingSession, tools: McpTools) -> None:
        self._session = session
        self._offers = tools.offers
        self._added: dict[str, list[str]] = {}

    def update(self, server: McpServer) -> None:
        for name in self._added.pop(server.name, ()):
            self._session.commands.pop(name, None)
        offer = self._offers[server.name]
        prompts = _prompts(offer)
        self._added[server.name] = list(prompts)
        for name, prompt in prompts.items():
            run = functools.partial(_run, offer, name)
            command = Command(name, prompt.description, run, _hint(prompt))
            self._session.commands.setdefault(name, command)

    def awaited(self, name: str) -> Command | None:
        """Stands in for a prompt whose server has yet to list it, as under `treadle -p`."""
        for offer in self._offers.values():
            if offer.awaited and name.startswith(offer.prefix):
                return Command(name, "", functools.partial(_run, offer, name))
        return None


def _prompts(offer: ServerTools) -> dict[str, RemotePrompt]:
    prompts = offer.server.listing.prompts if offer.server.listing else []
    names = full_names(offer.prefix, (prompt.name for prompt in prompts))
    return {names[prompt.name]: prompt for prompt in prompts}


async def _run(offer: ServerTools, name: str, arguments: str) -> Answer:
    server = offer.server
    server.start()
    await server.wait()
    if server.listing is None:
        raise server.unavailable()
    if (prompt := _prompts(offer).get(name)) is None:
        others = ", ".join(f"/{other}" for other in _prompts(offer)) or "none"
        raise ConfigError(f"there is no command /{name}. The prompts of {server.name}: {others}")
    values = _bind(prompt, arguments)
    if any(needed and key not in values for key, needed in prompt.arguments.items()):
        raise ConfigError(f"usage: /{name} {_hint(prompt)}")
    output = await server.get_prompt(prompt.name, values)
    text = output.text if prompt.arguments else f"{output.text}\n\n{arguments}".rstrip()
    return Answer(turn=Turn([Text(text), *output.images]))


def _bind(prompt: RemotePrompt, line: str) -> dict[str, str]:
    """Words go by `name=value` or in order, and the last argument takes all that is left."""
    values: dict[str, str] = {}
    loose: list[tuple[str, re.Match[str]]] = []
    for word in re.finditer(_WORD, line):
        value = word[2] or word[3] or word[4] or ""
        if word[1] in prompt.arguments:
            values[word[1]] = value
        else:
            loose.append((word[0] if word[1] else value, word))
    unfilled = [key for key in prompt.arguments if key not in values]
    by_name = bool(values)
    values |= {key: value for key, (value, _) in zip(unfilled, loose, strict=False)}
    if unfilled and len(rest := loose[len(unfilled) - 1 :]) > 1:
        as_typed = line[rest[0][1].start() :]
        values[unfilled[-1]] = " ".join(word[0] for _, word in rest) if by_name else as_typed
    return values


def _hint(prompt: RemotePrompt) -> str:
    words = (key if needed else f"[{key}]" for key, needed in prompt.arguments.items())
    return strip_controls(" ".join(words))[:200]
