"""From a model's name, the settings and the environment to all that an adapter needs."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.llm.config import ModelConfig, ProviderConfig, WireType
from treadle.llm.names import variable
from treadle.llm.presets import HOME_OF, OTHER_NAMES, PRESETS, Preset
from treadle.llm.profiles import FIRST_MESSAGES_VERSION, Profile, profile_for, version_of
from treadle.llm.provider import ModelInfo

if TYPE_CHECKING:
    from treadle.llm.clouds import Cloud

STALL_SECONDS = 300.0
LOCAL_STALL_SECONDS = 900.0  # a CPU reads a long prompt for minutes before it says a word

_KEY_HEADERS = {"anthropic": ("x-api-key",), "gemini": ("x-goog-api-key",)}
_OPENAI_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_CLOUD_DOMAINS = (".amazonaws.com", ".api.aws", ".googleapis.com", ".azure.com")
#: The `anthropic_version` that each cloud took before Anthropic's current one.
_FIRST_VERSIONS = {"BedrockClaude": "bedrock-2023-05-31", "VertexClaude": "vertex-2023-10-16"}


class Endpoint(Struct, frozen=True, kw_only=True):
    """One model at one server, and how to be let in."""

    provider: str
    model: str
    base_model: str  # what it is, for the catalogue: `model` may be a deployment's name
    type: WireType
    base_url: str
    key: str | None
    key_variable: str | None  # where the key came from, or should
    key_command: str | None
    key_headers: tuple[str, ...]  # those that carry the key
    headers: dict[str, str]  # from variables and the settings
    config: ProviderConfig
    stated: ModelInfo  # by the settings
    profile: Profile
    cloud: "Cloud | None"
    catalog: str | None
    hosted: bool  # at a known vendor's own address
    free: bool
    stall_timeout: float
    secrets: set[str]  # kept out of messages; credentials add the tokens that they obtain

    @property
    def model_id(self) -> str:
        """What the server calls the model."""
        return self.cloud.model if self.cloud else self.model

    @property
    def name(self) -> str:
        """`provider/model`."""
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
    config = replace(
        config, base_url=base_url or config.base_url, api_key=api_key or config.api_key
    )
    facts = models.get(f"{provider}/{model}") or models.get(model) or ModelConfig()
    wire, preset_name = _preset(provider, config, providers)
    preset = PRESETS.get(preset_name or "")
    cloud = None
    if preset and preset.is_cloud:
        from treadle.llm.clouds import locate

        cloud = locate(provider, model, facts.base_model or model, config)
        wire = cloud.wire
    url = _base_url(provider, cloud.base_url if cloud else config.base_url, preset, wire)
    host = urlsplit(url).hostname or ""
    vendor = None if cloud else _vendor_at(host)
    key, key_variable = _key(provider, config, preset, required=vendor is not None)
    command = None if key else (config.api_key_command or "").strip() or None
    headers = _headers(preset_name, config, wire, cloud, key_variable if key else None)
    server_name = vendor or preset_name
    preset = PRESETS.get(server_name or "")
    local = bool(preset and preset.local) or (wire == "ollama" and not vendor)
    local = local and host != "ollama.com" and not model.endswith((":cloud", "-cloud"))
    hosted = vendor is not None or bool(cloud and host.endswith(_CLOUD_DOMAINS))
    base_model = facts.base_model or (cloud.model if cloud else model)
    profile = profile_for(wire, server_name, (cloud and cloud.family) or base_model)
    if config.cache_marks is not None:
        profile = replace(profile, cache_marks=config.cache_marks)
    if wire == "anthropic":
        profile = _with_api_version(profile, cloud, hosted, base_model)
    slow = local or is_loopback(host)
    return Endpoint(
        provider=provider,
        model=model,
        base_model=base_model,
        type=wire,
        base_url=url,
        key=key,
        key_variable=key_variable,
        key_command=command,
        key_headers=_key_headers(wire, cloud, key_variable if key else None, command),
        headers=headers,
        config=config,
        stated=ModelInfo(
            facts.context_window or config.context_window,
            facts.max_output_tokens or config.max_output_tokens,
            facts.price,
        ),
        profile=profile,
        cloud=cloud,
        catalog=preset.catalog if preset else None,
        hosted=hosted,
        free=local or provider == "chatgpt",
        stall_timeout=config.stall_timeout or (LOCAL_STALL_SECONDS if slow else STALL_SECONDS),
        secrets={key or "", *(value.removeprefix("Bearer ") for value in headers.values())},
    )


def is_loopback(host: str) -> bool:
    """Whether a host name or address means this machine."""
    if host.startswith("127."):
        return host.replace(".", "").isdigit()
    return host in ("localhost", "::1", "0.0.0.0") or host.endswith(".localhost")


def _vendor_at(host: str) -> str | None:
    """The built-in provider whose own address this is, whatever the user calls it."""
    owners = (n for n, p in PRESETS.items() if not p.local and f"//{host}/" in f"{p.base_url}/")
    return next(owners, None)


def _preset(
    name: str, config: ProviderConfig, providers: Mapping[str, ProviderConfig]
) -> tuple[WireType, str | None]:
    """A server of the user's own has no preset, so no vendor's key is ever sent to it."""
    if config.type is not None and config.type not in HOME_OF:
        raise ConfigError(f"providers.{name}.type must be one of {', '.join(HOME_OF)}")
    preset = PRESETS.get(name)
    if preset and not _is_own_server(name, preset, config):
        return config.type or preset.type, name
    if name not in providers and name not in HOME_OF:
        from difflib import get_close_matches

        names = list(dict.fromkeys([*providers, *PRESETS, *HOME_OF]))
        near = get_close_matches(OTHER_NAMES.get(name.lower(), name.lower()), names, 1)
        advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(names)}"
        raise ConfigError(f"unknown provider {name!r}: {advice}")
    if not (config.type or config.base_url or name in HOME_OF):
        raise ConfigError(f"providers.{name} needs a base_url")
    wire = config.type or (name if name in HOME_OF else "chat")
    return wire, None if config.base_url else HOME_OF[wire]


def _is_own_server(name: str, preset: Preset, config: ProviderConfig) -> bool:
    """Whether settings use a built-in name for another kind of server than the built-in one.

    An entry with no `type` means Chat Completions, and these names were free to take in 0.1.
    """
    if not (config.base_url and (preset.is_cloud or name == "minimax")):
        return False
    if config.type:
        return preset.is_cloud
    chat_path = r"(?<!/anthropic)(?<!/openai)/v1/?($|\?)|/openapi|/deployments/|/chat/completions"
    return re.search(chat_path, config.base_url) is not None


def _base_url(name: str, given: str | None, preset: Preset | None, wire: WireType) -> str:
    url = (given or "").strip()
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
    name: str, config: ProviderConfig, preset: Preset | None, *, required: bool
) -> tuple[str | None, str | None]:
    """The key, and its variable. A command in the settings wins over the preset's variables."""
    key = (config.api_key or "").strip() or None
    source = None
    if key is None:
        usual = preset.key_variables if preset and not config.api_key_command else ()
        names = (config.api_key_env,) if config.api_key_env else usual
        source = next(filter(variable, names), names[0] if names else None)
        key = variable(source)
        has_other_way = config.headers or (name == "anthropic" and _custom_headers())
        is_needed = config.api_key_env or (required and not has_other_way)
        if key is None and source and is_needed and not config.api_key_command:
            raise ConfigError(f"{name} needs an API key: set {source}")
    if key and not (key.isascii() and key.isprintable()):
        where = source or f"the api_key of {name}"
        raise ConfigError(f"{where} holds characters that no API key has: copy it again")
    return key, source


