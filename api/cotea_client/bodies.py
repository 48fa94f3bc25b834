"""Uploads, read from the disk as they are sent. Each can be read again, for a retry."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from cotea_client.files import cannot_read
from cotea_core.data.files.access import NOT_TEXT
from cotea_core.errors import CoteaError

_CHUNK_BYTES = 2**20
_END = bytes(2 * tarfile.BLOCKSIZE)


class Body(Protocol):
    size: int
    fingerprint: str
    """A hash that changes when any of the body's files does."""

    def __iter__(self) -> Iterator[bytes]: ...


class FileBody:
    def __init__(self, file: Path | str) -> None:
        self._file = Path(file)
        try:
            status = self._file.stat()
        except OSError as error:
            raise cannot_read(file, error) from error
        if not stat.S_ISREG(status.st_mode):
            raise CoteaError("cannot_read", f"{file} is not a plain file.")
        self.size = status.st_size
        self.fingerprint = hashlib.sha256(_identity(status)).hexdigest()

    def __iter__(self) -> Iterator[bytes]:
        return _read(self._file, self.size)


class _Member(NamedTuple):
    header: bytes
    file: str
    size: int


class TarBody:
    """A tar that never exists as a whole, yet whose size is known beforehand."""

    def __init__(self, files: Iterable[tuple[str, str]]) -> None:
        """Takes each file's name in the tar, and its path."""
        self._members, digest = [], hashlib.sha256()
        for name, file in files:
            info = tarfile.TarInfo(name.replace(os.sep, "/"))
            if NOT_TEXT.search(info.name):
                message = f"The name {file!a} is not plain UTF-8 text. Rename it."
                raise CoteaError("invalid_path", message)
            try:
                status = os.stat(file)  # noqa: PTH116  # A Path would double the cost of each.
            except FileNotFoundError:  # A broken link stays one, so that the server reports it.
                info.type, info.linkname = tarfile.SYMTYPE, ".missing"
            except OSError as error:
                raise cannot_read(file, error) from error
            else:
                info.size = status.st_size
                digest.update(_identity(status))
            header = info.tobuf(tarfile.GNU_FORMAT, "utf-8")
            digest.update(header)
            self._members.append(_Member(header, file, info.size))
        self.fingerprint = digest.hexdigest()
        self.size = len(_END) + sum(
            len(member.header) + member.size + _padding(member.size) for member in self._members
        )

    def __iter__(self) -> Iterator[bytes]:
        pending = bytearray()  # Small files are sent many at a time.
        for member in self._members:
            pending += member.header
            for chunk in _read(member.file, member.size) if member.size else ():
                pending += chunk
                if len(pending) >= _CHUNK_BYTES:
                    yield bytes(pending)
                    pending.clear()
            pending += bytes(_padding(member.size))
        yield bytes(pending) + _END


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE


def _identity(status: os.stat_result) -> bytes:
    return repr((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()


def _read(file: Path | str, size: int) -> Iterator[bytes]:
    try:
        with open(file, "rb", buffering=0) as source:  # noqa: PTH123
            while size and (chunk := source.read(min(size, _CHUNK_BYTES))):
                size -= len(chunk)
                yield chunk
            if size or source.read(1):
                raise CoteaError("file_changed", f"{file} changed while it was sent. Try again.")
    except OSError as error:
        raise cannot_read(file, error) from error
