"""Where people keep secrets."""

import os
from pathlib import Path

from treadle.coder.config.claude.places import claude_dir, claude_state_path
from treadle.coder.places import config_dir

_IN_HOME = """
    .ssh .gnupg .password-store .netrc .git-credentials .pgpass .my.cnf .pypirc .vault-token
    .aws .azure .kube .oci .docker/config.json .terraform.d/credentials.tfrc.json
    .cargo/credentials .cargo/credentials.toml .gem/credentials
    .cache/huggingface/token .cache/huggingface/stored_tokens
    .claude.json .claude.json.backup .claude/.credentials.json .claude/backups
    .claude/settings.json .codex/auth.json .codex/config.toml .gemini/oauth_creds.json
    .gemini/.env .pi/agent/auth.json .aider.conf.yml .ollama/id_ed25519
    .local/share/opencode/auth.json .local/share/keyrings Library/Keychains
"""
_IN_CONFIG = """
    gcloud gh/hosts.yml glab-cli git/credentials github-copilot op rclone doctl sops/age
    containers/auth.json
"""
_NAMED_BY_VARIABLES = (
    "AWS_SHARED_CREDENTIALS_FILE",
    "AZURE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
)


def credential_paths() -> list[str]:
    """Existing or not, each as it is named and as it resolves."""
    home = Path.home()
    config = config_dir()
    paths = [os.path.join(home, name) for name in _IN_HOME.split()]
    for base in {home / ".config", config.parent}:
        paths += [os.path.join(base, name) for name in _IN_CONFIG.split()]
    paths += [str(config), str(config / "config.json")]
    paths += [
        str(claude_dir() / name) for name in (".credentials.json", "backups", "settings.json")
    ]
    paths += [f"{claude_state_path()}{ending}" for ending in ("", ".backup")]
    for variable in _NAMED_BY_VARIABLES:
        paths += filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep))
    return list(dict.fromkeys([*map(os.path.normpath, paths), *map(os.path.realpath, paths)]))


def shows_a_process(path: str) -> bool:
    """Whether it is the environment or memory of a process, where model keys are."""
    return path.startswith("/proc/") and os.path.basename(path) in ("environ", "mem")
