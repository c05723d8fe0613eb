"""How models and their hosts differ, as data. The adapters read a `Profile` and never a name.

To support a new model or a host's quirk, add a row to `_ROWS`.
"""

import functools
import re
from typing import Any, Literal

from msgspec import Struct

from treadle.llm.messages import Json
from treadle.llm.provider import Effort

#: The output limit for a model whose maximum is unknown, where leaving it out gets a tiny one.
USUAL_OUTPUT_TOKENS = 32_000
MESSAGES_VERSION = "2026-10-21"
FIRST_MESSAGES_VERSION = "2023-06-01"

Version = tuple[int, int]
_NEWEST: Version = (99, 0)  # an id with no number, such as gemini-flash-latest, is a current one


class Profile(Struct, frozen=True, kw_only=True):
    """What one model takes at one host. The defaults suit the most Chat Completions servers."""

    # Limits.
    output_tokens: int | None = None  # asked for when the request names no limit
    output_ceiling: int | None = None  # the most that may be asked for
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    limit_within_window: bool = False  # the prompt plus the limit must fit the window
    context_window: int | None = None  # where it differs from the catalogue's
    window_list: str | None = None  # the path of a list of models that gives the loaded window
    overflows_silently: bool = False  # a prompt that is too long gets a 400 with no body

    # Reasoning.
    thinking: Literal[
        "none", "effort", "nested_effort", "switch", "switch_and_effort", "budget", "adaptive"
    ] = "effort"
    efforts: dict[Effort, Effort | None] = {}  # what to send in place of a level that it lacks
    thinking_off: Json | None = None  # Messages: the `thinking` that means effort `none`
    thinks_by_default: bool = False
    least_budget: int = 0
    summaries: bool = False  # its reasoning is shown only if that is asked for
    encrypted_reasoning: bool = False
    #: `required` also sends an empty field on messages that came without reasoning.
    replay_reasoning: Literal["never", "as_sent", "required"] = "as_sent"
    signed_calls: bool = False  # every batch of calls needs a thought signature
    opens_in_thought: bool = False  # its template writes `<think>`, so replies only close it

    # Caching.
    cache_seconds: int | None = None  # how long a prefix is kept; None if none is expected to be
    cache_marks: bool = False  # it caches only at `cache_control` marks
    cache_field: str | None = None  # the body's field for the conversation's key
    cache_headers: tuple[str, ...] = ()  # the headers for it

    # The shape of a request.
    api_version: str = MESSAGES_VERSION
    old_api_version: str = FIRST_MESSAGES_VERSION  # takes sampling fields, and suits gateways
    stream_options: bool = True
    eager_tools: bool = False  # a call's arguments stream as they are written only on request
    inline_schemas: bool = False  # it garbles arguments whose schema is a `$ref`
    short_ids: bool = False  # call ids are exactly nine letters or digits
    user_after_tool: bool = True  # a user message may follow a tool result
    seed_field: str = "seed"

    # Features.
    lacks: frozenset[str] = frozenset()  # names of `ModelSettings` fields, or `forced_tool`
    schema_mode: Literal["none", "without_tools", "always"] = "without_tools"
    files: frozenset[str] = frozenset()  # prefixes of the media types read beside the usual images
    result_images: frozenset[str] = frozenset()  # Gemini: the types that a result may hold
    search_tool: Json | None = None  # the host's own web search
    search_sources: bool = False  # it lists all the pages that a search found only on request
    declares_hosted_tools: bool = False  # Gemini: they go beside functions only with a flag
    freeform_tools: bool = False
    apply_patch: bool = False  # it was trained to edit files with that tool


class _Row(Struct, frozen=True):
    """Changes that apply where all the conditions hold. An empty condition always holds."""

    changes: dict[str, Any]
    wires: str
    hosts: str
    model: str
    since: Version
    before: Version | None


def _row(
    *,
    wires: str = "",
    hosts: str = "",
    model: str = "",
    since: Version = (0, 0),
    before: Version | None = None,
    **changes: Any,
) -> _Row:
    """`wires` and `hosts` list protocols and built-in providers; `model` is a pattern."""
    return _Row(changes, wires, hosts, model, since, before)


_CLAUDE: dict[str, Any] = {"wires": "anthropic", "model": "claude"}
_GEMINI: dict[str, Any] = {"wires": "gemini", "model": "gemini"}
_GPT = r"gpt-(?!oss)"
_OPENAI = "openai chatgpt azure foundry"
_CHAT_HOSTS = "openrouter deepseek xai mistral groq cerebras together kimi glm bedrock"
_SAMPLING = frozenset({"temperature", "top_p"})
_PDF = frozenset({"application/pdf"})
_SOUND = frozenset({"audio/wav", "audio/mpeg"})
_STILL_IMAGES = frozenset({"image/png", "image/jpeg", "image/webp"})
_FROM_LOW: dict[Effort, Effort] = {"none": "low", "minimal": "low"}
_UP_TO_HIGH: dict[Effort, Effort] = {"xhigh": "high", "max": "high"}
_LOW_HIGH_MAX: dict[Effort, Effort] = {"minimal": "low", "medium": "high", "xhigh": "max"}
_CODEX_HEADERS = ("session-id", "thread-id", "x-client-request-id")


