"""What a front end may choose when it opens a session. Unset means: as in the settings."""

from typing import Any

from msgspec import Struct

from treadle.coder.config import Mode, Overrides
from treadle.coder.kept_jobs import KeptJobs
from treadle.llm import Conversation, Effort, Provider


class Options(Struct, frozen=True, kw_only=True):
    """What a session is opened with, as flags give it. What is unset follows the settings."""

    model: str | Provider | None = None
    effort: Effort | None = None
    mode: Mode | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    max_rounds: int | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    timeout: float | None = None

    resume: str | None = None  # a session's id, or the start of one
    resume_latest: bool = False
    fork: bool = False  # go on in a copy of the resumed session
    conversation: Conversation | None = None  # start a new session from this

    #: Someone is there between turns, so background work need not end within its turn.
    interactive: bool = False
    mcp_servers: dict[str, dict[str, Any]] = {}  # beside those in the settings

    #: Work in the git worktree of this name, which is made if need be. "" makes up a new name.
    worktree: str | None = None
    name: str | None = None  # the session's name in lists
    #: These two go to the first turn that has a check, as its `Turn.best_of` and `first_pass`.
    best_of: tuple[str, ...] = ()
    first_pass: bool = False
    keep_jobs: KeptJobs | None = None  # takes over the background commands when the session closes
    extensions: tuple[str, ...] = ()  # the paths of extensions to load, beside those found

    add_dirs: tuple[str, ...] = ()  # more folders that edits and commands may change
    #: No sandbox and no limits on paths, and unless `mode` is given no questions. Deny rules hold.
    unconfined: bool = False

    overrides: Overrides | None = None  # what to add to the settings files, or leave out of them
    system_prompt: str | None = None  # in place of Treadle's own guidance
    append_system_prompt: str = ""
    tools: tuple[str, ...] | None = None  # the only built-in tools to offer, by name
    session_id: str | None = None  # for a new session or a fork, in place of a random one
    persist: bool = True  # false keeps no transcript, so the session cannot be resumed
