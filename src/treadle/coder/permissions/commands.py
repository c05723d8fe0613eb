"""/permissions, /settings and /trust."""

from treadle.coder.access import Access
from treadle.coder.command import Answer, Choice
from treadle.coder.config.loading import personal_path
from treadle.coder.config.rules import EFFECTS
from treadle.coder.config.trusting import revoke_trust, trust, trust_request
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm.text import escape_controls

_SHORT_DIGEST = 16


def permissions(session: CodingSession, arguments: str) -> Answer:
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
