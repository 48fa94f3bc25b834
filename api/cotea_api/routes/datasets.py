from functools import partial

from fastapi import APIRouter, Request, Response

from cotea_api.dependencies import PAGE_SIZE, BackendDep, Limit, LimitersDep, Name, Offset
from cotea_api.files.transfers import FILE_BODY, received
from cotea_jobs.resources import datasets
from cotea_jobs.resources.garbage import deleting
from cotea_jobs.schemas.bodies import DatasetView, Page

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201, openapi_extra=FILE_BODY)
async def upload_dataset(
    request: Request,
    response: Response,
    backend: BackendDep,
    limiters: LimitersDep,
    name: Name = None,
) -> DatasetView:
    """Stores the body, a zip or a tar. Jobs then name it as `{"dataset": id, "path": ...}`."""
    with limiters.uploads.admit():
        async with received(request, backend.settings.home) as archive:
            dataset = await limiters.uploads.run(
                partial(datasets.add_dataset, backend, archive, name)
            )
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return dataset


@router.get("")
def list_datasets(
    backend: BackendDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[DatasetView]:
    """Lists the uploads, newest first."""
    with backend.database.read() as session:
        return datasets.list_datasets(session, limit, offset)


@router.get("/{dataset_id}")
def get_dataset(dataset_id: str, backend: BackendDep) -> DatasetView:
    with backend.database.read() as session:
        return datasets.describe_dataset(datasets.find_dataset(session, dataset_id))


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: str, backend: BackendDep) -> None:
    """Deletes an upload, unless a queued or running job uses it."""
    with deleting(backend) as session:
        datasets.delete_dataset(session, dataset_id)
