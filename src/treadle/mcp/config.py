"""An entry of `mcpServers`, as people write it."""

import difflib
import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.errors import ConfigError

Transport = Literal["stdio", "http", "sse", "any_http"]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Scalar = str | int | float | bool

_TRANSPORTS: dict[str, Transport] = {
    "stdio": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
}
_VARIABLE = r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-((?:[^{}]|\$\{[^{}]*\})*))?\}"
#: What a stdio server needs to run and to reach the network as the user's own programs do.
_INHERITED = r"""(?x) HOME | LOGNAME | PATH | SHELL | TERM | USER | LANG | LC_\w+ | TMPDIR | TZ
    | (?i: (HTTPS? | ALL | NO) _PROXY) | NODE_EXTRA_CA_CERTS | NODE_USE_ENV_PROXY
    | SSL_CERT_(FILE | DIR) | (REQUESTS | CURL)_CA_BUNDLE | XDG_\w+_(HOME | DIR)"""


def basic_environment() -> dict[str, str]:
    """The variables that a stdio server gets by default: the locale, proxies and the like."""
    return {name: value for name, value in os.environ.items() if re.fullmatch(_INHERITED, name)}


class IdentityProvider(Struct, frozen=True, rename="camel"):
    """A company's identity provider, which exchanges the user's ID token for access."""

    token_endpoint: str
    id_token: str
    client_id: str = ""
    client_secret: str = ""


class OAuthConfig(Struct, frozen=True, rename="camel"):
    client_id: str = ""
    client_secret: str = ""
    client_metadata_url: str = ""
    issuer: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    scopes: list[str] | str | None = None
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    identity_provider: IdentityProvider | None = None

    @property
    def unattended(self) -> bool:
        """Whether it signs in by itself, with no browser."""
        return self.grant == "client_credentials" or self.identity_provider is not None


class _Entry(Struct):
    type: str = ""
    command: str = ""
    args: list[Scalar] = []
    env: dict[str, Scalar | None] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, Scalar | None] = {}
    oauth: OAuthConfig = OAuthConfig()
    disabled: bool = False
    enabled: bool = True
    timeout: Seconds | None = None
    startup_timeout_sec: Seconds = 60
    tool_timeout_sec: Seconds = 300


class ServerConfig(Struct, frozen=True, kw_only=True):
    transport: Transport
    argv: list[str] = []
    environment: dict[str, str] = {}
    cwd: Path = Path()
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuthConfig = OAuthConfig()
    startup_seconds: float
    call_seconds: float
    ignored: list[str]  # other products' keys


