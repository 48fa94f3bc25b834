"""Everything that an API or worker process shares with the others."""

import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cotea_jobs.db.database import Database
from cotea_jobs.queue import Queue
from cotea_jobs.settings import HOME_FOLDERS, Settings
from cotea_jobs.storage.artifacts import ArtifactStore, FolderStore, open_store
from cotea_jobs.storage.disk import check_room

_DATABASE = "cotea.db"


def make_private_home(home: Path) -> Path:
    """Creates the home. If it exists and is open to others, its contents are made private."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if home.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH):
        for name in HOME_FOLDERS:
            (home / name).mkdir(mode=0o700, exist_ok=True)
        (home / _DATABASE).touch(mode=0o600)  # SQLite gives its other files the same mode.
        for path in (*(home / name for name in HOME_FOLDERS), *home.glob(f"{_DATABASE}*")):
            with suppress(FileNotFoundError, PermissionError):  # It just went, or is another's.
                path.chmod(path.stat().st_mode & stat.S_IRWXU)
    return home


@dataclass(frozen=True)
class Backend:
    settings: Settings
    database: Database
    store: ArtifactStore
    queue: Queue

    @classmethod
    def open(cls, settings: Settings) -> Self:
        make_private_home(settings.home)
        return cls(settings, Database(settings), open_store(settings), Queue(settings))

    def check_room(self) -> None:
        """Raises an `OSError` if a disk that this process writes to is full."""
        folders = [self.settings.home, self.database.file and self.database.file.parent]
        folders.append(self.store.root if isinstance(self.store, FolderStore) else None)
        for folder in {each.stat().st_dev: each for each in folders if each}.values():
            check_room(folder)
