"""/permissions, /settings and /trust."""

import re

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.command import Answer, Choice
from treadle.coder.config.loading import personal_path
from treadle.coder.config.rules import EFFECTS, Effect, parse_rule
from treadle.coder.config.saving import remove_permission
from treadle.coder.config.trusting import revoke_trust, trust, trust_request
from treadle.coder.permissions.rule_check import check_rules
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm.text import escape_controls
from treadle.tools import in_thread

_SHORT_DIGEST = 16
_SAVE = r"^--save\s|\s--save$"


async def permissions(session: CodingSession, arguments: str) -> Answer:
    """List the rules, or change one: for the session, or with `--save` for the project."""
    if not arguments:
        return _list_rules(session)
    save = re.search(_SAVE, arguments) is not None
    verb, _, text = re.sub(_SAVE, "", arguments).strip().partition(" ")
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    effect = next((effect for effect in EFFECTS if effect == verb.lower()), None)
    if not text or not (effect or verb.lower() == "remove"):
        raise ConfigError(
            "use /permissions allow|ask|deny|remove RULE, and --save to keep a new rule"
        )
    done = await (_add_rule(session, effect, text, save) if effect else _remove_rule(session, text))
    await session.get(Sandbox).change()
    return Answer(text=escape_controls(done))


async def _add_rule(session: CodingSession, effect: Effect, text: str, save: bool) -> str:
    rule = parse_rule(text, effect, "/permissions")
    if not rule.built_in:  # checked as a restriction, so that a slip is an error
        await check_rules([replace(rule, effect="deny")], session)
    if problem := await session.get(Access).grant(effect, [rule.text], save=save):
        return f"The {effect} rule {rule.text} holds only until Treadle exits: {problem}"
    lasts = f"in {personal_path(session.project.root)}" if save else "for this session"
    return f"Added the {effect} rule {rule.text}, {lasts}."


async def _remove_rule(session: CodingSession, text: str) -> str:
    """Only the session's own, and those that "always" saved. Other files are the user's to edit."""
    access = session.get(Access)
    found = [rule for rule in access.rules if rule.text == text]
    if not found:
        raise ConfigError(f"there is no rule {text}. /permissions lists them")
    saved = [rule for rule in found if rule in session.settings.rules]
    own_file = str(personal_path(session.project.root))
    if other := next((rule for rule in saved if rule.origin != own_file), None):
        raise ConfigError(f"{text} is in {other.origin}: remove it there")
    for rule in saved:
        await in_thread(remove_permission, rule.effect, rule.text, session.project.cwd)
        session.settings.rules.remove(rule)
    access.remove_rules(found)
    return f"Removed the rule {text}."


def _list_rules(session: CodingSession) -> Answer:
    access = session.get(Access)
    lines = [f"Mode: {session.mode}"]
    for origin in dict.fromkeys(rule.origin for rule in access.rules):
        lines.append(origin)
        rules = [rule for rule in access.rules if rule.origin == origin]
        lines += (f"  {e:<6}{rule.text}" for e in EFFECTS for rule in rules if rule.effect == e)
    if not access.rules:
        lines.append("There are no rules.")
    lines += (f"Also writable: {folder}" for folder in access.writable_folders)
    lines.append(f'"Always" saves to {personal_path(session.project.root)}')
    return Answer(text=escape_controls("\n".join(lines)))


def settings(session: CodingSession, arguments: str) -> Answer:
    lines = []
    for found in session.settings.files:
        lines.append(f"{found.path} ({'shared' if found.shared else 'personal'})")
        rows = {"sets": found.keys, "ignored": found.ignored, "not trusted": found.untrusted}
        lines += (f"  {label}: {', '.join(keys)}" for label, keys in rows.items() if keys)
    if not lines:
        lines.append(f"There are no settings files. Yours would be {personal_path()}")
    lines += (f"Warning: {warning}" for warning in session.settings.warnings)
    return Answer(text=escape_controls("\n".join(lines)))


def trust_project(session: CodingSession, arguments: str) -> Answer:
    cwd = session.project.cwd
    match arguments.split():
        case ["no"]:
            return Answer(text="Nothing has changed.")
        case ["revoke"]:
            if not revoke_trust(cwd):
                return Answer(text="This project was not trusted.")
            return Answer(text="Trust is revoked, from the next time that Treadle starts.")
        case ["yes", digest]:
            request = trust_request(cwd)
            trust(cwd, request if request.digest[:_SHORT_DIGEST] == digest else digest)
            return Answer(text="Trusted, from the next start. `treadle -c` resumes this session.")
        case []:
            request = trust_request(cwd)
            if request.settled:
                revoke = Choice("revoke", "Revoke trust")
                return Answer(
                    text="This project is trusted.", choices=[Choice("no", "Keep"), revoke]
                )
            agree = Choice(f"yes {request.digest[:_SHORT_DIGEST]}", "Trust it")
            return Answer(text=request.question, choices=[Choice("no", "Not now"), agree])
    raise ConfigError("use /trust to see what this project asks for, or /trust revoke")
