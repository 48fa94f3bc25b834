"""Which workers are alive."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from cotea_jobs.db.database import now, own_data_root, upsert
from cotea_jobs.db.tables import Heartbeat
from cotea_jobs.schemas.bodies import Device

# Time for a restart, or for a pre-empted machine to be replaced.
GPU_WAIT_MINUTES = 10
_MEMORY = timedelta(minutes=GPU_WAIT_MINUTES)


class Pool(NamedTuple):
    """The workers with one kind of device and one data root, which all run the same stages."""

    device: Device
    data_root: str | None


def report_alive(session: Session, name: str, device: Device, slots: int, seconds: float) -> None:
    until = now(session) + timedelta(seconds=seconds)
    values = {"device": device, "slots": slots, "alive_until": until}
    row = upsert(session, Heartbeat).values(name=name, data_root=own_data_root(session), **values)
    session.execute(row.on_conflict_do_update(index_elements=["name"], set_=values))


def report_gone(session: Session, name: str) -> None:
    own = update(Heartbeat).where(Heartbeat.name == name)
    session.execute(own.values(alive_until=now(session)))


def forget_dead_workers(session: Session) -> None:
    session.execute(delete(Heartbeat).where(Heartbeat.alive_until < now(session) - _MEMORY))


def live_slots(session: Session) -> dict[Device, int]:
    """The number of live workers' slots on each kind of device that has any."""
    query = select(Heartbeat.device, func.sum(Heartbeat.slots)).group_by(Heartbeat.device)
    rows = session.execute(query.where(Heartbeat.alive_until > now(session)))
    return {device: int(slots) for device, slots in rows}


def expected_pools(session: Session) -> dict[Pool, bool]:
    """Whether each pool has a live worker. A GPU pool that just lost its last is still listed."""
    time, latest = now(session), func.max(Heartbeat.alive_until)
    query = select(Heartbeat.device, Heartbeat.data_root, latest)
    rows = session.execute(query.group_by(Heartbeat.device, Heartbeat.data_root))
    return {
        Pool(device, data_root): until > time
        for device, data_root, until in rows
        if until > (time - _MEMORY if device == Device.GPU else time)
    }
