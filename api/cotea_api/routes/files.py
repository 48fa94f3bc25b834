from typing import Annotated

from fastapi import APIRouter, Query

from cotea_api.browsing import list_folder
from cotea_api.dependencies import BackendDep, LanesDep, Limit, Offset
from cotea_jobs.references import open_references
from cotea_jobs.views import FileView, Page

router = APIRouter(tags=["datasets"])


@router.get("/files")
async def list_files(
    backend: BackendDep,
    lanes: LanesDep,
    path: Annotated[str, Query(max_length=4096, description="A folder; the top if empty.")] = "",
    dataset: Annotated[str | None, Query(description="An upload to look in instead.")] = None,
    limit: Limit = 500,
    offset: Offset = 0,
) -> Page[FileView]:
    """What a folder under the data root holds: folders, then other files, then images."""

    def browse() -> Page[FileView]:
        with open_references(backend, [], [dataset] if dataset else []) as (access, _):
            return list_folder(access.area(dataset or None), path, limit, offset)

    with lanes.listings.admit():
        return await lanes.listings.run(browse)
