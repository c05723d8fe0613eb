"""Turning the name of a model, or of a role, into a provider."""

from collections.abc import Callable, Mapping, Sequence

from treadle.errors import ConfigError
from treadle.llm.config import ModelConfig, ProviderConfig
from treadle.llm.endpoint import resolve
from treadle.llm.fallback import Fallback
from treadle.llm.names import split_spec
from treadle.llm.provider import Provider

BUILT_IN_ROLES = ("main", "worker", "explore", "compact")


def connect(
    model: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    providers: Mapping[str, ProviderConfig] | None = None,
    models: Mapping[str, ModelConfig] | None = None,
) -> Provider:
    """The provider for `provider/model`, with retries and, where needed, prompted tools.

    `provider:model` works too. It makes no request and never needs closing.
    Raises `ConfigError`.
    """
    from treadle.llm.prompted import PromptedTools
    from treadle.llm.retry import HOSTED_MAX_RETRIES, MAX_RETRIES, Retrying
    from treadle.llm.wire import adapter_for

    providers = providers or {}
    endpoint = resolve(*split_spec(model, providers), providers, models or {}, base_url, api_key)
    provider: Provider = adapter_for(endpoint)
    # The first-party APIs all have native calls, so a call in their text is only ever text.
    usual = "native" if endpoint.hosted and endpoint.type != "chat" else "auto"
    mode = endpoint.config.tool_mode or usual
    if mode != "native":
        provider = PromptedTools(provider, prompted=mode == "prompted")
    retries = endpoint.config.max_retries
    if retries is None:
        retries = HOSTED_MAX_RETRIES if endpoint.hosted else MAX_RETRIES
    return Retrying(provider, retries)


def has_web_search(model: str, providers: Mapping[str, ProviderConfig] | None = None) -> bool:
    """Whether the provider of `model` has a web search, for `hosted_tools=["web_search"]`."""
    try:
        endpoint = resolve(*split_spec(model, providers or {}), providers or {}, {})
    except ConfigError:
        return False
    # A server of the user's own may well be a bare model, with no search behind it.
    return endpoint.profile.search_tool is not None and endpoint.catalog is not None


class Models:
    """The models of one set-up, by role or by name. Each is connected once, on first use.

    `custom` adds providers by name: each is a function from a model's id to its `Provider`.
    """

    def __init__(
        self,
        main: str,
        *,
        roles: Mapping[str, str] | None = None,
        fallbacks: Mapping[str, Sequence[str]] | None = None,
        providers: Mapping[str, ProviderConfig] | None = None,
        models: Mapping[str, ModelConfig] | None = None,
        custom: Mapping[str, Callable[[str], Provider]] | None = None,
    ) -> None:
        self._custom = {} if custom is None else custom
        self._roles = dict.fromkeys(BUILT_IN_ROLES, "main") | dict(roles or {})
        self._roles["main"] = main
        self._fallbacks = fallbacks or {}
        self._providers = providers
        self._models = models
        self._connected: dict[str, Provider] = {}
        self._chains: dict[tuple[str, ...], Provider] = {}

    def get(self, role_or_spec: str = "main") -> Provider:
        """The model with its fallbacks. Raises `ConfigError`."""
        names = self._follow(role_or_spec)
        spare = next((self._fallbacks[name] for name in names if name in self._fallbacks), ())
        specs = tuple(dict.fromkeys([names[-1], *(self._follow(name)[-1] for name in spare)]))
        if specs not in self._chains:
            chain = [self._connect(spec) for spec in specs]
            self._chains[specs] = Fallback(chain) if chain[1:] else chain[0]
        return self._chains[specs]

    def _follow(self, name: str) -> list[str]:
        """A role, the roles that it refers to, and last the model."""
        names = [name]
        while (name := names[-1]) in self._roles:
            if self._roles[name] in names:
                raise ConfigError(f"the role {name!r} names no model: set it in `roles`")
            names.append(self._roles[name])
        return names

    def _connect(self, spec: str) -> Provider:
        if spec not in self._connected:
            name, _, model = spec.partition("/")
            if model and name in self._custom:
                provider = self._custom[name](model)
            else:
                provider = connect(spec, providers=self._providers, models=self._models)
            self._connected[spec] = provider
        return self._connected[spec]
