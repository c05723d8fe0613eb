"""`/undo`, `/redo` and `/diff`."""

import functools
from collections.abc import Awaitable, Callable

from treadle.coder.command import Answer, Choice
from treadle.coder.session import CodingSession
from treadle.coder.undo.service import Undo
from treadle.errors import ConfigError
from treadle.llm.text import escape_controls

DRY_RUN = "--dry-run"
STOP_TASKS = "--stop-tasks"
CANCEL = "--cancel"


async def _restore(name: str, session: CodingSession, arguments: str) -> Answer:
    flags = set(arguments.split())
    if flags == {CANCEL}:
        return Answer(text="Nothing was changed.")
    if not flags <= {DRY_RUN, STOP_TASKS}:
        raise ConfigError(f"/{name} takes {DRY_RUN} or {STOP_TASKS}, not {arguments!r}")
    if not flags and (running := session.tasks.running):
        tasks = "".join(f"\n  {task.id}: {escape_controls(task.description)}" for task in running)
        return Answer(
            text=f"Background work is running, and could change files again:{tasks}",
            choices=[Choice(STOP_TASKS, f"Stop it, then {name}"), Choice(CANCEL, "Leave it")],
        )
    service = session.get(Undo)
    act = service.undo if name == "undo" else service.redo
    report = await act(DRY_RUN in flags, stop_tasks=STOP_TASKS in flags)
    if report.diff:
        return Answer(text=f"{report.text}\n\n{report.diff}", format="diff")
    return Answer(text=report.text)


async def _diff(session: CodingSession, arguments: str) -> Answer:
    if arguments not in ("", "session", "turn"):
        raise ConfigError(f"/diff takes `session` or `turn`, not {arguments!r}")
    diff = await session.get(Undo).diff(last_turn=arguments == "turn")
    return Answer(text=diff, format="diff") if diff else Answer(text="There are no saved changes.")


COMMANDS: dict[str, Callable[[CodingSession, str], Awaitable[Answer]]] = {
    "undo": functools.partial(_restore, "undo"),
    "redo": functools.partial(_restore, "redo"),
    "diff": _diff,
}
