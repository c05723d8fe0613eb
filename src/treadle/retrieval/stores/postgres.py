"""A store in PostgreSQL, with the pgvector extension."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec import json

from treadle.errors import ConfigError, needs_extra
from treadle.retrieval.filters import Condition, Equal, In, Range
from treadle.retrieval.stores.base import FORMAT_VERSION, BlockingStore, Space, check_name
from treadle.retrieval.stores.sql import where
from treadle.retrieval.types import Document, Entry, Vector

if TYPE_CHECKING:
    import psycopg

MAX_INDEXED_DIMENSIONS = 2000  # pgvector's limit for HNSW


class PgVectorStore(BlockingStore):
    """Approximate search by an HNSW index, in `table` and `table`_space. Needs pgvector 0.8.

    `url` is a libpq connection string. The first write makes the tables, and the extension if it
    is missing.
    """

    def __init__(self, url: str, *, table: str = "treadle_chunks") -> None:
        check_name("table", table)
        super().__init__(f"PostgreSQL table {table}")
        with needs_extra("postgres"):
            import psycopg
        try:
            self._settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its message would repeat the password
            raise ConfigError("the URL should look like postgresql://USER@HOST/DATABASE") from None
        self._table = f'"{table}"'
        self._space_table = f'"{table}_space"'
        self._connection: psycopg.Connection[Any] | None = None

    def _run(self, statement: str, *parameters: object) -> "psycopg.Cursor[Any]":
        assert self._connection is not None
        # A plan made for one filter's values can be very wrong for another's.
        return self._connection.execute(statement, parameters, prepare=False)

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        import psycopg

        try:
            with self._connect().transaction():
                if write:  # so that two writers of one document do not both insert
                    self._lock_on(self._table)
                yield
        except psycopg.Error as error:
            raise self._failure(error) from error

    def _connect(self) -> "psycopg.Connection[Any]":
        import psycopg

        if self._connection is not None:
            try:
                self._run("")
                return self._connection
            except psycopg.OperationalError:  # the server hung up while we were idle
                self._close()
        settings = {"connect_timeout": 10, **self._settings}
        self._connection = psycopg.connect(autocommit=True, **settings)
        return self._connection

    def _lock_on(self, name: str) -> None:
        self._run("SELECT pg_advisory_xact_lock(hashtext(%s))", f"treadle {name}")

    def _space(self) -> Space | None:
        # Read from the catalog itself: a cached lookup can miss a table made while we waited.
        exists = "SELECT FROM pg_class WHERE relname = %s AND pg_table_is_visible(oid)"
        if not self._run(exists, self._space_table.strip('"')).rowcount:
            return None
        [(version,)] = self._run(f"SELECT version FROM {self._space_table}")
        self._check_version(version)
        [row] = self._run(f"SELECT embedder, dimensions FROM {self._space_table}")
        return Space(*row)

    def _create(self, space: Space) -> None:
        self._lock_on("extension")
        self._run("CREATE EXTENSION IF NOT EXISTS vector")
        self._run(f"CREATE TABLE {self._space_table} (version int, embedder text, dimensions int)")
        row = (FORMAT_VERSION, space.embedder, space.dimensions)
        self._run(f"INSERT INTO {self._space_table} VALUES (%s, %s, %s)", *row)
        self._run(
            f"CREATE TABLE {self._table} (key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "
            "document text NOT NULL, id text NOT NULL, text text NOT NULL, "
            f"metadata jsonb NOT NULL, embedding vector({space.dimensions}) NOT NULL)"
        )
        self._run(f"CREATE INDEX ON {self._table} USING hash (document)")  # ids of any length
        self._run(f"CREATE INDEX ON {self._table} USING gin (metadata jsonb_path_ops)")
        if space.dimensions <= MAX_INDEXED_DIMENSIONS:
            self._run(f"CREATE INDEX ON {self._table} USING hnsw (embedding vector_ip_ops)")

    def _put(self, documents: Mapping[str, Sequence[Entry]]) -> None:
        cursor = self._run(f"DELETE FROM {self._table} WHERE document = ANY(%s)", list(documents))
        columns = "document, id, text, metadata, embedding"
        with cursor.copy(f"COPY {self._table} ({columns}) FROM STDIN") as copy:
            for id, entries in documents.items():
                for entry in entries:
                    chunk = entry.chunk
                    vector = _json(list(entry.vector))
                    copy.write_row((id, chunk.id, chunk.text, _json(chunk.metadata), vector))

    def _load(self, ids: Sequence[str]) -> dict[str, list[Entry]]:
        rows = self._run(
            f"SELECT document, embedding::text, id, text, metadata FROM {self._table} "
            "WHERE document = ANY(%s) ORDER BY key",
            ids,
        )
        found: dict[str, list[Entry]] = {}
        for document, vector, *chunk in rows:
            entry = Entry(Document(*chunk), json.decode(vector, type=list[float]))
            found.setdefault(document, []).append(entry)
        return found

    def _ids(self) -> set[str]:
        return {id for (id,) in self._run(f"SELECT DISTINCT document FROM {self._table}")}

    def _search(self, vector: Vector, limit: int, filter: Condition | None) -> list[Document]:
        parameters: list[object] = [_json(list(vector))]
        select = (
            "SELECT * FROM (SELECT id, text, metadata, embedding <#> %s::vector AS distance "
            f"FROM {self._table} WHERE {where(filter, _leaf, parameters)}) AS passing ORDER BY"
        )
        self._run("SET LOCAL hnsw.iterative_scan = strict_order")
        self._run("SET LOCAL hnsw.ef_search = 100")
        rows = self._run(f"{select} distance LIMIT {limit}", *parameters).fetchall()
        if len(rows) < limit:
            # The index gives up before it has seen every row. Adding 0 makes the search exact.
            rows = self._run(f"{select} distance + 0 LIMIT {limit}", *parameters).fetchall()
        return [Document(id, text, metadata, -distance) for id, text, metadata, distance in rows]

    def _clear(self) -> None:
        self._run(f"DROP TABLE {self._space_table}, {self._table}")

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None


def _leaf(condition: Equal | In | Range, parameters: list[object]) -> str:
    if isinstance(condition, Range):
        tests = [f"@ {sign} {_json(bound)}" for sign, bound in condition.bounds.items()]
        path = f'$.{_json(condition.key)} ? (@.type() == "number" && {" && ".join(tests)})'
        parameters.append(path)
        return "jsonb_path_exists(metadata, %s::jsonpath)"
    forms = [form for value in condition.values for form in (value, [value])]
    parameters.append([_json({condition.key: form}) for form in forms])
    return "metadata @> ANY(%s::jsonb[])"


def _json(value: object) -> str:
    return json.encode(value).decode()
