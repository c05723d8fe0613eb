"""How to drive each CLI agent headlessly. To add one, subclass `Peer` and list it in PEERS."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path

ROOT = Path(os.environ["BENCH_ROOT"])
BIN = Path(os.environ.get("BENCH_NPM_BIN", ROOT / "npm/node_modules/.bin"))
PRODUCT_BIN = Path(os.environ["BENCH_PRODUCT"]) / ".venv/bin"
FAKE_KEY = "sk-fake-key-for-the-mock"


def write(path: Path, content: str | dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class Peer(ABC):
    binary: Path

    @abstractmethod
    def configure(self, home: Path, url: str) -> dict[str, str]:
        """Write config files under `home` and return extra environment variables."""

    @abstractmethod
    def arguments(self, prompt: str, resume: bool) -> list[str]:
        """The command line for one headless turn."""

    @abstractmethod
    def read(self, path: Path) -> tuple[str, dict]:
        """The tool name and arguments that read a file."""

    @abstractmethod
    def shell(self, command: str) -> tuple[str, dict]:
        """The tool name and arguments that run a command and wait for it."""

    def skip_first_run(self, home: Path, repo: Path) -> None:
        """Answer the questions that its terminal UI would ask on a first start, if it has any."""
        return


class Treadle(Peer):
    """Default settings: sandbox, session file and undo are all on."""

    binary = PRODUCT_BIN / "treadle"

    def configure(self, home, url):
        provider = {"type": "chat", "base_url": f"{url}/v1", "api_key": FAKE_KEY}
        provider["context_window"] = 1_000_000
        config = {"model": "mock/mock", "providers": {"mock": provider}}
        write(home / ".config/treadle/config.json", config)
        return {}

    def arguments(self, prompt, resume):
        flags = ["--mode", "accept-edits", "--max-rounds", "1000"]
        return ["-p", prompt, *flags, *(["--continue"] if resume else [])]

    def read(self, path):
        return "read", {"path": str(path)}

    def shell(self, command):
        return "bash", {"command": command}


class Claude(Peer):
    binary = BIN / "claude"

    def configure(self, home, url):
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": FAKE_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def skip_first_run(self, home, repo):
        state = {"hasCompletedOnboarding": True, "theme": "dark"}
        state["customApiKeyResponses"] = {"approved": [FAKE_KEY[-20:]], "rejected": []}
        state["projects"] = {str(repo): {"hasTrustDialogAccepted": True}}
        write(home / ".claude.json", state)

    def arguments(self, prompt, resume):
        allow = ["--permission-mode", "acceptEdits", "--allowedTools", "Bash,Read"]
        return ["-p", prompt, *allow, *(["--continue"] if resume else [])]

    def read(self, path):
        return "Read", {"file_path": str(path)}

    def shell(self, command):
        return "Bash", {"command": command}


class Codex(Peer):
    binary = BIN / "codex"
    sandbox = "workspace-write"

    def configure(self, home, url):
        model = os.environ.get("BENCH_CODEX_MODEL", "gpt-5.5")
        config = f"""
            model = "{model}"
            model_provider = "mock"
            sandbox_mode = "{self.sandbox}"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            [model_providers.mock]
            name = "mock"
            base_url = "{url}/v1"
            env_key = "MOCK_API_KEY"
            wire_api = "responses"
        """
        write(home / ".codex/config.toml", config)
        return {"MOCK_API_KEY": FAKE_KEY}

    def arguments(self, prompt, resume):
        return ["exec", *(["resume", "--last"] if resume else []), prompt]

    def read(self, path):  # Codex has no file-read tool: its models use the shell
        return self.shell(f"cat {path}")

    def shell(self, command):
        return "exec_command", {"cmd": command}


class OpenCode(Peer):
    binary = BIN / "opencode"

    def configure(self, home, url):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": FAKE_KEY},
            "models": {"mock": {"limit": {"context": 1_000_000, "output": 32_000}}},
        }
        config = {"model": "mock/mock", "provider": {"mock": provider}}
        config |= {"enabled_providers": ["mock"], "autoupdate": False, "share": "disabled"}
        write(home / ".config/opencode/opencode.json", config)
        switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        return {f"OPENCODE_DISABLE_{name}": "1" for name in switches}

    def arguments(self, prompt, resume):
        return ["run", *(["--continue"] if resume else []), prompt]

    def read(self, path):
        return "read", {"filePath": str(path)}

    def shell(self, command):
        return "bash", {"command": command, "description": "Run a command"}


class Pi(Peer):
    binary = BIN / "pi"

    def configure(self, home, url):
        provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": FAKE_KEY}
        provider["models"] = [{"id": "mock", "contextWindow": 1_000_000}]
        write(home / ".pi/agent/models.json", {"providers": {"mock": provider}})
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}

    def arguments(self, prompt, resume):
        return ["--model", "mock/mock", *(["--continue"] if resume else []), "-p", prompt]

    def read(self, path):
        return "read", {"path": str(path)}

    def shell(self, command):
        return "bash", {"command": command}


PEERS = {
    "treadle": Treadle(),
    "claude": Claude(),
    "codex": Codex(),
    "opencode": OpenCode(),
    "pi": Pi(),
}
