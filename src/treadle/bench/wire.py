"""What passes between a trial and the process that it starts for the agent, or for the check."""

import asyncio
from typing import TypeVar

import msgspec
from msgspec import Struct

from treadle.bench.task import Step
from treadle.llm import Effort, ErrorKind, ModelInfo, Reply, Request
from treadle.llm.text import to_json
from treadle.tools import Limits

T = TypeVar("T")
#: In the trial's home: a link to each path that must be unreadable.
HIDDEN = ".hidden"
_HEADER = 8  # bytes


class Prepare(Struct, tag=True):
    """Run the user's set-up command, unconfined. The answer is a `Graded`."""

    command: str
    variables: dict[str, str]


class Work(Struct, tag=True):
    """Have the agent do these steps. The answer is a `Worked`."""

    model: str
    steps: list[Step]
    limits: Limits  # for all the steps together
    effort: Effort | None
    variables: dict[str, str] = {}  # for the agent's commands


class Grade(Struct, tag=True):
    """Make the patch, and run the check if there is one. The answer is a `Graded`."""

    base: str  # the commit to make the patch against
    command: str | None
    timeout: float
    variables: dict[str, str] = {}


Order = Prepare | Work | Grade


class Ask(Struct, tag=True):
    """A request that the agent's process has for the model."""

    id: int
    request: Request | None  # None asks for the model's window and price


class Withdraw(Struct, tag=True):
    """That request was cancelled."""

    id: int


class Answer(Struct):
    """The model's answer to an `Ask`, or its error."""

    id: int
    reply: Reply | None = None
    info: ModelInfo | None = None
    error: str = ""
    kind: ErrorKind | None = None


class Worked(Struct, tag=True):
    """How the agent's work ended."""

    reason: str = "completed"
    cause: str | None = None
    error: str | None = None
    seconds: float = 0
    compactions: int = 0
    transcript: str = ""  # Markdown
    warnings: list[str] = []


class Graded(Struct, tag=True):
    """The patch, and how a command ended."""

    patch: str = ""
    no_patch: str = ""  # why there is none
    exit_code: int | None = None
    timed_out: bool = False
    output: str = ""
    passed: list[str] = []  # the names of tests, if the check lists them


class Broke(Struct, tag=True):
    """The order could not be carried out."""

    error: str


def send(writer: asyncio.StreamWriter, message: Struct) -> None:
    """Write one message, after its length."""
    data = to_json(message)
    writer.write(len(data).to_bytes(_HEADER) + data)


async def receive(reader: asyncio.StreamReader, decoder: msgspec.json.Decoder[T]) -> T | None:
    """None once the other side has gone."""
    try:
        size = int.from_bytes(await reader.readexactly(_HEADER))
        return decoder.decode(await reader.readexactly(size))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
