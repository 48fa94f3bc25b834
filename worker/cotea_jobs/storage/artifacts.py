"""Where uploads, stage outputs, checkpoints and model bundles are kept."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from cotea_jobs.errors import ArtifactMissing, StoreUnavailable
from cotea_jobs.settings import Settings
from cotea_jobs.storage.disk import sync, sync_tree
from cotea_jobs.storage.s3_store import LocalCopies, S3Store


class ArtifactStore(Protocol):
    """Files and folders under keys like `jobs/ID/prepare.1`.

    An artifact counts only once the database names its key, and two attempts never share a key.
    Any call may be slow, or raise `StoreUnavailable`.
    """

    def put_folder(self, key: str, folder: Path) -> None:
        """Stores the folder durably under a new key. The folder may be gone afterwards."""

    def put_file(self, key: str, file: Path) -> None:
        """Stores a synced file, atomically replacing what the key held."""

    def hold(self, key: str) -> AbstractContextManager[Path]:
        """The artifact on this host's disk, to be read only. Raises `ArtifactMissing`."""

    def delete(self, key: str) -> None:
        """Removes the artifact and all under `key/`, if there are any."""

    def check(self) -> None:
        """Raises unless the store can be used."""

    def tidy(self) -> None:
        """Frees what this host keeps of artifacts that other hosts have deleted."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.root = root

    def put_folder(self, key: str, folder: Path) -> None:
        sync_tree(Path(shutil.move(folder, self._make_way_for(key))))
        self._sync_parents(key)

    def put_file(self, key: str, file: Path) -> None:
        # Two processes may store the same key at once.
        partial = self._make_way_for(f"{key}.{secrets.token_hex(8)}.partial")
        try:
            try:
                partial.hardlink_to(file)
            except OSError:  # Another file system, or one without links.
                sync(shutil.copyfile(file, partial))
            partial.replace(self.root / key)
        finally:
            partial.unlink(missing_ok=True)
        self._sync_parents(key)

    @contextmanager
    def hold(self, key: str) -> Iterator[Path]:
        if not (path := self.root / key).exists():
            raise ArtifactMissing.of(key)
        yield path

    def delete(self, key: str) -> None:
        path = self.root / key
        # Every process collects garbage, so a file may vanish under this one.
        while path.exists():
            with suppress(FileNotFoundError):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def check(self) -> None:
        if not os.access(self.root, os.W_OK):
            raise StoreUnavailable(f"{self.root} is missing, or cannot be written to.")

    def tidy(self) -> None:
        """Does nothing, since a folder store keeps no local copies."""

    def _make_way_for(self, key: str) -> Path:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _sync_parents(self, key: str) -> None:
        for parent in Path(key).parents:
            sync(self.root / parent)


def open_store(settings: Settings) -> ArtifactStore:
    place = settings.artifact_store or str(settings.home / "artifacts")
    if place.startswith("s3://"):
        return S3Store(place, LocalCopies(settings.home / "copies", settings.copies_size))
    return FolderStore(Path(place))
