"""Reading a model's name as people write it, and the variables that bear on it."""

import os
import re
from collections.abc import Mapping

from treadle.errors import ConfigError
from treadle.llm.config import ProviderConfig
from treadle.llm.presets import CLAUDE_ALIASES, CLOUD_SWITCHES, HOME_OF, OTHER_NAMES, PRESETS

#: Ollama's tags, such as those of `mistral:7b` and `mistral:latest`.
_OLLAMA_TAG = r"latest|instruct|text|cloud|v\d.*|q\d.*|[\d.x]+[bm]\b.*"


def variable(name: str | None) -> str | None:
    """An environment variable's value. A blank one counts as unset."""
    return (os.environ.get(name, "").strip() or None) if name else None


def is_on(name: str) -> bool:
    """Whether an environment variable that acts as a switch is on."""
    return (variable(name) or "").lower() in ("1", "true", "yes", "on")


def split_spec(spec: str, providers: Mapping[str, ProviderConfig]) -> tuple[str, str]:
    """The provider and the model id. Ids may hold slashes and colons, so the first one splits."""
    spec = spec.strip()
    name, colon, model = spec.partition(":")
    if colon and model and not re.fullmatch(_OLLAMA_TAG, model):
        name = name if name in providers else OTHER_NAMES.get(name, name)
        if _is_provider(name, providers):
            return name, model
    if spec.startswith("arn:aws"):
        return "bedrock", spec
    name, slash, model = spec.partition("/")
    if slash and name and model:
        return name, model
    if not slash and (found := _provider_of(name)):
        return found
    known = _is_provider(name, providers)
    example = f"{name}/MODEL" if known else "anthropic/claude-sonnet-5-5 or ollama/qwen3"
    raise ConfigError(f"write the model {spec!r} as PROVIDER/MODEL, such as {example}")


def serving(vendor: str) -> str:
    """The provider of a vendor's models: the vendor itself, or a cloud that a variable names."""
    clouds = (to for name, (of, to) in CLOUD_SWITCHES.items() if of == vendor and is_on(name))
    return next(clouds, vendor)


def default_id(provider: str) -> str | None:
    """The model that a built-in provider is used with when none is named."""
    if provider == serving("anthropic"):
        chosen = variable("ANTHROPIC_MODEL") or ""
        if chosen or provider == "vertex":
            return _claude_id(chosen or "opus")
    return PRESETS[provider].default_model


def _is_provider(name: str, providers: Mapping[str, ProviderConfig]) -> bool:
    return name in providers or name in PRESETS or name in HOME_OF


def _provider_of(model: str) -> tuple[str, str] | None:
    if re.match(r"([a-z-]+\.)?anthropic\.claude", model):
        return "bedrock", model
    if ":" in model:
        return "ollama", model  # only Ollama writes name:tag
    if model.removesuffix("[1m]") in CLAUDE_ALIASES or model.startswith("claude-"):
        return serving("anthropic"), _claude_id(model)
    owners = (name for name, p in PRESETS.items() if model.lower().startswith(p.bare_ids))
    owner = next(owners, None)
    return (serving(owner), model) if owner else None


def _claude_id(model: str) -> str:
    """Claude Code's `[1m]` asks for a long window, which current models have anyway."""
    model = model.removesuffix("[1m]")
    if model in CLAUDE_ALIASES:
        model = variable(f"ANTHROPIC_DEFAULT_{model.upper()}_MODEL") or CLAUDE_ALIASES[model]
    return model.removesuffix("[1m]")
