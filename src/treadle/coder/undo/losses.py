"""What a turn destroyed that was never saved."""

from collections.abc import Mapping

from msgspec import Struct

from treadle.coder.undo.diffs import shown
from treadle.coder.undo.disk import Disk
from treadle.coder.undo.moves import ancestors, find_moves
from treadle.coder.undo.records import State, Step, is_folder, same

_NAMED = 5


class Loss(Struct, frozen=True):
    """Content that undo cannot bring back."""

    path: bytes
    reason: str  # why it was not saved
    gone: bool  # it was deleted or replaced, and not just changed in place


def loss_of(path: bytes, old: State | None, new: State | None) -> Loss | None:
    """What was lost when `old` became `new`, at the same path or another."""
    if old is None or old.skipped in ("", "generated", "a special file") or same(old, new):
        return None
    if new is None or new.is_folder != old.is_folder:
        return Loss(path, old.skipped, gone=True) if old.size or not old.is_file else None
    if (old.size, old.mtime) == (new.size, new.mtime) or (old.is_file and not old.size):
        return None
    replaced = new.inode != old.inode or (old.is_file and new.size < old.size)
    return Loss(path, old.skipped, replaced) if replaced or not is_log(path) else None


def losses_in(net: Mapping[bytes, Step], disk: Disk) -> list[Loss]:
    """The losses among these changes. What was only moved is not lost."""
    if not any(loss_of(path, step.before, step.after) for path, step in net.items()):
        return []
    moves = find_moves(net, disk)
    losses = []
    for path, step in sorted(net.items()):
        new = net[moves[path]].after if path in moves else step.after
        if path not in moves and (folder := next((a for a in ancestors(path) if a in moves), b"")):
            new = disk.stat(moves[folder] + path[len(folder) :]) or new
            if step.before and not step.before.inode and new:  # a `.git` known only by its name
                continue
        if loss := loss_of(path, step.before, new):
            losses.append(loss)
    return losses


def describe_losses(losses: list[Loss]) -> str:
    """One sentence for the user or the model."""
    names = [
        f"{shown(loss.path)} ({'deleted or replaced' if loss.gone else 'changed'}; {loss.reason})"
        for loss in losses[:_NAMED]
    ]
    more = f" and {len(losses) - _NAMED:,} more" if len(losses) > _NAMED else ""
    return f"Undo cannot bring back what was not saved: {', '.join(names)}{more}."


def is_log(path: bytes) -> bool:
    """A log only grows, and whatever is running goes on writing to it."""
    return path.endswith(b".log")


def is_deletion(step: Step) -> bool:
    """Whether a step leaves no file where there was one."""
    had = step.before is not None and not step.before.is_folder
    return had and (step.after is None or is_folder(step.after))
