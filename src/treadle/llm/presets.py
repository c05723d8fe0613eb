"""The providers that need no settings: where each is, and which variables it reads."""

from msgspec import Struct

from treadle.llm.config import WireType


class Preset(Struct, frozen=True):
    """A built-in provider. How its server differs from others is in `profiles`."""

    type: WireType
    base_url: str  # empty for a cloud, whose address depends on the account
    key_variables: tuple[str, ...] = ()
    url_variable: str | None = None
    default_model: str | None = None  # one with a catalogued price, which `--max-cost` needs
    catalog: str | None = None  # its id in genai-prices
    bare_ids: tuple[str, ...] = ()  # model ids that start like this need no provider
    local: bool = False  # the user runs it: it is free, and needs no key

    @property
    def is_cloud(self) -> bool:
        """Whether `clouds` works out its address and credentials."""
        return not self.base_url


def _compatible(name: str, url: str, model: str, catalog: str, *bare_ids: str) -> Preset:
    prefix = name.upper()
    keys = (f"{prefix}_API_KEY",)
    return Preset("chat", url, keys, f"{prefix}_BASE_URL", model, catalog, bare_ids)


def _local(name: str, port: int) -> Preset:
    prefix = name.upper()
    url = f"http://127.0.0.1:{port}/v1"
    return Preset("chat", url, (f"{prefix}_API_KEY",), f"{prefix}_BASE_URL", local=True)


def _cloud(wire: WireType, model: str, catalog: str, *key_variables: str) -> Preset:
    return Preset(wire, "", key_variables, default_model=model, catalog=catalog)


#: In the order that `discover` prefers them.
PRESETS: dict[str, Preset] = {
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        "claude-opus-5-5",
        "anthropic",
        ("claude-",),
    ),
    "openai": Preset(
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        "gpt-6.2-sol",
        "openai",
        ("gpt-", "o1", "o3", "o4-"),
    ),
    "chatgpt": Preset(
        "responses",
        "https://chatgpt.com/backend-api/codex",  # for a sign-in made with Codex's client
        default_model="gpt-6.2-sol",
        catalog="openai",
    ),
    "gemini": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "gemini-4-hydrogen",
        "google",
        ("gemini-",),
    ),
    "openrouter": _compatible(
        "openrouter", "https://openrouter.ai/api/v1", "anthropic/claude-opus-5.5", "openrouter"
    ),
    "deepseek": _compatible(
        "deepseek", "https://api.deepseek.com", "deepseek-flash", "deepseek", "deepseek-"
    ),
    "xai": _compatible("xai", "https://api.x.ai/v1", "grok-4.7", "x-ai", "grok-"),
    "mistral": _compatible(
        "mistral",
        "https://api.mistral.ai/v1",
        "mistral-large-latest",
        "mistral",
        *("mistral-", "codestral-", "devstral-", "magistral-", "ministral-"),
    ),
    "groq": _compatible("groq", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "groq"),
    "cerebras": _compatible("cerebras", "https://api.cerebras.ai/v1", "gpt-oss-120b", "cerebras"),
    "together": _compatible(
        "together", "https://api.together.ai/v1", "openai/gpt-oss-120b", "together"
    ),
    "kimi": Preset(
        "chat",
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY", "KIMI_API_KEY"),
        "KIMI_BASE_URL",
        "kimi-k3",
        "moonshotai",
        ("kimi-",),
    ),
    "glm": Preset(
        "chat",
        "https://api.z.ai/api/paas/v4",
        ("ZAI_API_KEY", "GLM_API_KEY"),
        "GLM_BASE_URL",
        "glm-5.3",
        "zai",
        ("glm-",),
    ),
    # Only its Messages address keeps reasoning apart from the answer.
    "minimax": Preset(
        "anthropic",
        "https://api.minimax.io/anthropic",
        ("MINIMAX_API_KEY",),
        "MINIMAX_BASE_URL",
        "MiniMax-M3",
        "minimax",
        ("minimax-",),
    ),
    "bedrock": _cloud("anthropic", "anthropic.claude-opus-5-5", "aws", "AWS_BEARER_TOKEN_BEDROCK"),
    "vertex": _cloud("gemini", "gemini-4-hydrogen", "google"),
    "azure": _cloud(
        "responses", "gpt-6.2-sol", "azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"
    ),
    "foundry": _cloud("anthropic", "claude-opus-5-5", "azure", "ANTHROPIC_FOUNDRY_API_KEY"),
    "ollama": Preset(
        "ollama", "http://127.0.0.1:11434", ("OLLAMA_API_KEY",), "OLLAMA_HOST", local=True
    ),
    "lmstudio": _local("lmstudio", 1234),
    "vllm": _local("vllm", 8000),
    "llamacpp": _local("llamacpp", 8080),
}

#: Whose server a protocol means when no address is given.
HOME_OF: dict[WireType, str] = {
    "anthropic": "anthropic",
    "responses": "openai",
    "chat": "openai",
    "gemini": "gemini",
    "ollama": "ollama",
}

#: What other tools call these providers, as in pydantic-ai's `google-gla:gemini-4-hydrogen`.
OTHER_NAMES = {
    "google": "gemini",
    "google-gla": "gemini",
    "google-vertex": "vertex",
    "google-cloud": "vertex",
    "openai-responses": "openai",
    "openai-chat": "chat",
    "grok": "xai",
    "moonshot": "kimi",
    "moonshotai": "kimi",
    "zai": "glm",
}

#: Claude Code's short names. `ANTHROPIC_DEFAULT_OPUS_MODEL` and its like replace these.
CLAUDE_ALIASES = {
    "opus": "claude-opus-5-5",
    "sonnet": "claude-sonnet-5-5",
    "haiku": "claude-haiku-5-5",
}

#: Variables that move a vendor's models to a cloud: the vendor, then the cloud.
CLOUD_SWITCHES = {
    "CLAUDE_CODE_USE_BEDROCK": ("anthropic", "bedrock"),
    "CLAUDE_CODE_USE_VERTEX": ("anthropic", "vertex"),
    "CLAUDE_CODE_USE_FOUNDRY": ("anthropic", "foundry"),
    "GOOGLE_GENAI_USE_VERTEXAI": ("gemini", "vertex"),
    "GOOGLE_GENAI_USE_ENTERPRISE": ("gemini", "vertex"),
}
