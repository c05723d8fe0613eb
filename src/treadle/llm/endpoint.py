"""From a model's name, the settings and the environment to all that an adapter needs."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.llm.config import ModelConfig, ProviderConfig, WireType
from treadle.llm.presets import HOME_OF, PRESETS, Dialect, Preset
from treadle.llm.provider import ModelInfo

STALL_SECONDS = 300.0
LOCAL_STALL_SECONDS = 900.0  # a CPU reads a long prompt for minutes before it says a word


class Endpoint(Struct, frozen=True, kw_only=True):
    provider: str
    model: str
    type: WireType
    base_url: str
    key: str | None
    key_variable: str | None  # where the key came from, or should
    config: ProviderConfig
    stated: ModelInfo  # by the settings
    dialect: Dialect
    catalog: str | None
    hosted: bool  # at a known vendor's own address
    free: bool
    stall_timeout: float

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def address(self) -> str:
        """The base URL without its credentials and query, fit to show."""
        url = urlsplit(self.base_url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    def url(self, path: str, *, root: bool = False) -> str:
        """`path` under the base URL, or with `root`, beside its `/v1`."""
        base, _, query = self.base_url.partition("?")
        base = base.rstrip("/")
        url = (base.removesuffix("/v1") if root else base) + path
        return f"{url}{'&' if '?' in url else '?'}{query}" if query else url

    def __repr__(self) -> str:
        return f"Endpoint({self.name} at {self.address})"


def split_spec(spec: str, providers: Mapping[str, ProviderConfig]) -> tuple[str, str]:
    """The provider and the model id. Ids may hold slashes, so only the first one splits."""
    provider, slash, model = spec.strip().partition("/")
    if slash and provider and model:
        return provider, model
    if not slash:
        if ":" in provider:
            return "ollama", provider  # only Ollama writes name:tag
        for name, preset in PRESETS.items():
            if provider.startswith(preset.bare_ids):
                return name, provider
    known = provider in providers or provider in PRESETS or provider in HOME_OF
    example = f"{provider}/MODEL" if known else "anthropic/claude-sonnet-5-6 or ollama/qwen3"
    raise ConfigError(f"write the model {spec!r} as PROVIDER/MODEL, such as {example}")


def resolve(
    provider: str,
    model: str,
    providers: Mapping[str, ProviderConfig],
    models: Mapping[str, ModelConfig],
    base_url: str | None = None,
    api_key: str | None = None,
) -> Endpoint:
    """Arguments win over settings, settings over variables, and variables over the preset."""
    config = providers.get(provider) or ProviderConfig()
    config = replace(config, base_url=base_url or config.base_url)
    wire, preset = _preset(provider, config, providers)
    url = _base_url(provider, config, preset, wire)
    host = urlsplit(url).hostname or ""
    vendor = next(
        (p for p in PRESETS.values() if not p.local and f"//{host}/" in f"{p.base_url}/"), None
    )
    key, key_variable = _key(provider, config, preset, api_key, required=vendor is not None)
    preset = vendor or preset
    local = bool(preset and preset.local) or (wire == "ollama" and not vendor)
    local = local and host != "ollama.com" and not model.endswith((":cloud", "-cloud"))
    facts = models.get(f"{provider}/{model}") or models.get(model) or ModelConfig()
    slow = local or is_loopback(host)
    return Endpoint(
        provider=provider,
        model=model,
        type=wire,
        base_url=url,
        key=key,
        key_variable=key_variable,
        config=config,
        stated=ModelInfo(
            facts.context_window or config.context_window,
            facts.max_output_tokens or config.max_output_tokens,
            facts.price,
        ),
        dialect=preset.dialect if preset else Dialect(),
        catalog=preset.catalog if preset else None,
        hosted=vendor is not None,
        free=local or provider == "chatgpt",
        stall_timeout=config.stall_timeout or (LOCAL_STALL_SECONDS if slow else STALL_SECONDS),
    )


def is_loopback(host: str) -> bool:
    if host.startswith("127."):
        return host.replace(".", "").isdigit()
    return host in ("localhost", "::1", "0.0.0.0") or host.endswith(".localhost")


def variable(name: str | None) -> str | None:
    """A blank variable counts as unset."""
    return (os.environ.get(name, "").strip() or None) if name else None


def _preset(
    name: str, config: ProviderConfig, providers: Mapping[str, ProviderConfig]
) -> tuple[WireType, Preset | None]:
    """A server of the user's own has no preset, so no vendor's key is ever sent to it."""
    if config.type is not None and config.type not in HOME_OF:
        raise ConfigError(f"providers.{name}.type must be one of {', '.join(HOME_OF)}")
    if preset := PRESETS.get(name):
        return config.type or preset.type, preset
    if name not in providers and name not in HOME_OF:
        from difflib import get_close_matches

        names = list(dict.fromkeys([*providers, *PRESETS, *HOME_OF]))
        near = get_close_matches(name.lower().replace("google", "gemini"), names, 1)
        advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(names)}"
        raise ConfigError(f"unknown provider {name!r}: {advice}")
    if not (config.type or config.base_url or name in HOME_OF):
        raise ConfigError(f"providers.{name} needs a base_url")
    wire = config.type or (name if name in HOME_OF else "chat")
    return wire, None if config.base_url else PRESETS[HOME_OF[wire]]


def _base_url(name: str, config: ProviderConfig, preset: Preset | None, wire: WireType) -> str:
    url = (config.base_url or "").strip()
    source = f"the base_url of {name}"
    if preset and not url:
        url = variable(preset.url_variable) or preset.base_url
        source = str(preset.url_variable)
    try:
        if "://" not in url and (wire == "ollama" or (preset and preset.local)):
            url = _with_defaults(url, (preset or PRESETS["ollama"]).base_url)
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isascii() or not url.isprintable() or " " in url:
        raise ConfigError(f"{source} must be an http or https URL, like http://127.0.0.1:8080/v1")
    path = parts.path.rstrip("/")
    if wire in ("chat", "responses"):
        path = path.removesuffix("/chat/completions").removesuffix("/responses")
        path = path or ("/v1" if preset and preset.local else "")
    else:  # these adapters add the version themselves
        path = path.removesuffix({"gemini": "/v1beta"}.get(wire, "/v1"))
    return parts._replace(path=path, fragment="").geturl()


def _with_defaults(address: str, default: str) -> str:
    """`box`, `box:9` and `:9` are addresses, as they are to Ollama."""
    parts = urlsplit(f"http://{address}")
    host = parts.hostname if parts.hostname not in (None, "0.0.0.0", "::") else "127.0.0.1"
    host = f"[{host}]" if ":" in str(host) else host
    return f"http://{host}:{parts.port or urlsplit(default).port}{parts.path}"


def _key(
    name: str, config: ProviderConfig, preset: Preset | None, given: str | None, *, required: bool
) -> tuple[str | None, str | None]:
    key = (given or config.api_key or "").strip() or None
    source = None
    if key is None:
        usual = preset.key_variables if preset else ()
        names = (config.api_key_env,) if config.api_key_env else usual
        source = next(filter(variable, names), names[0] if names else None)
        key = variable(source)
        if key is None and source and (config.api_key_env or (required and not config.headers)):
            raise ConfigError(f"{name} needs an API key: set {source}")
    if key and not (key.isascii() and key.isprintable()):
        where = source or f"the api_key of {name}"
        raise ConfigError(f"{where} holds characters that no API key has: copy it again")
    return key, source
