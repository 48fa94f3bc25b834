from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from cotea_api.dependencies import BackendDep, LimitersDep
from cotea_api.files.transfers import ZIP, Download, answers_with, downloading
from cotea_api.limits import watching_disconnect
from cotea_core.progress import Progress
from cotea_core.schemas.data_summary import SplitSummary
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.splits import Split
from cotea_core.scoring.sample import has_target_images, write_sample
from cotea_core.spec import JobSpec
from cotea_jobs.backend import Backend
from cotea_jobs.resources.jobs import JOBS
from cotea_jobs.resources.references import (
    datasets_in,
    foreign_images,
    names_local_files,
    open_references,
    shares_data_root,
)

router = APIRouter(prefix="/jobs", tags=["evaluations"])


async def _download(backend: BackendDep, limiters: LimitersDep) -> AsyncIterator[Download]:
    async with downloading(backend, limiters.samples) as download:
        yield download


@router.get("/{job_id}/sample", **answers_with(ZIP))
async def download_sample(
    job_id: str,
    request: Request,
    backend: BackendDep,
    download: Annotated[Download, Depends(_download)],
    images: Annotated[int, Query(ge=1, le=5000)] = 100,
    seed: Annotated[int, Query(ge=0, lt=2**32)] = 0,
) -> Response:
    """Random training images of the target, to label. Upload the result, and score models on it."""

    def pack(progress: Progress) -> tuple[Path, str]:
        with backend.database.read() as session:
            job = JOBS.find(session, job_id)
            stored_spec, report = job.documents.spec, job.documents.report or {}
            is_here = shares_data_root(session, job)
        coding = Coding.model_validate(report["data"].get("coding", {})) if report else None
        spec, file = JobSpec.model_validate(stored_spec), download.new_file()
        if not is_here and names_local_files(spec.target.train):
            is_here = job.data_root is None and _has_its_images(backend, spec, report, progress)
            if not is_here:
                raise foreign_images(job)
        with open_references(backend, [], datasets_in(spec.target.train), is_here) as (access, _):
            write_sample(spec, file, images, seed, report.get("classes"), coding, access, progress)
        return file, f"{job_id}-sample.zip"

    with watching_disconnect(request) as progress:
        return await download.send(partial(pack, progress), ZIP)


def _has_its_images(
    backend: Backend, spec: JobSpec, report: dict[str, Any], progress: Progress
) -> bool:
    """Whether the job's target images are in this data root, by the hash in its report."""
    if not report:
        return False
    trained_on = SplitSummary.model_validate(report["data"]["splits"][Split.TARGET_TRAIN])
    with open_references(backend, [], []) as (access, _):
        return has_target_images(spec, trained_on, access, progress)
