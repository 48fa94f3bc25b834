"""Real processes that are killed, frozen and cut off. Each job must end as if nothing happened."""

import os
import signal

import pytest

from cotea_client import ServerError
from cotea_jobs.db.tables import StageRow
from tests.service.servers import eventually
from tests.service.stack import (
    ENDLESS_JOB,
    QUICK_JOB,
    STAGES,
    is_running,
    stage_of,
    worker_of,
)

TRAINING_STAGES = STAGES[1:4]


def events(stack, job_id, event):
    """The stages at which it happened."""
    return [entry.stage for entry in stack.client.logs(job_id).items if entry.event == event]


def wait_for_checkpoint(stack, job_id, name):
    def is_recorded():
        with stack.session() as session:
            return session.get(StageRow, (job_id, name)).checkpoint_key

    eventually(is_recorded)


def assert_unharmed(stack, job_id):
    job = stack.client.wait(job_id, timeout=300)
    assert job.status == "succeeded", job.error
    assert [model.id for model in stack.client.models().items if model.job == job_id] == [job.model]
    assert sorted(events(stack, job_id, "stage_succeeded")) == sorted(STAGES)
    weights = [stack.bundle_of(each)["model.safetensors"] for each in (job, stack.first_job)]
    are_the_same = weights[0] == weights[1]  # Not in the assertion, which would print them.
    assert are_the_same
    eventually(lambda: not stack.orphans() and not stack.stage_processes(), timeout=30)
    eventually(lambda: not list(stack.folder.glob(f"*/scratch/{job_id}*")))
    return job


def test_the_worker_is_killed_in_each_stage(stack):
    def close_gate(name):
        return stack.gate(name, "training" if name in TRAINING_STAGES else "ending")

    gates = {name: close_gate(name) for name in STAGES}
    job_id = stack.client.submit(QUICK_JOB).id
    for name, gate in gates.items():
        stage = gate.reached()
        if name in TRAINING_STAGES:
            wait_for_checkpoint(stack, job_id, name)
        stack.end_worker(worker_of(stage))
    assert_unharmed(stack, job_id)
    assert set(events(stack, job_id, "crashed")) == set(STAGES)
    assert set(events(stack, job_id, "resumed")) == set(TRAINING_STAGES)


def test_a_stages_process_is_killed_then_the_whole_service_and_a_cancel_holds(stack):
    cancelled = stack.client.submit(ENDLESS_JOB).id
    stack.wait_for_training(cancelled)
    processes = stack.stage_processes()
    assert processes
    attempts = [stage.attempts for stage in stack.client.cancel(cancelled).stages]
    eventually(lambda: not any(map(is_running, processes)), timeout=5)
    eventually(lambda: not stack.stage_processes())

    teacher, student = (stack.gate(name, "training") for name in ["target_teacher", "student"])
    job_id = stack.client.submit(QUICK_JOB).id
    teacher.reached().kill()
    student.reached()
    wait_for_checkpoint(stack, job_id, "student")
    stack.kill()
    stack.start()
    assert_unharmed(stack, job_id)
    assert set(events(stack, job_id, "resumed")) >= {"target_teacher", "student"}
    job = stack.client.job(cancelled)  # It is the older job, so it would have gone first.
    assert (job.status, [stage.attempts for stage in job.stages]) == ("cancelled", attempts)


def test_a_cancelled_job_is_retried_from_its_checkpoint(stack):
    gate = stack.gate("student", "training")
    job_id = stack.client.submit(QUICK_JOB).id
    gate.reached()
    wait_for_checkpoint(stack, job_id, "student")
    stack.client.cancel(job_id)
    assert stack.client.retry(job_id).status == "queued"
    assert_unharmed(stack, job_id)
    assert "student" in events(stack, job_id, "resumed")


