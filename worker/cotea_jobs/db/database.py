"""Transactions that behave alike on SQLite and Postgres."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL, Connection, Engine, Select, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

from cotea_core.errors import CoteaError
from cotea_jobs.db.tables import Base, UtcDateTime
from cotea_jobs.errors import printable
from cotea_jobs.settings import Settings
from cotea_jobs.storage.disk import one_at_a_time, using_reserve

# What the database raises while it is down or overloaded.
OUTAGES = (OperationalError, InterfaceError, PoolTimeoutError)
_IDLE_TOO_LONG = "25P03"

Row = TypeVar("Row", bound=Base)

log = logging.getLogger(__name__)


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.engine = _sqlite(url) if url.get_backend_name() == "sqlite" else _postgres(url)
        self.writer = self.engine.execution_options(writes=True)
        self.data_root = printable(settings.data_root_id or str(settings.data_root))
        self.file = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine, info={"data_root": self.data_root}) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Opens a transaction that commits at the end. Keep it short: SQLite has one writer."""
        with Session(self.writer, info={"data_root": self.data_root}) as session, session.begin():
            yield session

    @contextmanager
    def write_even_if_full(self) -> Iterator[Session]:
        """Opens a transaction for a small change that must also work on a full disk."""
        with self.using_reserve(), self.write() as session:
            yield session

    def using_reserve(self) -> AbstractContextManager[None]:
        """Lets the block write to SQLite on a full disk, in space that is set aside for that."""
        return using_reserve(Path(f"{self.file}.reserve")) if self.file else nullcontext()


def log_outage(error: Exception) -> None:
    log.warning("The database is unavailable: %s", getattr(error, "orig", error))


def now(session: Session) -> datetime:
    """The database's clock, the only one that all hosts share."""
    if _is_sqlite(session):
        return datetime.now(UTC)
    return session.scalars(select(func.clock_timestamp(type_=UtcDateTime))).one()


def own_data_root(session: Session) -> str:
    """The id of this process's data root, as the rows of jobs and workers hold it."""
    return str(session.info["data_root"])


def upsert(session: Session, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has the `on_conflict_…` methods."""
    return sqlite.insert(table) if _is_sqlite(session) else postgresql.insert(table)


def lock_table(session: Session, table: type[Base]) -> None:
    """Makes the table's other writers wait until the transaction ends, as they do on SQLite."""
    if not _is_sqlite(session):
        session.connection().exec_driver_sql(f"LOCK {table.__tablename__} IN EXCLUSIVE MODE")


def page(
    session: Session, query: Select[Row], limit: int, offset: int
) -> tuple[Sequence[Row], int]:
    """Some of the query's rows, and the count of them all."""
    count = query.with_only_columns(func.count(), maintain_column_froms=True).order_by(None)
    return session.scalars(query.limit(limit).offset(offset)).all(), session.scalars(count).one()


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        settings.home.mkdir(parents=True, exist_ok=True)
        return URL.create("sqlite", database=str(settings.home / "cotea.db"))
    unusable = CoteaError(
        "invalid_setting",
        "COTEA_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.",
    )
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        raise unusable from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise unusable


def _postgres(url: URL) -> Engine:
    defaults = {"connect_timeout": "5", "tcp_user_timeout": "20000"}
    engine = create_engine(url.set(query={**defaults, **url.query}), pool_pre_ping=True)

    @event.listens_for(engine, "begin")
    def limit_locks(connection: Connection) -> None:
        # A process frozen within a transaction would otherwise hold its job's row for ever.
        if connection.get_execution_options().get("writes"):
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")

    @event.listens_for(engine, "handle_error")
    def count_as_outage(context: ExceptionContext) -> OperationalError | None:
        # That timeout ends the connection, but psycopg files it under internal errors.
        if getattr(cause := context.original_exception, "sqlstate", None) == _IDLE_TOO_LONG:
            return OperationalError(context.statement, None, cause)
        return None

    return engine


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # Of two that switch a new file at once, one would fail, whatever the timeout.
            with one_at_a_time(Path(f"{url.database}.lock")):
                connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")
        # Some builds overwrite deleted rows, which takes as much free space as the rows did.
        connection.execute("PRAGMA secure_delete = FAST")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A reader that turns writer fails at once if another has committed, whatever the timeout.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
