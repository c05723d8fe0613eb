"""Finding models that are ready to use, and listing what a provider offers."""

import asyncio
from collections.abc import Mapping

from msgspec import Struct

from treadle.errors import TreadleError
from treadle.llm.config import ProviderConfig
from treadle.llm.endpoint import resolve
from treadle.llm.names import default_id, is_on, variable
from treadle.llm.presets import CLOUD_SWITCHES, PRESETS

PROBE_SECONDS = 2.0


class Found(Struct, frozen=True):
    """A model that is ready to use."""

    model: str  # provider/model
    source: str  # the variable, the sign-in or the server's address


async def discover(providers: Mapping[str, ProviderConfig] | None = None) -> list[Found]:
    """A model for each key or sign-in, then every model of each local server that is running."""
    return _with_credentials(providers or {}) + await _running(providers or {})


async def default_model(providers: Mapping[str, ProviderConfig] | None = None) -> str | None:
    """The first that `discover` would find. No server is asked if there is a key."""
    found = _with_credentials(providers or {}) or await _running(providers or {})
    return found[0].model if found else None


async def list_models(
    provider_name: str, providers: Mapping[str, ProviderConfig] | None = None
) -> list[str]:
    """What the server offers for chat, as `provider/model`. Raises `TreadleError`."""
    from treadle.llm.wire import adapter_for

    ids = await adapter_for(resolve(provider_name, "*", providers or {}, {})).model_ids()
    return [f"{provider_name}/{model}" for model in ids if "embed" not in model.lower()]


def _with_credentials(providers: Mapping[str, ProviderConfig]) -> list[Found]:
    from treadle.llm.chatgpt_login import token_path

    # A cloud that a variable switches on comes first, even if it is not fully set up: using
    # another provider would send the user's code where they have asked it not to go.
    switched = {cloud: name for name, (_, cloud) in CLOUD_SWITCHES.items() if is_on(name)}
    found = [Found(f"{cloud}/{default_id(cloud)}", name) for cloud, name in switched.items()]
    for name in PRESETS:
        model = default_id(name)
        if model is None or name in switched:
            continue
        preset = PRESETS[name]
        if preset.is_cloud and not (name in providers or any(map(variable, preset.key_variables))):
            continue
        try:
            endpoint = resolve(name, model, providers, {})
        except TreadleError:
            continue
        if name == "chatgpt":
            found += [Found(endpoint.name, "ChatGPT sign-in")] if token_path().exists() else []
        elif endpoint.key:
            found.append(Found(endpoint.name, endpoint.key_variable or f"providers.{name}.api_key"))
        elif endpoint.key_command or endpoint.cloud:
            found.append(Found(endpoint.name, f"providers.{name}"))
    return found


async def _running(providers: Mapping[str, ProviderConfig]) -> list[Found]:
    """The local presets, and the servers in the user's own settings."""

    async def ask(name: str) -> list[Found]:
        try:
            address = resolve(name, "*", providers, {}).address
            async with asyncio.timeout(PROBE_SECONDS):
                return [Found(model, address) for model in await list_models(name, providers)]
        except (TreadleError, TimeoutError):
            return []

    names = [name for name in providers if name not in PRESETS]
    names += [name for name, preset in PRESETS.items() if preset.local]
    return [found for each in await asyncio.gather(*map(ask, names)) for found in each]
