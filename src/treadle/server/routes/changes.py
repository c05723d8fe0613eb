"""Reviewing what the agent changed, and taking it back."""

from typing import Annotated

from msgspec import Meta

from treadle.coder.undo import Changes, Undo, UndoReport
from treadle.server.bodies import Body, Name
from treadle.server.operation import SESSION, Call, Operations

operations = Operations()

Paths = Annotated[list[Annotated[str, Meta(pattern=r"^[^\x00]+$")]], Meta(max_length=10_000)]


class Scope(Body, kw_only=True):
    """`scope` is `session`, `turn` for the latest, or the `turn` of a `files_changed` event."""

    scope: Name = "session"


class Keep(Scope, kw_only=True):
    """`ids` are those of files and hunks in that scope."""

    ids: Annotated[list[Name], Meta(min_length=1, max_length=10_000)]


class Revert(Keep, kw_only=True):
    """`confirm` is the `confirmation` of an earlier report, and undoes what that held back."""

    dry_run: bool = False
    confirm: str = ""


class Restore(Body, kw_only=True):
    """`skip` ends an undo or a redo that failed, and leaves the rest as it is."""

    dry_run: bool = False
    stop_tasks: bool = False
    skip: bool = False


class TakeBack(Restore, kw_only=True):
    """Only `paths` go back, if any are given, and `keep` stays. They start at the root."""

    paths: Paths = []
    keep: Paths = []
    confirm: str = ""


@operations.add("GET", f"{SESSION}/changes", {200: Changes}, Scope)
async def list_changes(call: Call, query: Scope) -> Changes:
    """What finished turns changed and is not undone, by file and by hunk."""
    return await call.loaded.session.get(Undo).changes(query.scope)


@operations.add("POST", f"{SESSION}/changes/keep", {200: Changes}, Keep)
async def keep_changes(call: Call, body: Keep) -> Changes:
    """Mark files and hunks as reviewed."""
    return await call.loaded.session.get(Undo).keep(body.ids, body.scope)


@operations.add("POST", f"{SESSION}/changes/revert", {200: UndoReport}, Revert)
async def revert_changes(call: Call, body: Revert) -> UndoReport:
    """Take back files and hunks. The rest of their turns can still be undone."""
    async with call.loaded.exclusively() as session:
        service = session.get(Undo)
        return await service.revert(
            body.ids, body.scope, dry_run=body.dry_run, confirm=body.confirm
        )


@operations.add("POST", f"{SESSION}/undo", {200: UndoReport}, TakeBack)
async def undo(call: Call, body: TakeBack) -> UndoReport:
    """Take back the changes of the latest turn that changed files."""
    async with call.loaded.exclusively() as session:
        root = session.workspace.root
        return await session.get(Undo).undo(
            body.dry_run,
            stop_tasks=body.stop_tasks,
            paths=[root / path for path in body.paths],
            keep=[root / path for path in body.keep],
            confirm=body.confirm,
            skip=body.skip,
        )


@operations.add("POST", f"{SESSION}/redo", {200: UndoReport}, Restore)
async def redo(call: Call, body: Restore) -> UndoReport:
    """Reverse the latest undo."""
    async with call.loaded.exclusively() as session:
        service = session.get(Undo)
        return await service.redo(body.dry_run, stop_tasks=body.stop_tasks, skip=body.skip)