def _claude_search(version: str) -> Json:
    return {"type": f"web_search_{version}", "name": "web_search"}


# fmt: off
#: Later rows win, except that `lacks`, `files` and `efforts` add to the earlier ones.
_ROWS: tuple[_Row, ...] = (
    # Messages, and Claude on it.
    _row(wires="anthropic", output_tokens=USUAL_OUTPUT_TOKENS, thinking="budget", cache_marks=True,
         eager_tools=True, schema_mode="none", lacks={"seed"}, limit_within_window=True),
    _row(**_CLAUDE, files=_PDF, search_tool=_claude_search("20250305")),
    _row(**_CLAUDE, before=(3, 7), output_tokens=8192),
    _row(**_CLAUDE, before=(3, 5), output_tokens=4096),
    _row(**_CLAUDE, since=(4, 5), output_tokens=64_000, limit_within_window=False,
         schema_mode="always"),
    _row(**_CLAUDE, since=(4, 6), output_tokens=128_000, thinking="adaptive",
         efforts={"minimal": "low", "xhigh": "high"}, search_tool=_claude_search("20260318")),
    _row(**_CLAUDE, since=(4, 7), summaries=True, efforts={"xhigh": "xhigh"}, lacks=_SAMPLING),
    _row(**_CLAUDE, since=(5, 0), thinks_by_default=True, thinking_off={"type": "disabled"}),
    _row(wires="anthropic", model="claude-sonnet", since=(5, 5),
         thinking_off={"type": "between_tools"}),
    _row(wires="anthropic", model="claude-(?!sonnet|haiku)|claude$", since=(5, 5),
         efforts=_FROM_LOW),
    _row(wires="anthropic", model="claude-(fable|mythos)", efforts=_FROM_LOW),
    _row(model="claude-(opus|sonnet)", since=(5, 5), lacks={"forced_tool"}),
    _row(model="claude-(fable|mythos)", since=(5, 1), lacks={"forced_tool"}),
    _row(model="claude", cache_seconds=300),

    # Responses, and OpenAI's models.
    _row(wires="responses", summaries=True, encrypted_reasoning=True, schema_mode="always",
         cache_field="prompt_cache_key", lacks={"seed", "stop"}),
    _row(wires="responses", model="^(gpt-[34]|chatgpt-)", summaries=False,
         encrypted_reasoning=False),
    _row(wires="responses", model=rf"{_GPT}|^o\d", files=_PDF),
    _row(model=rf"{_GPT}|^o\d", since=(4, 0), cache_seconds=300),
    _row(model=_GPT, since=(5, 0), apply_patch=True),
    _row(wires="responses", model=_GPT, since=(5, 0), freeform_tools=True),
    _row(model=_GPT, since=(5, 6), cache_seconds=1800, efforts={"minimal": "low"}),
    _row(model=r"gpt-.*astra|gpt-6\.1-sol", efforts=_FROM_LOW),
    _row(wires="responses", hosts=_OPENAI, search_tool={"type": "web_search"}, search_sources=True),
    _row(wires="chat", hosts=_OPENAI, limit_field="max_completion_tokens", files=_PDF,
         cache_field="prompt_cache_key", schema_mode="always"),
    # A plan's windows are those of Codex's own list of models.
    _row(hosts="chatgpt", context_window=272_000, lacks=_SAMPLING | {"max_output_tokens"},
         cache_headers=_CODEX_HEADERS),
    _row(hosts="chatgpt", model=r"gpt-6\.2-sol|gpt-6\.1-(sol|terra)", context_window=500_000),

    # Gemini. Gemma and the like share the protocol, and do not think.
    _row(wires="gemini", thinking="none", signed_calls=True, declares_hosted_tools=True),
    _row(**_GEMINI, files=_PDF | {"audio/", "video/", "image/hei"},
         search_tool={"googleSearch": {}}),
    _row(**_GEMINI, before=(3, 0), signed_calls=False),
    _row(**_GEMINI, since=(2, 5), thinking="budget"),
    _row(wires="gemini", model="gemini.*pro", least_budget=128),
    _row(**_GEMINI, since=(3, 0), thinking="effort", efforts={"none": "minimal"} | _UP_TO_HIGH,
         result_images=_STILL_IMAGES, schema_mode="always"),
    _row(wires="gemini", model="gemini.*pro", since=(3, 0), efforts=_FROM_LOW),
    _row(**_GEMINI, since=(3, 7), efforts=_FROM_LOW),
    _row(**_GEMINI, since=(4, 0), lacks=_SAMPLING),  # it accepts them, and ignores them
    _row(wires="gemini", model="gemini-4-(hydrogen|neon)",
         efforts={"xhigh": "xhigh", "max": "xhigh"}),
    _row(model="gemini", since=(2, 5), cache_seconds=300),
    _row(hosts="gemini", signed_calls=True, wires="chat"),

    # Chat Completions.
    _row(wires="chat", files=_SOUND),
    _row(wires="chat", model=r"claude|\b(opus|sonnet|haiku)\b", cache_marks=True),
    _row(wires="chat", hosts=_CHAT_HOSTS, output_tokens=USUAL_OUTPUT_TOKENS,
         limit_within_window=True),
    _row(hosts="openrouter", wires="chat", thinking="nested_effort", cache_field="session_id",
         files=_PDF, search_tool={"type": "openrouter:web_search"}),
    _row(hosts="openrouter", model="^(openrouter|qwen)/", cache_marks=True),
    _row(hosts="deepseek", wires="chat", thinking="switch_and_effort", efforts=_LOW_HIGH_MAX,
         replay_reasoning="required", schema_mode="none", lacks={"seed"}),
    _row(hosts="xai", wires="chat", limit_field="max_completion_tokens",
         cache_headers=("x-grok-conv-id",)),
    _row(hosts="mistral", replay_reasoning="never", stream_options=False, short_ids=True,
         user_after_tool=False, seed_field="random_seed", cache_field="prompt_cache_key",
         cache_headers=("x-affinity",)),
    _row(hosts="groq", limit_field="max_completion_tokens", replay_reasoning="never"),
    _row(hosts="cerebras", limit_field="max_completion_tokens", overflows_silently=True),
    _row(hosts="kimi", wires="chat", efforts=_LOW_HIGH_MAX | _FROM_LOW, lacks={"forced_tool"},
         replay_reasoning="required", schema_mode="none"),
    _row(hosts="kimi", wires="chat", before=(3, 0), thinking="switch", efforts={"none": "none"}),
    _row(hosts="glm", wires="chat", thinking="switch", eager_tools=True, schema_mode="none"),
    _row(hosts="glm", wires="chat", since=(5, 2), thinking="switch_and_effort"),
    _row(hosts="glm", wires="chat", since=(5, 3), efforts=_LOW_HIGH_MAX | _FROM_LOW),
    _row(model="glm-5|minimax", inline_schemas=True),
    _row(hosts="deepseek xai mistral kimi glm minimax", cache_seconds=300),

    # The clouds.
    _row(hosts="bedrock", search_tool=None),
    _row(hosts="vertex", **_CLAUDE, search_tool=_claude_search("20250305")),
    _row(hosts="vertex", declares_hosted_tools=False),

    # Models that people run themselves.
    _row(wires="ollama", efforts={"minimal": "low", "xhigh": "high"}, lacks={"forced_tool"},
         inline_schemas=True),
    _row(wires="chat ollama", model=r"qwq|deepseek-r1|qwen3.*thinking|qwen3(\.\d)?(:[^i]*)?$",
         opens_in_thought=True),
    _row(hosts="ollama lmstudio vllm llamacpp", cache_seconds=None, search_tool=None),
    _row(hosts="lmstudio", window_list="/api/v0/models"),
)
# fmt: on


