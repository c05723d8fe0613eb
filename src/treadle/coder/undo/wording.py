"""The report of an undo or a redo. It says what was done, and all that was not."""

from collections import Counter

from treadle.coder.undo.diffs import shown
from treadle.coder.undo.moves import ancestors
from treadle.coder.undo.plan import Kind, Plan
from treadle.coder.undo.records import Head, Step, TurnRecord, is_folder
from treadle.coder.undo.report import UndoReport
from treadle.coder.undo.transaction import Transaction
from treadle.llm.text import escape_controls

MAX_ROWS = 40  # in each part
_ROWS_PER_FOLDER = 5
_NAMES_PER_LINE = 5
_TITLES: dict[Kind, str] = {
    "held": "Held back, since undoing them could destroy the only copy of something:",
    "conflict": "Conflicts, left as they are:",
    "not restored": "Not restored:",
}


def report_of(
    transaction: Transaction,
    turns: list[TurnRecord],
    *,
    dry_run: bool,
    unfinished: bool,
    copies: dict[bytes, str],
    head: Head | None,
) -> UndoReport:
    """`copies` tells where the version is that a path was not given."""
    plan = transaction.plan
    redo = transaction.redo
    do, did = ("redo", "redid") if redo else ("undo", "undid")
    partial = transaction.record.amended is not None
    unseen = not (redo or partial) and any(turn.no_snapshot for turn in turns)
    whole = all(why.harmless for why in plan.left.values()) and not unseen
    if not plan.steps:
        opening = f"Nothing {'would change' if dry_run else 'was changed'} by the {do} of"
    elif dry_run:
        opening = f"Would {'' if whole else 'partly '}{do}"
    else:
        opening = did.capitalize() if whole else f"Partly {did}"
    subject = "part of " * partial + _subject(turns)
    out = [f"{opening} {subject}{':' if plan.steps else '.'}", *_limited(_done_rows(plan))]
    for kind, title in _TITLES.items():
        if left := {path: plan.left[path].reason for path in plan.paths_left(kind)}:
            out += [title, *_limited(_left_rows(left, copies))]
    if generated := plan.paths_left("generated"):
        outermost = [path for path in generated if plan.left.keys().isdisjoint(ancestors(path))]
        rows = [f"  {shown(path)}" for path in outermost]
        out += ["Dependencies, build output and caches stay:", *_limited(rows, _NAMES_PER_LINE)]
    if not (redo or partial):
        out += _caveats(turns, head)
    if unfinished:
        out.append(
            f"This {do} is not finished. Mend the cause and {do} again to finish it, "
            f"or {do} with --skip to leave the rest as it is."
        )
    elif token := transaction.confirmation:
        out.append(f"To undo what is held back as well, undo with --confirm {token}")
    return UndoReport(
        text="\n".join(out),
        changed=[shown(path) for path in sorted(plan.steps)],
        conflicts=[shown(path) for path in plan.paths_left("conflict")],
        not_restored=[shown(path) for path in plan.paths_left("not restored")],
        ok=whole,
        held=[shown(path) for path in plan.paths_left("held")],
        confirmation="" if unfinished else transaction.confirmation,
        generated=[shown(path) for path in generated],
    )


def _subject(turns: list[TurnRecord]) -> str:
    prompt = f' "{escape_controls(turns[-1].prompt)}"' if turns and turns[-1].prompt else ""
    if len(turns) > 1:
        return f"{len(turns)} turns" + (prompt and f", from{prompt}")
    return f"the turn{prompt}"


def _done_rows(plan: Plan) -> list[str]:
    moves = {t: s for t, s in (plan.moves | plan.folder_moves).items() if t in plan.steps}
    sources = set(moves.values())
    parents = {path.rpartition(b"/")[0] for path in plan.steps}
    rows = []
    for path, step in sorted(plan.steps.items()):
        slash = "/" * is_folder(step.after or step.before)
        folder, _, name = path.rpartition(b"/")
        if path in moves:
            # What moves with its folder needs no row of its own.
            if folder not in moves or moves[path] != moves[folder] + b"/" + name:
                rows.append(f"  moved     {shown(moves[path])}{slash} to {shown(path)}{slash}")
        elif path in sources and not step.after:
            continue
        elif not (slash and path in parents and not (step.before and step.after)):
            # Nor does a folder that comes or goes with its files.
            rows.append(f"  {_verb(step, path in plan.merged):<9} {shown(path)}{slash}")
    return rows


def _verb(step: Step, merged: bool) -> str:
    if step.after is None:
        return "removed"
    return "merged" if merged else "restored"


def _left_rows(reasons: dict[bytes, str], copies: dict[bytes, str]) -> list[str]:
    """A row for each path, but only one for the many of a folder that share a reason."""

    def group(path: bytes) -> tuple[bytes, str]:
        return b"" if path in copies else path.rpartition(b"/")[0], reasons[path]

    crowds = Counter(map(group, reasons))
    crowded = {key: n for key, n in crowds.items() if key[0] and n > _ROWS_PER_FOLDER}
    hints = {path: f"; the version you asked for is {copy}" for path, copy in copies.items()}
    rows = [
        f"  {shown(path)} ({reason}{hints.get(path, '')})"
        for path, reason in reasons.items()
        if group(path) not in crowded
    ]
    return rows + [f"  {shown(f)}/ ({reason}; {n:,} entries)" for (f, reason), n in crowded.items()]


def _limited(rows: list[str], most: int = MAX_ROWS) -> list[str]:
    more = len(rows) - most
    return [*rows[:most], f"  and {more:,} more"] if more > 0 else rows


def _caveats(turns: list[TurnRecord], head: Head | None) -> list[str]:
    out = []
    if reason := next((turn.no_snapshot for turn in turns if turn.no_snapshot), ""):
        out.append(f"What commands changed is not undone: there was no snapshot, as {reason}.")
    moved = {change.path for turn in turns for change in turn.changes}
    if unwatched := sorted({path for turn in turns for path in turn.unwatched} - moved):
        rows = [f"  {shown(path)}/" for path in unwatched]
        out += ["Not watched, so any change there stays:", *_limited(rows, _NAMES_PER_LINE)]
    if any(turn.background for turn in turns):
        out.append("A background command outlasted the turn. What it changed afterwards stays.")
    if head and turns and (was := turns[-1].head) and was != head:
        out.append(f"Git's HEAD has moved from {_place(was)} to {_place(head)}, and stays there.")
    return out


def _place(head: Head) -> str:
    if not head.commit:
        return "no commit"
    branch = "" if head.branch == "HEAD" else f" ({escape_controls(head.branch)})"
    return head.commit[:8] + branch
