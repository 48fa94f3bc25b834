"""Which stage goes next, and to which kind of worker."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_core.stages import CPU_ONLY_STAGES
from cotea_jobs.attempt import SCORE_STAGE, Attempt
from cotea_jobs.backend import Backend
from cotea_jobs.database import OUTAGES, now
from cotea_jobs.presence import GPU_WAIT_MINUTES, expects_gpu, live_slots
from cotea_jobs.tables import Job, Kind, Stage
from cotea_jobs.views import Device, ErrorView, Status

# An evaluation scores the model as /predict runs it, and need not wait behind training.
_CPU_STAGES = CPU_ONLY_STAGES | {SCORE_STAGE}


def next_ready(session: Session, device: Device) -> Attempt | None:
    """The attempt that a claim would start now: the oldest job goes first.

    While workers of both kinds are alive, each keeps to its own stages, so that no GPU idles
    through CPU work and no CPU spends days on a GPU's. Either kind alone runs them all.
    """
    query = (
        select(Stage.job_id, Stage.name, Stage.token + 1)
        .join(Job)
        .where(Stage.status == Status.QUEUED, Stage.ready_at <= now(session))
        .order_by(Job.created_at, Job.id, Stage.position)
    )
    if device == Device.GPU and Device.CPU in live_slots(session):
        query = query.where(Stage.name.not_in(_CPU_STAGES))
    elif device == Device.CPU and expects_gpu(session):
        query = query.where(Stage.name.in_(_CPU_STAGES))
    row = session.execute(query.limit(1)).first()
    return Attempt(*row) if row else None


def hold_up(session: Session, kind: Kind) -> ErrorView | None:
    """What keeps unfinished jobs from advancing, other than their turn."""
    slots = live_slots(session)
    if not slots:
        message = f"No worker is alive, so the {kind} waits. Start one with `cotea worker`."
        return ErrorView(code="no_worker", message=message)
    if kind == Kind.JOB and Device.GPU not in slots and expects_gpu(session):
        message = (
            "No GPU worker is alive, so training waits. Start one, or CPU workers take over "
            f"{GPU_WAIT_MINUTES} minutes after the last one left."
        )
        return ErrorView(code="no_gpu_worker", message=message)
    return None


def waiting_work(backend: Backend) -> dict[Device, Attempt]:
    """The next attempt for each kind of live worker that has one."""
    with backend.database.read() as session:
        devices = live_slots(session)
        return {device: ready for device in devices if (ready := next_ready(session, device))}


def wake_workers(backend: Backend) -> None:
    """Only saves time: if it fails, the reconciler does the same a moment later."""
    with suppress(*OUTAGES):
        for device in waiting_work(backend):
            backend.queue.wake(device)
