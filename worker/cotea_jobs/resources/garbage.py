"""Freeing artifacts that the database no longer names, even on a full disk."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from cotea_jobs.backend import Backend
from cotea_jobs.db.database import Database, now
from cotea_jobs.db.tables import Garbage
from cotea_jobs.errors import StoreUnavailable
from cotea_jobs.storage.artifacts import ArtifactStore

_LONGEST_STORING = timedelta(days=2)

log = logging.getLogger(__name__)


def discard(session: Session, key: str | None) -> None:
    if key is not None:
        session.add(Garbage(key=key))


@contextmanager
def storing(database: Database, store: ArtifactStore, key: str, folder: Path) -> Iterator[Session]:
    """Stores the folder, then opens the transaction that must add the row that names it."""
    with database.write() as session:
        # Garbage until its row exists, so that a crash in between leaks nothing.
        session.add(Garbage(key=key, not_before=now(session) + _LONGEST_STORING))
    store.put_folder(key, folder)
    with database.write() as session:
        session.execute(delete(Garbage).where(Garbage.key == key))
        yield session


def collect_garbage(database: Database, store: ArtifactStore) -> None:
    with database.read() as session:
        is_due = Garbage.not_before.is_(None) | (Garbage.not_before <= now(session))
        rows = session.execute(select(Garbage.id, Garbage.key).where(is_due)).all()
    for row_id, key in rows:
        try:
            store.delete(key)
        except StoreUnavailable as error:
            log.warning("The artifact store is unavailable, so its garbage must wait: %s", error)
            return
        except OSError as error:
            log.warning("Could not delete the artifact %s, and will try again: %s", key, error)
            continue
        with database.write() as session:
            session.execute(delete(Garbage).where(Garbage.id == row_id, Garbage.key == key))


@contextmanager
def deleting(backend: Backend) -> Iterator[Session]:
    """Opens a transaction and, once that commits, removes the artifacts that it discarded."""
    with backend.database.using_reserve():
        with backend.database.write() as session:
            yield session
        collect_garbage(backend.database, backend.store)
