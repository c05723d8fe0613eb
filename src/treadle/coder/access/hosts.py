"""Matching `network(...)` rules against a host and a port."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from treadle.coder.config.rules import Effect, Rule

#: How rules name the user's own machine, whichever loopback address they were written with.
LOCALHOST = "localhost"


def rules_for_host(rules: Iterable[Rule], host: str, port: int, effect: Effect) -> list[Rule]:
    """The rules with this effect that cover a connection. `host` is in lower case."""
    return [
        r for r in rules if (r.tool, r.effect) == ("network", effect) and _covers(r, host, port)
    ]


def restricts_hosts(rules: Iterable[Rule]) -> bool:
    """Whether any rule denies, or asks about, some host."""
    return any(rule.tool == "network" and rule.effect != "allow" for rule in rules)


def names_exactly(rule: Rule, host: str) -> bool:
    """Whether the rule spells out this host, as it must to open a private address."""
    return _split(rule.pattern or "")[0] == host


def _covers(rule: Rule, host: str, port: int) -> bool:
    if host == LOCALHOST and rule.effect == "allow" and not names_exactly(rule, host):
        return False
    name, ports = _split(rule.pattern or "*")
    return fnmatchcase(host, name) and ports in ("", str(port))


def _split(pattern: str) -> tuple[str, str]:
    """A pattern's host and its port, which is empty if it has none."""
    if pattern.startswith("["):
        host, _, port = pattern[1:].partition("]")
        return host, port.removeprefix(":")
    host, _, port = pattern.partition(":")
    return host, port
