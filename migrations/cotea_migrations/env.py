"""Run by Alembic. The `alembic` command takes its database from the COTEA_ variables."""

from alembic import context
from sqlalchemy import func, select

from cotea_jobs.db.database import Database
from cotea_jobs.db.tables import Base
from cotea_jobs.settings import Settings

_POSTGRES_LOCK = int.from_bytes(b"cotea")

database: Database = context.config.attributes.get("database") or Database(Settings())

with database.writer.connect() as connection:
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite:
        # SQLite alters a table by dropping it, which would cascade to the rows that refer to it.
        connection.detach()
        connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
    with connection.begin():
        if not is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
        context.configure(connection, target_metadata=Base.metadata, render_as_batch=True)
        context.run_migrations()