@functools.lru_cache(maxsize=256)
def profile_for(wire: str, host: str | None, model: str) -> Profile:
    """The profile of `model` over the protocol `wire`. `host` is a built-in provider's name."""
    model = model.lower()
    version = version_of(model)
    values: dict[str, Any] = {"lacks": frozenset(), "files": frozenset(), "efforts": {}}
    for row in _ROWS:
        if _applies(row, wire, host, model, version):
            for name, value in row.changes.items():
                adds = name in ("lacks", "files", "efforts")
                values[name] = values[name] | value if adds else value
    return Profile(**values)


def prefers_apply_patch(model: str) -> bool:
    """Whether `model`, named with or without its provider, was trained on `apply_patch`."""
    return profile_for("", None, model).apply_patch


def version_of(model: str) -> Version:
    """(4, 5) for claude-haiku-4-5-20251001, and (6, 2) for gpt-6.2-sol."""
    family = r"(?:claude-(?:[a-z]+-)?|gemini-|gpt-|glm-|kimi-k)"
    found = re.search(rf"{family}(\d\d?)(?:[-.](\d\d?))?(?!\d)", model)
    return (int(found[1]), int(found[2] or 0)) if found else _NEWEST


def _applies(row: _Row, wire: str, host: str | None, model: str, version: Version) -> bool:
    return (
        (not row.wires or wire in row.wires.split())
        and (not row.hosts or host in row.hosts.split())
        and row.since <= version
        and (row.before is None or version < row.before)
        and (not row.model or re.search(row.model, model) is not None)
    )
