"""A model may be deleted while a request reads its files."""

from collections.abc import Iterator
from contextlib import contextmanager

from cotea_jobs.database import Database
from cotea_jobs.models import locate_model


@contextmanager
def unless_deleted(database: Database, model_id: str) -> Iterator[None]:
    """Raises `NotFound` if the model is gone after the block, however that ended.

    A missing file may cause any error, or none at all.
    """
    try:
        yield
    finally:
        with database.read() as session:
            locate_model(session, model_id)
