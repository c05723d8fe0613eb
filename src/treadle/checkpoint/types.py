"""A run's snapshot, and the contract of whatever keeps it."""

import time
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.errors import TreadleError
from treadle.llm.messages import new_id
from treadle.review.types import Review, ReviewRequest

FORMAT_VERSION = 1
NEWEST_VERSION = 2  # which only a workflow writes, in the midst of a map
Status = Literal["running", "completed", "limit", "cancelled", "blocked", "paused", "error"]


class CheckpointError(TreadleError):
    """A store failed, or a run is not in a state that allows what was asked."""


class RunNotFoundError(CheckpointError):
    """The store has no such run or checkpoint."""


class RunClaimedError(CheckpointError):
    """Another process holds the run."""


class LeaseLostError(CheckpointError):
    """Another process has taken the run over."""


class Checkpoint(Struct, frozen=True, kw_only=True):
    """The state of a run at one step. All of it is JSON."""

    version: int = FORMAT_VERSION
    run_id: str
    kind: str = ""  # what can resume it: `runner`, or `workflow:NAME`
    status: Status = "running"  # it stays `running` if its process dies
    state: dict[str, Any] = {}
    log: Sequence[Any] = ()  # what only grows, such as messages; a store writes just the new part
    pending: list[ReviewRequest] = []
    saved_at: float = field(default_factory=time.time)
    id: str = ""  # only a checkpoint that has one enters the run's history
    step: int = 0  # it counts up within a run
    parent_id: str | None = None  # the checkpoint before it, which for a fork is in another run

    def after(self, previous: "Checkpoint | None") -> "Checkpoint":
        """This checkpoint as the next in its run, with an id and a step.

        Its pending requests then name the run and this checkpoint.
        """
        own_id = new_id("ckpt")
        pending = [replace(each, run_id=self.run_id, checkpoint_id=own_id) for each in self.pending]
        step = previous.step + 1 if previous else 1
        parent_id = previous.id if previous and previous.id else None
        return replace(self, id=own_id, step=step, parent_id=parent_id, pending=pending)


class Lease(Struct, frozen=True):
    """The right to write to one run, for `seconds` after each renewal."""

    run_id: str
    token: str
    seconds: float


class Store(Protocol):
    """Only the holder of a run's latest lease can write to it."""

    async def claim(self, run_id: str, seconds: float = 30, *, force: bool = False) -> Lease:
        """Take a run's lease. Raises `RunClaimedError` while another runs, unless `force`."""

    async def renew(self, lease: Lease) -> None:
        """Extend a lease. Raises `LeaseLostError` if the run has been taken over."""

    async def release(self, lease: Lease) -> None:
        """Give a lease up, so that another process can claim the run at once."""

    async def save(self, checkpoint: Checkpoint, lease: Lease, *, unchanged: int = 0) -> None:
        """Replace the run's checkpoint, all or nothing. Raises `LeaseLostError`.

        The first `unchanged` entries of its log are already stored.
        """

    async def load(self, run_id: str) -> Checkpoint:
        """A run's latest checkpoint. Raises `RunNotFoundError`."""

    async def runs(self, status: Status | None = None, *, prefix: str = "") -> list[Checkpoint]:
        """Checkpoints without their logs, oldest first. `prefix` is how their ids start."""

    async def delete(self, run_id: str) -> None:
        """Remove all that is stored of a run."""

    async def answer(self, run_id: str, review: Review) -> None:
        """Leave the answer to a pending request, for whoever resumes the run. The first stands."""

    async def answers(self, run_id: str) -> list[Review]:
        """The answers that a run has been given."""

    async def aclose(self) -> None:
        """Close the connection to the database."""


class HistoryStore(Store, Protocol):
    """A store that also keeps a run's earlier checkpoints, as the built-in ones do."""

    async def history(self, run_id: str) -> list[Checkpoint]:
        """A run's checkpoints without their logs, oldest first. Raises `RunNotFoundError`."""

    async def load_at(self, run_id: str, checkpoint_id: str) -> Checkpoint:
        """One checkpoint of a run's history, with its log as it was then."""

    async def fork(
        self, run_id: str, checkpoint_id: str | None = None, *, new_run_id: str | None = None
    ) -> Checkpoint:
        """Copy a checkpoint, by default the latest, as the start of a new run to resume.

        The first run does not change. Answers that it got later are not copied.
        """