def read_entry(
    written: Mapping[str, Any],
    cwd: Path,
    variables: Mapping[str, str],
    inherited: Mapping[str, str] | None = None,
) -> ServerConfig | None:
    """None for a server that is switched off. Raises `ConfigError`."""
    given = {key: value for key, value in written.items() if value not in (None, "")}
    try:
        entry = msgspec.convert(given, _Entry, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(str(error).replace("`$.", "`")) from None
    if entry.disabled or not entry.enabled:
        return None
    ignored = _unknown_keys(given, _Entry) + _unknown_keys(given.get("oauth", {}), OAuthConfig)
    # Claude Code counts milliseconds and others seconds, and no call is limited to under a second.
    timeout = entry.timeout and (entry.timeout / 1000 if entry.timeout >= 1000 else entry.timeout)
    config = ServerConfig(
        transport=_transport(entry),
        startup_seconds=entry.startup_timeout_sec,
        call_seconds=timeout or entry.tool_timeout_sec,
        ignored=ignored,
    )
    if config.transport == "stdio":
        if inherited is None:
            inherited = basic_environment()
        return _local(replace(config, environment=dict(inherited)), entry, cwd, variables)
    return _remote(config, entry, variables)


def expand(value: Scalar, variables: Mapping[str, str]) -> str:
    """Fill in `${VAR}` and `${VAR:-default}`. What is filled in is not read again."""

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return variables.get(name) or expand(default, variables)
        if name not in variables:
            raise ConfigError(f"the variable {name} is not set. Set it, or write ${{{name}:-}}")
        return variables[name]

    text = re.sub(_VARIABLE, fill, value) if isinstance(value, str) else json.dumps(value)
    if "\0" in text:
        raise ConfigError("a value holds a NUL character")
    return text


def _unknown_keys(given: Mapping[str, Any], shape: type[Struct]) -> list[str]:
    """A slip for a known key is refused, since the server would run without what it says."""
    known = {key.lower(): key for key in shape.__struct_encode_fields__}
    unknown = [key for key in given if key not in known.values()]
    known |= {"arguments": "args", "environment": "env", "cmd": "command", "serverurl": "url"}
    for key in unknown:
        near = difflib.get_close_matches(key.strip().lower(), known, n=1, cutoff=0.85)
        if near or (near := [k for k in known if sorted(k) == sorted(key.lower())]):
            raise ConfigError(f"there is no key {key!r}. Did you mean {known[near[0]]!r}?")
    return [key for key in unknown if not key.startswith(("$", "_", "//", "#"))]


def _transport(entry: _Entry) -> Transport:
    if not entry.type.strip():
        if bool(entry.command) == bool(entry.url):
            raise ConfigError("give it either a `command` or a `url`")
        return "stdio" if entry.command else "any_http"
    transport = _TRANSPORTS.get(re.sub(r"[\s_-]", "", entry.type.lower()))
    if transport is None:
        raise ConfigError(f"its `type` must be stdio, http or sse, not {entry.type!r}")
    return transport


def _local(
    config: ServerConfig, entry: _Entry, cwd: Path, variables: Mapping[str, str]
) -> ServerConfig:
    cwd /= os.path.expanduser(expand(entry.cwd.strip(), variables))
    if not os.path.isdir(cwd):
        raise ConfigError(f"its `cwd`, {cwd}, is not a folder")
    command = os.path.expanduser(expand(entry.command, variables).strip())
    try:
        whole_line = not entry.args and not os.path.exists(cwd / command)
        words = shlex.split(command) if whole_line else [command]
    except ValueError as error:
        raise ConfigError(f"its `command` cannot be read: {error}") from None
    if not (command and words and words[0]):
        raise ConfigError("a stdio server needs a `command`")
    own = _expand_values(entry.env, variables)
    if wrong := [name for name in own if not re.fullmatch(r"[^=\0]+", name)]:
        raise ConfigError(f"{wrong[0]!r} cannot name a variable in `env`")
    argv = [*words, *(expand(argument, variables) for argument in entry.args)]
    return replace(config, argv=argv, environment=config.environment | own, cwd=cwd)


def _remote(config: ServerConfig, entry: _Entry, variables: Mapping[str, str]) -> ServerConfig:
    url = expand(entry.url, variables).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError("its `url` must be an address that starts with http:// or https://")
    headers = {k: v.strip() for k, v in _expand_values(entry.headers, variables).items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", f"{name}\n{value}", re.ASCII):
            raise ConfigError(f"the header {name!r} holds a character that HTTP does not allow")
    oauth = _expand_fields(entry.oauth, variables)
    if oauth.unattended and not (oauth.issuer and oauth.client_id):
        raise ConfigError("signing in with no browser needs `oauth.issuer` and `oauth.clientId`")
    return replace(config, url=url, headers=headers, oauth=oauth)


def _expand_fields(value: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(value, Struct):
        fields = msgspec.structs.asdict(value).items()
        return replace(value, **{name: _expand_fields(item, variables) for name, item in fields})
    return expand(value, variables) if isinstance(value, str) else value


def _expand_values(
    values: Mapping[str, Scalar | None], variables: Mapping[str, str]
) -> dict[str, str]:
    return {k.strip(): expand(v, variables) for k, v in values.items() if v is not None}
