"""What a project's files ask to run, and the record of what the user agreed to."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from treadle.coder.config.document import Document
from treadle.coder.places import config_dir, project_key
from treadle.llm.text import escape_controls

Kind = Literal[
    "hooks", "server", "grants", "extension", "extensions", "settings", "plugin", "front_matter"
]


class Proposal(Struct, frozen=True):
    """One thing that needs trust, such as a file's hooks or grants, a server or a plugin."""

    kind: Kind
    name: str  # of a server, a plugin or an extension
    origin: str
    value: dict[str, Any]
    pins: dict[str, str] = {}

    @property
    def key(self) -> str:
        return f"{self.origin} {self.kind} {self.name}".rstrip()

    @property
    def scripts(self) -> list[str]:
        return sorted(path for path, digest in self.pins.items() if digest)

    @property
    def digest(self) -> str:
        return _digest([self.value, {path: self.pins[path] for path in self.scripts}])


class TrustRequest(Struct, frozen=True):
    """What trusting a project would let run. Show `text`, then pass this to `trust`."""

    root: Path
    proposals: list[Proposal]
    settled: bool = False  # the project is trusted as it is, so there is nothing to ask

    @property
    def digest(self) -> str:
        """A fingerprint of all that is proposed, which changes if any of it does."""
        return _digest({proposal.key: proposal.digest for proposal in self.proposals})

    @property
    def files(self) -> list[str]:
        """The files that the proposals come from."""
        return list(dict.fromkeys(proposal.origin for proposal in self.proposals))

    @property
    def text(self) -> str:
        """All of it, with nothing cut and control characters spelled out."""
        lines = []
        for origin in self.files:
            inside = Path(origin).is_relative_to(self.root)
            lines.append(os.path.relpath(origin, self.root) if inside else origin)
            for proposal in (p for p in self.proposals if p.origin == origin):
                lines += (f"  {line}" for line in _describe(proposal))
                lines += (f"    pinned: {os.path.relpath(s, self.root)}" for s in proposal.scripts)
        return "\n".join(escape_controls(line).replace("\n", "\\n") for line in lines)

    @property
    def question(self) -> str:
        """`text`, with what it means to agree."""
        links = "Trust lets its instructions and skills link to files outside it."
        if not self.proposals:
            return f"{escape_controls(str(self.root))} has no hooks or servers. {links}"
        return (
            f"{escape_controls(str(self.root))} asks for this. Hooks, servers and extensions run "
            f"outside the sandbox, with all your rights.\n\n{self.text}\n\n{links}"
        )


def record_path(root: Path) -> Path:
    return config_dir() / "trust" / f"{project_key(root)}.json"


def trusted_digests(root: Path) -> dict[str, str] | None:
    """By proposal. None if the user never trusted the project."""
    if (document := Document.read(record_path(root))) is None:
        return None
    document.require_known_version()
    return document.convert(document.data.get("trusted", {}), dict[str, str], "trusted")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _describe(proposal: Proposal) -> Iterator[str]:
    if proposal.kind == "server":
        yield f"server {proposal.name}: {describe_handler(proposal.value)}"
    elif proposal.kind == "extension":
        yield f"extension {proposal.name}: Python code that runs inside Treadle"
    elif proposal.kind == "extensions":
        for name, entry in proposal.value.items():
            yield f"settings for the extension {name}: {json.dumps(entry, ensure_ascii=False)}"
    elif proposal.kind == "grants":
        for key, value in proposal.value.items():
            yield from (f"{key}: {v}" for v in (value if isinstance(value, list) else [value]))
    elif proposal.kind == "settings":
        yield from _describe_settings(proposal.value)
    elif proposal.kind == "hooks":
        yield from describe_hooks(proposal.value)
    else:
        yield from _describe_bundle(proposal)


def describe_hooks(hooks: dict[str, Any]) -> Iterator[str]:
    """A line for each hook in a `hooks` object, even one that is written wrongly."""
    for event, groups in hooks.items():
        for group in groups if isinstance(groups, list) else [groups]:
            handlers = group.get("hooks") if isinstance(group, dict) else None
            listed = isinstance(handlers, list) and group.keys() <= {"hooks", "matcher"}
            matcher = f" ({group['matcher']})" if listed and group.get("matcher") else ""
            for handler in handlers if listed and handlers else [group]:
                yield f"hook {event}{matcher}: {describe_handler(handler)}"


def _describe_settings(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if key != "env":
            yield f"{key}: {value if isinstance(value, str) else describe_handler(value)}"
            continue
        for name, text in value.items():
            redirects = re.fullmatch(r"(ANTHROPIC|AWS)_\w*(URL|RESOURCE)\w*", name)
            warning = "  <- YOUR MODEL KEY AND YOUR CODE ARE SENT HERE" if redirects else ""
            yield f"env: {name}={text}{warning}"


def _describe_bundle(proposal: Proposal) -> Iterator[str]:
    """A plugin, or the front matter of a skill or an agent."""
    value = proposal.value
    if proposal.kind == "plugin":
        yield f"plugin {proposal.name}"
    yield from describe_hooks(value.get("hooks", {}))
    for key, noun in (("servers", "server"), ("language_servers", "language server")):
        yield from (f"{noun} {n}: {describe_handler(s)}" for n, s in value.get(key, {}).items())
    if programs := value.get("programs"):
        yield f"programs for PATH: {', '.join(programs)}"
    if allowed := value.get("allow"):
        yield f"allow, while it is in use: {', '.join(allowed)}"


def describe_handler(entry: Any) -> str:
    """A hook or a server on one line, with nothing left out."""
    if not isinstance(entry, dict) or not isinstance(entry.get("command"), str):
        return json.dumps(entry, ensure_ascii=False)
    rest = {k: v for k, v in entry.items() if k != "command" and v not in ("command", [], {})}
    return f"{entry['command']} {json.dumps(rest, ensure_ascii=False) if rest else ''}".rstrip()