def test_nothing_outlives_a_killed_server_and_sigterm_saves_a_checkpoint(embedded):
    job_id = embedded.client.submit(ENDLESS_JOB).id
    embedded.wait_for_training(job_id)
    embedded.family()
    embedded.server.kill()
    embedded.server.wait(60)
    eventually(lambda: not embedded.orphans(), timeout=60)

    embedded.start(COTEA_CHECKPOINT_SECONDS="3600")
    reached = embedded.wait_for_training(job_id, attempt=2).progress
    assert embedded.stop() == [0]
    eventually(lambda: not embedded.orphans(), timeout=30)
    assert list(embedded.home.glob(f"artifacts/jobs/{job_id}/source_teacher.2.checkpoint"))

    embedded.start()
    assert embedded.wait_for_training(job_id, attempt=3).progress > reached
    assert events(embedded, job_id, "resumed") == ["source_teacher"] * 2
    assert events(embedded, job_id, "stage_succeeded") == ["prepare"]


def test_a_worker_that_gets_sigterm_hands_its_stage_back(scaled):
    gate = scaled.gate("source_teacher", "training")
    job_id = scaled.client.submit(ENDLESS_JOB).id
    worker = worker_of(gate.reached())
    gate.open()
    scaled.end_worker(worker, signal.SIGTERM)
    assert events(scaled, job_id, "handed_back") == ["source_teacher"]
    eventually(lambda: "source_teacher" in events(scaled, job_id, "resumed"))


def test_teachers_on_two_hosts_overlap_and_finish_at_once(scaled, s3):
    gates = [scaled.gate(name, "ending") for name in ["source_teacher", "target_teacher"]]
    job_id = scaled.client.submit(QUICK_JOB).id
    assert len({worker_of(gate.reached()) for gate in gates}) == 2
    for gate in gates:
        gate.open()
    job = assert_unharmed(scaled, job_id)
    teachers = [stage_of(job, name) for name in ["source_teacher", "target_teacher"]]
    assert max(t.started_at for t in teachers) < min(t.finished_at for t in teachers)
    assert not list(scaled.folder.glob("*/artifacts"))


def test_redis_is_down_at_submit_then_flushed_and_postgres_restarts(scaled, redis, postgres):
    prepare, student = scaled.gate("prepare", "ending"), scaled.gate("student", "ending")
    redis.stop()
    try:
        job_id = scaled.client.submit(QUICK_JOB).id
    finally:
        redis.start()

    prepare.reached()
    prepare.open()
    eventually(lambda: redis.flush() or events(scaled, job_id, "stage_succeeded"))
    redis.flush()

    stage = student.reached()
    postgres.stop()
    try:
        student.open()  # So that it finishes with no database to tell.
        eventually(lambda: not is_running(stage))
        assert scaled.client.health().status == "ok"
        for call in (scaled.client.ready, scaled.client.jobs):
            with pytest.raises(ServerError) as refused:
                call()
            assert (refused.value.status, refused.value.code) == (503, "database_unavailable")
        assert "cotea_database_up 0.0" in scaled.client.metrics()
    finally:
        postgres.start()
    assert_unharmed(scaled, job_id)
    secrets = [postgres.password, scaled.key, os.environ["AWS_SECRET_ACCESS_KEY"]]
    assert not any(secret in scaled.log.read_text() for secret in secrets)


def test_a_worker_frozen_past_its_lease_commits_nothing_when_it_wakes(scaled, s3):
    first = scaled.gate("export", "ending")
    job_id = scaled.client.submit(QUICK_JOB).id
    stale = first.reached()
    second, worker = scaled.gate("export", "ending"), worker_of(stale)

    def stored_models():
        return [key for key in s3.keys("scaled/models") if job_id in key]

    worker.suspend()
    try:
        first.open()
        eventually(stored_models)  # Its success then waits in the pipe.
        second.reached()
    finally:
        worker.resume()

    eventually(lambda: not is_running(stale) and len(stored_models()) == 1)
    assert scaled.client.job(job_id).status == "running"
    second.open()
    job = assert_unharmed(scaled, job_id)
    assert stored_models() == [f"scaled/models/{job_id}.export.{job.stages[-1].attempts}.tar"]
