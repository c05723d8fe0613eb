"""The settings of Claude Code that have no counterpart among Treadle's own."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

Visibility = Literal["on", "name-only", "user-invocable-only", "off"]


class Overrides(Struct, frozen=True, kw_only=True):
    """What a command line adds to the settings files, or leaves out of them."""

    settings: tuple[str, ...] = ()  # each is JSON in Claude Code's format, or a file of it
    flags: str = ""  # such JSON, made from flags like --allowedTools
    sources: tuple[str, ...] = ("user", "project", "local")  # which of Claude's files are read
    mcp_configs: tuple[str, ...] = ()  # each is JSON with `mcpServers`, or a file of it
    strict_mcp: bool = False  # use no MCP servers but those
    plugin_dirs: tuple[str, ...] = ()
    agents: str | None = None  # JSON that defines agents by name, or a file of it
    bare: bool = False  # look for no instructions, skills, agents, hooks, plugins or servers
    no_skills: bool = False


class StatusLine(Struct, frozen=True):
    """A command whose output is shown in the terminal's footer."""

    command: str


class Attribution(Struct, frozen=True):
    """Text for the end of commit messages and pull requests."""

    commit: str = ""
    pr: str = ""


class ServerPattern(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """An entry of `allowedMcpServers` or `deniedMcpServers`."""

    server_name: str | None = None
    server_command: list[str] | None = None
    server_url: str | None = None


class ClaudeSettings(Struct, kw_only=True, rename="camel"):
    """Claude Code's keys, merged over its files. Nothing untrusted is in it."""

    language: str = ""
    output_style: str = ""
    attribution: Attribution = Attribution()
    auto_memory_enabled: bool = True
    auto_memory_directory: str = ""
    claude_md: str = ""
    claude_md_excludes: list[str] = []
    agent: str = ""
    model: str = ""
    fallback_model: str | list[str] = ""
    env: dict[str, str | int | float | bool | None] = {}
    api_key_helper: str = ""
    status_line: StatusLine | None = None
    enabled_plugins: dict[str, bool | list[str]] = {}
    extra_known_marketplaces: dict[str, dict[str, Any]] = {}
    plugin_configs: dict[str, dict[str, Any]] = {}

    # Restrictions. For an allowlist, None allows everything.
    skill_overrides: dict[str, Visibility] = {}
    disable_skill_shell_execution: bool = False
    available_models: list[str] | None = None
    allowed_mcp_servers: list[ServerPattern] | None = None
    denied_mcp_servers: list[ServerPattern] = []
    allowed_http_hook_urls: list[str] | None = None
    http_hook_allowed_env_vars: list[str] | None = None
    allow_managed_hooks_only: bool = False
    allow_managed_permission_rules_only: bool = False
    allow_managed_mcp_servers_only: bool = False
    strict_known_marketplaces: list[dict[str, Any]] | None = None
    blocked_marketplaces: list[dict[str, Any]] = []
    strict_plugin_only_customization: bool | list[str] = False
    disable_sideload_flags: bool = False

    @property
    def variables(self) -> dict[str, str]:
        """`env`, with each value as text."""
        return {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in self.env.items()
            if value is not None
        }

    def only_plugins_give(self, kind: str) -> bool:
        """Whether policy bars users' and projects' own `skills`, `agents`, `hooks` or `mcp`."""
        locked = self.strict_plugin_only_customization
        return locked if isinstance(locked, bool) else kind in locked


class Bans(Struct, kw_only=True):
    """What Claude Code's files forbid. Each text is the file that says so, or empty."""

    yolo: str = ""
    questions: str = ""  # what would ask is denied
    hooks: str = ""  # all but the administrator's
    other_servers: str = ""  # MCP servers, but for the administrator's
    other_models: str = ""  # than `availableModels`, whoever serves them
    leaving_sandbox: str = ""
    running_without_sandbox: str = ""
    unconfined: str = ""
    unasked_commands: str = ""  # the sandbox alone does not spare a command its question
    unlisted_hosts: str = ""
    personal_hosts: str = ""  # only the administrator's rules open a host
    variables: list[str] = []  # that commands do not get


class Plugin(Struct, kw_only=True):
    """A plugin that was read. Each path is a folder to look in, or a single file."""

    name: str
    id: str  # NAME@MARKETPLACE
    root: Path
    data: Path  # its own folder, which outlives updates
    version: str = ""
    shared: bool = False  # only the project asks for it
    skills: list[Path] = []
    commands: list[Path] = []
    agents: list[Path] = []
    output_styles: list[Path] = []
    hooks: dict[str, list[Any]] = {}
    servers: dict[str, dict[str, Any]] = {}
    language_servers: dict[str, dict[str, Any]] = {}
    dependencies: list[str] = []
    options: dict[str, str] = {}  # the values of its `userConfig`
    secret_options: list[str] = []
    problems: list[str] = []  # what is broken
    unhonoured: list[str] = []  # what Treadle has no use for

    @property
    def variables(self) -> dict[str, str]:
        """What its hooks and servers find in their environment."""
        options = {f"CLAUDE_PLUGIN_OPTION_{k.upper()}": v for k, v in self.options.items()}
        return {
            "CLAUDE_PLUGIN_ROOT": str(self.root),
            "CLAUDE_PLUGIN_DATA": str(self.data),
            **options,
        }

    @property
    def programs(self) -> Path | None:
        """Its `bin` folder, which joins the `PATH` of commands."""
        return self.root / "bin" if (self.root / "bin").is_dir() else None

    def fill(self, value: Any, *, secrets: bool = True) -> Any:
        """`value` with the plugin's variables filled in, in all the text that it holds."""
        if isinstance(value, dict):
            return {key: self.fill(item, secrets=secrets) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, secrets=secrets) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        value = value.replace("${CLAUDE_PLUGIN_ROOT}", str(self.root))
        value = value.replace("${CLAUDE_PLUGIN_DATA}", str(self.data))
        for key, option in self.options.items():
            if secrets or key not in self.secret_options:
                value = value.replace(f"${{user_config.{key}}}", option)
        return value
