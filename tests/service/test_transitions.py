import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, text, update
from sqlalchemy.orm import Session

from cotea_jobs.db.database import OUTAGES
from cotea_jobs.db.heartbeats import Pool
from cotea_jobs.db.tables import StageRow
from cotea_jobs.queue import queue_of
from cotea_jobs.resources.garbage import collect_garbage
from cotea_jobs.resources.jobs import JOBS
from cotea_jobs.scheduling.reconciler import Reconciler
from cotea_jobs.schemas.assignment import ProgressUpdate
from cotea_jobs.schemas.bodies import Device, ErrorView
from cotea_worker.supervisor import abandoned_attempts, scratch_folder
from tests.service.rows import (
    EXPORT,
    add_worker,
    finish_all,
    store_output,
    stored_files,
    submit,
    succeeded_job,
    transitions_of,
    view,
)
from tests.service.servers import eventually
from tests.service.stack import stage_of

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def set_on_stages(backend, status, **values):
    with backend.database.write() as session:
        session.execute(update(StageRow).where(StageRow.status == status).values(**values))


def claim_teachers(backend):
    transitions = transitions_of(backend)
    transitions.succeed(transitions.claim("test").attempt)
    return transitions.claim("test").attempt, transitions.claim("test").attempt


def test_stages_run_in_order_with_the_outputs_that_they_need(backend):
    first, second = submit(backend), submit(backend)
    transitions = transitions_of(backend)
    seen = []
    for _ in range(5):
        assignment = transitions.claim("test")
        seen.append((assignment.attempt.job_id, assignment.attempt.stage, *assignment.input_keys))
        transitions.succeed(assignment.attempt)
    assert seen == [
        (first, "prepare"),
        (first, "source_teacher", "prepare"),
        (first, "target_teacher", "prepare"),
        (first, "student", "prepare", "source_teacher", "target_teacher"),
        (first, "export", "prepare", "source_teacher", "target_teacher", "student"),
    ]
    assert transitions.claim("test").attempt.job_id == second


def test_times_are_utc(backend):
    created = view(backend, submit(backend)).created_at
    assert created.utcoffset() == timedelta(0)
    assert abs(created - datetime.now(UTC)) < timedelta(minutes=10)


def test_racing_workers_claim_each_stage_once(backend):
    jobs = [submit(backend) for _ in range(20)]
    transitions = transitions_of(backend)

    def claim_all(owner):
        return [taken.attempt.job_id for taken in iter(lambda: transitions.claim(owner), None)]

    with ThreadPoolExecutor(4) as pool:
        claimed = [job for some in pool.map(claim_all, "abcd") for job in some]
    assert sorted(claimed) == sorted(jobs)


def test_teachers_that_finish_together_release_the_student(open_backend, postgres):
    backend = open_backend(database_url=postgres.new_schema())
    submit(backend)
    teachers, transitions = claim_teachers(backend), transitions_of(backend)
    both_have_read = threading.Barrier(2)

    def hold_the_commit(_session):
        # With the job's row locked, the other teacher never gets this far in time.
        with suppress(threading.BrokenBarrierError):
            both_have_read.wait(timeout=1)

    event.listen(Session, "before_commit", hold_the_commit)
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(transitions.succeed, teachers))
    finally:
        event.remove(Session, "before_commit", hold_the_commit)
    assert transitions.claim("test").attempt.stage == "student"


def test_an_attempt_that_lost_its_lease_changes_nothing(backend):
    job_id, transitions = submit(backend), transitions_of(backend)
    stale = transitions.claim("frozen").attempt
    set_on_stages(backend, "running", lease_until=LONG_AGO)
    Reconciler(backend).reconcile()
    fresh = transitions.claim("awake").attempt
    before = view(backend, job_id)

    store_output(backend, stale)
    assert not transitions.renew(stale, ProgressUpdate(0.9))
    transitions.record_checkpoint(stale)
    transitions.succeed(stale, EXPORT)
    transitions.fail(stale, ErrorView(code="bad_data", message="Stale."))
    transitions.crash(stale, "stale")
    transitions.requeue(stale)
    transitions.discard_leftovers(stale)
    assert view(backend, job_id) == before

    store_output(backend, fresh)
    transitions.succeed(fresh)
    transitions.discard_leftovers(fresh)
    collect_garbage(backend.database, backend.store)
    assert stored_files(backend) == [str(fresh)]
    assert transitions.claim("awake").input_keys == {"prepare": fresh.output_key}


def test_a_lapsed_lease_can_be_renewed_until_someone_expires_it(backend):
    submit(backend)
    transitions = transitions_of(backend)
    attempt = transitions.claim("slept").attempt
    set_on_stages(backend, "running", lease_until=LONG_AGO)
    assert transitions.renew(attempt)
    transitions.expire_leases()
    assert transitions.renew(attempt)


