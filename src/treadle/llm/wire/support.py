"""Cutting a request's options down to those that a model takes, and naming the rest."""

from typing import Any

from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.llm.messages import Json
from treadle.llm.profiles import Profile
from treadle.llm.provider import Request
from treadle.llm.settings import ModelSettings

NO_SETTINGS = ModelSettings()


def supported(request: Request, profile: Profile) -> tuple[Request, list[str]]:
    """The request as this model takes it, and the names of the settings that were left out.

    In the result, `max_output_tokens` includes the one in `settings`, hosted tools are in the
    vendor's own format, and `tool_choice` is set only beside tools.
    """
    settings = request.settings or NO_SETTINGS
    effort = profile.efforts.get(request.effort, request.effort) if request.effort else None
    limit = min(filter(None, (request.max_output_tokens, settings.max_output_tokens)), default=None)
    left_out: list[str] = []
    if limit and "max_output_tokens" in profile.lacks:
        limit = None
        left_out.append("max_output_tokens")
    if settings is not NO_SETTINGS:
        settings = _supported_settings(settings, request, profile, left_out)
    has_tools = bool(request.tools or settings.hosted_tools)
    # Most servers apply a schema to the whole reply, so the model could call no tool.
    takes_schema = profile.schema_mode == "always" or (
        profile.schema_mode == "without_tools" and not has_tools
    )
    fitted = replace(
        request,
        effort=effort,
        max_output_tokens=limit,
        settings=settings,
        output_schema=request.output_schema if takes_schema else None,
    )
    return fitted, left_out


def sampling_fields(settings: ModelSettings, **names: str) -> Json:
    """The settings that are set, under a protocol's own `names` for them."""
    values = {field: getattr(settings, name) for name, field in names.items()}
    return {field: value for field, value in values.items() if value not in (None, ())}


def with_extra_body(body: Json, extra: Json, request: Request) -> Json:
    """`body` with a provider's `extra_body`, whose tools go beside the request's own."""
    if not extra:
        return body
    extra = dict(extra)
    if isinstance(extra.get("tools"), list):
        extra["tools"] = [*body.get("tools", ()), *extra["tools"]]
    choice = extra.get("tool_choice")
    kind = choice.get("type") if isinstance(choice, dict) else choice
    answers_a_call = bool(request.messages and request.messages[-1].results)
    if answers_a_call and kind in ("required", "any", "tool", "function"):
        del extra["tool_choice"]  # forced on every round, the model could never finish
    return _merged(body, extra)


def _supported_settings(
    settings: ModelSettings, request: Request, profile: Profile, left_out: list[str]
) -> ModelSettings:
    changes: dict[str, Any] = {}
    for name in ("temperature", "top_p", "seed", "stop", "hosted_tools"):
        if name in profile.lacks and getattr(settings, name) not in (None, ()):
            changes[name] = None
            left_out.append(name)
    if "hosted_tools" not in changes:
        hosted = [profile.search_tool if t == "web_search" else t for t in settings.hosted_tools]
        changes["hosted_tools"] = [tool for tool in hosted if tool]
        left_out += ["web_search"] if None in hosted else []
    choice = settings.tool_choice
    names = [tool.name for tool in request.tools]
    if settings.forces_a_call and names and choice not in ("required", *names):
        raise ConfigError(f"tool_choice names {choice!r}, but the tools are {', '.join(names)}")
    has_tools = bool(names or changes["hosted_tools"])
    if settings.forces_a_call and ("forced_tool" in profile.lacks or not has_tools):
        changes["tool_choice"] = None
        left_out.append("tool_choice")
    elif choice == "auto" or not has_tools:
        changes["tool_choice"] = None
    return replace(settings, **changes)


def _merged(body: Json, extra: Json) -> Json:
    """Objects merge, `null` removes, and anything else replaces."""
    body = dict(body)
    for key, value in extra.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict) and isinstance(body.get(key), dict):
            body[key] = _merged(body[key], value)
        else:
            body[key] = value
    return body
