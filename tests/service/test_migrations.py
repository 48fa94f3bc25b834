import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, text

from cotea_core.errors import CoteaError
from cotea_core.spec import JobSpec
from cotea_jobs.backend import Backend
from cotea_jobs.db.tables import Base
from cotea_jobs.resources.job_log import history_after
from cotea_jobs.resources.jobs import JOBS, find_report
from cotea_jobs.resources.models import describe_model, find_model
from cotea_jobs.settings import Settings
from cotea_migrations.upgrade import upgrade
from tests.service.rows import finish_all, submit, view
from tests.service.stack import QUICK_JOB, environment


def test_the_migrations_build_what_the_tables_declare(backend):
    with backend.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, Base.metadata) == []


def test_migrating_again_keeps_the_data(backend):
    job_id = submit(backend)
    upgrade(backend.database)
    assert view(backend, job_id).status == "queued"


def rows_of_the_first_schema(spec, report):
    time = datetime(2026, 1, 1, tzinfo=UTC)
    job = {"spec": spec, "teacher_models": [], "datasets": [], "created_at": time}
    stage = {"name": "export", "position": 0, "needs": [], "ready_at": time, "token": 0}
    stage |= {"failures": 0, "progress": 0, "losses": {}}
    info = {"task": "classification", "classes": ["a", "b"], "backbone": "net", "image_size": 32}
    model = {"bundle_key": "models/old", "info": info, "created_at": time}
    entry = {"time": time, "level": "info", "event": "submitted", "message": "Submitted."}
    return [
        ("jobs", job | {"id": "job_done", "status": "succeeded", "report": report}),
        ("jobs", job | {"id": "job_waiting", "status": "queued"}),
        ("stages", stage | {"job_id": "job_done", "status": "succeeded"}),
        ("stages", stage | {"job_id": "job_waiting", "status": "queued"}),
        ("log_entries", entry | {"job_id": "job_done"}),
        ("models", model | {"id": "model_old", "job_id": "job_done"}),
        ("aliases", {"name": "default", "model_id": "model_old"}),
    ]


def test_a_database_of_the_first_schema_keeps_its_jobs_and_models(database_url, tmp_path):
    backend = Backend.open(Settings(home=tmp_path, database_url=database_url))
    config = Config(attributes={"database": backend.database})
    config.set_main_option("script_location", "cotea_migrations:.")
    command.upgrade(config, "0001")
    spec = JobSpec.model_validate(QUICK_JOB | {"target": {"train": {"path": "night"}}})
    scores = {"source": 90.0, "target": None, "expanded": None}
    report = {"metric": "accuracy", "scores": {"student": scores}}
    report["verdict"] = {"estimated_target": 70.0, "summary": "About 70%.", "warnings": []}
    with backend.database.writer.begin() as connection:
        (old := MetaData()).reflect(connection)
        for table, row in rows_of_the_first_schema(spec.model_dump(mode="json"), report):
            connection.execute(old.tables[table].insert().values(row))

    upgrade(backend.database)
    opening = "Check this model before you use it. Its measured accuracy on the source is 90.0%."
    report["verdict"] |= {"decision": "check", "summary": f"{opening} About 70%."}
    done = view(backend, "job_done")
    assert (done.model, done.source, done.target) == ("model_old", "source/train", "night")
    assert (done.scores.source, len(done.stages)) == (90, 1)
    with backend.database.read() as session:
        assert find_report(session, "job_done") == report
        assert len(history_after(session, "job_done", 0, 10)) == 1
        model = describe_model(find_model(session, "default"))
    assert (model.job, model.input_size, model.estimated_target) == ("job_done", (32, 32), 70)
    finish_all(backend)
    assert view(backend, "job_waiting").notice.code == "data_root_unknown"
    with backend.database.write() as session:
        JOBS.cancel(session, "job_waiting")
        JOBS.retry(session, "job_waiting")
    finish_all(backend)
    assert view(backend, "job_waiting").status == "succeeded"
    backend.database.engine.dispose()


def test_processes_can_migrate_at_once(database_url, tmp_path):
    variables = environment(home=tmp_path, database_url=database_url or "")
    racers = [subprocess.Popen(["cotea", "migrate"], env=variables) for _ in range(3)]
    assert [racer.wait(60) for racer in racers] == [0, 0, 0]


def test_first_starts_in_one_home_do_not_collide(tmp_path):
    together = threading.Barrier(3)

    def start(backend):
        together.wait(60)
        backend.database.engine.connect().close()
        backend.database.engine.dispose()
        together.wait(60)
        backend.queue.prepare()

    with ThreadPoolExecutor(3) as pool:
        for number in range(10):
            settings = Settings(home=tmp_path / str(number))
            list(pool.map(start, [Backend.open(settings) for _ in range(3)]))


def test_a_newer_schema_is_refused(backend):
    with backend.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(CoteaError, match="newer cotea"):
        upgrade(backend.database)
