"""Uploads, and the listing of the folders that jobs may read."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from cotea_api.dependencies import PAGE_SIZE, BackendDep, Limit, LimitersDep, Name, Offset
from cotea_api.files.transfers import FILE_BODY, received
from cotea_core.data.files.access import NOT_TEXT, Area, is_image_name, is_junk, joined
from cotea_jobs.errors import NotFound
from cotea_jobs.resources import datasets
from cotea_jobs.resources.garbage import deleting
from cotea_jobs.resources.references import open_references
from cotea_jobs.schemas.bodies import DatasetView, FileView, Page

router = APIRouter(prefix="/datasets", tags=["datasets"])
files_router = APIRouter(tags=["datasets"])

# A manifest should not be lost among its thousands of images.
_ORDER = {"folder": 0, "file": 1, "image": 2}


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


@files_router.get("/files")
async def list_files(
    backend: BackendDep,
    limiters: LimitersDep,
    path: Annotated[str, Query(max_length=4096, description="A folder; the top if empty.")] = "",
    dataset: Annotated[str | None, Query(description="An upload to look in instead.")] = None,
    limit: Limit = 500,
    offset: Offset = 0,
) -> Page[FileView]:
    """What a folder under the data root holds: folders, then other files, then images."""

    def browse() -> Page[FileView]:
        with open_references(backend, [], [dataset] if dataset else []) as (access, _):
            return list_folder(access.area(dataset or None), path, limit, offset)

    with limiters.listings.admit():
        return await limiters.listings.run(browse)


class _Entry(NamedTuple):
    name: str
    kind: Literal["folder", "image", "file"]
    target: Path | os.DirEntry[str]


def list_folder(area: Area, path: str, limit: int, offset: int) -> Page[FileView]:
    """Lists a folder, without what no job could read: hidden files, and links that lead outside."""
    name = area.name_of(path or ".")
    missing = NotFound("folder_not_found", f"{path!r} is not a folder that jobs may read.")
    if name.startswith("s3://") or (folder := area.find(name)) is None:
        raise missing
    try:
        with os.scandir(folder) as found:
            entries = [entry for each in found if (entry := _entry(area, name, each))]
        entries.sort(key=lambda entry: (_ORDER[entry.kind], entry.name.casefold(), entry.name))
        items = [_describe(name, entry) for entry in entries[offset : offset + limit]]
    except OSError:
        raise missing from None
    return Page(items=items, total=len(entries))


def _entry(area: Area, folder: str, found: os.DirEntry[str]) -> _Entry | None:
    name = joined(folder, found.name)
    if is_junk(found.name) or NOT_TEXT.search(found.name) or area.hides(name):
        return None
    target = area.find(name) if found.is_symlink() else found
    if target and target.is_dir():
        return _Entry(found.name, "folder", target)
    if target and target.is_file():
        return _Entry(found.name, "image" if is_image_name(found.name) else "file", target)
    return None


def _describe(folder: str, entry: _Entry) -> FileView:
    size = None if entry.kind == "folder" else entry.target.stat().st_size
    path = joined(folder, entry.name)
    return FileView(name=entry.name, path=path, kind=entry.kind, size_bytes=size)
