"""`/undo`, `/redo` and `/diff`."""

import shlex
from collections.abc import Awaitable, Callable

from msgspec import Struct

from treadle.coder.command import Answer, Choice
from treadle.coder.diff import DiffHunk, FileDiff
from treadle.coder.session import CodingSession
from treadle.coder.undo.report import UndoReport
from treadle.coder.undo.service import Undo
from treadle.errors import ConfigError, TreadleError
from treadle.llm.text import escape_controls

DRY_RUN = "--dry-run"
STOP_TASKS = "--stop-tasks"
SKIP = "--skip"
CANCEL = "--cancel"
_DIFF_ACTIONS = ("review", "show", "keep", "revert", "done")


class _Arguments(Struct):
    flags: set[str] = set()
    paths: list[str] = []
    keep: list[str] = []
    confirm: str = ""


def _parse(name: str, text: str) -> _Arguments:
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise ConfigError(f"/{name} cannot read its arguments: {str(error).lower()}") from error
    parsed = _Arguments()
    for word in words:
        option, equals, value = word.partition("=")
        if word in (DRY_RUN, STOP_TASKS, SKIP, CANCEL):
            parsed.flags.add(word)
        elif name == "redo":
            raise ConfigError(f"/redo takes {DRY_RUN}, {STOP_TASKS} or {SKIP}, not {word!r}")
        elif option in ("--keep", "--confirm"):
            if not (value := value if equals else next(words, "")):
                raise ConfigError(f"{option} needs a value")
            if option == "--keep":
                parsed.keep.append(value.removeprefix("@"))
            else:
                parsed.confirm = value
        elif word == "--":
            parsed.paths += words
        elif word.startswith("-"):
            options = f"{DRY_RUN}, --keep PATH, --confirm CODE, {STOP_TASKS} or {SKIP}"
            raise ConfigError(f"/undo takes paths, {options}, not {word!r}")
        else:
            parsed.paths.append(word.removeprefix("@"))  # as the terminal completes a path
    return parsed


async def _restore(name: str, session: CodingSession, text: str) -> Answer:
    arguments = _parse(name, text)
    if CANCEL in arguments.flags:
        return Answer(text="Nothing was changed.")
    dry_run = DRY_RUN in arguments.flags
    stop_tasks = STOP_TASKS in arguments.flags
    agents = [task for task in session.tasks.running if task.kind == "agent"]
    if agents and not (dry_run or stop_tasks):
        tasks = "".join(f"\n  {task.id}: {escape_controls(task.description)}" for task in agents)
        stop = Choice(f"{STOP_TASKS} {text}".strip(), f"Stop background work, then {name}")
        question = f"Subagents are at work, and could change files again:{tasks}"
        return Answer(text=question, choices=[stop, Choice(CANCEL, "Cancel")])
    service = session.get(Undo)
    skip = SKIP in arguments.flags
    if name == "redo":
        return _answer(await service.redo(dry_run, stop_tasks=stop_tasks, skip=skip))
    report = await service.undo(
        dry_run,
        stop_tasks=stop_tasks,
        paths=arguments.paths,
        keep=arguments.keep,
        confirm=arguments.confirm,
        skip=skip,
    )
    return _answer(report)


def _answer(report: UndoReport) -> Answer:
    if report.diff:
        return Answer(text=f"{report.text}\n\n{report.diff}", format="diff")
    return Answer(text=report.text)


class _Item(Struct):
    """One thing to decide on: a hunk, or a file that has none."""

    file: FileDiff
    hunk: DiffHunk | None

    @property
    def id(self) -> str:
        return (self.hunk or self.file).id

    @property
    def kept(self) -> bool:
        return (self.hunk or self.file).kept

    def is_in(self, chosen: str) -> bool:
        return chosen in (self.id, self.file.id)


