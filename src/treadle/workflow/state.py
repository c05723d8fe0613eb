"""A workflow's state, as it is checkpointed, and its events."""

from typing import Any, ClassVar, Literal, Self

from msgspec import Struct

from treadle.checkpoint import Checkpoint
from treadle.llm import Event, Json, Usage
from treadle.review import ReviewRequest
from treadle.runner import RunError
from treadle.runner.events import StepEvent
from treadle.tools import Reason


class Step(Struct):
    """One visit to a node, or one item of a map."""

    id: str
    node: str
    arguments: Json
    #: `asking` waits for a person to give a value, and then runs again from its start.
    status: Literal["pending", "started", "asking", "finished"] = "pending"
    attempts: int = 0
    output: Any = None
    memory: Json = {}
    answers: Json = {}  # the values that people gave it, by question
    items: dict[int, "Step"] = {}  # of a map: those that have begun and not finished, by index
    outputs: dict[int, Any] = {}  # of a map: those of its finished items, by index


class State(Struct):
    """Where a run stands. All values are in their JSON form."""

    input: Any
    steps: list[Step] = []  # those that have not yet handed on their output
    values: Json = {}  # each node's latest output
    path: list[str] = []  # nodes in the order that they finished
    arrived: dict[str, dict[str, list[Any]]] = {}  # what waits at each join, by source
    ended: Json = {}  # what last reached END, by source
    count: int = 0  # of steps made
    usage: Usage = Usage()
    origin: str = ""  # the id that the run began with, so that its forks ask the same questions
    ended_earlier: dict[str, list[Any]] = {}  # what reached END before `ended`, by source


class WorkflowResult(Struct, kw_only=True):
    """How a run of a workflow ended. `output` is set only if `reason` is `completed`."""

    run_id: str
    reason: Reason
    cause: str | None = None
    error: str | None = None
    output: Any = None
    state: State
    pending: list[ReviewRequest] = []
    checkpoint: Checkpoint | None = None
    exception: BaseException | None = None

    def unwrap(self) -> Any:
        """The output. Raises `RunError` unless the run completed."""
        if self.reason != "completed":
            raise RunError(self) from self.exception
        return self.output


class WorkflowStart(Event, tag="workflow_start"):
    """The first event of a run, and of each resumption."""

    type: ClassVar[Literal["workflow_start"]]
    run_id: str
    workflow: str


class NodeStart(Event, tag="node_start"):
    """An attempt at a step begins. Each item of a map is a step, such as `fetch#2[0]`."""

    type: ClassVar[Literal["node_start"]]
    step: str
    node: str
    attempt: int


class NodeEnd(Event, tag="node_end"):
    """An attempt has ended: with its `output` as JSON, with an `error`, or to wait for a person."""

    type: ClassVar[Literal["node_end"]]
    step: str
    node: str
    error: str | None
    output: Any = None


class WorkflowEnd(Event, tag="workflow_end", dict=True):
    """The last event of a run."""

    type: ClassVar[Literal["workflow_end"]]
    reason: Reason
    cause: str | None
    error: str | None

    @classmethod
    def of(cls, result: WorkflowResult) -> Self:
        """The event that reports `result`."""
        event = cls(result.reason, result.cause, result.error)
        event.__dict__["result"] = result
        return event

    @property
    def result(self) -> WorkflowResult:
        """The whole result. It is no part of the JSON form."""
        result: WorkflowResult = self.__dict__["result"]
        return result


#: What a workflow's stream yields: its own events, and those of its agents.
WorkflowEvent = WorkflowStart | NodeStart | NodeEnd | WorkflowEnd | StepEvent
