"""Checkpoints in PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from treadle.checkpoint.sql import KEEP_STEPS, SCHEMA, Execute, SqlStore
from treadle.checkpoint.types import CheckpointError
from treadle.errors import ConfigError, needs_extra

with needs_extra("postgres"):
    import psycopg

SECONDS = 30


class PostgresStore(SqlStore):
    """Checkpoints for many machines. It makes its tables on first use, and reconnects by itself.

    `keep_steps` is as for `SQLiteStore`.
    """

    _NOW = "EXTRACT(EPOCH FROM clock_timestamp())"

    def __init__(self, url: str, *, keep_steps: int | None = KEEP_STEPS) -> None:
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its message would repeat the password
            raise ConfigError("the URL should look like postgresql://USER@HOST/DATABASE") from None
        super().__init__(keep_steps)
        self._url = url
        self._connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def _transaction(self) -> Iterator[Execute]:
        def execute(sql: str, parameters: Sequence[Any]) -> list[Any]:
            cursor = connection.execute(sql.replace("?", "%s").encode(), parameters)
            return cursor.fetchall() if cursor.description else []

        try:
            connection = self._connect()
            with connection.transaction():
                yield execute
        except psycopg.Error as error:
            reason = str(error).strip().partition("\n")[0]
            raise CheckpointError(f"the PostgreSQL checkpoint store failed: {reason}") from error

    def _connect(self) -> psycopg.Connection[Any]:
        if self._connection:
            with suppress(psycopg.OperationalError):  # the server may have dropped it while idle
                self._connection.execute("")
                return self._connection
            self._disconnect()
        connection = psycopg.connect(self._url, autocommit=True, connect_timeout=SECONDS)
        # A holder that freezes in mid-write must not keep its run locked.
        for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {limit} = '{SECONDS}s'".encode())
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('treadle_runs'))")
            for statement in SCHEMA:
                connection.execute(statement.encode())
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
