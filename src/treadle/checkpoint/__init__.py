"""Run snapshots that another process can go on from."""

from treadle.checkpoint.leases import holding, require_new
from treadle.checkpoint.sqlite import MemoryStore, SQLiteStore
from treadle.checkpoint.types import (
    Checkpoint,
    CheckpointError,
    HistoryStore,
    Lease,
    LeaseLostError,
    RunClaimedError,
    RunNotFoundError,
    Status,
    Store,
)
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.checkpoint.postgres import PostgresStore
else:
    __getattr__ = lazy_exports(__name__, postgres=["PostgresStore"])

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "HistoryStore",
    "Lease",
    "LeaseLostError",
    "MemoryStore",
    "PostgresStore",
    "RunClaimedError",
    "RunNotFoundError",
    "SQLiteStore",
    "Status",
    "Store",
    "holding",
    "require_new",
]