def test_crashes_are_retried_up_to_a_cap_and_orderly_stops_do_not_count(backend):
    job_id, transitions = submit(backend), transitions_of(backend)
    for _ in range(5):
        transitions.requeue(transitions.claim("test").attempt)
    for _ in range(backend.settings.max_retries + 1):
        assert view(backend, job_id).status == "running"
        transitions.crash(transitions.claim("test").attempt, "it raised KeyError")
        set_on_stages(backend, "queued", ready_at=LONG_AGO)
    job = view(backend, job_id)
    assert (job.status, job.error.code, job.stages[0].attempts) == ("failed", "stage_crashed", 9)
    assert "KeyError" in job.error.message
    assert transitions.claim("test") is None


def test_crashes_do_not_add_up_while_a_stage_makes_progress(backend):
    job_id, transitions = submit(backend), transitions_of(backend)
    for _ in range(backend.settings.max_retries + 2):
        attempt = transitions.claim("test").attempt
        transitions.record_checkpoint(attempt)
        transitions.crash(attempt, "its worker died")
    assert view(backend, job_id).status == "running"


def test_the_next_attempt_resumes_from_the_recorded_checkpoint(backend):
    submit(backend)
    transitions = transitions_of(backend)
    first = transitions.claim("test").attempt
    transitions.record_checkpoint(first)
    transitions.requeue(first)
    second = transitions.claim("test")
    assert second.resume_key == first.checkpoint_key
    transitions.crash(second.attempt, "before its first checkpoint")
    assert transitions.claim("test").resume_key == first.checkpoint_key


def test_a_teacher_that_fails_stops_the_other(backend):
    job_id, transitions = submit(backend), transitions_of(backend)
    source, target = claim_teachers(backend)
    transitions.fail(target, ErrorView(code="nan_loss", message="Lower the learning rate."))
    job = view(backend, job_id)
    assert (job.status, job.error.code) == ("failed", "nan_loss")
    assert stage_of(job, "source_teacher").status == "cancelled"
    assert not transitions.renew(source)


def test_a_cancelled_job_stays_cancelled_and_leaves_nothing_once_deleted(backend):
    job_id, transitions = submit(backend), transitions_of(backend)
    attempt = transitions.claim("test").attempt
    with backend.database.write() as session:
        JOBS.cancel(session, job_id)
    transitions.succeed(attempt)
    finish_all(backend)
    assert {stage.status for stage in view(backend, job_id).stages} == {"cancelled"}

    with backend.database.write() as session:
        JOBS.delete(session, job_id)
    collect_garbage(backend.database, backend.store)
    store_output(backend, attempt)
    transitions.discard_leftovers(attempt)
    collect_garbage(backend.database, backend.store)
    assert stored_files(backend) == []


def test_a_job_that_succeeds_keeps_only_its_model(backend):
    job = succeeded_job(backend)
    collect_garbage(backend.database, backend.store)
    assert stored_files(backend) == [f"{job.id}.export.1"]


def test_the_reconciler_announces_a_ready_stage_until_the_broker_takes_it(backend, monkeypatch):
    answers = [False, False, True]
    monkeypatch.setattr(backend.queue, "wake", lambda _: answers.pop(0))
    add_worker(backend, Device.CPU)
    reconciler = Reconciler(backend)
    reconciler.reconcile()
    assert len(answers) == 3
    submit(backend)
    for _ in range(5):
        reconciler.reconcile()
    assert answers == []


def test_the_embedded_broker_forgets_only_delivered_messages(open_backend):
    backend = open_backend()
    pool = Pool(Device.CPU, backend.database.data_root)
    for _ in range(3):
        assert backend.queue.wake(pool)
    with backend.queue.celery.connection_for_read() as connection:
        assert connection.default_channel.basic_get(queue_of(pool), no_ack=True)
    Reconciler(backend).free_space()
    with closing(sqlite3.connect(backend.settings.home / "broker.db")) as broker:
        assert broker.execute("SELECT visible FROM kombu_message").fetchall() == [(1,), (1,)]


def test_a_scratch_folder_in_use_is_not_abandoned(open_backend):
    backend = open_backend()
    submit(backend)
    attempt = transitions_of(backend).claim("test").attempt
    with scratch_folder(backend.settings.home, attempt) as folder:
        assert list(abandoned_attempts(backend.settings.home)) == []
        assert folder.is_dir()
    assert not folder.exists()


def test_a_freeze_within_a_transaction_counts_as_an_outage(open_backend, postgres):
    database = open_backend(database_url=postgres.new_schema()).database

    def has_ended(pid):
        with database.read() as session:
            return not session.scalar(text(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"))

    def freeze():
        with database.write() as session:
            pid = session.scalar(text("SELECT pg_backend_pid()"))
            session.execute(text("SET LOCAL idle_in_transaction_session_timeout = '1ms'"))
            eventually(lambda: has_ended(pid))

    with pytest.raises(OUTAGES):
        freeze()
    assert not has_ended("pg_backend_pid()")
