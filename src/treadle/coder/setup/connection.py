"""A model and how to reach it: making one from what a person types, testing it, saving it."""

import asyncio
import itertools
import os
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle import llm
from treadle.coder import config
from treadle.coder.options import Options
from treadle.errors import TreadleError
from treadle.llm import PRESETS, WireType, ignore

LISTING_SECONDS = 15
#: The hosted providers that take a key, and the variable that could hold it instead.
KEYED_PROVIDERS = {
    name: preset.key_variables[0]
    for name, preset in PRESETS.items()
    if preset.key_variables and not (preset.local or preset.is_cloud)
}


class Connection(Struct, frozen=True):
    """A model that the person has chosen, with the settings that it needs."""

    provider: str
    model: str = ""  # provider/model; empty until it is chosen
    changes: dict[str, str | None] = {}  # to the provider's settings

    @classmethod
    def to(cls, model: str) -> "Connection":
        """To a model that is ready to use as it is."""
        return cls(model.partition("/")[0], model)

    def providers(self, settings: config.Settings) -> dict[str, llm.ProviderConfig]:
        """The settings' providers, as they would be with this connection."""
        if not self.changes:
            return settings.providers
        known = settings.providers.get(self.provider) or llm.ProviderConfig()
        return settings.providers | {self.provider: replace(known, **self.changes)}

    def __repr__(self) -> str:
        return f"Connection({self.model or self.provider})"  # the key stays out of tracebacks


def unconfigured(settings: config.Settings, options: Options) -> bool:
    """Whether nothing names a model, so that the person should be asked for one."""
    return not (options.model or os.environ.get("TREADLE_MODEL") or settings.model)


def with_key(provider: str, key: str) -> Connection:
    """To the default model of one of `KEYED_PROVIDERS`."""
    model = f"{provider}/{PRESETS[provider].default_model}"
    return Connection(provider, model, {"api_key": key.strip(), "api_key_env": None})


def own_server(wire: WireType, url: str, key: str, settings: config.Settings) -> Connection:
    """Under a name of its own, so that no other server's key or headers are sent to it."""
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    names = itertools.chain(["server"], (f"server{n}" for n in itertools.count(2)))
    known = settings.providers
    name = next(n for n in names if n not in known or known[n].base_url == url)
    changes: dict[str, str | None] = {"type": wire, "base_url": url}
    if key.strip():
        changes |= {"api_key": key.strip(), "api_key_env": None}
    return Connection(name, "", changes)


async def offered_models(connection: Connection, settings: config.Settings) -> list[str]:
    """Raises `TreadleError` if the server does not say."""
    try:
        async with asyncio.timeout(LISTING_SECONDS):
            return await llm.list_models(connection.provider, connection.providers(settings))
    except TimeoutError:
        raise TreadleError(f"the server listed no models in {LISTING_SECONDS} s") from None


async def check(connection: Connection, settings: config.Settings) -> None:
    """Ask the model for one word, once. Raises `TreadleError`, saying why that failed."""
    providers = dict(connection.providers(settings))
    known = providers.get(connection.provider) or llm.ProviderConfig()
    providers[connection.provider] = replace(known, max_retries=0)
    provider = llm.connect(connection.model, providers=providers, models=settings.models)
    prompt = llm.Message.user("Reply with the word OK.")
    await provider.complete(llm.Request(messages=[prompt], max_output_tokens=64), ignore)


def save(connection: Connection, settings: config.Settings) -> Path:
    """Make it the default, in the personal settings and in `settings`. Returns the file."""
    providers = {"providers": {connection.provider: connection.changes}}
    path = config.save_personal(
        {"model": connection.model} | (providers if connection.changes else {})
    )
    settings.model = connection.model
    settings.providers = connection.providers(settings)
    return path
