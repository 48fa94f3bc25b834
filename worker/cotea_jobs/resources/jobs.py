"""Creating training jobs, once for each idempotency key, and finding their reports."""

import hashlib
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_core.errors import CoteaError
from cotea_core.spec import JobSpec
from cotea_core.stages import stage_graph
from cotea_jobs.db.database import own_data_root
from cotea_jobs.db.tables import Documents, Job, Kind
from cotea_jobs.errors import Conflict
from cotea_jobs.resources.references import (
    describe_origin,
    named_datasets,
    named_models,
    names_local_files,
    pin_teachers,
)
from cotea_jobs.resources.runs import Runs
from cotea_jobs.schemas.bodies import JobView

JOBS = Runs(Kind.JOB, JobView)


class Submission(NamedTuple):
    key_digest: str
    body_digest: str


def find_report(session: Session, job_id: str) -> dict[str, Any]:
    job = JOBS.find(session, job_id)
    if job.documents.report is None:
        raise Conflict(
            "no_report", f"A job has a report once it has succeeded. Its status is {job.status}."
        )
    return job.documents.report


def find_submitted(session: Session, submission: Submission) -> JobView | None:
    """The job that an earlier submission with the same key made."""
    digests = [submission.key_digest, _within_data_root(session, submission.key_digest)]
    job = session.scalar(select(Job).where(Job.key_digest.in_(digests)))
    if job and job.body_digest != submission.body_digest:
        raise CoteaError(
            "idempotency_key_reused",
            f"This Idempotency-Key made {job.id}, which has another body. Use a new key.",
        )
    return JOBS.describe(session, job) if job else None


def create_job(session: Session, spec: JobSpec, submission: Submission | None = None) -> JobView:
    """Queues a job. Raises `IntegrityError` if the submission's key is taken."""
    spec = pin_teachers(session, spec)
    summary = spec.model_dump(include={"task", "preset", "uda_method", "student_method"})
    summary["source"] = describe_origin(session, spec.source.train)
    summary["target"] = describe_origin(session, spec.target.train)
    job = Job(
        summary=summary,
        documents=Documents(spec=spec.model_dump(mode="json")),
        models=named_models(spec),
        datasets=named_datasets(spec),
        needs_data_root=names_local_files(*spec.manifests().values()),
    )
    if submission is not None:
        job.key_digest, job.body_digest = submission
        if job.needs_data_root:
            job.key_digest = _within_data_root(session, submission.key_digest)
    return JOBS.describe(session, JOBS.queue(session, job, stage_graph(spec)))


def _within_data_root(session: Session, key_digest: str) -> str:
    """Scopes a key to this data root, since in another the same paths are another job."""
    return hashlib.sha256(f"{key_digest}{own_data_root(session)}".encode()).hexdigest()
