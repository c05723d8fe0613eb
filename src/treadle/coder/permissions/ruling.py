"""A decision about one call, and what lies behind it."""

import shlex
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.rules import Effect, Rule, parse_rule
from treadle.errors import ConfigError
from treadle.review import RISKS, Risk
from treadle.tools import ToolKind

PLAN_DENIAL = "plan mode is read-only. Finish your research, then present the plan."


class Ruling(Struct, frozen=True):
    effect: Effect
    reason: str
    always: Sequence[str] = ()  # the allow rules that would spare the question
    flag: str = ""  # what would spare it on the command line
    risk: Risk = "medium"
    routine: bool = False  # no rule is behind the question, so a hook may spare it
    outside: bool = False  # it changes a file outside the project
    for_session: bool = False  # the user may also allow the like until the session ends
    private_host: bool = False  # the question says that the host is a private one


def ask(reason: str, always: Sequence[str], *, flag: str = "", risk: Risk = "medium") -> Ruling:
    flag = flag or " ".join(f"--allow {shlex.quote(rule)}" for rule in always)
    return Ruling("ask", reason, always, flag, risk, routine=True)


def offerable(texts: Sequence[str], tool: str) -> Sequence[str]:
    """These allow rules, or none unless each would be read back as a rule for `tool`."""
    try:
        rules = [parse_rule(text, "allow", "") for text in texts]
    except ConfigError:
        return ()
    return texts if all(rule.tool == tool for rule in rules) else ()


def by_rule(rule: Rule, subject: str) -> Ruling:
    if rule.effect == "ask":  # no allow rule outranks it
        return Ruling("ask", f"{subject} needs approval, by {rule}.", flag="--mode yolo")
    verb = "allowed" if rule.effect == "allow" else "forbidden"
    return Ruling(rule.effect, f"{subject} is {verb} by {rule}.")


def first(rules: Iterable[Rule], effect: Effect) -> Rule | None:
    return next((rule for rule in rules if rule.effect == effect), None)


def concerns(rule: Rule, name: str, kind: ToolKind) -> bool:
    """Whether the rule is about a tool of this name and kind, whatever its pattern says.

    The rules `read` and `edit` cover every tool of their kind. So do `bash` and `web_fetch`, but
    only where they restrict: leave to run a command is no leave to run it through any tool.
    """
    if rule.tool == "*" or rule.names(name):
        return True
    restricts = rule.effect != "allow"
    match rule.tool:
        case "read":
            return kind in ("read", "search")
        case "edit":
            return kind == "edit"
        case "write":  # what must not be written must not be edited
            return kind == "edit" and restricts and rule.pattern is not None
        case "bash":
            return kind == "execute" and restricts
        case "web_fetch":
            return kind == "fetch" and restricts and rule.pattern is not None
    if rule.tool.startswith("mcp__"):
        pattern = rule.tool.replace(".", "_")  # as it is in a tool's name
        whole_server = pattern.count("__") == 1
        return fnmatchcase(name, pattern) or (whole_server and fnmatchcase(name, f"{pattern}__*"))
    return False


def strictest(rulings: Sequence[Ruling]) -> Ruling:
    """One ruling for a call with several subjects, which may run only if all of them may."""
    for effect in ("deny", "ask", "allow"):
        if found := [ruling for ruling in rulings if ruling.effect == effect]:
            break
    if effect == "deny" or len(rulings) == 1:
        return found[0]
    return replace(
        found[0],
        reason=" ".join(dict.fromkeys(ruling.reason for ruling in found)),
        always=list(dict.fromkeys(text for ruling in found for text in ruling.always)),
        flag=" ".join(dict.fromkeys(ruling.flag for ruling in found)).strip(),
        risk=max((ruling.risk for ruling in found), key=RISKS.index),
        routine=all(ruling.routine for ruling in found),
        outside=any(ruling.outside for ruling in rulings),
    )
