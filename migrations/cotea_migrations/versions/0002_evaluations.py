"""Evaluations, loss curves, imported models and rollback. Specs and reports get a table."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_jobs = sa.table("jobs", sa.column("id"), sa.column("kind"), sa.column("summary", sa.JSON))
_documents = sa.table(
    "documents", sa.column("job_id"), sa.column("spec", sa.JSON), sa.column("report", sa.JSON)
)
_models = sa.table("models", sa.column("id"), sa.column("job_id"), sa.column("info", sa.JSON))


def upgrade() -> None:
    op.create_table(
        "documents",
        sa.Column(
            "job_id", sa.String, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("report", sa.JSON),
    )
    op.execute("INSERT INTO documents (job_id, spec, report) SELECT id, spec, report FROM jobs")
    with op.batch_alter_table("jobs") as jobs:
        jobs.drop_column("spec")
        jobs.drop_column("report")
        jobs.alter_column("teacher_models", new_column_name="models")
        jobs.add_column(sa.Column("kind", sa.String(16)))
        jobs.add_column(sa.Column("summary", sa.JSON))
    op.add_column("stages", sa.Column("curve_step", sa.Integer))
    op.add_column("log_entries", sa.Column("progress", sa.Double))
    op.add_column("log_entries", sa.Column("losses", sa.JSON))
    op.add_column("models", sa.Column("name", sa.String))
    with op.batch_alter_table("aliases") as aliases:
        aliases.add_column(sa.Column("previous_id", sa.String))
        aliases.create_foreign_key(
            "fk_aliases_previous_id", "models", ["previous_id"], ["id"], ondelete="SET NULL"
        )

    op.execute("UPDATE stages SET curve_step = 0")
    _summarise_jobs_and_models(op.get_bind())
    with op.batch_alter_table("stages") as stages:
        stages.alter_column("curve_step", nullable=False)
    with op.batch_alter_table("jobs") as jobs:
        jobs.alter_column("kind", nullable=False)
        jobs.alter_column("summary", nullable=False)


def _summarise_jobs_and_models(connection: sa.Connection) -> None:
    headlines = {}
    for job_id in connection.scalars(sa.select(_jobs.c.id)).all():
        # One at a time, since a spec may list millions of images.
        _, spec, report = connection.execute(
            sa.select(_documents).where(_documents.c.job_id == job_id)
        ).one()
        headlines[job_id] = _headline(report) if report else {}
        summary = {name: spec[name] for name in ("task", "preset", "uda_method", "student_method")}
        summary |= {domain: _origin(spec[domain]["train"]) for domain in ("source", "target")}
        values = {"kind": "job", "summary": summary | headlines[job_id]}
        connection.execute(_jobs.update().where(_jobs.c.id == job_id).values(values))
    for model_id, job_id, info in connection.execute(sa.select(_models)).all():
        info["input_size"] = [info.pop("image_size")] * 2
        info |= headlines.get(job_id, {})
        connection.execute(_models.update().where(_models.c.id == model_id).values(info=info))


def _headline(report: dict[str, Any]) -> dict[str, Any]:
    return {
        "metric": report["metric"],
        "scores": report["scores"]["student"],
        "estimated_target": report["verdict"]["estimated_target"],
    }


def _origin(manifest: str | dict[str, Any]) -> str:
    if isinstance(manifest, str):
        return manifest
    if manifest["items"]:
        return f"{len(manifest['items']):,} listed images"
    return ": ".join(filter(None, [manifest["dataset"], manifest["path"]]))
