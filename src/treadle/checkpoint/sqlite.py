"""Checkpoints in a file, or in memory."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.checkpoint.sql import KEEP_STEPS, SCHEMA, Execute, SqlStore
from treadle.checkpoint.types import CheckpointError

BUSY_SECONDS = 30


class SQLiteStore(SqlStore):
    """Checkpoints for the processes of one machine. Only its owner can read a new file.

    A run's history keeps its last `keep_steps` steps, or with None all, and each step at which it
    stopped.
    """

    _NOW = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(
        self, path: str | os.PathLike[str], *, keep_steps: int | None = KEEP_STEPS
    ) -> None:
        super().__init__(keep_steps)
        self._path = str(path) if path == ":memory:" else os.path.abspath(os.path.expanduser(path))
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def _transaction(self) -> Iterator[Execute]:
        try:
            connection = self._connection = self._connection or self._connect()
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield lambda sql, parameters: connection.execute(sql, parameters).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise CheckpointError(f"the checkpoint store {self._path} failed: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path != ":memory:" and not os.path.exists(self._path):
            Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            Path(self._path).touch(0o600)
        connection = sqlite3.connect(
            self._path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        # One sync a write rather than several. It is busy if another process is switching too.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
        for statement in SCHEMA:
            connection.execute(statement)
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


class MemoryStore(SQLiteStore):
    """Checkpoints for one process. They are gone once the store is closed."""

    def __init__(self, *, keep_steps: int | None = KEEP_STEPS) -> None:
        super().__init__(":memory:", keep_steps=keep_steps)
