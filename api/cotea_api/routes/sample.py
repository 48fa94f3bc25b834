from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response

from cotea_api.dependencies import BackendDep
from cotea_api.transfers import ZIP, DownloadDep, answers_with
from cotea_core.scoring.sample import write_sample
from cotea_core.spec import JobSpec
from cotea_jobs.jobs import JOBS
from cotea_jobs.references import datasets_in, open_references

router = APIRouter(prefix="/jobs", tags=["evaluations"])


@router.get("/{job_id}/sample", **answers_with(ZIP))
async def download_sample(
    job_id: str,
    backend: BackendDep,
    download: DownloadDep,
    images: Annotated[int, Query(ge=1, le=5000)] = 100,
    seed: Annotated[int, Query(ge=0, lt=2**32)] = 0,
) -> Response:
    """Random training images of the target, to label. Upload the result, and score models on it."""

    def pack() -> tuple[Path, str]:
        with backend.database.read() as session:
            documents = JOBS.find(session, job_id).documents
            stored_spec, classes = documents.spec, (documents.report or {}).get("classes")
        spec, file = JobSpec.model_validate(stored_spec), download.new_file()
        with open_references(backend, [], datasets_in(spec.target.train)) as (access, _):
            write_sample(spec, file, images, seed, classes, access)
        return file, f"{job_id}-sample.zip"

    return await download.send(pack, ZIP)
