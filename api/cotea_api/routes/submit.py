"""The routes that take a job's body. They read its data, which may be slow."""

import hashlib
import json
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Body, Header, Request, Response
from sqlalchemy.exc import IntegrityError

from cotea_api.dependencies import BackendDep, LimitersDep
from cotea_api.limits import watching_disconnect
from cotea_core.cpu import available_cores
from cotea_core.data.files.access import DataAccess
from cotea_core.demo import DEMO_JOB
from cotea_core.errors import CoteaError
from cotea_core.progress import Progress
from cotea_core.schemas.data_summary import Validation
from cotea_core.spec import JobSpec
from cotea_jobs.backend import Backend
from cotea_jobs.resources import jobs, references
from cotea_jobs.scheduling.dispatch import wake_workers
from cotea_jobs.schemas.bodies import JobView

router = APIRouter(prefix="/jobs", tags=["jobs"])

_DEMO = {
    "summary": "Handwritten digits",
    "description": "Runs on the data of `cotea demo --serve` or `cotea demo --write-data`.",
}
JobBody = Annotated[JobSpec, Body(openapi_examples={"demo": {**_DEMO, "value": DEMO_JOB}})]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="Any unique text. Sending the job again with it gives the same job.",
    ),
]


@router.post("", status_code=202)
async def submit_job(
    spec: JobBody,
    backend: BackendDep,
    limiters: LimitersDep,
    after: BackgroundTasks,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> JobView:
    """Checks the job, and queues it: two teachers, then a student that learns from both."""
    with limiters.submits.admit():
        job = await limiters.submits.run(partial(_submit_once, backend, spec, idempotency_key))
    after.add_task(wake_workers, backend)
    response.headers["Location"] = f"/jobs/{job.id}"
    return job


@router.post("/validate")
async def validate_job(
    spec: JobBody, request: Request, backend: BackendDep, limiters: LimitersDep
) -> Validation:
    """A dry run: reads every image, and lists every problem. Nothing is queued."""
    with limiters.dry_runs.admit(), watching_disconnect(request) as progress:
        return await limiters.dry_runs.run(partial(_validate, backend, spec, progress))


def _submit_once(backend: Backend, spec: JobSpec, key: str | None) -> JobView:
    if key is None:
        return _submit(backend, spec, None)
    body = json.dumps(spec.model_dump(mode="json"), sort_keys=True)
    submission = jobs.Submission(_digest(key), _digest(body))

    def earlier_job() -> JobView | None:
        with backend.database.read() as session:
            return jobs.find_submitted(session, submission)

    if job := earlier_job():
        return job
    try:
        return _submit(backend, spec, submission)
    except (IntegrityError, CoteaError):
        if job := earlier_job():  # A repeat got there first.
            return job
        raise


def _submit(backend: Backend, spec: JobSpec, submission: jobs.Submission | None) -> JobView:
    # It imports torch, which /health should not wait for.
    from cotea_api.lazy_imports import check_job

    with backend.database.read() as session:
        spec = references.pin_teachers(session, spec)
    with _inputs(backend, spec) as (access, bundles):
        check_job(spec, access, bundles)
    with backend.database.write() as session:
        return jobs.create_job(session, spec, submission)


def _validate(backend: Backend, spec: JobSpec, progress: Progress) -> Validation:
    from cotea_api.lazy_imports import dry_run

    with _inputs(backend, spec) as (access, bundles):
        return dry_run(spec, access, bundles, max(1, available_cores() // 2), progress)


def _inputs(
    backend: Backend, spec: JobSpec
) -> AbstractContextManager[tuple[DataAccess, dict[str, Path]]]:
    models, datasets = references.named_models(spec), references.named_datasets(spec)
    return references.open_references(backend, models, datasets)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
