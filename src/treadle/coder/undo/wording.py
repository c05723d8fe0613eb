"""The report of an undo or a redo. It says what was done, and all that was not."""

from collections import Counter

from treadle.coder.undo.diffs import shown
from treadle.coder.undo.plan import Plan
from treadle.coder.undo.records import Head, Step, TurnRecord, is_folder
from treadle.llm.text import escape_controls

MAX_ROWS = 40  # in each part
_ROWS_PER_FOLDER = 5
_MAX_UNWATCHED = 5


def account(
    plan: Plan,
    turns: list[TurnRecord],
    *,
    redo: bool,
    dry_run: bool,
    copies: dict[bytes, str],
    head: Head | None,
) -> str:
    """`copies` tells where the version is that a path was not given."""
    do, did = ("redo", "redid") if redo else ("undo", "undid")
    whole = not plan.left and not any(turn.blind for turn in turns)
    if not plan.steps:
        opening = f"Nothing {'would change' if dry_run else 'was changed'} by the {do} of"
    elif dry_run:
        opening = f"Would {'' if whole else 'partly '}{do}"
    else:
        opening = did.capitalize() if whole else f"Partly {did}"
    out = [f"{opening} {_subject(turns)}{':' if plan.steps else '.'}"]
    out += _limited(_done_rows(plan))
    for kind, title in (
        ("conflict", "Conflicts, left as they are:"),
        ("not restored", "Not restored:"),
    ):
        left = {path: why.reason for path, why in sorted(plan.left.items()) if why.kind == kind}
        if left:
            out += [title, *_limited(_left_rows(left, copies))]
    if not redo:
        out += _caveats(turns, head)
    return "\n".join(out)


def _subject(turns: list[TurnRecord]) -> str:
    prompt = f' "{escape_controls(turns[-1].prompt)}"' if turns and turns[-1].prompt else ""
    if len(turns) > 1:
        return f"{len(turns)} turns" + (prompt and f", from{prompt}")
    return f"the turn{prompt}"


def _done_rows(plan: Plan) -> list[str]:
    # A folder that comes or goes with its files needs no row of its own.
    parents = {path.rpartition(b"/")[0] for path in plan.steps}
    rows = []
    for path, step in sorted(plan.steps.items()):
        folder = is_folder(step.after or step.before)
        if not (folder and path in parents and not (step.before and step.after)):
            rows.append(f"  {_verb(step, path in plan.merged):<9} {shown(path)}{'/' * folder}")
    return rows


def _verb(step: Step, merged: bool) -> str:
    if step.after is None:
        return "removed"
    return "merged" if merged else "restored"


def _left_rows(reasons: dict[bytes, str], copies: dict[bytes, str]) -> list[str]:
    def group(path: bytes) -> bytes:
        """The outermost folder that shares the fate of the path, or else its own."""
        folders = [path[:at] for at, byte in enumerate(path) if byte == ord("/")]
        return next((f for f in folders if f in reasons), folders[-1] if folders else b"")

    crowds = Counter(group(path) for path, reason in reasons.items() if reason == "ignored")
    crowded = {folder: n for folder, n in crowds.items() if folder and n > _ROWS_PER_FOLDER}
    hints = {path: f"; the version you asked for is {copy}" for path, copy in copies.items()}
    rows = [
        f"  {shown(path)} ({reason}{hints.get(path, '')})"
        for path, reason in reasons.items()
        if reason != "ignored" or not (path in crowded or group(path) in crowded)
    ]
    return rows + [f"  {shown(f)}/ (ignored; {n:,} entries)" for f, n in crowded.items()]


def _limited(rows: list[str]) -> list[str]:
    more = len(rows) - MAX_ROWS
    return [*rows[:MAX_ROWS], f"  and {more:,} more"] if more > 0 else rows


def _caveats(turns: list[TurnRecord], head: Head | None) -> list[str]:
    out = []
    if blind := next((turn.blind for turn in turns if turn.blind), ""):
        out.append(f"What commands changed is not undone: there was no snapshot, as {blind}.")
    if unwatched := sorted({path for turn in turns for path in turn.unwatched}):
        names = ", ".join(f"{shown(path)}/" for path in unwatched[:_MAX_UNWATCHED])
        more = " and others" if len(unwatched) > _MAX_UNWATCHED else ""
        out.append(f"Not watched, so any change there stays: {names}{more}")
    if any(turn.background for turn in turns):
        out.append("A background command outlasted the turn. What it changed afterwards stays.")
    if head and (was := turns[-1].head) and was != head:
        out.append(f"Git's HEAD has moved from {_place(was)} to {_place(head)}, and stays there.")
    return out


def _place(head: Head) -> str:
    if not head.commit:
        return "no commit"
    return head.commit[:8] + ("" if head.branch == "HEAD" else f" ({escape_controls(head.branch)})")
