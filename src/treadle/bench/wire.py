"""What passes between a trial and the process that it starts for the agent, or for the check."""

import asyncio
from typing import TypeVar

import msgspec
from msgspec import Struct

from treadle.bench.task import Step
from treadle.llm import Effort, ModelInfo, Reply, Request
from treadle.llm.provider import ErrorKind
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
    model: str
    steps: list[Step]
    limits: Limits  # for all the steps together
    effort: Effort | None
    variables: dict[str, str] = {}  # for the agent's commands


class Grade(Struct, tag=True):
    base: str  # the commit to make the patch against
    command: str | None
    timeout: float
    variables: dict[str, str] = {}


Order = Prepare | Work | Grade


class Ask(Struct, tag=True):
    id: int
    request: Request | None  # None asks for the model's window and price


class Withdraw(Struct, tag=True):
    id: int


class Answer(Struct):
    id: int
    reply: Reply | None = None
    info: ModelInfo | None = None
    error: str = ""
    kind: ErrorKind | None = None


class Worked(Struct, tag=True):
    reason: str = "completed"
    cause: str | None = None
    error: str | None = None
    seconds: float = 0
    compactions: int = 0
    transcript: str = ""  # Markdown
    warnings: list[str] = []


class Graded(Struct, tag=True):
    patch: str = ""
    no_patch: str = ""  # why there is none
    exit_code: int | None = None
    timed_out: bool = False
    output: str = ""
    passed: list[str] = []  # the names of tests, if the check lists them


class Broke(Struct, tag=True):
    error: str


def send(writer: asyncio.StreamWriter, message: Struct) -> None:
    data = to_json(message)
    writer.write(len(data).to_bytes(_HEADER) + data)


async def receive(reader: asyncio.StreamReader, decoder: msgspec.json.Decoder[T]) -> T | None:
    """None once the other side has gone."""
    try:
        size = int.from_bytes(await reader.readexactly(_HEADER))
        return decoder.decode(await reader.readexactly(size))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
