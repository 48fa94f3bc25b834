"""Jobs and workers get a data root. That of an existing job is unknown, and stays null."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_jobs = sa.table("jobs", sa.column("id"), sa.column("needs_data_root", sa.Boolean))
_documents = sa.table("documents", sa.column("job_id"), sa.column("spec", sa.JSON))


def upgrade() -> None:
    _add_data_roots(op.get_bind())


def _add_data_roots(connection: sa.Connection) -> None:
    op.add_column("workers", sa.Column("data_root", sa.String))
    op.add_column("jobs", sa.Column("data_root", sa.String))
    op.add_column("jobs", sa.Column("needs_data_root", sa.Boolean))
    for job_id in connection.scalars(sa.select(_jobs.c.id)).all():
        # One at a time, since a spec may list millions of images.
        query = sa.select(_documents.c.spec).where(_documents.c.job_id == job_id)
        spec = connection.scalars(query).one()
        sets = [spec.get("data"), *spec.get("source", {}).values()]
        sets += spec.get("target", {}).values()
        needs = any(map(_names_local_files, filter(None, sets)))
        connection.execute(_jobs.update().where(_jobs.c.id == job_id).values(needs_data_root=needs))
    with op.batch_alter_table("jobs") as jobs:
        jobs.alter_column("needs_data_root", nullable=False)


def _names_local_files(manifest: str | dict[str, Any]) -> bool:
    options: dict[str, Any] = {"path": manifest} if isinstance(manifest, str) else manifest
    paths = [options.get(key) for key in ("path", "root", "masks")]
    paths += options.get("prefixes", {}).values()
    paths += (item.get(key) for item in options.get("items") or () for key in ("image", "mask"))
    return not options.get("dataset") and any(p and not p.startswith("s3://") for p in paths)
