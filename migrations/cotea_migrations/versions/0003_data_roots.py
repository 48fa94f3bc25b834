"""Jobs and workers get a data root, and reports, jobs and models get a decision.

The data root of an existing job is unknown, and stays null. No alias moves.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_jobs = sa.table(
    "jobs",
    sa.column("id"),
    sa.column("kind"),
    sa.column("status"),
    sa.column("summary", sa.JSON),
    sa.column("needs_data_root", sa.Boolean),
)
_documents = sa.table(
    "documents", sa.column("job_id"), sa.column("spec", sa.JSON), sa.column("report", sa.JSON)
)
_models = sa.table("models", sa.column("id"), sa.column("job_id"), sa.column("info", sa.JSON))


def upgrade() -> None:
    _add_data_roots(op.get_bind())
    _add_decisions(op.get_bind())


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


def _add_decisions(connection: sa.Connection) -> None:
    changes = {}
    succeeded = sa.select(_jobs.c.id, _jobs.c.summary).filter_by(kind="job", status="succeeded")
    for job_id, summary in connection.execute(succeeded).all():
        # One at a time, since a report holds pictures.
        is_its = _documents.c.job_id == job_id
        report = connection.scalars(sa.select(_documents.c.report).where(is_its)).one()
        verdict = report["verdict"] = _decided(report)
        changes[job_id] = {name: verdict[name] for name in ("decision", "estimated_target")}
        connection.execute(_documents.update().where(is_its).values(report=report))
        summary |= changes[job_id]
        connection.execute(_jobs.update().where(_jobs.c.id == job_id).values(summary=summary))
    for model_id, job_id, info in connection.execute(sa.select(_models)).all():
        info |= changes.get(job_id, {"decision": "check"})
        connection.execute(_models.update().where(_models.c.id == model_id).values(info=info))


def _decided(report: dict[str, Any]) -> dict[str, Any]:
    """Its verdict, which now opens with the decision and with what was measured."""
    verdict: dict[str, Any] = report["verdict"]
    scores, metric = report["scores"]["student"], report["metric"].replace("miou", "mIoU")
    measured = "".join(
        f" Its measured {metric} on the {domain} is {scores[domain]:.1f}%."
        for domain in ("target", "source")
        if scores[domain] is not None
    )
    if any(warning["code"] == "collapsed" for warning in verdict["warnings"]):
        summary = f"Reject this model: its predictions have collapsed.{measured}"
        return verdict | {"decision": "reject", "summary": summary, "estimated_target": None}
    summary = f"Check this model before you use it.{measured} {verdict['summary']}"
    return verdict | {"decision": "check", "summary": summary}


def _names_local_files(manifest: str | dict[str, Any]) -> bool:
    options: dict[str, Any] = {"path": manifest} if isinstance(manifest, str) else manifest
    paths = [options.get(key) for key in ("path", "root", "masks")]
    paths += options.get("prefixes", {}).values()
    paths += (item.get(key) for item in options.get("items") or () for key in ("image", "mask"))
    return not options.get("dataset") and any(p and not p.startswith("s3://") for p in paths)
