"""What workers do to stages.

A lease cannot stop a frozen worker from waking up, so two attempts may run at once. The token
ensures that only one of them writes: each method that takes an attempt does nothing once the
attempt has lost its claim.
"""

import logging
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_jobs.db.database import Database, now
from cotea_jobs.db.heartbeats import Pool
from cotea_jobs.db.tables import Job, Model, StageRow
from cotea_jobs.resources.garbage import discard
from cotea_jobs.resources.job_log import log_event, log_progress
from cotea_jobs.resources.models import add_model
from cotea_jobs.resources.references import input_keys, shares_data_root
from cotea_jobs.resources.runs import end_job, end_stage, release_ready_stages
from cotea_jobs.scheduling.dispatch import next_ready
from cotea_jobs.schemas.assignment import Assignment, Attempt, ProgressUpdate, RunResult, job_key
from cotea_jobs.schemas.bodies import Device, ErrorView, Status
from cotea_jobs.settings import Settings


class Transitions:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._lease = timedelta(seconds=settings.lease_seconds)
        self._max_retries = settings.max_retries

    def next_ready(self, device: Device) -> Attempt | None:
        with self._database.read() as session:
            return next_ready(session, Pool(device, self._database.data_root))

    def claim(self, owner: str, device: Device = Device.CPU) -> Assignment | None:
        while attempt := self.next_ready(device):
            with self._database.write() as session:
                stage = _lock(session, attempt)
                if stage and stage.status == Status.QUEUED and stage.token + 1 == attempt.token:
                    return self._start(session, stage, owner, device)
        return None

    def renew(self, attempt: Attempt, *reports: ProgressUpdate) -> bool:
        """Extends the lease, even a lapsed one. False if the attempt has lost its claim."""
        with self._database.write() as session:
            if not (stage := _held(session, attempt)):
                return False
            stage.lease_until = now(session) + self._lease
            for progress in reports:
                log_progress(session, stage, progress)
                stage.progress, stage.eta_seconds = progress.fraction, progress.eta_seconds
                stage.losses = progress.losses or stage.losses
            return True

    def record_checkpoint(self, attempt: Attempt) -> None:
        with self._database.write() as session:
            stage = _held(session, attempt)
            if stage and stage.checkpoint_key != attempt.checkpoint_key:
                discard(session, stage.checkpoint_key)
                # It has got further, so a long stage outlives any number of pre-emptions.
                stage.checkpoint_key, stage.failures = attempt.checkpoint_key, 0

    def log_cpu_fallback(self, attempt: Attempt) -> None:
        """Corrects the job's log, which has just said that the stage started on a GPU."""
        with self._database.write() as session:
            if stage := _held(session, attempt):
                message = "The GPU cannot be used, so it runs on a CPU. The worker's log says why."
                log_event(session, stage, "fell_back", message, logging.WARNING)

    def succeed(self, attempt: Attempt, result: RunResult | None = None) -> None:
        """Ends the stage. With a `result` the job succeeds too, and keeps only this output."""
        with self._database.write() as session:
            if not (stage := _held(session, attempt)):
                return
            job, time = stage.job, now(session)
            end_stage(stage, Status.SUCCEEDED, time)
            log_event(session, stage, "stage_succeeded", "Finished.")
            discard(session, stage.checkpoint_key)
            stage.checkpoint_key, stage.output_key = None, attempt.output_key
            release_ready_stages(job, time)
            if result is not None:
                _conclude(session, job, attempt.output_key, result)

    def fail(self, attempt: Attempt, error: ErrorView) -> None:
        """Fails the job, for an error that another attempt would repeat."""
        with self._database.write() as session:
            if stage := _held(session, attempt):
                _fail(session, stage, error)

    def requeue(self, attempt: Attempt) -> None:
        """Queues the stage again after an orderly stop, which does not count as a failure."""
        with self._database.write() as session:
            if stage := _held(session, attempt):
                _requeue(stage, now(session))
                log_event(session, stage, "handed_back", "Handed back, for a worker to resume.")

    def crash(self, attempt: Attempt, cause: str) -> None:
        with self._database.write() as session:
            if stage := _held(session, attempt):
                self._retry_or_fail(session, stage, cause)

    def expire_leases(self) -> None:
        with self._database.read() as session:
            lapsed = select(StageRow.job_id, StageRow.name, StageRow.token).where(
                StageRow.status == Status.RUNNING, StageRow.lease_until < now(session)
            )
            attempts = [Attempt(*row) for row in session.execute(lapsed)]
        for attempt in attempts:
            with self._database.write() as session:
                stage, time = _held(session, attempt), now(session)
                if stage and stage.lease_until and stage.lease_until < time:
                    self._retry_or_fail(session, stage, "its worker stopped answering")
            self.discard_leftovers(attempt)

    def discard_leftovers(self, attempt: Attempt) -> None:
        """Frees what an ended attempt stored but did not get to commit."""
        with self._database.write() as session:
            stage = _lock(session, attempt)
            if stage and _holds(attempt, stage):
                return
            if stage is None or stage.job.status == Status.SUCCEEDED:
                discard(session, job_key(attempt.job_id))
            keys = {attempt.output_key, attempt.checkpoint_key}
            keys -= {stage.output_key, stage.checkpoint_key} if stage else set()
            keys -= set(session.scalars(select(Model.bundle_key).where(Model.bundle_key.in_(keys))))
            for key in keys:
                discard(session, key)

    def _start(self, session: Session, stage: StageRow, owner: str, device: Device) -> Assignment:
        job, time = stage.job, now(session)
        job.status, job.started_at = Status.RUNNING, job.started_at or time
        stage.status, stage.started_at = Status.RUNNING, stage.started_at or time
        stage.token += 1
        stage.owner, stage.lease_until = owner, time + self._lease
        verb = "Resumed from a checkpoint" if stage.checkpoint_key else "Started"
        event = "resumed" if stage.checkpoint_key else "started"
        log_event(session, stage, event, f"{verb} on a {device.name}.")
        return Assignment(
            attempt=Attempt(job.id, stage.name, stage.token),
            spec=job.documents.spec,
            input_keys={
                other.name: other.output_key
                for other in job.stages
                if other.name in stage.needs and other.output_key
            },
            references=input_keys(
                session, job.models, job.datasets, shares_data_root(session, job)
            ),
            resume_key=stage.checkpoint_key,
        )

    def _retry_or_fail(self, session: Session, stage: StageRow, cause: str) -> None:
        log_event(session, stage, "crashed", f"Crashed: {cause}.", logging.WARNING)
        stage.failures += 1
        if stage.failures <= self._max_retries:
            # At once the first time, then after 3, 8, 15… seconds.
            _requeue(stage, now(session) + timedelta(seconds=stage.failures**2 - 1))
            return
        message = (
            f"The stage {stage.name} crashed on {stage.failures} of its attempts; on the last, "
            f"{cause}. The worker's log has the details, under {stage.job_id}. "
            f"POST {stage.job.url}/retry continues it."
        )
        _fail(session, stage, ErrorView(code="stage_crashed", message=message))


