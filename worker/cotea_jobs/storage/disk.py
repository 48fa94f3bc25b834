"""Folders on this host's disk: locking, syncing, and room to get out of a full disk."""

import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from cotea_core.errors import is_disk_full

_MOST_SEPARATE_SYNCS = 1000
_LEAST_ROOM_BYTES = 2 * 2**20
# SQLite's log grows to 4 MiB, and may then add as much to the database.
RESERVE_BYTES = 16 * 2**20


def sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_tree(top: Path) -> None:
    paths = list(islice(top.rglob("*"), _MOST_SEPARATE_SYNCS))
    if len(paths) == _MOST_SEPARATE_SYNCS:
        os.sync()
        return
    for path in (*paths, top):
        if not path.is_symlink():
            sync(path)


@contextmanager
def one_at_a_time(lock_file: Path) -> Iterator[None]:
    """Waits until no other process or thread is in a block with this file."""
    with lock_file.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def held_folder(folder: Path) -> Iterator[None]:
    """Makes the folder if need be, and keeps `if_free` from yielding True for it."""
    while True:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
        with _locked(folder, fcntl.LOCK_SH) as is_locked:
            if is_locked:
                yield
                return


@contextmanager
def if_free(folder: Path) -> Iterator[bool]:
    """Whether the folder exists and nobody holds it. If so, nobody can until the block ends."""
    with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_locked:
        yield is_locked


@contextmanager
def temporary_folder(home: Path) -> Iterator[Path]:
    """A temporary folder in the home, since the system's own is often small, or in memory."""
    folder = home / "tmp" / secrets.token_hex(8)
    with held_folder(folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_temporaries(home: Path) -> None:
    for folder in home.glob("tmp/*"):
        with if_free(folder) as is_free:
            if is_free:
                shutil.rmtree(folder, ignore_errors=True)


def check_room(folder: Path) -> None:
    """Raises if the disk is full. It writes, since no count of free blocks shows a quota."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(bytes(_LEAST_ROOM_BYTES))


@contextmanager
def using_reserve(file: Path) -> Iterator[None]:
    """Empties the file for the block if its disk is full. Afterwards it fills it as far as fits."""
    with file.open("ab", buffering=0) as reserve:
        fcntl.flock(reserve, fcntl.LOCK_EX)
        try:
            check_room(file.parent)
        except OSError as error:
            if is_disk_full(error):
                reserve.truncate(0)
        else:
            fcntl.flock(reserve, fcntl.LOCK_UN)  # With room to spare, nobody need wait.
        try:
            yield
        finally:
            fcntl.flock(reserve, fcntl.LOCK_EX)
            with suppress(OSError):
                while (missing := RESERVE_BYTES - os.fstat(reserve.fileno()).st_size) > 0:
                    reserve.write(os.urandom(min(missing, 2**18)))  # Zeros might be compressed.


@contextmanager
def _locked(folder: Path, operation: int) -> Iterator[bool]:
    descriptor, is_locked = None, False
    try:
        with suppress(BlockingIOError, FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, operation)
            # It may have been removed, and even made again, while this waited.
            is_locked = os.path.samestat(os.fstat(descriptor), folder.stat())
        yield is_locked
    finally:
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
