"""Which model a session uses."""

import copy
import os
from collections.abc import Callable

from treadle import llm
from treadle.coder.config import Settings
from treadle.coder.config.claude.environment import adopt_personal_variables, model_variables
from treadle.coder.config.claude.policy import model_refusal
from treadle.errors import ConfigError

ROLES = ("main", "worker", "explore", "compact")
CLAUDE_PROVIDERS = ("anthropic", "bedrock", "vertex", "foundry")
NO_MODEL = (
    "no model is set up. Pass --model PROVIDER/MODEL, set a key such as ANTHROPIC_API_KEY or "
    "OPENAI_API_KEY, run `treadle login chatgpt`, or start a local server such as Ollama "
    "(`./scripts/treadle --local` does that). `treadle demo` needs no model."
)


class NoModelError(ConfigError):
    """No model is set up, and none was found."""


class SessionModels:
    """The main model and the roles around it. A session can open with none."""

    def __init__(self, settings: Settings) -> None:
        self.follows_claude = False  #: the main model is the one that Claude Code's settings name
        self.unusable_fallbacks: list[str] = []  #: why, for each of its `fallbackModel`
        self._settings = settings
        self._main: llm.Provider | None = None
        self._models: llm.Models | None = None
        self._spec = ""
        self._problem: str | None = None  # why the model that was asked for cannot be used
        self._wanted: str | llm.Provider | None = None
        self._added: dict[str, Callable[[str], llm.Provider]] = {}

    def add_provider(self, name: str, connect: Callable[[str], llm.Provider]) -> None:
        """Serve `NAME/MODEL` through `connect`, in place of any provider that has this name."""
        if not name or "/" in name:
            raise ConfigError(f"{name!r} cannot name a provider")
        self._added[name] = connect
        if isinstance(self._wanted, str):  # it was chosen before any extension was installed
            self._try(self._wanted)

    def copy(self) -> "SessionModels":
        """The same choice and providers, to be changed separately."""
        other = copy.copy(self)
        other._added = dict(self._added)
        return other

    async def choose_default(self, chosen: str | llm.Provider | None) -> None:
        """The choice, else the environment, the settings, a key, or a local server that runs."""
        adopt_personal_variables(self._settings)
        model = chosen or os.environ.get("TREADLE_MODEL") or self._settings.model
        if model := model or await self._discover():
            self._wanted = model
            self._try(model)

    def _try(self, model: str | llm.Provider) -> None:
        try:
            self.choose(model)
        except ConfigError as error:
            self._main = None
            self._problem = str(error)

    def choose(self, model: str | llm.Provider) -> None:
        """Make this the main model. Raises `ConfigError` if it cannot be used."""
        settings = self._settings
        spec = self._via_gateway(model) if isinstance(model, str) else model.name
        models = llm.Models(
            spec,
            roles=settings.roles,
            fallbacks=self._claude_fallbacks() | settings.fallbacks,
            providers=settings.providers,
            models=settings.models,
            custom=self._added,
        )
        with model_variables(settings):
            self._main = self._permitted(models.get() if isinstance(model, str) else model)
        self._models = models
        self._spec = spec
        self._wanted = model

    @property
    def name(self) -> str | None:
        """The main model as `PROVIDER/MODEL`, or None if there is none."""
        return self._main.name if self._main else None

    def get(self, role_or_spec: str = "main") -> llm.Provider:
        """Raises `ConfigError`, saying what to do, if there is no such model."""
        if self._main is None or self._models is None:
            raise ConfigError(self._problem) if self._problem else NoModelError(NO_MODEL)
        unset_role = role_or_spec in ROLES and role_or_spec not in self._settings.roles
        if unset_role or role_or_spec == self._spec:
            return self._main
        with model_variables(self._settings):
            return self._permitted(self._models.get(role_or_spec))

    async def _discover(self) -> str | None:
        """Claude Code's choice of a model counts only where a Claude model would be used anyway."""
        claude = self._settings.claude
        with model_variables(self._settings):
            found = await llm.default_model(self._settings.providers)
            wanted = os.environ.get("ANTHROPIC_MODEL", "").strip()
        provider = (found or "").partition("/")[0]
        if not found or wanted or provider not in CLAUDE_PROVIDERS:
            return found
        if claude.model not in ("", "default"):
            self.follows_claude = True
            wanted = "opus" if claude.model in ("opusplan", "best") else claude.model
        elif claude.available_models and model_refusal(found, claude):
            wanted = claude.available_models[0]
        if not wanted:
            return found
        is_alias = wanted.removesuffix("[1m]").isalpha() or wanted.startswith("claude-")
        return wanted if is_alias else f"{provider}/{wanted}"

    def _via_gateway(self, spec: str) -> str:
        """Behind `ANTHROPIC_BASE_URL`, a bare name that is no other model's is the gateway's."""
        variables = os.environ | self._settings.claude.variables
        is_bare = "/" not in spec and spec not in (*ROLES, *self._settings.roles)
        if is_bare and variables.get("ANTHROPIC_BASE_URL") and self._why_unusable(spec):
            return f"anthropic/{spec}"
        return spec

    def _claude_fallbacks(self) -> dict[str, list[str]]:
        written = self._settings.claude.fallback_model
        names = written.replace(",", " ").split() if isinstance(written, str) else written
        problems = {spec: self._why_unusable(spec) for spec in map(self._via_gateway, names)}
        self.unusable_fallbacks = [
            f"No fallback to {n}: {why}" for n, why in problems.items() if why
        ]
        usable = [name for name, why in problems.items() if not why]
        return {"main": usable} if usable else {}

    def _why_unusable(self, name: str) -> str | None:
        settings = self._settings
        try:
            with model_variables(settings):
                spec = settings.roles.get(name, name)
                self._permitted(llm.connect(spec, providers=settings.providers))
        except ConfigError as error:
            return str(error)
        return None

    def _permitted(self, model: llm.Provider) -> llm.Provider:
        """An administrator's list binds every model. A user's is about Claude's models alone."""
        settings = self._settings
        binds = settings.bans.other_models or model.name.partition("/")[0] in CLAUDE_PROVIDERS
        if binds and (refusal := model_refusal(model.name, settings.claude)):
            raise ConfigError(f"{model.name} cannot be used: {refusal}")
        return model
