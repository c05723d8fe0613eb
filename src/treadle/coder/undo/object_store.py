"""A project's database: saved content by its hash, and the records that refer to it."""

import fcntl
import hashlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

from msgspec import DecodeError, msgpack

from treadle.coder.undo.records import State, Tree
from treadle.coder.undo.session_lock import FORMAT_VERSION, lock
from treadle.errors import TreadleError
from treadle.storage import require_format

T = TypeVar("T")
#: Every scan reads all the trees, so they are kept together.
Table = Literal["objects", "trees"]

DATABASE = "undo.sqlite"
CHUNK = 1 << 20
ID_SIZE = 32
_COMPRESS_FROM = 512
_BATCH = 4 << 20
#: From this size on, compressing takes much longer than handing it to another thread.
_COMPRESS_APART = 16 << 10
_BUSY_SECONDS = 60
_PLAIN = b"\0"
_ZLIB = b"\1"
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS objects (id BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS trees (id BLOB PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, data BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
"""
_creating = threading.Lock()
_decode_tree = msgpack.Decoder(Tree).decode
_decode_files = msgpack.Decoder(dict[bytes, State]).decode


class MissingError(TreadleError):
    """Something that was saved is gone or damaged. That never means that a file did not exist."""


class ObjectStore:
    """Any number may be open on one project, each used by one thread at a time."""

    def __init__(self, folder: Path, *, durable: bool = False) -> None:
        """With `durable`, every write reaches the disk before it returns."""
        self.folder = folder
        self._pending: dict[Table, dict[bytes, bytes | Future[bytes]]] = {
            "objects": {},
            "trees": {},
        }
        self._pending_size = 0
        self._together = False
        self._packers = ThreadPoolExecutor(3)  # it starts its threads as they are needed
        # Shared by all who use the object store, so that expiry can tell when it is alone.
        held = lock(folder / "lock", fcntl.LOCK_SH)
        assert held is not None
        self.lock = held
        try:
            os.utime(held)  # the project's data expires by this
            self._db = _connect(folder / DATABASE, durable)
        except BaseException:
            os.close(held)
            raise

    def close(self) -> None:
        self._packers.shutdown(cancel_futures=True)
        self._db.close()
        os.close(self.lock)

    # Content

    def put(self, data: bytes, table: Table = "objects") -> bytes:
        key = hashlib.sha256(data).digest()
        if len(data) == CHUNK and self._stored(key, table):  # as in a large file that has grown
            return key
        if len(data) >= _COMPRESS_APART and self._pending_size > len(data):  # one of many
            self._pending[table][key] = self._packers.submit(_pack, data)
        else:
            self._pending[table][key] = _pack(data)
        self._pending_size += len(data) + 200
        if self._pending_size > _BATCH:
            self.flush()
        return key

    def get(self, key: bytes, table: Table = "objects") -> bytes:
        stored = _packed(self._pending[table].get(key, b"")) or self._stored(key, table)
        try:
            data = zlib.decompress(stored[1:]) if stored[:1] == _ZLIB else stored[1:]
        except zlib.error:
            data = b""
        if hashlib.sha256(data).digest() != key:
            raise MissingError(f"a snapshot in {self.folder} is missing or damaged")
        return data

    def _stored(self, key: bytes, table: Table) -> bytes:
        if not self._db.in_transaction:  # one lock for many reads; `flush` lets go of it
            self._db.execute("BEGIN")
        row = self._db.execute(f"SELECT data FROM {table} WHERE id = ?", (key,)).fetchone()
        return row[0] if row else b""

    def put_content(self, data: bytes) -> bytes:
        return b"".join(self.put(data[at : at + CHUNK]) for at in range(0, len(data), CHUNK))

    def chunks(self, content: bytes) -> Iterator[bytes]:
        return map(self.get, ids_in(content))

    def read(self, content: bytes) -> bytes:
        return b"".join(self.chunks(content))

    def tree(self, key: bytes) -> Tree:
        return _decode_tree(self.get(key, "trees"))

    def trees_from(self, key: bytes) -> dict[bytes, Tree]:
        """A tree and all below it, by id."""
        trees = {}
        waiting = [key]
        while waiting:
            key = waiting.pop()
            trees[key] = tree = self.tree(key)
            waiting += [folder.content for folder in tree.folders.values() if folder.content]
        return trees

    def files(self, tree: Tree) -> dict[bytes, State]:
        return _decode_files(self.get(tree.files)) if tree.files else {}

    def entries(self, folder: State | None) -> dict[bytes, State]:
        """What a snapshot holds in a folder. Nothing, for any other state."""
        if folder is None or not folder.is_folder or not folder.content:
            return {}
        tree = self.tree(folder.content)
        return self.files(tree) | tree.folders

    def flush(self) -> None:
        """Store what was put, and see from now on what others have stored."""
        if self._together:
            return
        self._db.commit()
        if self._pending_size:
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                for table, rows in self._pending.items():
                    values = zip(rows, map(_packed, rows.values()), strict=True)
                    self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", values)
            self._pending = {"objects": {}, "trees": {}}
            self._pending_size = 0

    def copy_from(self, folder: Path, sessions: set[str]) -> None:
        """Add all content of the store in another folder, and its records of these sessions."""
        self.flush()
        self._db.create_function("wanted", 1, lambda key: key.partition("-")[2] in sessions)
        self._db.execute("ATTACH ? AS other", (os.fspath(folder / DATABASE),))
        try:
            with self.together():
                for table in ("objects", "trees"):
                    self._db.execute(f"INSERT OR IGNORE INTO {table} SELECT * FROM other.{table}")
                self._db.execute(
                    "INSERT OR IGNORE INTO records SELECT * FROM other.records WHERE wanted(key)"
                )
        finally:
            self._db.execute("DETACH other")

    def keep_only(self, wanted: set[bytes]) -> None:
        """Delete all other content, and give its space back."""
        self.flush()
        self._db.create_function("wanted", 1, wanted.__contains__)
        for table in ("trees", "objects"):  # in this order, no tree is ever left without its files
            self._db.execute(f"DELETE FROM {table} WHERE NOT wanted(id)")
        self._db.executescript("PRAGMA incremental_vacuum")

    # Records

    def keys(self, kind: str) -> list[str]:
        """The names of the records of a kind, in order."""
        query = "SELECT key FROM records WHERE key GLOB ? ORDER BY key"
        return [key[len(kind) + 1 :] for (key,) in self._db.execute(query, (f"{kind}/*",))]

    def load(self, kind: str, name: str, shape: type[T]) -> T | None:
        query = "SELECT data FROM records WHERE key = ?"
        row = self._db.execute(query, (f"{kind}/{name}",)).fetchone()
        try:
            return msgpack.decode(row[0], type=shape) if row else None
        except DecodeError as error:
            raise MissingError(f"a record in {self.folder} is damaged: {error}") from error

    def save(self, kind: str, name: str, record: object) -> None:
        """Store a record, after all the content that it may refer to."""
        self.flush()
        row = (f"{kind}/{name}", msgpack.encode(record))
        self._db.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", row)

    @contextmanager
    def together(self) -> Iterator[None]:
        """The records that are saved and deleted within are stored all at once, or not at all."""
        self.flush()
        self._db.execute("BEGIN IMMEDIATE")
        self._together = True
        try:
            with self._db:
                yield
        finally:
            self._together = False

    def delete(self, kind: str, name: str) -> None:
        self.flush()
        self._db.execute("DELETE FROM records WHERE key = ?", (f"{kind}/{name}",))


def ids_in(content: bytes) -> Iterator[bytes]:
    return (content[at : at + ID_SIZE] for at in range(0, len(content), ID_SIZE))


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn the failures of the database and the disk into one line that names the place."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise TreadleError(f"cannot use the undo data in {folder}: {error}") from error


def _packed(stored: bytes | Future[bytes]) -> bytes:
    return stored if isinstance(stored, bytes) else stored.result()


def _pack(data: bytes) -> bytes:
    if len(data) < _COMPRESS_FROM:
        return _PLAIN + data
    # zlib clears its tables for every object, so small objects get small ones.
    bits = min(max(len(data).bit_length(), 10), 15)
    packer = zlib.compressobj(1, zlib.DEFLATED, bits, bits - 7)
    packed = packer.compress(data) + packer.flush()
    return _ZLIB + packed if len(packed) < len(data) else _PLAIN + data


def _connect(path: Path, durable: bool) -> sqlite3.Connection:
    # SQLite gives its side files this one's mode. Opening a file that exists, and closing it,
    # would drop the locks of this process's other connections.
    with _creating:
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        require_format(path, version, FORMAT_VERSION)
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        if version == 0:
            _create(db)
        elif version < FORMAT_VERSION:  # later formats only add to the records
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except BaseException:
        db.close()
        raise
    return db


def _create(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.executescript(_SCHEMA)
            return
        except sqlite3.OperationalError as error:  # a change of journal mode does not wait
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
