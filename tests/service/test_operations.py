"""Repeating, retrying, watching and restricting, through the API in this process."""

import errno
import json
import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cotea_jobs.process.logs import LogFormatter
from cotea_jobs.schemas.assignment import ProgressUpdate
from cotea_jobs.schemas.bodies import Device, ErrorView
from cotea_jobs.settings import Settings
from cotea_worker.stage_main import outcome_of
from tests.service.calls import JSON, PNG, refusal
from tests.service.rows import add_worker, finish_all, submit, succeeded_job, transitions_of
from tests.service.servers import eventually
from tests.service.stack import QUICK_JOB


def test_a_repeated_submit_gives_the_same_job(http):
    key = {"Idempotency-Key": "clé".encode()}
    first = http.post("/jobs", json=QUICK_JOB, headers=key)
    respelt = json.dumps(QUICK_JOB | {"seed": 0}, sort_keys=True, indent=1)
    again = http.post("/jobs", content=respelt, headers=key | JSON)
    assert (again.status_code, again.json()) == (202, first.json())
    other = http.post("/jobs", json=QUICK_JOB | {"seed": 1}, headers=key)
    assert refusal(other) == (422, "idempotency_key_reused")
    assert http.get("/jobs").json()["total"] == 1

    unused = {"Idempotency-Key": "a refusal does not use it up"}
    assert http.post("/jobs", json=QUICK_JOB | {"backbone": "x"}, headers=unused).is_client_error
    assert http.post("/jobs", json=QUICK_JOB, headers=unused).json()["id"] != first.json()["id"]


def test_concurrent_repeats_make_one_job(serve, backend, monkeypatch):
    http, none_has_written = serve(backend), threading.Barrier(4)
    monkeypatch.setattr("cotea_api.lazy_imports.check_job", lambda *_: none_has_written.wait(60))

    def send(_):
        return http.post("/jobs", json=QUICK_JOB, headers={"Idempotency-Key": "one"}).json()["id"]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(send, range(4)))) == 1
    assert http.get("/jobs").json()["total"] == 1


def test_a_retry_keeps_finished_stages_and_the_log_tells_the_story(serve, backend):
    http, path, transitions = serve(backend), f"/jobs/{submit(backend)}", transitions_of(backend)
    assert refusal(http.post(f"{path}/retry")) == (409, "job_not_finished")
    transitions.succeed(transitions.claim("host").attempt)
    attempt = transitions.claim("host").attempt
    for fraction in [0.51, 0.52]:
        transitions.renew(attempt, ProgressUpdate(fraction, losses={"task": 0.25}))
    transitions.record_checkpoint(attempt)
    transitions.fail(attempt, ErrorView(code="disk_full", message="Full: \0."))

    job = http.post(f"{path}/retry").json()
    assert (job["status"], job["error"], job["finished_at"]) == ("queued", None, None)
    assert [stage["status"] for stage in job["stages"]] == ["succeeded"] + ["queued"] * 4
    finish_all(backend)
    assert [stage["attempts"] for stage in http.get(path).json()["stages"]] == [1, 2, 1, 1, 1]
    assert refusal(http.post(f"{path}/retry")) == (409, "job_finished")

    entries = http.get(f"{path}/logs?offset=3&limit=5").json()["items"]
    assert [(entry["event"], entry["attempt"]) for entry in entries] == [
        *(("started", 1), ("progress", 1), ("failed", 1), ("retried", None), ("resumed", 2))
    ]
    assert entries[1]["message"] == "51%, task 0.25."
    assert http.delete(path).status_code == 204
    assert refusal(http.get(f"{path}/logs")) == (404, "job_not_found")


def test_a_retry_says_when_its_stored_teacher_is_gone(http):
    backend = http.app.state.backend
    model = succeeded_job(backend).model
    path = f"/jobs/{submit(backend, teachers={'source': model})}"
    http.post(f"{path}/cancel")
    http.delete("/aliases/default")
    http.delete(f"/models/{model}")
    assert refusal(http.post(f"{path}/retry")) == (409, "input_deleted")


