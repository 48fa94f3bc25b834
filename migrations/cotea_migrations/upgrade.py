"""Bringing a database to the current schema."""

from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from cotea_core.errors import CoteaError
from cotea_jobs.db.database import Database


def upgrade(database: Database) -> None:
    """All or nothing, and safe to call from many processes at once."""
    config = Config(attributes={"database": database})
    config.set_main_option("script_location", "cotea_migrations:.")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise CoteaError(
            "unknown_schema",
            f"The database was made by a newer cotea, or by another program ({error}). "
            "Upgrade cotea, or use another database.",
        ) from error
