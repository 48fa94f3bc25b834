"""Artifacts in a bucket, with local copies, so that hosts need share no disk."""

import io
import shutil
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast
from urllib.parse import quote, unquote

import obstore

from cotea_jobs.errors import ArtifactMissing
from cotea_jobs.storage.disk import held_folder, if_free, one_at_a_time, sync_tree
from cotea_jobs.storage.s3 import as_store_errors, connect, retry_when_throttled

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


# S3 allows 10,000 parts, which at this size hold the largest upload.
_PART_BYTES = 16 * 2**20
_BLOCK_BYTES = 2**18
CONTENT = "content"
_SIZE_FILE = "size"
"""The file that marks a whole copy: written last, removed first, and touched at each use."""


class LocalCopies:
    """An LRU cache of artifacts, up to `max_bytes`. The latest and any in use always stay."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root, self._max_bytes = root, max_bytes

    @contextmanager
    def hold(self, key: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        """Pins the key's copy. If there is none, `fill` must create `CONTENT` in its folder."""
        entry = self._entry(key)
        try:
            with held_folder(entry):
                self._fill_once(entry, fill)
                (entry / _SIZE_FILE).touch()
                self.trim()
                yield entry / "files" / CONTENT
        finally:
            self.trim()

    def keys(self) -> list[str]:
        return [unquote(entry.name) for entry in self._root.glob("*")]

    def drop(self, key: str) -> bool:
        """Removes the key's copy. Returns False, and leaves it, if it is in use."""
        entry = self._entry(key)
        with if_free(entry) as is_free:
            if is_free:
                (entry / _SIZE_FILE).unlink(missing_ok=True)
                shutil.rmtree(entry)
        return is_free

    def trim(self) -> None:
        whole = []
        for key in self.keys():
            file = self._entry(key) / _SIZE_FILE
            try:
                whole.append((file.stat().st_mtime_ns, int(file.read_text()), key))
            except (FileNotFoundError, ValueError):
                self.drop(key)
        total = sum(size for _, size, _ in whole)
        for _, size, key in sorted(whole)[:-1]:
            if total > self._max_bytes and self.drop(key):
                total -= size

    def _entry(self, key: str) -> Path:
        return self._root / quote(key, safe="")

    def _fill_once(self, entry: Path, fill: Callable[[Path], object]) -> None:
        with one_at_a_time(entry / "filling"):
            if (entry / _SIZE_FILE).exists():
                return
            files = entry / "files"
            with suppress(FileNotFoundError):
                shutil.rmtree(files)
            files.mkdir()
            fill(files)
            sync_tree(files)
            size = sum(path.lstat().st_size for path in files.rglob("*"))
            (entry / _SIZE_FILE).write_text(str(size))


class S3Store:
    def __init__(self, url: str, copies: LocalCopies) -> None:
        self._bucket, self._copies = connect(url), copies

    def put_folder(self, key: str, folder: Path) -> None:
        self.put_file(key, folder)
        # The next stage is likely to run on this host too.
        with self._copies.hold(key, lambda files: shutil.move(folder, files / CONTENT)):
            pass

    @retry_when_throttled
    def put_file(self, key: str, file: Path) -> None:
        with as_store_errors():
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
        with as_store_errors():
            below = [found["path"] for found in self._bucket.list(key).collect()]
            with suppress(FileNotFoundError):
                self._bucket.delete([*below, _object(key)])
        for copy in self._copies.keys():  # noqa: SIM118
            if f"{copy}/".startswith(f"{key}/"):
                self._copies.drop(copy)

    def check(self) -> None:
        with as_store_errors():
            self._bucket.list_with_delimiter("check")

    def tidy(self) -> None:
        self._copies.trim()
        for key in self._copies.keys():  # noqa: SIM118
            with as_store_errors():
                try:
                    self._bucket.head(_object(key))
                except FileNotFoundError:
                    self._copies.drop(key)

    @retry_when_throttled
    def _download(self, key: str, folder: Path) -> None:
        with as_store_errors():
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
