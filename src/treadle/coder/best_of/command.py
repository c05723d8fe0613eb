"""`/best-of`: starting a run, and looking through the attempts of the latest."""

import re

from msgspec.structs import replace

from treadle.coder.best_of import HINT, parse_models
from treadle.coder.best_of.records import Race
from treadle.coder.best_of.service import BestOf
from treadle.coder.command import Answer, Choice
from treadle.coder.session import CodingSession
from treadle.coder.until import parse_until
from treadle.errors import ConfigError

_FIRST_PASS = r"--first-pass(?:\s+|$)"


async def best_of_command(session: CodingSession, arguments: str) -> Answer:
    """With a number or models it starts a run. `diff`, `pick` and `drop` act on the latest."""
    verb, *rest = arguments.split(None, 1) or [""]
    if verb not in ("", "diff", "pick", "drop"):
        return _start(verb, "".join(rest))
    runs = BestOf(session)
    if not (races := await runs.races()):
        raise ConfigError(f"there has been no best-of run here. Start one: /best-of {HINT}")
    race = races[0]
    if not verb:
        usage = "`/best-of diff N` shows an attempt, and `/best-of pick N` applies it."
        return Answer(text=f"Check: `{race.check}`\n\n{race.table}\n\n{usage}", format="markdown")
    if verb == "drop":
        if rest:
            raise ConfigError("/best-of drop removes all of the latest run, and takes no number")
        await runs.discard(race)
        return Answer(text="Removed the latest run's attempts.")
    if not rest:
        return Answer(text="Which attempt?", choices=_choices(race, verb))
    if not re.fullmatch(r"\d{1,3}", rest[0]):
        raise ConfigError(f"write /best-of {verb} N, with an attempt's number")
    number = int(rest[0])
    if verb == "diff":
        diff = await runs.diff(race, number)
        return Answer(text=diff, format="diff") if diff else Answer(text="It changed nothing.")
    await runs.pick(race, number)
    return Answer(text=f"Applied attempt {number}, without running the check. /undo takes it back.")


def _start(models: str, arguments: str) -> Answer:
    best_of = parse_models(models)
    first_pass = re.match(_FIRST_PASS, arguments)
    turn = parse_until(arguments[first_pass.end() if first_pass else 0 :], f"/best-of {HINT}")
    return Answer(turn=replace(turn, best_of=best_of, first_pass=bool(first_pass)))


def _choices(race: Race, verb: str) -> list[Choice]:
    return [
        Choice(
            f"{verb} {attempt.number}",
            attempt.model,
            f"{attempt.state} · +{attempt.added} -{attempt.removed}",
            attempt.number == race.applied,
        )
        for attempt in race.attempts
    ]
