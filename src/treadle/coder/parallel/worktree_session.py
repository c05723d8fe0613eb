"""A session that works in a worktree of its own, and `/merge`, which brings the work back."""

import contextlib
import os
import re
import time

from msgspec.structs import replace

from treadle.coder.command import Answer, Choice
from treadle.coder.project import Project
from treadle.coder.session import CodingSession
from treadle.coder.store import list_sessions, live_sessions
from treadle.coder.turn import Turn
from treadle.coder.worktrees import worktrees_of
from treadle.coder.worktrees.copying import filtered_files, matching_ignored
from treadle.coder.worktrees.merging import MergeReport
from treadle.coder.worktrees.preparing import copy_into, run_setup, workspace_in
from treadle.coder.worktrees.worktree import Worktree
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm import Text

#: Files in a worktree's git folder, each there until its step of the set-up has succeeded.
_TO_COPY = "treadle-to-copy"
_TO_SET_UP = "treadle-to-set-up"
_RESOLVE = "--resolve"
_KEEP = "--keep"


class WorktreeSession:
    """Holds the worktree for as long as the session is open."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._origin = session.workspace
        self._worktrees = worktrees_of(session.project)
        self._worktree: Worktree
        self._is_new = False

    async def enter(self) -> None:
        """Make or find the worktree, and move the session into it."""
        session = self._session
        chosen = session.options.worktree
        name = chosen or f"{time.strftime('%b%d').lower()}-{os.urandom(2).hex()}"
        entering = self._worktrees.enter(name, self._origin.root)
        self._worktree, self._is_new = await session.exit_stack.enter_async_context(entering)
        if self._is_new and (own := self._worktree.git_folder):
            (own / _TO_COPY).touch()
            (own / _TO_SET_UP).touch()
        if not chosen:
            session.exit_stack.push_async_callback(self._remove_if_unused)
        session.options = replace(session.options, worktree=name)
        session.workspace = workspace_in(self._worktree.path, self._origin, self._origin.root)

    async def prepare(self) -> None:
        """Copy the ignored files and run the set-up command, unless that has been done."""
        session = self._session
        own = self._worktree.git_folder
        assert own is not None
        checkout = await self._worktrees.git_in(self._origin.root)
        if self._is_new:
            await self._warn_of_what_is_missing(len(await checkout.status("-unormal")))
        if (own / _TO_COPY).exists():
            entries = await matching_ignored(checkout, session.settings.worktree.copy)
            dirty = {path for _, path in await checkout.status("-uno")}
            entries += [path for path in await filtered_files(checkout) if path not in dirty]
            await copy_into(session, self._origin, session.workspace, entries)
            (own / _TO_COPY).unlink(missing_ok=True)
        if (own / _TO_SET_UP).exists():
            try:
                if (command := session.settings.worktree.setup) and command.strip():
                    await run_setup(session, command, session.workspace)
                (own / _TO_SET_UP).unlink(missing_ok=True)
            except TreadleError as error:
                problem = f"The worktree is not ready: {describe_error(error)}"
                session.warn(problem)
                session.note(problem)

    async def _warn_of_what_is_missing(self, uncommitted: int) -> None:
        session = self._session
        if session.conversation.messages:
            news = f"This session goes on in a new worktree, {self._worktree.path}."
            session.warn(news)
            session.note(f"{news} Read files again before you rely on them.")
        if uncommitted:
            paths = f"{uncommitted} path{'s' * (uncommitted > 1)}"
            session.warn(f"The checkout's uncommitted changes ({paths}) are not in the worktree.")
        git = await self._worktree.git()
        if not session.settings.worktree.setup and await git.submodules():
            session.warn("The worktree's submodules are empty: `!git submodule update --init`.")

    async def _remove_if_unused(self) -> None:
        """A worktree with a made-up name goes again if nothing at all was done in it."""
        root = self._session.project.root
        with contextlib.suppress(TreadleError, OSError):
            used = any(info.card.worktree == self._worktree.name for info in list_sessions(root))
            used |= any(s.root == str(self._worktree.path) for s in live_sessions(root).values())
            # Another session may follow this one there, as after /new, and makes it again.
            if not (used or await self._worktree.work()):
                await self._worktrees.discard(self._worktree)


async def merge_worktree(project: Project, name: str, message: str = "") -> MergeReport:
    """Bring a worktree's work back into the checkout. `name` may also be its session's.

    What is uncommitted is first committed with `message`, or else with the session's name or title.
    """
    worktrees = worktrees_of(project)
    sessions = [info for info in list_sessions(project.root) if info.card.worktree]
    if all(worktree.name != name for worktree in await worktrees.existing()):
        named = (info for info in sessions if name in (info.card.name, info.id))
        name = next((info.card.worktree or name for info in named), name)
    there = [info for info in sessions if info.card.worktree == name]
    if any(info.live and info.card.state == "working" for info in there):
        raise TreadleError(f"a turn is running in {name}: wait for it, or interrupt it")
    subject = (there[0].card.name or there[0].title) if there else ""
    return await worktrees.merge(name, message or subject)


async def merge_command(session: CodingSession, arguments: str) -> Answer:
    """/merge: this session's worktree, or the one that is named."""
    worktrees = worktrees_of(session.project)
    own = session.options.worktree
    parsed = re.fullmatch(r"(?!-m\b)(\S+)?\s*(?:-m\s+(.+))?|-m\s+(.+)", arguments, re.DOTALL)
    if parsed is None:
        raise ConfigError("write /merge [NAME] [-m MESSAGE]")
    name = parsed[1] or own
    message = (parsed[2] or parsed[3] or "").strip("\"'")
    if name == _KEEP:
        return Answer(text="Nothing was merged.")
    if name is None:
        choices = [Choice(each.name, each.name, each.branch) for each in await worktrees.existing()]
        question = "Merge which worktree?" if choices else "There are no worktrees."
        return Answer(text=question, choices=choices)
    if name == _RESOLVE and own:
        return await _resolution(session, own)
    if name == own and (running := [t.id for t in session.tasks.running if t.kind == "agent"]):
        raise TreadleError(f"{running[0]} is still at work here: wait for it, or stop it")
    report = await merge_worktree(session.project, name, message)
    if report.outcome == "conflict" and name == own and session.options.interactive:
        choices = [
            Choice(_RESOLVE, "Have the agent resolve them", "in the worktree"),
            Choice(_KEEP, "Leave it for now"),
        ]
        return Answer(text=f"Conflicts\n{report.text}", choices=choices)
    if not report.ok:
        raise TreadleError(report.text)
    if report.outcome == "merged":
        session.note(f"The user committed the worktree {name}, and merged it into {report.into}.")
    return Answer(text=report.text)


async def _resolution(session: CodingSession, name: str) -> Answer:
    report = await worktrees_of(session.project).merge(name)
    if report.outcome != "conflict":
        return Answer(text=report.text)
    prompt = (
        f"Run `git merge {report.into}` here, and resolve the conflicts so that the intent of both "
        "sides is kept. Run the tests, and commit the merge. Then tell me to run /merge again."
    )
    return Answer(turn=Turn([Text(prompt)]))
