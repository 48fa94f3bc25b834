"""Artifacts in a folder that every process can see."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cotea_jobs.errors import ArtifactMissing, StoreUnavailable
from cotea_jobs.storage.disk import sync, sync_tree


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
        """It keeps no copies."""

    def _make_way_for(self, key: str) -> Path:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _sync_parents(self, key: str) -> None:
        for parent in Path(key).parents:
            sync(self.root / parent)
