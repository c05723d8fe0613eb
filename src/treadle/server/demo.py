"""`treadle demo --web`: three scripted sessions at work with the real tools."""

import asyncio
import os
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from treadle.browser import open_browser
from treadle.coder import Options, Turn
from treadle.headless.demo import BUG, FIX, TEST, scratch_repository
from treadle.llm import Block, Emit, Event, Reply, Request, Text
from treadle.programs import git_output
from treadle.server.listener import Page, run_server
from treadle.server.sessions import Sessions
from treadle.session.words import own_words
from treadle.testing import ScriptedProvider, call

WORD_SECONDS = 0.01
_FIX_TASK = "Fix the failing test."
_MEAN_TASK = "Add a mean() function, in a module of its own."
_EMPTY_TASK = "What should median([]) do?"
_MEAN = '''\
"""Averages other than the median."""


def mean(values):
    """The sum of the values, divided by their number."""
    values = list(values)
    if not values:
        raise ValueError("mean() needs at least one value")
    return sum(values) / len(values)
'''
_UNSCRIPTED = (
    "I am a script, so I cannot act on that. You can still try **Changes**: comment on a line, "
    "revert a file, or undo the turn.\n\nFor a real model, run `treadle web` in your own project."
)


def _todos(done: int) -> Block:
    steps = ("Run the tests", "Fix median()", "Run the tests again")
    states = ["completed"] * done + ["in_progress"] + ["pending"] * len(steps)
    return call(
        "todo", todos=[{"content": c, "status": s} for c, s in zip(steps, states, strict=False)]
    )


_SCRIPTS: dict[str, list[list[str | Block]]] = {
    _FIX_TASK: [
        ["First, the tests.", _todos(0), call("bash", command=TEST)],
        ["One fails. Let me read the code.", call("read", path="stats.py")],
        [
            "A list of even length has two middle values, and `median()` returns the upper one.",
            _todos(1),
            call("edit", path="stats.py", old_string=BUG, new_string=FIX),
        ],
        [call("bash", command=TEST), _todos(3)],
        [
            "`median()` now averages the two middle values when the length is even:\n\n"
            "```python\nmedian([4, 1, 3, 2])  # 2.5, and before the fix 3\n```"
        ],
    ],
    _MEAN_TASK: [
        ["I will put it in `averages.py`.", call("write", path="averages.py", content=_MEAN)],
        ["Added `mean()`. It is in this session's worktree until you **bring the work back**."],
    ],
    _EMPTY_TASK: [
        [
            call("read", path="stats.py"),
            call(
                "ask_user",
                question="median([]) raises IndexError today. What would you like instead?",
                choices=["Raise ValueError with a clear message", "Return None"],
            ),
        ],
        ["Noted. A real model would now make that change."],
    ],
}


def _next_step(request: Request) -> list[str | Block]:
    """It keeps no state, so any number of sessions can share it."""
    replies = 0
    for message in reversed(request.messages):
        if task := own_words(message):
            steps = _SCRIPTS.get(task, [])
            return steps[replies] if replies < len(steps) else [_UNSCRIPTED]
        replies += message.role == "assistant"
    return [_UNSCRIPTED]


class _PacedScript(ScriptedProvider):
    """Slow enough to be seen streaming."""

    async def complete(self, request: Request, emit: Emit) -> Reply:
        async def paced(event: Event) -> None:
            await emit(event)
            await asyncio.sleep(WORD_SECONDS)

        return await super().complete(request, paced)


async def run_web_demo(address: str | None, *, show: bool) -> None:
    """Serve the page for a scratch repository, until a signal comes. `show` opens a browser."""
    environment = dict(os.environ)

    def open_with_the_users_home(link: str) -> None:
        with mock.patch.dict(os.environ, environment):
            open_browser(link)

    with scratch_repository() as folder:
        os.chdir(folder)
        has_commit = _commit_all(folder)

        async def start_sessions(sessions: Sessions) -> None:
            for task in _SCRIPTS:
                apart = task == _MEAN_TASK and has_commit
                options = replace(sessions.defaults, worktree="mean" if apart else None)
                loaded, _ = await sessions.open(options)
                turn = Turn([Text(task)], until=TEST if task == _FIX_TASK else None)
                await loaded.start_and_store(turn)

        model = _PacedScript(then=_next_step, name="scripted/demo")
        await run_server(
            Options(model=model, mode="accept-edits", allow=("bash",)),
            address=address,
            token=None,
            allow_remote=False,
            max_sessions=32,
            page=Page(open_with_the_users_home if show else None, start_sessions),
        )


def _commit_all(folder: Path) -> bool:
    identity = ("-c", "user.name=Treadle", "-c", "user.email=demo@treadle.invalid")
    git_output(folder, "add", ".")
    return bool(git_output(folder, *identity, "commit", "-m", "Add median()"))
