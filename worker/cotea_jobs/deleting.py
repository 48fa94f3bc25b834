"""Transactions that give space back, and so must work on a full disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from cotea_jobs.backend import Backend
from cotea_jobs.garbage import collect_garbage


@contextmanager
def deleting(backend: Backend) -> Iterator[Session]:
    """Commits at the end, and then removes the artifacts that are no longer named."""
    with backend.database.using_reserve():
        with backend.database.write() as session:
            yield session
        collect_garbage(backend.database, backend.store)
