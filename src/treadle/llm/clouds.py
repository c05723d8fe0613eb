"""Where a model is in Bedrock, Vertex, Azure OpenAI and Foundry, by each one's usual variables."""

import re
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm.config import ProviderConfig, WireType
from treadle.llm.names import is_on, variable

#: Stands in a Vertex address until Google's credentials name the project.
UNKNOWN_PROJECT = "{project}"


class Cloud(Struct, frozen=True, kw_only=True):
    """The route to one model."""

    wire: WireType
    base_url: str
    model: str  # the id that the cloud knows
    family: str = ""  # what to take the model for, if its id does not say
    adapter: str | None = None  # a class in `wire.clouds`, where the protocol is altered
    #: Whose credential library is used if there is no key. None where a gateway signs.
    identity: Literal["aws", "google", "azure"] | None
    scope: str = ""  # the service that AWS signs for, or the scope of a token
    region: str = ""
    key_headers: tuple[str, ...] = ("authorization",)


def locate(name: str, model: str, base_model: str, config: ProviderConfig) -> Cloud:
    """The route to `model`, which is really `base_model`. Raises `ConfigError`."""
    routes = {"bedrock": _bedrock, "vertex": _vertex, "azure": _azure, "foundry": _foundry}
    return routes[name](model, base_model.lower(), config)


def _bedrock(model: str, base_model: str, config: ProviderConfig) -> Cloud:
    """Plain ids go to Mantle. Profiles, ARNs and versioned ids exist only on the runtime API."""
    model = f"anthropic.{model}" if model.startswith("claude-") else model
    region = _aws_region(model, config)
    identity: Literal["aws"] | None = None if is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH") else "aws"
    runtime = _first("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    mantle = variable("ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
    is_opaque = base_model.startswith("arn:") and "claude" not in base_model
    is_claude = is_opaque or "claude" in base_model
    # A gateway that is named for one API must not be bypassed by way of the other.
    on_mantle = re.fullmatch(r"anthropic\.[^:]+", model) and (mantle or not runtime)
    if is_claude and not on_mantle:
        usual = f"https://bedrock-runtime.{region}.amazonaws.com"
        return Cloud(
            wire="anthropic",
            base_url=config.base_url or runtime or usual,
            model=model,
            family="claude" if is_opaque else "",
            adapter="BedrockClaude",
            identity=identity,
            scope="bedrock",
            region=region,
        )
    root = config.base_url or mantle or runtime or f"https://bedrock-mantle.{region}.api.aws"
    wire: WireType = "chat"
    path = "/v1"
    if is_claude:
        wire = "anthropic"
        path = "/anthropic"
    elif re.search(r"gpt-\d", base_model):
        wire = "responses"
        path = "/openai/v1"
    return Cloud(
        wire=wire,
        base_url=_root(root) + path,
        model=model,
        identity=identity,
        scope="bedrock-mantle",
        region=region,
    )


def _aws_region(model: str, config: ProviderConfig) -> str:
    in_arn = model.split(":")[3] if re.match(r"arn:[^:]*:[^:]*:[^:]", model) else None
    region = config.region or in_arn or _first("AWS_REGION", "AWS_DEFAULT_REGION")
    region = region or _profile_region()
    if region is None and is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH"):
        return "us-east-1"  # the gateway chooses the real one
    if region is None:
        raise ConfigError("bedrock needs a region: set AWS_REGION, or give your AWS profile one")
    return _host_label(region, "the AWS region")


def _profile_region() -> str | None:
    with suppress(ImportError):
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        try:
            return Session().get_config_variable("region") or None
        except BotoCoreError as error:
            raise ConfigError(f"cannot read the AWS profile: {error}") from error
    return None


def _vertex(model: str, base_model: str, config: ProviderConfig) -> Cloud:
    is_claude = "claude" in base_model
    own_first = 1 if is_claude else -1  # each SDK's variables also serve the other's models
    projects = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")[::own_first]
    regions = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")[::own_first]
    project = (config.project or "").strip() or _first(*projects)
    if project and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.:_-]*", project):
        raise ConfigError(f"{project!r} is not the id of a Google Cloud project")
    region = _host_label(config.region or _first(*regions) or "global", "the Vertex region")
    is_unsigned = is_on("CLAUDE_CODE_SKIP_VERTEX_AUTH")
    if not project and (
        is_unsigned or config.api_key or config.api_key_env or config.api_key_command
    ):
        raise ConfigError(f"vertex needs a project: set {projects[0]}")
    host = f"{region}-aiplatform"
    if region in ("global", "us", "eu"):
        host = "aiplatform" if region == "global" else f"aiplatform.{region}.rep"
    gateway = variable("ANTHROPIC_VERTEX_BASE_URL" if is_claude else "GOOGLE_VERTEX_BASE_URL")
    root = _root(config.base_url or gateway or f"https://{host}.googleapis.com")
    version = "v1" if is_claude else "v1beta1"
    owner = project or UNKNOWN_PROJECT
    publisher = "anthropic" if is_claude else "google"
    return Cloud(
        wire="anthropic" if is_claude else "gemini",
        base_url=f"{root}/{version}/projects/{owner}/locations/{region}/publishers/{publisher}",
        model=model.removeprefix(f"{publisher}/"),
        adapter="VertexClaude" if is_claude else "VertexGemini",
        identity=None if is_unsigned else "google",
        scope="https://www.googleapis.com/auth/cloud-platform",
        region=region,
    )


