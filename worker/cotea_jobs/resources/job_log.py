"""A job's history, for its user. Each entry commits with the change that it tells of."""

import logging
import math

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_jobs.db.database import now, page
from cotea_jobs.db.tables import Job, LogEntry, StageRow
from cotea_jobs.errors import printable
from cotea_jobs.schemas.assignment import ProgressUpdate
from cotea_jobs.schemas.bodies import LogEntryView, LossPoint, Page

# A stage has at most so many of each, however long it runs.
_PROGRESS_LINES = 10
_CURVE_POINTS = 200

log = logging.getLogger(__name__)


def log_event(
    session: Session, subject: Job | StageRow, event: str, message: str, level: int = logging.INFO
) -> None:
    """Adds a line to a locked job's log. `message` must hold no server's path, name or secret."""
    about = (
        {"job_id": subject.id}
        if isinstance(subject, Job)
        else {"job_id": subject.job_id, "stage": subject.name, "attempt": subject.token}
    )
    # It may quote the user's data, and with it a NUL, which Postgres refuses.
    message = "\n".join(map(printable, message.split("\n")))
    name = logging.getLevelName(level).lower()
    session.add(LogEntry(**about, time=now(session), level=name, event=event, message=message))
    log.log(level, "%s", message, extra={**about, "event": event})


def log_progress(session: Session, stage: StageRow, progress: ProgressUpdate) -> None:
    """Logs a curve point or a progress line, if due. Call it before the stage's row is updated."""
    step = math.ceil(progress.fraction * _CURVE_POINTS)
    if progress.losses and step > stage.curve_step:
        stage.curve_step = step
        point = LogEntry(job_id=stage.job_id, stage=stage.name, attempt=stage.token)
        point.time, point.level, point.event, point.message = now(session), "info", "losses", ""
        point.progress, point.losses = progress.fraction, progress.losses
        session.add(point)
    if int(progress.fraction * _PROGRESS_LINES) > int(stage.progress * _PROGRESS_LINES):
        losses = (f", {name} {value:.4g}" for name, value in progress.losses.items())
        log_event(session, stage, "progress", f"{progress.fraction:.0%}{''.join(losses)}.")


def history_after(
    session: Session, job_id: str, entry_id: int, limit: int
) -> dict[int, LogEntryView | LossPoint]:
    """The log's entries after `entry_id`, by id. The job's lock makes them commit in id order."""
    query = select(LogEntry).where(LogEntry.job_id == job_id, LogEntry.id > entry_id)
    return {
        entry.id: (LossPoint if entry.losses else LogEntryView).model_validate(entry)
        for entry in session.scalars(query.order_by(LogEntry.id).limit(limit))
    }


def list_entries(session: Session, job: Job, limit: int, offset: int) -> Page[LogEntryView]:
    is_line = LogEntry.losses.is_(None)
    query = select(LogEntry).where(LogEntry.job_id == job.id, is_line).order_by(LogEntry.id)
    entries, total = page(session, query, limit, offset)
    return Page(items=[LogEntryView.model_validate(entry) for entry in entries], total=total)
