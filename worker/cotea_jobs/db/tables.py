"""The database's tables. A change here needs a migration in `cotea_migrations`."""

import re
import secrets
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Dialect, Enum, ForeignKey, MetaData, TypeDecorator, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from cotea_jobs.schemas.bodies import Device, Status

# Every id and alias matches this. Other text, such as a NUL, never reaches the database.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class Kind(StrEnum):
    """An evaluation is a job with one stage, so that workers treat both alike."""

    JOB = "job"
    EVALUATION = "evaluation"


def is_model_id(name: str) -> bool:
    """Whether the name has the form of a model's id, which no alias may have."""
    return bool(NAME.fullmatch(name)) and name.startswith("model_")


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(8)}"


class UtcDateTime(TypeDecorator[datetime]):
    """A time column in UTC. SQLite would drop the zone, and Postgres give the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _as_text(kind: type[StrEnum]) -> Enum:
    return Enum(kind, native_enum=False, length=16, values_callable=lambda _: list(map(str, kind)))


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        datetime: UtcDateTime,
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON,
        Device: _as_text(Device),
        Kind: _as_text(Kind),
        Status: _as_text(Status),
    }


class Job(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[Kind]
    status: Mapped[Status] = mapped_column(index=True)
    summary: Mapped[dict[str, Any]]
    """The fields of the job's view that come from its spec and its report."""
    models: Mapped[list[str]]
    """The ids of the stored models that the job reads."""
    datasets: Mapped[list[str]]
    """The ids of the uploads that the job reads."""
    data_root: Mapped[str | None]
    """The id of the data root that the job was submitted to. None if that was never recorded."""
    needs_data_root: Mapped[bool] = mapped_column(default=False)
    """Whether the job names files in its data root, so that only workers with that may run it."""
    key_digest: Mapped[str | None] = mapped_column(unique=True)
    """The hash of the Idempotency-Key that the job was submitted with."""
    body_digest: Mapped[str | None]
    error: Mapped[dict[str, Any] | None]
    created_at: Mapped[datetime] = mapped_column(index=True)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    stages: Mapped[list["StageRow"]] = relationship(
        back_populates="job", order_by="StageRow.position", cascade="all, delete-orphan"
    )
    documents: Mapped["Documents"] = relationship(cascade="all, delete", passive_deletes=True)
    student: Mapped["Model | None"] = relationship(passive_deletes=True)

    @property
    def url(self) -> str:
        return f"/{self.kind}s/{self.id}"


class Documents(Base):
    """A job's spec and report, kept apart because the job's row is polled, listed and rewritten."""

    __tablename__ = "documents"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    spec: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    report: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)


class StageRow(Base):
    __tablename__ = "stages"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int]
    needs: Mapped[list[str]]
    status: Mapped[Status] = mapped_column(index=True)
    ready_at: Mapped[datetime | None]
    """When the stage may be claimed. None until the stages that it needs have succeeded."""
    token: Mapped[int] = mapped_column(default=0)
    """The fencing token, which rises with each claim. Only the latest attempt may write."""
    failures: Mapped[int] = mapped_column(default=0)
    owner: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    eta_seconds: Mapped[float | None]
    losses: Mapped[dict[str, Any]] = mapped_column(default=dict)
    curve_step: Mapped[int] = mapped_column(default=0)
    """How far the stage's loss curves reach. Unlike `progress`, it never falls after a crash."""
    checkpoint_key: Mapped[str | None]
    output_key: Mapped[str | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    job: Mapped[Job] = relationship(back_populates="stages")

    @property
    def attempts(self) -> int:
        return self.token


class LogEntry(Base):
    """A line of a job's log or, with `losses`, a point on its curves. One id orders both."""

    __tablename__ = "log_entries"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    time: Mapped[datetime]
    level: Mapped[str]
    event: Mapped[str]
    stage: Mapped[str | None]
    attempt: Mapped[int | None]
    message: Mapped[str]
    progress: Mapped[float | None]
    losses: Mapped[dict[str, Any] | None]


class Heartbeat(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[Device]
    data_root: Mapped[str | None]
    slots: Mapped[int]
    alive_until: Mapped[datetime]


class Dataset(Base):
    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str | None]
    summary: Mapped[dict[str, Any]]
    """The upload's counts and sizes, as an `ArchiveSummary`."""
    created_at: Mapped[datetime] = mapped_column(index=True)

    @property
    def key(self) -> str:
        return f"datasets/{self.id}"


class Model(Base):
    __tablename__ = "models"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str | None] = mapped_column(
        ForeignKey("jobs.id", ondelete="SET NULL"), unique=True
    )
    name: Mapped[str | None]
    bundle_key: Mapped[str] = mapped_column(unique=True)
    info: Mapped[dict[str, Any]]
    """The bundle's `ModelInfo`, copied here so that a list of models fetches no bundle."""
    created_at: Mapped[datetime] = mapped_column(index=True)

    aliases: Mapped[list["Alias"]] = relationship(
        foreign_keys="Alias.model_id", order_by="Alias.name", viewonly=True
    )

    @property
    def onnx_key(self) -> str:
        """The key of the model's ONNX file, which is written when it is first asked for."""
        return f"onnx/{self.id}"


class Alias(Base):
    __tablename__ = "aliases"

    name: Mapped[str] = mapped_column(primary_key=True)
    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), index=True)
    previous_id: Mapped[str | None] = mapped_column(ForeignKey("models.id", ondelete="SET NULL"))


class Garbage(Base):
    """Artifacts to delete. Recorded with the change that frees them, so a crash leaks none."""

    __tablename__ = "garbage"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str]
    not_before: Mapped[datetime | None]


LIVE_JOBS = select(Job).where(Job.status.in_([Status.QUEUED, Status.RUNNING]))