async def _diff(session: CodingSession, arguments: str) -> Answer:
    """Each choice runs the command again, so every front end can walk through the changes."""
    words = arguments.split()
    scope = words.pop(0) if words[:1] in (["session"], ["turn"]) else "session"
    action, *ids = words or [""]
    wanted = 1 if action in ("show", "keep", "revert") else 0
    if (action and action not in _DIFF_ACTIONS) or len(ids) != wanted:
        raise ConfigError(f"/diff takes `session` or `turn`, and `review`, not {arguments!r}")
    service = session.get(Undo)
    if action == "done":
        return Answer(text="/undo takes back what is left of the last turn.")
    if not action:
        return await _overview(session, scope)
    items = await _items(service, scope)
    if action == "review":
        return _ask_about([item for item in items if not item.kept] or items, items, scope, "")
    if not (places := [place for place, item in enumerate(items) if item.is_in(ids[0])]):
        raise TreadleError(f"no change has the id {ids[0]!r}: the diff may be out of date")
    if action == "show":
        return _ask_about(items[places[0] :], items, scope, "")
    news = ""
    if action == "keep":
        await service.keep(ids, scope)
    else:
        news = (await service.revert(ids, scope)).text + "\n\n"
    later = {item.id for item in items[places[-1] + 1 :]}
    items = await _items(service, scope)
    return _ask_about([i for i in items if i.id in later and not i.kept], items, scope, news)


async def _overview(session: CodingSession, scope: str) -> Answer:
    service = session.get(Undo)
    if not (text := await service.diff(last_turn=scope == "turn")):
        return Answer(text="There are no saved changes.")
    if session.busy or not session.options.interactive:
        return Answer(text=text, format="diff")
    choices = [
        Choice(f"{scope} done", "Done"),
        Choice(f"{scope} review", "Keep or revert, hunk by hunk"),
    ]
    for file in (await service.changes(scope)).files:
        facts = [file.status, f"+{file.added} -{file.removed}" * bool(file.hunks), file.note]
        facts += ["kept" * file.kept, "uncertain" * bool(file.uncertain)]
        choices.append(Choice(f"{scope} show {file.id}", file.path, ", ".join(filter(None, facts))))
    return Answer(text=text, format="diff", choices=choices)


async def _items(service: Undo, scope: str) -> list[_Item]:
    files = (await service.changes(scope)).files
    return [_Item(file, hunk) for file in files for hunk in file.hunks or (None,)]


def _ask_about(waiting: list[_Item], items: list[_Item], scope: str, news: str) -> Answer:
    """Show the first waiting item, or close the review if there is none."""
    if not waiting:
        kept = sum(item.kept for item in items)
        return Answer(text=f"{news}Review finished: {kept} of {len(items)} changes left are kept.")
    item = waiting[0]
    file = item.file
    lines = [f"{news}Change {items.index(item) + 1} of {len(items)}: {file.path} ({file.status})"]
    lines += [f"Uncertain: {file.uncertain}."] if file.uncertain else []
    lines += [f"[{file.note}]"] if file.note else []
    lines += [item.hunk.header, *item.hunk.lines] if item.hunk else []
    choices = []
    if len(file.hunks) > 1:
        choices += [
            Choice(f"{scope} keep {item.id}", "Keep this hunk"),
            Choice(f"{scope} revert {item.id}", "Revert this hunk"),
        ]
    choices += [
        Choice(f"{scope} keep {file.id}", "Keep the file", file.path),
        Choice(f"{scope} revert {file.id}", "Revert the file", file.path),
    ]
    if len(waiting) > 1:
        choices.append(Choice(f"{scope} show {waiting[1].id}", "Decide later"))
    choices.append(Choice(f"{scope} done", "Done"))
    return Answer(text="\n".join(lines) + "\n", format="diff", choices=choices)


COMMANDS: dict[str, Callable[[CodingSession, str], Awaitable[Answer]]] = {
    "undo": lambda session, arguments: _restore("undo", session, arguments),
    "redo": lambda session, arguments: _restore("redo", session, arguments),
    "diff": _diff,
}