def _azure(model: str, base_model: str, config: ProviderConfig) -> Cloud:
    root = config.base_url or variable("AZURE_OPENAI_ENDPOINT")
    if not root:
        raise ConfigError("azure needs its resource's address: set AZURE_OPENAI_ENDPOINT")
    return Cloud(
        wire="chat" if config.type == "chat" else "responses",
        base_url=f"{_root(root)}/openai/v1",
        model=model,
        identity="azure",
        scope="https://cognitiveservices.azure.com/.default",
        key_headers=("api-key",),
    )


def _foundry(model: str, base_model: str, config: ProviderConfig) -> Cloud:
    root = config.base_url or variable("ANTHROPIC_FOUNDRY_BASE_URL")
    if not root:
        resource = variable("ANTHROPIC_FOUNDRY_RESOURCE")
        if not resource:
            raise ConfigError("foundry needs its resource: set ANTHROPIC_FOUNDRY_RESOURCE")
        label = _host_label(resource, "ANTHROPIC_FOUNDRY_RESOURCE")
        root = f"https://{label}.services.ai.azure.com"
    wire: WireType = "anthropic"
    if re.match(r"gpt-\d|o\d", base_model):
        wire = "responses"
    elif re.match(r"gpt-oss|deepseek|grok|kimi|llama|mistral|phi", base_model):
        wire = "chat"
    return Cloud(
        wire=wire,
        base_url=_root(root) + ("/anthropic" if wire == "anthropic" else "/openai/v1"),
        model=model,
        family="claude" if wire == "anthropic" and "claude" not in base_model else "",
        identity=None if is_on("CLAUDE_CODE_SKIP_FOUNDRY_AUTH") else "azure",
        scope="https://ai.azure.com/.default",
        key_headers=("x-api-key", "api-key") if wire == "anthropic" else ("api-key",),
    )


def _first(*names: str) -> str | None:
    return next(filter(None, map(variable, names)), None)


def _root(url: str) -> str:
    """An address without its API path. People paste it with any part of that."""
    paths = r"/openai(/(v1|deployments|responses)\b.*)?|/anthropic(/v1(/messages)?)?|/v1(beta1)?"
    return re.sub(rf"(?<!/)({paths})?/*$", "", url.strip().partition("?")[0], count=1)


def _host_label(value: str, what: str) -> str:
    """The value becomes part of a host name, so it must not be able to name another host."""
    value = value.strip()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]*", value):
        raise ConfigError(f"{what} may hold only letters, digits and hyphens, not {value!r}")
    return value.lower()
