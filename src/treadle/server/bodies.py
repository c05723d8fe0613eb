"""What requests and responses hold. The OpenAPI description is made from these, docstrings too."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from treadle.coder import Choice
from treadle.coder.config import Mode
from treadle.llm import Effort, Message, Usage
from treadle.review import ReviewRequest
from treadle.spawn import TaskState
from treadle.tools import Reason

MAX_IMAGES = 20

Name = Annotated[str, Meta(min_length=1, max_length=1000)]
ShellCommand = Annotated[str, Meta(pattern=r"^[^\x00]*$", min_length=1)]
Seq = Annotated[int, Meta(ge=0, le=2**53)]


class Body(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class NoFields(Body):
    pass


class Change(Body, kw_only=True):
    """What is left out stays as it is. A null effort leaves it to the model. `name` is shown in
    lists. `check` is the command that turns started by `input` must pass, or null for none.
    """

    model: Name | None = None
    effort: Effort | UnsetType | None = UNSET
    mode: Mode | None = None
    name: Annotated[str, Meta(max_length=1000)] | None = None
    check: ShellCommand | UnsetType | None = UNSET


class Open(Change, kw_only=True):
    """A new session, or with `resume` (an id, or its start) or `continue` a stored one.

    `worktree` names one to work in, and "" makes up a name. With `restore`, a stored session gets
    the model, effort and mode that it had on a server, and asks again what it was asking.
    """

    resume: Name | None = None
    latest: bool = field(default=False, name="continue")
    worktree: Annotated[str, Meta(max_length=100)] | None = None
    restore: bool = False


class Fork(Body, kw_only=True):
    """With `at`, the copy ends just before the prompt of that index."""

    at: Annotated[int, Meta(ge=0)] | None = None


class Picture(Body, kw_only=True):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: bytes
    type: Literal["image"] = "image"


class Content(Body, kw_only=True):
    """Needs text that is not blank, or an image."""

    text: str = ""
    images: Annotated[list[Picture], Meta(max_length=MAX_IMAGES)] = []


class Prompt(Content, kw_only=True):
    """With `until`, the turn goes on until that command passes, for at most `attempts` tries."""

    until: ShellCommand | None = None
    attempts: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    wait: bool = False


class Compact(Body, kw_only=True):
    focus: str = ""


class Decide(Body, kw_only=True):
    """`patch` replaces some of the call's arguments. `always` saves the request's rule, and
    `for_session` applies it until the session ends. `reason` is also the answer to a question.
    """

    allow: bool
    always: bool = False
    reason: str = ""
    patch: dict[str, Any] | None = None
    for_session: bool = False


class RunCommand(Body, kw_only=True):
    """With `wait`, the answer to a command that starts a turn comes when the turn has ended."""

    arguments: Annotated[str, Meta(pattern=r"^[^\x00]*$")] = ""
    wait: bool = False


class SignIn(Body, kw_only=True):
    code: Name


class SignedIn(Struct):
    token: str


class Models(Struct):
    """`problem` says why there is no `default`, if there is none."""

    default: str | None
    models: list[str]
    problem: str | None


class Page(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    offset: Annotated[int, Meta(ge=0, le=2**53)] = 0


class History(Struct):
    all: Annotated[bool, Meta(description="Also what was compacted or cleared away")] = False


class Position(Struct):
    after: Annotated[Seq, Meta(description="Replay what came after this")] | UnsetType = UNSET
    follow: Annotated[bool, Meta(description="If false, end when the replay does")] = True


class Health(Struct):
    ok: bool


class Info(Struct):
    version: str
    cwd: str
    root: str
    model: str | None
    providers: list[str]
    sandbox: bool
    sessions: int
    max_sessions: int


class State(Struct):
    """`seq` is the number of the latest event, and `permissions` counts the waiting reviews."""

    id: str
    model: str | None
    effort: Effort | None
    mode: Mode
    busy: bool
    seq: int
    permissions: int
    usage: Usage
    context_tokens: int


class Listed(Struct):
    """`updated` is null until the session has a message."""

    id: str
    title: str
    updated: datetime | None
    loaded: bool
    busy: bool


class SessionList(Struct):
    sessions: list[Listed]
    total: int


class Messages(Struct):
    """Events after `seq` are not reflected here."""

    messages: list[Message]
    seq: int


class PastPrompt(Struct):
    index: int
    text: str


class Prompts(Struct):
    prompts: list[PastPrompt]


class Accepted(Struct):
    """The events of this request come after `after_seq`."""

    after_seq: int


class Finished(Struct):
    """How a turn ended, as in its `done` event."""

    after_seq: int
    reason: Reason
    cause: str | None
    text: str
    error: str | None
    usage: Usage
    rounds: int


class Cancelled(Struct):
    """`unsent` is steering that the model never got."""

    cancelled: bool
    unsent: list[str]


class Permissions(Struct):
    permissions: list[ReviewRequest]


class Remembered(Struct):
    allowed: bool
    persisted: bool
    error: str | None


class Task(Struct):
    """`addresses` are those of the servers that a job has started."""

    id: str
    kind: Literal["command", "agent"]
    description: str
    state: TaskState
    addresses: list[str] = []


class Tasks(Struct):
    tasks: list[Task]


class Command(Struct):
    name: str
    description: str
    hint: str
    while_busy: bool


class Commands(Struct):
    commands: list[Command]


class Answer(Struct):
    """To pick a choice, run the command again with its `arguments`. `session` is one that the
    command opened, and `after_seq` is set if it started a turn. With `multiple`, several choices
    may be picked, joined by spaces. `edit` is the path of a file for the person to edit.
    """

    text: str
    format: Literal["text", "markdown", "diff"]
    choices: list[Choice]
    draft: str
    session: State | None = None
    after_seq: int | None = None
    result: Finished | None = None
    multiple: bool = False
    edit: str | None = None
