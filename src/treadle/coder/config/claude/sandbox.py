"""Claude Code's `sandbox` settings, as Treadle's rules and bans."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.document import Document, nearest
from treadle.coder.config.layer import Layer, present
from treadle.coder.config.rules import Effect, parse_rule
from treadle.errors import ConfigError


class _Filesystem(Struct, rename="camel"):
    allow_write: list[str] = []
    deny_write: list[str] = []
    deny_read: list[str] = []
    allow_read: list[str] = []


class _Network(Struct, rename="camel"):
    allowed_domains: list[str] = []
    denied_domains: list[str] = []
    strict_allowlist: bool = False
    allow_managed_domains_only: bool = False


class _SecretFile(Struct):
    path: str


class _SecretVariable(Struct):
    name: str


class _Credentials(Struct, rename="camel"):
    files: list[_SecretFile] = []
    env_vars: list[_SecretVariable] = []


class _Sandbox(Struct, rename="camel"):
    enabled: bool | None = None
    fail_if_unavailable: bool = False
    auto_allow_bash_if_sandboxed: bool = True
    allow_unsandboxed_commands: bool = True
    filesystem: _Filesystem | None = None
    network: _Network | None = None
    credentials: _Credentials | None = None


def read_sandbox(document: Document, layer: Layer, written: Any, base: Path) -> None:
    """Add what `written` says to `layer`. Relative paths start from `base`."""
    sandbox = document.convert(written, _Sandbox, "sandbox")
    layer.unhonoured += _unknown_keys(document, ["sandbox"], written, sandbox)
    if sandbox.enabled is False:
        layer.unhonoured.append("sandbox.enabled (Treadle's own settings turn its sandbox off)")
    elif sandbox.enabled and layer.managed:
        layer.values["sandbox"] = {"enabled": True}
        layer.bans.unconfined = layer.origin
    network = sandbox.network or _Network()
    only_managed = network.allow_managed_domains_only and layer.managed
    for ban, asked in (
        ("running_without_sandbox", sandbox.fail_if_unavailable and sandbox.enabled is not False),
        ("leaving_sandbox", not sandbox.allow_unsandboxed_commands),
        ("unasked_commands", not sandbox.auto_allow_bash_if_sandboxed),
        ("unlisted_hosts", network.strict_allowlist or only_managed),
        ("personal_hosts", only_managed),
    ):
        if asked:
            setattr(layer.bans, ban, layer.origin)
    credentials = sandbox.credentials or _Credentials()
    layer.bans.variables += [variable.name for variable in credentials.env_vars]

    files = sandbox.filesystem or _Filesystem()
    readable = [_absolute(path, base) for path in files.allow_read]
    hidden = [_absolute(path, base) for path in files.deny_read]
    hidden = [part for path in hidden for part in _around(path, readable)]
    hidden += [_absolute(secret.path, base) for secret in credentials.files]
    rules: list[tuple[Effect, str]] = [("deny", f"read(/{path})") for path in hidden]
    rules += [("deny", f"network({host})") for host in network.denied_domains]
    rules += [("allow", f"network({host})") for host in network.allowed_domains]
    for effect, text in rules:
        try:
            layer.rules.append(replace(parse_rule(text, effect, layer.origin), claude=True))
        except ConfigError as error:
            if effect == "deny":
                raise document.error(["sandbox"], str(error)) from error
            layer.unhonoured.append(f"sandbox.network.allowedDomains ({error})")
    layer.read_only = [_absolute(path, base) for path in files.deny_write]
    layer.writable = [_absolute(path, base) for path in files.allow_write]


def _absolute(written: str, base: Path) -> str:
    path = re.sub(r"/\*\*$", "", os.path.expanduser(written.strip())) or "/"
    return "/" + os.path.normpath(base / path).lstrip("/")


def _around(hidden: str, readable: Sequence[str]) -> Iterator[str]:
    """`hidden`, or where a readable path lies inside it, all that lies beside that path."""
    if hidden in readable:
        return
    if not any(Path(path).is_relative_to(hidden) for path in readable):
        yield hidden
        return
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(hidden)):
            yield from _around(os.path.join(hidden, name), readable)


def _unknown_keys(document: Document, keys: list[str], written: Any, read: Any) -> Iterator[str]:
    """A slip for a known key raises, since it may have been meant to restrict."""
    if not isinstance(read, Struct):
        return
    known = dict(zip(read.__struct_encode_fields__, read.__struct_fields__, strict=True))
    for key, value in present(written).items():
        name = ".".join([*keys, key])
        if key in known:
            yield from _unknown_keys(document, [*keys, key], value, getattr(read, known[key]))
        elif near := nearest(key, known, 0.88):
            raise document.error([*keys, key], f"there is no setting {name!r}. Use {near!r}")
        else:
            yield name
