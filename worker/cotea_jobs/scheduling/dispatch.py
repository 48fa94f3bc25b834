"""Which stage goes next, and to which kind of worker."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_core.stages import CPU_ONLY_STAGES
from cotea_jobs.backend import Backend
from cotea_jobs.db.database import OUTAGES, now
from cotea_jobs.db.heartbeats import Pool, expected_pools
from cotea_jobs.db.tables import Job, StageRow
from cotea_jobs.schemas.assignment import SCORE_STAGE, Attempt
from cotea_jobs.schemas.bodies import Device, Status

# An evaluation scores the model as /predict runs it, and need not wait behind training.
_CPU_STAGES = CPU_ONLY_STAGES | {SCORE_STAGE}


def next_ready(session: Session, pool: Pool) -> Attempt | None:
    """The attempt that a claim would start now: the oldest job goes first.

    While workers of both kinds can run a job, each keeps to its own stages, so that no GPU idles
    through CPU work and no CPU spends days on a GPU's. Either kind alone runs them all.
    """
    query = (
        select(StageRow.job_id, StageRow.name, StageRow.token + 1)
        .join(Job)
        .where(StageRow.status == Status.QUEUED, StageRow.ready_at <= now(session))
        .where(~Job.needs_data_root | (Job.data_root == pool.data_root))
        .order_by(Job.created_at, Job.id, StageRow.position)
    )
    is_for_cpu = StageRow.name.in_(_CPU_STAGES)
    suits_device = is_for_cpu if pool.device == Device.CPU else ~is_for_cpu
    others = {other.data_root for other in expected_pools(session) if other.device != pool.device}
    if pool.data_root in others:
        query = query.where(suits_device)
    elif others:  # They cannot take over a job that needs this data root.
        query = query.where(suits_device | Job.needs_data_root)
    row = session.execute(query.limit(1)).first()
    return Attempt(*row) if row else None


def waiting_work(backend: Backend) -> dict[Pool, Attempt]:
    """The next attempt for each pool of live workers that has one."""
    with backend.database.read() as session:
        live = [pool for pool, is_alive in expected_pools(session).items() if is_alive]
        return {pool: ready for pool in live if (ready := next_ready(session, pool))}


def wake_workers(backend: Backend) -> None:
    """Wakes the workers that have work. If this fails, the reconciler does so a moment later."""
    with suppress(*OUTAGES):
        for pool in waiting_work(backend):
            backend.queue.wake(pool)