def test_a_waiting_job_says_when_no_worker_is_alive(serve, backend):
    http, path = serve(backend), f"/jobs/{submit(backend)}"
    assert http.get("/jobs").json()["items"][0]["notice"]["code"] == "no_worker"
    add_worker(backend, Device.CPU)
    assert http.get(path).json()["notice"] is None
    add_worker(backend, Device.CPU, seconds=-1)
    assert "cotea worker" in http.get(path).json()["notice"]["message"]
    assert http.post(f"{path}/cancel").json()["notice"] is None


def test_metrics_count_jobs_workers_and_requests_by_route(serve, backend):
    http, job_id = serve(backend), submit(backend)
    add_worker(backend, Device.GPU)
    for path in [f"/jobs/{job_id}", "/jobs/a", "/jobs/b", "/a", "/b"]:
        http.get(path)
    families = text_string_to_metric_families(http.get("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    expected = {
        ("cotea_jobs", "queued"): 1,
        ("cotea_jobs", "failed"): 0,
        ("cotea_stages_waiting",): 1,
        ("cotea_stages_running",): 0,
        ("cotea_worker_slots", "gpu"): 1,
        ("cotea_database_up",): 1,
        ("cotea_http_request_seconds_count", "GET", "/jobs/{job_id}", "200"): 1,
        ("cotea_http_request_seconds_count", "GET", "/jobs/{job_id}", "404"): 2,
        ("cotea_http_request_seconds_count", "GET", "other", "404"): 2,
    }
    assert {key: values.get(key) for key in expected} == expected
    assert values["cotea_longest_wait_seconds",] > 0


def test_the_predict_key_opens_no_other_route(serve, open_backend):
    http = serve(open_backend(api_key="everything", predict_key="predictions"))
    key = {"Authorization": "Bearer predictions"}
    assert refusal(http.post("/predict", content=b"", headers=key | PNG))[1] == "model_not_found"
    eventually(lambda: http.get("/ready").status_code == 200)
    paths = http.get("/openapi.json").json()["paths"]
    for path in paths.keys() - {"/predict", "/health", "/ready"}:
        for method in paths[path]:
            assert refusal(http.request(method, path, headers=key)) == (403, "forbidden")
            assert refusal(http.request(method, path)) == (401, "unauthorized")
    with pytest.raises(ValueError, match="another value"):
        Settings(api_key="same", predict_key="same")


def test_a_job_cannot_name_weights_of_its_own(http, data_root):
    for backbone in [f"local-dir:{data_root}", "source/weights.pt"]:
        response = http.post("/jobs", json=QUICK_JOB | {"backbone": backbone})
        assert refusal(response) == (422, "invalid_request")


def test_the_api_switches_telemetry_off_whatever_it_was_told(serve, open_backend, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "0")
    serve(open_backend())
    assert os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"


def test_a_workers_errors_reach_users_without_their_text():
    full = outcome_of(OSError(errno.ENOSPC, "No space", "/srv/private"), "it")
    crash = outcome_of(PermissionError(errno.EACCES, "Denied", "/srv/private"), "it")
    assert (full.error.code, crash.cause) == ("disk_full", "it raised PermissionError")
    assert "private" not in repr(full)


@pytest.mark.parametrize("as_json", [True, False])
def test_the_log_hides_secrets_and_keeps_users_text_on_its_line(as_json, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "aws-secret")
    settings = Settings(api_key="open-sesame", database_url="postgresql://me:pass%2Fword@db/x")
    secrets = ["open-sesame", "pass/word", "aws-secret", "hunter2"]
    try:
        raise ValueError(f"{secrets[:3]} redis://:{secrets[3]}@broker")
    except ValueError:
        fields = {"msg": f"a\nforged line\x1b {secrets[0]}", "exc_info": sys.exc_info()}
    record = logging.makeLogRecord(fields | {"job_id": "job_1", "levelname": "ERROR"})
    text = LogFormatter(settings, as_json=as_json).format(record)
    assert not any(part in text for part in [*secrets, "\nforged", "\x1b"])
    assert all(part in text for part in ["job_1", "forged line", "redis://:***@broker"])
