"""What users do to jobs and evaluations alike.

Every change to a job or its stages first locks the job's row. Without that, two teachers that
finish together on Postgres each see the other still running, and nobody starts the student.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, selectinload

from cotea_jobs.db.database import now, own_data_root, page
from cotea_jobs.db.heartbeats import GPU_WAIT_MINUTES, Pool, expected_pools
from cotea_jobs.db.tables import NAME, Job, Kind, Model, StageRow, new_id
from cotea_jobs.errors import Conflict, NotFound
from cotea_jobs.resources.garbage import discard
from cotea_jobs.resources.job_log import log_event
from cotea_jobs.resources.references import lock_references
from cotea_jobs.schemas.assignment import job_key
from cotea_jobs.schemas.bodies import Device, ErrorView, Page, RunView, Status

View = TypeVar("View", bound=RunView)


@dataclass(frozen=True)
class Runs(Generic[View]):
    """The operations on jobs, or on evaluations. Rows of the other kind are never found."""

    kind: Kind
    view: type[View]

    def find(self, session: Session, job_id: str, *, lock: bool = False) -> Job:
        if NAME.fullmatch(job_id):
            job = session.get(Job, job_id, with_for_update=lock or None)
            if job and job.kind == self.kind:
                return job
        message = f"No {self.kind} has the id {job_id!r}. GET /{self.kind}s lists them."
        raise NotFound(f"{self.kind}_not_found", message)

    def describe(self, session: Session, job: Job) -> View:
        return self._describe(job, {} if job.status.is_final else expected_pools(session))

    def get(self, session: Session, job_id: str) -> View:
        return self.describe(session, self.find(session, job_id))

    def page(
        self,
        session: Session,
        status: Status | None,
        limit: int,
        offset: int,
        *conditions: ColumnElement[bool],
    ) -> Page[View]:
        query = (
            select(Job)
            .where(Job.kind == self.kind, *conditions)
            .order_by(Job.created_at.desc(), Job.id)
            .options(selectinload(Job.stages), selectinload(Job.student).load_only(Model.id))
        )
        if status is not None:
            query = query.where(Job.status == status)
        jobs, total = page(session, query, limit, offset)
        pools = expected_pools(session)
        return Page(items=[self._describe(job, pools) for job in jobs], total=total)

    def queue(self, session: Session, job: Job, graph: Mapping[str, Sequence[str]]) -> Job:
        """Adds a new row, whose stages each need those that `graph` gives for it."""
        job.id, job.kind, job.status = new_id(self.kind), self.kind, Status.QUEUED
        job.created_at, job.data_root = now(session), own_data_root(session)
        job.stages = [
            StageRow(name=name, position=position, needs=list(needs), status=Status.QUEUED)
            for position, (name, needs) in enumerate(graph.items())
        ]
        lock_references(session, job.models, job.datasets)
        release_ready_stages(job, job.created_at)
        session.add(job)
        session.flush()
        log_event(session, job, "submitted", "Submitted.")
        return job

    def retry(self, session: Session, job_id: str) -> View:
        """Queues the unfinished stages again, from their checkpoints. Finished ones stay so."""
        job = self.find(session, job_id, lock=True)
        if job.status not in (Status.FAILED, Status.CANCELLED):
            remedy = f"Only a failed or cancelled {self.kind} can be retried."
            raise wrong_status(job, remedy)
        try:
            lock_references(session, job.models, job.datasets)
        except NotFound as error:
            raise Conflict(
                "input_deleted",
                f"What the {self.kind} reads was deleted, so submit a new one. {error.message}",
            ) from None
        job.status, job.error, job.finished_at = Status.QUEUED, None, None
        if job.data_root is None:
            job.data_root = own_data_root(session)
            log_event(session, job, "data_root_set", "It now belongs to this server's data root.")
        for stage in job.stages:
            if stage.status != Status.SUCCEEDED:
                stage.status, stage.failures = Status.QUEUED, 0
                stage.owner = stage.ready_at = stage.finished_at = None
        release_ready_stages(job, now(session))
        log_event(session, job, "retried", "Queued again.")
        return self.describe(session, job)

    def cancel(self, session: Session, job_id: str) -> View:
        """Cancels at once: a running attempt loses its claim, and its worker then kills it."""
        job = self.find(session, job_id, lock=True)
        if not job.status.is_final:
            end_job(job, Status.CANCELLED, now(session))
            log_event(session, job, "cancelled", "Cancelled.")
        elif job.status != Status.CANCELLED:
            raise wrong_status(job, "Nothing is running.")
        return self.describe(session, job)

    def delete(self, session: Session, job_id: str) -> None:
        job = self.find(session, job_id, lock=True)
        if not job.status.is_final:
            raise wrong_status(job, f"Cancel it first, with POST {job.url}/cancel.")
        discard(session, job_key(job.id))
        discard(session, job.stages[-1].output_key)
        session.delete(job)

    def _describe(self, job: Job, pools: Mapping[Pool, bool]) -> View:
        row = {name: getattr(job, name) for name in RunView.model_fields if hasattr(job, name)}
        row["notice"] = None if job.status.is_final else blocking_reason(job, pools)
        return self.view.model_validate(
            {"model": job.student and job.student.id} | job.summary | row
        )


def blocking_reason(job: Job, pools: Mapping[Pool, bool]) -> ErrorView | None:
    """What keeps an unfinished job from advancing, other than its turn."""
    if job.needs_data_root and job.data_root is None:
        message = (
            f"An earlier version stored this {job.kind} without its data root, so it waits. Cancel "
            "it, then retry it on the server that has its images. Its finished stages are kept."
        )
        return ErrorView(code="data_root_unknown", message=message)
    if not any(pools.values()):
        message = f"No worker is alive, so the {job.kind} waits. Start one with `cotea worker`."
        return ErrorView(code="no_worker", message=message)
    able = [pool for pool in pools if not job.needs_data_root or pool.data_root == job.data_root]
    alive = {pool.device for pool in able if pools[pool]}
    if not alive:
        message = (
            f"The {job.kind} waits for a worker with the data root that it was submitted to. Start "
            "`cotea serve` or `cotea worker` with that --data-root, which the server's log names."
        )
        return ErrorView(code="other_data_root", message=message)
    if job.kind == Kind.JOB and Device.GPU in {pool.device for pool in able} - alive:
        message = (
            "No GPU worker is alive, so training waits. Start one, or CPU workers take over "
            f"{GPU_WAIT_MINUTES} minutes after the last one left."
        )
        return ErrorView(code="no_gpu_worker", message=message)
    return None


def wrong_status(job: Job, remedy: str) -> Conflict:
    code = f"{job.kind}_finished" if job.status.is_final else f"{job.kind}_not_finished"
    return Conflict(code, f"The {job.kind}'s status is {job.status}. {remedy}")


def release_ready_stages(job: Job, time: datetime) -> None:
    succeeded = {stage.name for stage in job.stages if stage.status == Status.SUCCEEDED}
    for stage in job.stages:
        if stage.ready_at is None and succeeded.issuperset(stage.needs):
            stage.ready_at = time


def end_job(job: Job, status: Status, time: datetime) -> None:
    job.status, job.finished_at = status, time
    for stage in job.stages:
        if not stage.status.is_final:
            end_stage(stage, Status.CANCELLED, time)


def end_stage(stage: StageRow, status: Status, time: datetime) -> None:
    stage.status, stage.finished_at = status, time
    stage.lease_until = stage.eta_seconds = None
    if status == Status.SUCCEEDED:
        stage.progress, stage.eta_seconds = 1.0, 0.0
