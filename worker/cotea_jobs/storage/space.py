"""Telling that a disk is full, and keeping enough of it to get out of that."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cotea_jobs.errors import is_disk_full

_LEAST_ROOM_BYTES = 2 * 2**20
# SQLite's log grows to 4 MiB, and may then add as much to the database.
RESERVE_BYTES = 16 * 2**20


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
