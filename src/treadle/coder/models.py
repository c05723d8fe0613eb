"""Which model a session uses."""

import os

from treadle import llm
from treadle.coder.config import Settings
from treadle.errors import ConfigError

ROLES = ("main", "worker", "explore", "compact")
NO_MODEL = (
    "no model is set up. Pass --model PROVIDER/MODEL, set a key such as ANTHROPIC_API_KEY or "
    "OPENAI_API_KEY, run `treadle login chatgpt`, or start a local server such as Ollama "
    "(`./scripts/treadle --local` does that). `treadle demo` needs no model."
)


class SessionModels:
    """The main model and the roles around it. A session can open with none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._main: llm.Provider | None = None
        self._models: llm.Models | None = None
        self._spec = ""
        self._problem = NO_MODEL

    async def choose_default(self, chosen: str | llm.Provider | None) -> None:
        """The choice, else the environment, the settings, a key, or a local server that runs."""
        model = chosen or os.environ.get("TREADLE_MODEL") or self._settings.model
        if model := model or await llm.default_model(self._settings.providers):
            try:
                self.choose(model)
            except ConfigError as error:
                self._problem = str(error)

    def choose(self, model: str | llm.Provider) -> None:
        settings = self._settings
        spec = model if isinstance(model, str) else model.name
        models = llm.Models(
            spec,
            roles=settings.roles,
            fallbacks=settings.fallbacks,
            providers=settings.providers,
            models=settings.models,
        )
        self._main = models.get() if isinstance(model, str) else model
        self._models = models
        self._spec = spec

    @property
    def name(self) -> str | None:
        return self._main.name if self._main else None

    def get(self, role_or_spec: str = "main") -> llm.Provider:
        """Raises `ConfigError`, saying what to do, if there is no such model."""
        if self._main is None or self._models is None:
            raise ConfigError(self._problem)
        unset_role = role_or_spec in ROLES and role_or_spec not in self._settings.roles
        if unset_role or role_or_spec == self._spec:
            return self._main
        return self._models.get(role_or_spec)
