"""Which model a session uses."""

import copy
import os
from collections.abc import Callable

from treadle import llm
from treadle.coder.config import Settings
from treadle.errors import ConfigError

ROLES = ("main", "worker", "explore", "compact")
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
        model = chosen or os.environ.get("TREADLE_MODEL") or self._settings.model
        if model := model or await llm.default_model(self._settings.providers):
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
        spec = model if isinstance(model, str) else model.name
        models = llm.Models(
            spec,
            roles=settings.roles,
            fallbacks=settings.fallbacks,
            providers=settings.providers,
            models=settings.models,
            custom=self._added,
        )
        self._main = models.get() if isinstance(model, str) else model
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
        return self._models.get(role_or_spec)
