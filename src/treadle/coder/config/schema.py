"""The shape of a settings file."""

from typing import Any, Literal

from msgspec import Struct, field

from treadle.coder.config.claude.schema import Bans, ClaudeSettings, Overrides, Plugin
from treadle.coder.config.rules import Rule
from treadle.coder.config.sections.compaction import CompactionSettings
from treadle.coder.config.sections.guardrails import GuardrailSettings
from treadle.coder.config.sections.lsp import LspSettings
from treadle.coder.config.sections.sandbox import SandboxSettings
from treadle.coder.config.sections.undo import SessionSettings, UndoSettings
from treadle.coder.config.sections.web import WebSettings
from treadle.coder.config.sections.working import MemorySettings, TerminalSettings, WorktreeSettings
from treadle.llm import Effort, ModelConfig, ProviderConfig
from treadle.tools import Limits

Mode = Literal["default", "accept-edits", "plan", "yolo"]
#: The keys that belong to single features. Each has `tightened_by`.
SECTIONS = (
    "sandbox",
    "lsp",
    "web",
    "undo",
    "compaction",
    "guardrails",
    "worktree",
    "memory",
    "sessions",
)


class PermissionSettings(Struct, frozen=True, kw_only=True):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []
    additional_directories: list[str] = []  # outside the project, but edited like it


class Declared(Struct, frozen=True):
    """A piece of settings that runs something, as written, and the file that it came from."""

    value: dict[str, Any]
    origin: str
    #: From a project's file: the scripts that it names, each with the digest that was trusted.
    pins: dict[str, str] = {}
    claude: bool = False  # it comes from one of Claude Code's files
    managed: bool = False  # it is the administrator's
    plugin: Plugin | None = None
    trusted: bool = True  # false only for a skill's or an agent's hooks, whose guards then ask


class Found(Struct, frozen=True):
    """A settings file that was read."""

    path: str
    shared: bool  # it comes with the project
    keys: list[str]  # what it sets
    ignored: list[str]  # what it may not set
    untrusted: list[str]  # what waits for `treadle trust`
    unhonoured: list[str] = []  # Claude Code's keys that have no effect in Treadle


class Written(Struct, kw_only=True):
    """The keys of a file, beside `version`, `hooks` and `mcpServers`."""

    model: str | None = None
    effort: Effort | None = None
    mode: Mode = "default"
    providers: dict[str, ProviderConfig] = {}
    models: dict[str, ModelConfig] = {}
    roles: dict[str, str] = {}
    fallbacks: dict[str, list[str]] = {}
    limits: Limits = Limits()
    permissions: PermissionSettings = field(default_factory=PermissionSettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    lsp: LspSettings = field(default_factory=LspSettings)
    web: WebSettings = field(default_factory=WebSettings)
    undo: UndoSettings = field(default_factory=UndoSettings)
    sessions: SessionSettings = field(default_factory=SessionSettings)
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    guardrails: GuardrailSettings = field(default_factory=GuardrailSettings)
    worktree: WorktreeSettings = field(default_factory=WorktreeSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    terminal: TerminalSettings = field(default_factory=TerminalSettings)
    extensions: dict[str, dict[str, Any]] = {}  # by name: `enabled`, `required` and its own keys


class Settings(Written, kw_only=True):
    """All layers, merged. Nothing untrusted is in it."""

    rules: list[Rule] = []  # `permissions`, parsed, each with its file
    files: list[Found] = []
    hooks: list[Declared] = []  # each file's `hooks` object
    mcp_servers: dict[str, Declared] = {}  # each entry of `mcpServers`
    trusted: bool = False  # the user trusts this project as it now is
    awaits_trust: bool = False  # its files ask for something that the user has not agreed to
    warnings: list[str] = []
    #: The project's own extensions by name, each with its path as `origin`. None if not trusted.
    project_extensions: dict[str, Declared | None] = {}
    claude: ClaudeSettings = field(default_factory=ClaudeSettings)
    bans: Bans = field(default_factory=Bans)
    personal_variables: dict[str, str] = {}  # the part of `claude.env` that no project gives
    status_line: Declared | None = None
    plugins: list[Plugin] = []
    plugins_off: dict[str, str] = {}  # by id, why
    agreed: dict[str, str] = {}  # the digest of each thing that the user trusted here, by its key
    overrides: Overrides = Overrides()
    managed_rules: list[Rule] = []  # those of `rules` that the administrator gave