def _conclude(session: Session, job: Job, output_key: str, result: RunResult) -> None:
    job.documents.report, job.summary = result.report, job.summary | result.summary
    message = "Succeeded."
    if result.model is not None:
        job.student = add_model(session, Model(bundle_key=output_key), result.model)
        message = f"Succeeded, with {job.student.id}. Decision: {result.model.decision}."
        for stage in job.stages:  # The model outlives the job, and the rest goes now.
            stage.output_key = None
    end_job(job, Status.SUCCEEDED, now(session))
    log_event(session, job, "succeeded", message)
    discard(session, job_key(job.id))


def _lock(session: Session, attempt: Attempt) -> StageRow | None:
    """Locks the job, and only then reads its stages. None if the job was deleted."""
    job = session.get(Job, attempt.job_id, with_for_update=True)
    return next(stage for stage in job.stages if stage.name == attempt.stage) if job else None


def _holds(attempt: Attempt, stage: StageRow) -> bool:
    return stage.status == Status.RUNNING and stage.token == attempt.token


def _held(session: Session, attempt: Attempt) -> StageRow | None:
    stage = _lock(session, attempt)
    return stage if stage and _holds(attempt, stage) else None


def _requeue(stage: StageRow, ready_at: datetime) -> None:
    stage.status, stage.ready_at = Status.QUEUED, ready_at
    stage.owner = stage.lease_until = stage.eta_seconds = None


def _fail(session: Session, stage: StageRow, error: ErrorView) -> None:
    log_event(session, stage, "failed", f"Failed with {error.code}: {error.message}", logging.ERROR)
    time = now(session)
    end_stage(stage, Status.FAILED, time)
    stage.job.error = error.model_dump(mode="json")
    end_job(stage.job, Status.FAILED, time)
