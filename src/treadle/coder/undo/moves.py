"""Finding what was moved, from inode numbers, so that it can go back by a rename."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from treadle.coder.undo.disk import Disk
from treadle.coder.undo.records import State, Step, is_folder


class Moves:
    """What some turns moved, with all else that is now in the folders that they moved."""

    def __init__(self, net: dict[bytes, Step], disk: Disk) -> None:
        """`net` has each path's first and last state. Paths that go along are added to it."""
        self._net = net
        self._disk = disk
        self.pairs = find_moves(net, disk)  #: from where a thing was to where it went
        self._pair_rest_of_folders()
        #: The pairs that only a rename can take back, since one end was not saved.
        self.unsaved = [
            (origin, place)
            for origin, place in self.pairs.items()
            if is_opaque(net[origin].before) or is_opaque(net[place].after)
        ]

    def with_other_ends(self, chosen: set[bytes]) -> set[bytes]:
        """These paths and the other ends of their moves: a move goes back whole or not at all."""
        unsaved = {path for pair in self.unsaved for path in pair}
        count = 0
        while count != len(chosen):
            count = len(chosen)
            for pair in self.pairs.items():
                if not chosen.isdisjoint(pair):
                    chosen.update(pair)
            whole = chosen & unsaved
            chosen |= {path for path in self._net if not whole.isdisjoint(ancestors(path))}
        return chosen

    def _pair_rest_of_folders(self) -> None:
        places = set(self.pairs.values())
        for origin, place in list(self.pairs.items()):
            old = self._net[origin].before
            new = self._net[place]
            if not is_folder(old) or is_opaque(old) or is_opaque(new.after):
                continue
            for name in self._disk.names_in(place) if is_folder(self._disk.stat(place)) else ():
                target = origin + b"/" + name
                source = place + b"/" + name
                if target not in self.pairs and source not in places:
                    self._pair_by_name(target, source, was_there=is_folder(new.before))

    def _pair_by_name(self, target: bytes, source: bytes, *, was_there: bool) -> None:
        old = self._net[target].before if target in self._net else None
        if source in self._net:
            if not _may_be_the_same(old, self._net[source].after):
                return
        elif not (was_there or old or self._disk.has(target)) and (new := self._disk.stat(source)):
            self._net[source] = Step(None, replace(new, skipped="ignored"))  # it came later
        else:
            return
        self._net.setdefault(target, Step(None, None))
        self.pairs[target] = source


def _may_be_the_same(old: State | None, new: State | None) -> bool:
    """Whether what has the same name in a moved folder should go back as the old one."""
    if new is None:
        return False
    if is_opaque(new):
        return old is None or (is_opaque(old) and old.is_folder == new.is_folder)
    return old is not None and old.is_file and new.is_file


def find_moves(net: Mapping[bytes, Step], disk: Disk) -> dict[bytes, bytes]:
    """For each path whose first occupant has moved, the path where that ended up."""
    arrivals = {
        step.after.inode: path
        for path, step in net.items()
        if step.after and _left_or_came(step.after, step.before) and not os.path.isabs(path)
    }
    moves: dict[bytes, bytes] = {}
    hosts: set[tuple[bytes, bytes]] = set()  # pairs of folders between which something moved
    for origin, step in sorted(net.items(), reverse=True):  # what is in a folder comes first
        old = step.before
        if not (old and _left_or_came(old, step.after)) or os.path.isabs(origin):
            continue
        place = arrivals.get(old.inode)
        if place is None or (new := net[place].after) is None or old.is_folder != new.is_folder:
            continue
        # File systems reuse an inode's number at once, so that alone proves nothing.
        if (
            (old.size, old.mtime) == (new.size, new.mtime)
            or _is_older(disk, place, new, old.ctime)
            or ((origin, place) in hosts and not disk.born(place))
        ):
            moves[origin] = arrivals.pop(old.inode)
            hosts.add((os.path.dirname(origin), os.path.dirname(place)))
    return moves


def is_opaque(state: State | None) -> bool:
    """Whether there is something whose content, or list of entries, was not saved."""
    return state is not None and state.content is None


def ancestors(path: bytes) -> list[bytes]:
    """The folders above a path, the nearest first, without the root."""
    found = []
    while path := path.rpartition(b"/")[0]:
        found.append(path)
    return found


def _left_or_came(state: State, other: State | None) -> bool:
    """Whether one path holds this inode on one side of a step only."""
    if not state.inode:
        return False
    if other is None or other.inode != state.inode:
        return True
    return other.is_folder != state.is_folder


def _is_older(disk: Disk, path: bytes, state: State, moment: int) -> bool:
    now = disk.stat(path)
    return now is not None and now.inode == state.inode and 0 < disk.born(path) <= moment