def _key_headers(
    wire: WireType, cloud: "Cloud | None", key_variable: str | None, command: str | None
) -> tuple[str, ...]:
    if (key_variable or "").endswith(("AUTH_TOKEN", "AD_TOKEN")):
        return ("authorization",)
    if cloud:
        return cloud.key_headers
    usual = _KEY_HEADERS.get(wire, ("authorization",))
    # A command may print a key or a gateway's token, and nothing tells which.
    return (*usual, "authorization") if command and wire == "anthropic" else usual


def _headers(
    preset_name: str | None,
    config: ProviderConfig,
    wire: WireType,
    cloud: "Cloud | None",
    key_variable: str | None,
) -> dict[str, str]:
    """Those of the settings, over those that the vendor's own SDK takes from variables."""
    headers: dict[str, str] = {}
    if preset_name == "openai":
        headers = {h: value for h, name in _OPENAI_HEADERS.items() if (value := variable(name))}
    elif preset_name == "anthropic" or (cloud and wire == "anthropic"):
        token = variable("ANTHROPIC_AUTH_TOKEN")
        is_wanted = cloud.identity is None if cloud else key_variable == "ANTHROPIC_API_KEY"
        if token and is_wanted:
            headers["authorization"] = f"Bearer {token}"
        headers |= _custom_headers()
    return headers | {name.strip().lower(): v.strip() for name, v in config.headers.items()}


def _custom_headers() -> dict[str, str]:
    headers = {}
    for line in filter(str.strip, (variable("ANTHROPIC_CUSTOM_HEADERS") or "").splitlines()):
        name, colon, value = line.partition(":")
        if not colon:
            raise ConfigError("each line of ANTHROPIC_CUSTOM_HEADERS must be `Name: value`")
        headers[name.strip().lower()] = value.strip()
    return headers


def _with_api_version(profile: Profile, cloud: "Cloud | None", hosted: bool, model: str) -> Profile:
    """Gateways, other vendors and the clouds' older Claudes know only the first version."""
    first = _FIRST_VERSIONS.get(str(cloud and cloud.adapter), FIRST_MESSAGES_VERSION)
    is_current = version_of(model) >= (4, 7) if cloud else hosted and "claude" in model
    version = profile.api_version if is_current else first
    return replace(profile, api_version=version, old_api_version=first)
