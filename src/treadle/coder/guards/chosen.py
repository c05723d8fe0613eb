"""Which guardrails a session gets."""

import functools
from pathlib import Path

from treadle import guardrails
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.runner import Guardrail
from treadle.tools import RunContext

VERIFY_TIMEOUT = 120


def guardrails_for(session: CodingSession) -> list[Guardrail]:
    """Those that the settings ask for, in order."""
    settings = session.settings.guardrails
    chosen: list[Guardrail] = [guardrails.ArgumentRepair()]
    if settings.shell_policy:
        chosen.append(guardrails.ShellPolicy())
    if settings.test_edits != "allow":
        strict = settings.test_edits == "deny"
        chosen.append(guardrails.ProtectTests(strict=strict, locate=_locate))
    if settings.fan_out:
        chosen.append(guardrails.FanOut(settings.fan_out))
    chosen.append(guardrails.OverwriteWarning(locate=_locate))
    if settings.verify and settings.verify.strip():
        chosen.append(guardrails.Verifier(functools.partial(_verify, session, settings.verify)))
    elif settings.check_work and not session.options.interactive:
        chosen.append(guardrails.UncheckedWork())
    if settings.repetition == "stop":
        chosen.append(guardrails.Repetition())
    elif settings.repetition == "advise":
        chosen.append(guardrails.Repetition(stop_at=None))
    chosen.append(guardrails.SkillHint(functools.partial(_skills, session)))
    return chosen


def _locate(path: str, ctx: RunContext[Workspace]) -> tuple[Path, Path]:
    workspace = ctx.deps
    return workspace.root, workspace.resolve(path)


def _skills(session: CodingSession, ctx: RunContext) -> dict[str, str]:
    if not any(tool.name == "skill" for tool in ctx.conversation.tools):
        return {}
    from treadle.coder.skills.library import Skills

    return {name: skill.description for name, skill in session.get(Skills).for_model.items()}


async def _verify(
    session: CodingSession, command: str, paths: list[str], ctx: RunContext[Workspace]
) -> str | None:
    from treadle.coder.until.check import run_check
    from treadle.pursue import Retry

    judgement = await run_check(session, command, ctx.deps, VERIFY_TIMEOUT)
    return judgement.feedback if isinstance(judgement, Retry) else None
