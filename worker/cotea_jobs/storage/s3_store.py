"""Artifacts in a bucket, so that hosts need share no disk.

Each is one tar. It thus appears whole or not at all, keeps its links, and takes a few requests
however many files it has.
"""

import io
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import obstore

from cotea_jobs.errors import ArtifactMissing
from cotea_jobs.storage.copies import CONTENT, LocalCopies
from cotea_jobs.storage.s3 import connect, outlasting_throttling, reaching_s3

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# S3 allows 10,000 parts, which at this size hold the largest upload.
_PART_BYTES = 16 * 2**20
_BLOCK_BYTES = 2**18


class S3Store:
    def __init__(self, url: str, copies: LocalCopies) -> None:
        self._bucket, self._copies = connect(url), copies

    def put_folder(self, key: str, folder: Path) -> None:
        self.put_file(key, folder)
        # The next stage is likely to run on this host too.
        with self._copies.hold(key, lambda files: shutil.move(folder, files / CONTENT)):
            pass

    @outlasting_throttling
    def put_file(self, key: str, file: Path) -> None:
        with reaching_s3():
            writer = obstore.open_writer(
                self._bucket, _object(key), buffer_size=_PART_BYTES, max_concurrency=4
            )
            stream = cast(IO[bytes], writer)
            with tarfile.open(fileobj=stream, mode="w|", bufsize=_BLOCK_BYTES) as tar:
                tar.add(file, CONTENT)
            # Closing is what creates the object, so it must not happen after a failure.
            writer.close()
        self._copies.drop(key)

    def hold(self, key: str) -> AbstractContextManager[Path]:
        return self._copies.hold(key, partial(self._download, key))

    def delete(self, key: str) -> None:
        with reaching_s3():
            below = [found["path"] for found in self._bucket.list(key).collect()]
            with suppress(FileNotFoundError):
                self._bucket.delete([*below, _object(key)])
        for copy in self._copies.keys():  # noqa: SIM118
            if f"{copy}/".startswith(f"{key}/"):
                self._copies.drop(copy)

    def check(self) -> None:
        with reaching_s3():
            self._bucket.list_with_delimiter("check")

    def tidy(self) -> None:
        self._copies.trim()
        for key in self._copies.keys():  # noqa: SIM118
            with reaching_s3():
                try:
                    self._bucket.head(_object(key))
                except FileNotFoundError:
                    self._copies.drop(key)

    @outlasting_throttling
    def _download(self, key: str, folder: Path) -> None:
        with reaching_s3():
            try:
                chunks = iter(self._bucket.get(_object(key)).stream(_BLOCK_BYTES))
            except FileNotFoundError:
                raise ArtifactMissing.of(key) from None
            with tarfile.open(fileobj=io.BufferedReader(_Stream(chunks)), mode="r|") as tar:
                tar.extractall(folder, filter="data")


def _object(key: str) -> str:
    return f"{key}.tar"


class _Stream(io.RawIOBase):
    """One download as a file. Ranged reads could mix two versions of a checkpoint."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if count := self._chunk.readinto(buffer):
            return count
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)
