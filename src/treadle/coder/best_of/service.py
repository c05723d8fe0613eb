"""Looking at the attempts of best-of runs, applying one, and discarding them."""

import contextlib
import copy
from pathlib import Path

from treadle.coder.access import Access
from treadle.coder.best_of.records import (
    Attempt,
    Race,
    RaceChanged,
    load_races,
    race_path,
    save_race,
)
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.undo import Undo
from treadle.coder.worktrees import worktrees_of
from treadle.coder.worktrees.git import Git
from treadle.coder.worktrees.trees import apply_changes, snapshot
from treadle.coder.worktrees.worktree import Worktree
from treadle.errors import ConfigError, TreadleError
from treadle.llm.text import escape_surrogates

MAX_KEPT_RACES = 20


class BestOf:
    """The best-of runs that started from a session's files, in this or an earlier session."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._worktrees = worktrees_of(session.project)

    async def races(self) -> list[Race]:
        """The latest first. Attempts that a kill cut short are recorded as they were left."""
        here = escape_surrogates(str(self._session.workspace.root))
        races = [race for race in load_races(self._session.project.root) if race.root == here]
        for race in races:
            for attempt in race.attempts:
                if attempt.state == "running":
                    await self._recover(race, attempt)
        return races

    async def diff(self, race: Race, number: int) -> str:
        """What an attempt changed, as a unified diff. For one that still runs: so far."""
        attempt = attempt_of(race, number)
        commit = attempt.commit
        if attempt.base and attempt.state == "running":
            commit = await self._snapshot(
                await self._worktrees.named(attempt.worktree), attempt.base
            )
        if not (attempt.base and commit):
            return ""
        return escape_surrogates(await (await self._git()).diff(attempt.base, commit))

    async def pick(self, race: Race, number: int) -> None:
        """Apply an attempt in place of the one that is applied, as a turn that can be undone.

        The check is not run. Raises `TreadleError`, having changed nothing, on a conflict.
        """
        session = self._session
        session.require_idle()
        attempt = attempt_of(race, number)
        if attempt.state == "running" or not attempt.commit:
            why = "is still running" if attempt.state == "running" else "never started"
            raise TreadleError(f"attempt {number} {why}")

        async with session.get(Undo).as_turn(f"/best-of pick {number}"):
            await self.apply(race, attempt)
        session.note(f"The user applied best-of attempt {number}. Read files again before editing.")
        await session.save()

    async def discard(self, race: Race) -> None:
        """Remove a run's worktrees, commits and record. What was applied stays applied."""
        if any(attempt.state == "running" for attempt in race.attempts):
            raise TreadleError("its attempts are still running")
        await self.remove_worktrees(race)
        git = await self._git()
        for attempt in race.attempts:
            await git("update-ref", "-d", _ref(race, attempt))
        race_path(self._session.project.root, race.id).unlink(missing_ok=True)

    # The steps of a run

    def save(self, race: Race) -> None:
        """Store the record, and tell the front ends."""
        save_race(self._session.project.root, race)
        self._session.publish(RaceChanged(copy.deepcopy(race)))

    async def record_start(self, race: Race, attempt: Attempt, worktree: Worktree) -> None:
        """Note the files that an attempt starts from, so that only its own changes count."""
        git = await worktree.git()
        tree = await self._snapshot(worktree, "HEAD")
        attempt.base = await git.commit_tree(tree, "The start of a best-of attempt\n", "HEAD")
        await git("update-ref", _ref(race, attempt), attempt.base)

    async def record_end(self, race: Race, attempt: Attempt, worktree: Worktree) -> None:
        """Note the files that an attempt left, and measure its change."""
        if attempt.base is None:
            return
        git = await worktree.git()
        tree = await self._snapshot(worktree, attempt.base)
        commit = await git.commit_tree(tree, f"Best-of attempt {attempt.number}\n", attempt.base)
        await git("update-ref", _ref(race, attempt), commit)
        compare = ("diff-tree", "-r", "-z", "--no-renames", "--numstat", attempt.base, commit)
        counts = [row.split("\t")[:2] for row in await git.names(*compare)]
        attempt.commit = commit
        attempt.files = len(counts)
        attempt.added = sum(int(added) for added, _ in counts if added != "-")  # "-" is binary
        attempt.removed = sum(int(removed) for _, removed in counts if removed != "-")

    async def apply(self, race: Race, attempt: Attempt | None) -> None:
        """Take back the applied attempt, if any, and apply this one. Raises `ConflictError`."""
        earlier = race.attempts[race.applied - 1] if race.applied else None
        steps = [(earlier.commit, earlier.base)] if earlier else []
        steps += [(attempt.base, attempt.commit)] if attempt else []
        git = await self._git()
        async with self._session.get(Undo).changing():
            await apply_changes(git, [(old, new) for old, new in steps if old and new])
            race.applied = attempt.number if attempt else None
        self.save(race)

    async def remove_worktrees(self, race: Race) -> None:
        """The attempts' changes stay, as commits. A worktree that a session has open stays too."""
        for attempt in race.attempts:
            worktree = await self._worktrees.named(attempt.worktree)
            if worktree.path.exists() and not worktree.in_use:
                await self._worktrees.discard(worktree)

    async def expire(self) -> None:
        """Forget the oldest runs, but only those that had a winner and left no worktree."""
        for race in (await self.races())[MAX_KEPT_RACES:]:
            worktrees = [await self._worktrees.named(each.worktree) for each in race.attempts]
            if race.applied and not any(worktree.path.exists() for worktree in worktrees):
                with contextlib.suppress(TreadleError):
                    await self.discard(race)

    async def _recover(self, race: Race, attempt: Attempt) -> None:
        worktree = await self._worktrees.named(attempt.worktree)
        if worktree.in_use:
            return
        attempt.state = "interrupted"
        if worktree.path.exists():
            with contextlib.suppress(TreadleError):
                await self.record_end(race, attempt, worktree)
        save_race(self._session.project.root, race)

    async def _snapshot(self, worktree: Worktree, base: str) -> str:
        """Git's objects are open to commands, so a file that may not be read is left out.

        So is one that no tool may change, or applying the attempt would change it for the model.
        """
        access = self._session.get(Access)
        workspace = Workspace(worktree.path, worktree.path)

        def is_wanted(path: Path) -> bool:
            return access.readable(path, workspace) and not access.protected(path, workspace)

        return await snapshot(await worktree.git(), base, is_wanted)

    async def _git(self) -> Git:
        return await self._worktrees.git_in(self._session.workspace.root)


def attempt_of(race: Race, number: int) -> Attempt:
    """Raises `ConfigError` if the run has no attempt of that number."""
    if not 1 <= number <= len(race.attempts):
        raise ConfigError(f"there is no attempt {number}: give 1 to {len(race.attempts)}")
    return race.attempts[number - 1]


def _ref(race: Race, attempt: Attempt) -> str:
    return f"refs/treadle/best-of/{race.id}/{attempt.number}"
