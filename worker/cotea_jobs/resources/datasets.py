"""Adding, listing and deleting uploads."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_core.data.files.archives import extract_archive
from cotea_jobs.backend import Backend
from cotea_jobs.db.database import now, page
from cotea_jobs.db.tables import LIVE_JOBS, NAME, Dataset, new_id
from cotea_jobs.errors import Conflict, unknown_dataset
from cotea_jobs.resources.garbage import discard, storing
from cotea_jobs.schemas.bodies import DatasetView, Page


def find_dataset(session: Session, dataset_id: str, *, lock: bool = False) -> Dataset:
    """Finds an upload by id. With `lock`, it cannot be deleted until the transaction ends."""
    if NAME.fullmatch(dataset_id):
        dataset = session.get(Dataset, dataset_id, with_for_update=lock or None)
        if dataset is not None:
            return dataset
    raise unknown_dataset(dataset_id)


def describe_dataset(dataset: Dataset) -> DatasetView:
    row = {"id": dataset.id, "name": dataset.name, "created_at": dataset.created_at}
    return DatasetView.model_validate(dataset.summary | row)


def list_datasets(session: Session, limit: int, offset: int) -> Page[DatasetView]:
    query = select(Dataset).order_by(Dataset.created_at.desc(), Dataset.id)
    datasets, total = page(session, query, limit, offset)
    return Page(items=[describe_dataset(dataset) for dataset in datasets], total=total)


def add_dataset(backend: Backend, archive: Path, name: str | None) -> DatasetView:
    """Unpacks the archive beside itself, and stores the files."""
    folder = archive.with_name("unpacked")
    summary = extract_archive(archive, folder)
    archive.unlink()
    dataset = Dataset(id=new_id("dataset"), name=name, summary=summary.model_dump())
    with storing(backend.database, backend.store, dataset.key, folder) as session:
        dataset.created_at = now(session)
        session.add(dataset)
        return describe_dataset(dataset)


def delete_dataset(session: Session, dataset_id: str) -> None:
    # A job locks the upload as it becomes live, so once this has the lock, it sees every user.
    dataset = find_dataset(session, dataset_id, lock=True)
    for job in session.scalars(LIVE_JOBS):
        if dataset.id in job.datasets:
            raise Conflict(
                "dataset_in_use",
                f"{job.id} uses this upload. Wait for it to end, or cancel it.",
            )
    discard(session, dataset.key)
    session.delete(dataset)
