"""Everything that an API or worker process shares with the others."""

from dataclasses import dataclass
from typing import Self

from cotea_jobs.db.database import Database
from cotea_jobs.queue import Queue
from cotea_jobs.settings import Settings, make_private_home
from cotea_jobs.storage.artifacts import ArtifactStore, FolderStore, open_store
from cotea_jobs.storage.disk import check_room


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
