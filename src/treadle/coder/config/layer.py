"""What one file says, checked, and in Treadle's own terms."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.coder.config.claude.schema import Bans, Plugin
from treadle.coder.config.document import Document, nearest
from treadle.coder.config.extensions import read_entries
from treadle.coder.config.jsonc import Key, is_remark
from treadle.coder.config.rules import EFFECTS, Rule, parse_rule
from treadle.coder.config.schema import SECTIONS, Mode, Written
from treadle.errors import ConfigError
from treadle.llm import Effort

_SHAREABLE = ("permissions", "limits", *SECTIONS)
_APART = ("version", "hooks", "mcpServers", "extensions")
#: Passing over a misspelt key of these, or within these, could drop a restriction.
_RESTRICTING = ("permissions", "limits", "sandbox", "web", "guardrails", "hooks", "mode")


class Layer(Struct, kw_only=True):
    """What one settings file, flag or plugin says."""

    origin: str
    shared: bool  # it comes with the project
    claude: bool = False
    values: dict[str, Any] = {}  # the keys of `Written`, but for `permissions`
    rules: list[Rule] = []
    directories: list[str] = []
    hooks: dict[str, Any] = {}
    servers: dict[str, dict[str, Any]] = {}
    extensions: dict[str, dict[str, Any]] = {}
    no_hooks: bool = False
    no_servers: list[str] = []
    ignored: list[str] = []  # keys that a shared file cannot set
    warnings: list[str] = []
    managed: bool = False  # it is the administrator's
    from_flag: bool = False
    # The rest comes only from Claude Code's files.
    claude_values: dict[str, Any] = {}  # the keys of `ClaudeSettings`
    bans: Bans = field(default_factory=Bans)
    never_asks: bool = False  # its mode is `dontAsk`
    writable: list[str] = []  # for sandboxed commands
    read_only: list[str] = []
    plugin: Plugin | None = None
    pins: dict[str, str] = {}  # of the scripts that `claude_values` name
    unhonoured: list[str] = []  # keys without effect, each perhaps with a remark


def treadle_layer(document: Document, *, shared: bool) -> Layer:
    document.require_known_version()
    data = present(document.data)
    layer = Layer(origin=str(document.path), shared=shared)
    for key, value in data.items():
        if key not in Written.__struct_fields__ and key not in _APART:
            layer.warnings.append(_unknown(document, [key], value, Written.__struct_fields__))
        elif shared and key not in (*_SHAREABLE, *_APART):
            layer.ignored.append(key)
        elif key not in _APART:
            layer.values[key] = present(value) if key == "permissions" else value
    _settle_choices(document, layer.values)
    written = document.convert(layer.values, Written)
    layer.warnings += _unknown_keys(document, [], layer.values, written)
    read_permissions(document, layer, layer.values.pop("permissions", {}), "additional_directories")
    layer.hooks = read_hooks(document)
    layer.extensions = read_entries(document, data.get("extensions", {}))
    read_servers(document, layer)
    if shared:
        drop_grants(layer)
    if layer.ignored:
        keys = ", ".join(layer.ignored)
        advice = f"a project's file can only restrict, so this is ignored: {keys}"
        layer.warnings.append(document.at(layer.ignored[0].split("."), advice))
    return layer


def present(value: Any) -> Any:
    """An object without its remarks, and without what is null."""
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if item is not None and not is_remark(key)}


def read_permissions(document: Document, layer: Layer, written: Any, directories: str) -> None:
    """A broken allow rule is passed over with a warning. Any other broken rule is an error."""
    for effect in EFFECTS:
        texts = document.convert(written.get(effect, []), list[str], "permissions", effect)
        for index, text in enumerate(texts):
            try:
                rule = parse_rule(text, effect, layer.origin)
                place = "" if rule.built_in else document.at(["permissions", effect, index], "")
                layer.rules.append(replace(rule, claude=layer.claude, place=place.rstrip(": ")))
            except ConfigError as error:
                if effect != "allow":
                    raise document.error(["permissions", effect, index], str(error)) from error
                if layer.claude:
                    layer.unhonoured.append(f"permissions.allow ({error})")
                else:
                    layer.warnings.append(document.at(["permissions", effect, index], str(error)))
    named = written.get(directories, [])
    layer.directories = document.convert(named, list[str], "permissions", directories)
    if any("\0" in folder or not folder.strip() for folder in layer.directories):
        raise document.error(["permissions", directories], "each entry must name a folder")


def read_hooks(document: Document) -> dict[str, Any]:
    return _object_at(document, "hooks")


def read_servers(document: Document, layer: Layer) -> None:
    for name, complaint in add_servers(layer, _object_at(document, "mcpServers")).items():
        layer.warnings.append(document.at(["mcpServers", name], complaint))


def add_servers(layer: Layer, entries: dict[str, Any]) -> dict[str, str]:
    """Returns why each of the others was skipped. Leaving a server out loosens nothing."""
    skipped = {}
    for name, entry in entries.items():
        if isinstance(entry, dict):
            layer.servers[name] = entry
        else:
            skipped[name] = f"the MCP server {name!r} is skipped: it is not an object"
    return skipped


def drop_grants(layer: Layer) -> None:
    """Take from a shared file all that would loosen."""
    granted = {
        "permissions.allow": any(rule.effect == "allow" for rule in layer.rules),
        "permissions.additional_directories": layer.directories,
        "mode": not only_restricts(layer) and layer.values.pop("mode", None),
    }
    layer.ignored += [key for key, given in granted.items() if given]
    layer.rules = [rule for rule in layer.rules if rule.effect != "allow"]
    layer.directories = []


def only_restricts(layer: Layer) -> bool:
    """Whether its mode, if it has one, allows less than the default does."""
    return layer.never_asks or layer.values.get("mode", "plan") == "plan"


def misplaced_rules(key: str, value: Any) -> bool:
    """Whether an unknown top-level key seems to hold deny or ask rules."""
    if isinstance(value, dict):
        return "deny" in value or "ask" in value
    return key.lower() in ("deny", "ask", "denied", "disallowedtools", "disallowed_tools")


def chosen(value: Any, choices: Sequence[str]) -> str | None:
    """The choice that `value` spells, whatever its case, spacing and punctuation."""
    if value in choices:
        return str(value)
    from unicodedata import normalize

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, normalize("NFKC", text))).lower()

    matches = (c for c in choices if isinstance(value, str) and letters(c) == letters(value))
    return next(matches, None)


def _object_at(document: Document, key: str) -> dict[str, Any]:
    return document.convert(present(present(document.data).get(key, {})), dict[str, Any], key)


def _settle_choices(document: Document, values: dict[str, Any]) -> None:
    for key, choices in (("mode", get_args(Mode)), ("effort", get_args(Effort))):
        if key in values:
            if (choice := chosen(values[key], choices)) is None:
                raise document.error([key], f"{key} is {values[key]!r}: use {', '.join(choices)}")
            values[key] = choice


def _unknown_keys(document: Document, keys: list[Key], raw: Any, value: Any) -> Iterator[str]:
    if isinstance(value, Struct) and isinstance(raw, dict):
        names = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
        for key, item in raw.items():
            if key in names:
                yield from _unknown_keys(document, [*keys, key], item, getattr(value, names[key]))
            elif not is_remark(key):
                yield _unknown(document, [*keys, key], item, list(names))
    elif isinstance(value, dict) and isinstance(raw, dict):
        for key in raw.keys() & value.keys():
            yield from _unknown_keys(document, [*keys, key], raw[key], value[key])


def _unknown(document: Document, keys: list[Key], value: Any, known: Sequence[str]) -> str:
    """A warning about an unknown key. Raises instead if it may have been meant to restrict."""
    key = str(keys[-1])
    top = len(keys) == 1
    if top:  # `mode` and `model` are too close to tell apart without the value
        known = [*_APART, *(k for k in known if k != "mode" or value in get_args(Mode))]
    near = nearest(key, known)
    misplaced = top and misplaced_rules(key, value)
    advice = f"Did you mean {near!r}?" if near else f"The keys here are {', '.join(known)}."
    if misplaced and near != "permissions":
        advice = 'Rules belong in "permissions": {"deny": [...]}.'
    message = document.at(keys, f"there is no setting {'.'.join(map(str, keys))!r}. {advice}")
    if misplaced or (near if top else keys[0]) in _RESTRICTING:
        raise ConfigError(message)
    return message
