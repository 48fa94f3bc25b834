"""What encoders compute from images, kept across jobs."""

import errno
import hashlib
import io
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from cotea_core.data.images.load import LOADER_VERSION, Size
from cotea_core.errors import CoteaError, is_disk_full
from cotea_core.schemas.data_summary import ValueRanges
from cotea_core.schemas.splits import Split

# Rows have their own table, because marking a record as used rewrites the whole record.
# The journal is SQLite's default one: WAL has a corruption bug in versions still common.
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA synchronous = NORMAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, used INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_use ON entries (used);
CREATE TABLE IF NOT EXISTS arrays (id INTEGER PRIMARY KEY, npy BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS entry_added AFTER INSERT ON entries BEGIN
    UPDATE total SET size = size + new.size;
END;
CREATE TRIGGER IF NOT EXISTS entry_removed AFTER DELETE ON entries BEGIN
    UPDATE total SET size = size - old.size;
    DELETE FROM arrays WHERE id = old.id;
END;
COMMIT;
"""
_FILE = "trunk.sqlite"
_NPY_PREFIX_BYTES = 10
_LOCK_TIMEOUT_SECONDS = 300
# Saving each batch's uses at once would make a job that only reads wait for the disk.
_MAX_UNSAVED_USES = 4096

Item = TypeVar("Item")


class Encoder(Protocol):
    """Turns decoded images into the rows that are stored for training."""

    @property
    def name(self) -> str:
        """The name is part of file names and cache keys, so it is unique to what is computed."""

    @property
    def cacheable(self) -> bool:
        """Whether later jobs may reuse its rows. If so, it has one size for all splits."""

    def size(self, split: Split) -> Size:
        """The height and width to which this split's images are resized."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Maps N x height x width x 3 uint8 pixels to N rows of any one shape and dtype."""


def cache_key(encoder: Encoder, digest: bytes, ranges: ValueRanges | None) -> bytes:
    """The key of the encoder's row for the file whose SHA-256 is `digest`."""
    recipe = f"{LOADER_VERSION}/{encoder.name}/{ranges and ranges.model_dump_json()}"
    # The content comes first: rows are visited in its order, and so then is the cache's index.
    return digest + hashlib.sha256(recipe.encode()).digest()[:16]


class FeatureCache:
    """Stores arrays by key, and drops the least recently used past `max_bytes`.

    Processes on one host may share the folder. An instance belongs to one thread.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._max_bytes = max_bytes
        self._unsaved_uses: dict[bytes, int] = {}
        self._database = sqlite3.connect(
            folder / _FILE, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None
        )
        with _explaining_failures():
            self._database.executescript(_SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._database), _explaining_failures():
            self.put({})
            # Gives back the disk space that a lowered cap has freed.
            self._database.executescript("PRAGMA incremental_vacuum")

    def get(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """Gives the arrays that are there, read-only, and marks them as used."""
        query = "SELECT npy FROM entries JOIN arrays USING (id) WHERE key = ?"
        with _explaining_failures():
            found = {key: npy for key in keys for (npy,) in self._database.execute(query, (key,))}
        self._unsaved_uses |= dict.fromkeys(found, time.time_ns())
        if len(self._unsaved_uses) > _MAX_UNSAVED_USES:
            self.put({})
        return {key: _from_npy(npy) for key, npy in found.items()}

    def holds(self, keys: Iterable[bytes]) -> bool:
        """Whether every one of the keys is there."""
        query = "SELECT 1 FROM entries WHERE key = ?"
        with _explaining_failures():
            return all(self._database.execute(query, (key,)).fetchall() for key in keys)

    def put(self, arrays: Mapping[bytes, np.ndarray]) -> None:
        """Stores the arrays, saves the uses so far, and drops what no longer fits."""
        with self._transaction() as database:
            uses = [(used, key) for key, used in self._unsaved_uses.items()]
            database.executemany("UPDATE entries SET used = ? WHERE key = ?", uses)
            self._unsaved_uses.clear()
            for key, array in arrays.items():
                npy = io.BytesIO()
                np.save(npy, array, allow_pickle=False)
                if npy.tell() > self._max_bytes:
                    continue
                entry = database.execute(
                    "INSERT OR IGNORE INTO entries (key, size, used) VALUES (?, ?, ?)",
                    (key, npy.tell(), time.time_ns()),
                )
                if entry.rowcount:
                    database.execute(
                        "INSERT INTO arrays VALUES (?, ?)", (entry.lastrowid, npy.getbuffer())
                    )
            while database.execute("SELECT size FROM total").fetchone()[0] > self._max_bytes:
                database.execute(
                    "DELETE FROM entries WHERE id = (SELECT id FROM entries ORDER BY used LIMIT 1)"
                )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _explaining_failures(), self._database:
            # A read that later becomes a write fails at once if another process wrote meanwhile.
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database


class CacheLookup(Generic[Item]):
    """Gets the rows of some items from a cache, if there is one, and computes the others.

    The cached rows are fetched at once, so that no other process can evict them before their use.
    """

    def __init__(self, cache: FeatureCache | None, keys: Mapping[Item, bytes]) -> None:
        self._cache, self._keys = cache, keys
        stored = cache.get(keys.values()) if cache else {}
        self.hits = {item: stored[key] for item, key in keys.items() if key in stored}

    def get_or_compute(
        self,
        compute: Callable[[list[Item]], Iterable[np.ndarray | None]],
        only: Iterable[Item] | None = None,
    ) -> dict[Item, np.ndarray]:
        """`compute` gives a row or None for each miss, of all items or of `only` some."""
        misses = [item for item in (self._keys if only is None else only) if item not in self.hits]
        computed = zip(misses, compute(misses) if misses else (), strict=True)
        new = {item: row for item, row in computed if row is not None}
        if self._cache and new:
            self._cache.put({self._keys[item]: row for item, row in new.items()})
        return self.hits | new


def _from_npy(npy: bytes) -> np.ndarray:
    """Reads what `np.save` wrote. `np.load` would spend most of its time parsing headers."""
    start = npy.index(b"\n", _NPY_PREFIX_BYTES) + 1
    shape, is_fortran, dtype = _npy_layout(npy[:start])
    return np.frombuffer(npy, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C")


@lru_cache
def _npy_layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if is_disk_full(error):
            raise OSError(errno.ENOSPC, "The cache's disk is full") from error
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (
            sqlite3.SQLITE_CORRUPT,
            sqlite3.SQLITE_NOTADB,
        ):
            message = f"The cache is damaged. Delete its file, {_FILE}: it is built again."
            raise CoteaError("damaged_cache", message) from error
        raise
