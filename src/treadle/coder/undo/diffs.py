"""Changes as people read them: names, counts of lines and unified diffs."""

import os
from collections.abc import Mapping

from treadle.coder.diff import MAX_TEXT_BYTES, compare_file
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Change, State, Step, TurnRecord, is_folder, same
from treadle.coder.undo.report import FileChange, FilesChanged
from treadle.llm.text import escape_controls, escape_surrogates

MAX_LISTED = 500
MAX_COUNTED_BYTES = 1 << 20
MAX_DIFF_CHARACTERS = 1_000_000


def shown(path: bytes) -> str:
    """On one line, and harmless to a terminal."""
    return escape_controls(path.decode(errors="backslashreplace")).replace("\n", "\\n")


def text_of(objects: ObjectStore, state: State | None) -> bytes | None:
    """None for what is binary, too large or not saved."""
    if state is None or state.is_folder:
        return b""
    if state.content is None or state.size > MAX_TEXT_BYTES:
        return None
    data = objects.read(state.content)
    return None if b"\0" in data else data


def net_steps(changes: list[Change]) -> dict[bytes, Step]:
    """Each path's first state and its last, from changes in order, without those never saved."""
    net: dict[bytes, Step] = {}
    for change in changes:
        if change.steps:
            first = net.get(change.path, change.steps[0])
            net[change.path] = Step(first.before, change.steps[-1].after)
    return {
        path: step
        for path, step in sorted(net.items())
        if not same(step.before, step.after)
        and any(s and s.skipped not in ("ignored", "generated") for s in (step.before, step.after))
    }


def summarise(objects: ObjectStore, turn: TurnRecord) -> FilesChanged | None:
    """The event for a turn. It leaves out the ignored files that commands only added."""
    steps = [
        (path, step)
        for path, step in net_steps(turn.changes).items()
        if is_about_a_file(step) and (step.before or not (step.after and step.after.ignored))
    ]
    files = []
    budget = MAX_COUNTED_BYTES
    for path, step in steps[:MAX_LISTED]:
        before, after = (None if is_folder(s) else s for s in (step.before, step.after))
        size = sum(state.size for state in (before, after) if state)
        added = removed = None
        if size <= budget:
            budget -= size
            old = text_of(objects, before)
            new = text_of(objects, after)
            if old is not None and new is not None:
                counted = compare_file("", old, new)
                added = counted.added
                removed = counted.removed
        name = escape_surrogates(os.fsdecode(path))
        if before and after:
            files.append(FileChange(name, "modified", added, removed))
        else:
            files.append(FileChange(name, "added" if after else "deleted", added, removed))
    return FilesChanged(files, len(steps) - len(files), turn.id) if files else None


def diff_of(objects: ObjectStore, steps: Mapping[bytes, Step]) -> str:
    """A unified diff in git's style, safe to print."""
    parts = []
    size = 0
    files = [(path, step) for path, step in sorted(steps.items()) if is_about_a_file(step)]
    for number, (path, step) in enumerate(files):
        if size > MAX_DIFF_CHARACTERS:
            parts.append(f"[... and {len(files) - number:,} more files ...]\n")
            break
        parts.append(_file_diff(objects, path, step))
        size += len(parts[-1])
    return "".join(parts)


def is_about_a_file(step: Step) -> bool:
    """Whether either side is something other than a folder."""
    return any(state and not state.is_folder for state in (step.before, step.after))


def _file_diff(objects: ObjectStore, path: bytes, step: Step) -> str:
    before, after = (None if is_folder(s) else s for s in (step.before, step.after))
    name = shown(path).removeprefix("/")
    head = f"diff --git a/{name} b/{name}\n"
    if before and after and before.mode != after.mode:
        head += f"old mode {before.mode:o}\nnew mode {after.mode:o}\n"
    elif before and not after:
        head += f"deleted file mode {before.mode:o}\n"
    elif after and not before:
        head += f"new file mode {after.mode:o}\n"
    if before and after and before.content is not None and before.content == after.content:
        return head
    old = text_of(objects, before)
    new = text_of(objects, after)
    if old is None or new is None:
        return head + "[binary, too large or not saved]\n"
    if old == new:
        return head
    head += f"--- {f'a/{name}' if before else '/dev/null'}\n"
    head += f"+++ {f'b/{name}' if after else '/dev/null'}\n"
    hunks = compare_file(name, old, new).hunks
    return head + "".join(f"{line}\n" for hunk in hunks for line in (hunk.header, *hunk.lines))
