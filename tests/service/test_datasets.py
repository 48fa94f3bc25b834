"""Uploads, through the API in this process."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from sqlalchemy import event, update
from sqlalchemy.orm import Session

from cotea_core.errors import CoteaError
from cotea_jobs.db.tables import Garbage
from cotea_jobs.resources.datasets import delete_dataset
from cotea_jobs.resources.garbage import collect_garbage
from tests.service.calls import files_under, from_upload, refusal, zipped
from tests.service.rows import stored_files, submit
from tests.service.stack import QUICK_JOB

TINY = zipped({"a.txt": "text"})


def left_on_disk(backend):
    return [*backend.settings.home.glob("tmp/*"), *backend.settings.home.glob("artifacts/*/*")]


def test_an_upload_is_listed_inspected_and_deleted(serve, backend):
    http, name = serve(backend), "<b>Käse</b> 🧀"
    older = http.post("/datasets", content=TINY).json()
    archive = zipped({"pets/cat/1.png": "12345", "notes.txt": "678"})
    response = http.post("/datasets", params={"name": name}, content=iter([archive]))
    dataset = response.json()
    assert response.status_code == 201
    expected = {"name": name, "files": 2, "images": 1, "unpacked_bytes": 8}
    assert dataset == dataset | expected | {"entries": ["notes.txt", "pets/"]}
    assert http.get(response.headers["Location"]).json() == dataset
    assert http.get("/datasets").json() == {"items": [dataset, older], "total": 2}

    assert http.delete(f"/datasets/{dataset['id']}").status_code == 204
    for gone in [dataset["id"], "%00"]:
        assert refusal(http.get(f"/datasets/{gone}")) == (404, "dataset_not_found")
    assert refusal(http.post("/datasets?name=%00", content=TINY)) == (422, "invalid_request")
    assert stored_files(backend) == ["text"]


@pytest.mark.parametrize(
    ("request_parts", "expected"),
    [
        ({"content": b""}, (422, "invalid_archive")),
        ({"content": TINY[:-10]}, (422, "invalid_archive")),
        ({"content": zipped({"a.png": "", "../b.png": ""})}, (422, "unsafe_archive")),
        ({"files": {"file": TINY}}, (415, "unsupported_media_type")),
    ],
)
def test_a_bad_upload_is_refused_and_leaves_nothing(http, request_parts, expected):
    assert refusal(http.post("/datasets", **request_parts)) == expected
    assert http.get("/datasets").json()["total"] == 0
    assert left_on_disk(http.app.state.backend) == []


def test_uploads_have_their_own_size_limit(serve, open_backend):
    backend = open_backend(max_body_size="1KiB", max_upload_size="8KiB")
    http, large = serve(backend), zipped({"a.txt": "x" * 9000})
    for body in [large, iter([large])]:
        response = http.post("/datasets", content=body)
        assert refusal(response) == (413, "too_large")
        assert "COTEA_MAX_UPLOAD_SIZE" in response.text
    assert left_on_disk(backend) == []
    assert http.post("/datasets", content=zipped({"a.txt": "x" * 4000})).status_code == 201


def test_an_upload_that_fails_while_it_is_stored_is_freed_later(http, monkeypatch):
    backend = http.app.state.backend
    put_folder = backend.store.put_folder

    def put_then_fail(key, folder):
        put_folder(key, folder)
        raise OSError(errno.ENOSPC, "No space left on device", str(folder))

    monkeypatch.setattr(backend.store, "put_folder", put_then_fail)
    response = http.post("/datasets", content=TINY)
    assert refusal(response) == (507, "disk_full")
    assert str(backend.settings.home) not in response.text
    collect_garbage(backend.database, backend.store)
    assert stored_files(backend) == ["text"]

    with backend.database.write() as session:
        session.execute(update(Garbage).values(not_before=datetime(2020, 1, 1, tzinfo=UTC)))
    collect_garbage(backend.database, backend.store)
    assert left_on_disk(backend) == []


def test_a_live_job_keeps_its_upload_and_a_retry_says_when_it_is_gone(serve, backend, data_root):
    http = serve(backend)
    dataset_id = http.post("/datasets", content=zipped(files_under(data_root))).json()["id"]
    body, path = from_upload(QUICK_JOB, dataset_id), f"/datasets/{dataset_id}"
    job = http.post("/jobs", json=body).headers["Location"]
    for action in ["retry", None]:
        assert refusal(http.delete(path)) == (409, "dataset_in_use")
        http.post(f"{job}/cancel")
        if action:
            assert http.post(f"{job}/{action}").status_code == 202
    assert http.delete(path).status_code == 204

    response = http.post(f"{job}/retry")
    assert refusal(response) == (409, "input_deleted")
    assert dataset_id in response.text
    assert http.get(job).json()["status"] == "cancelled"
    response = http.post("/jobs", json=body)
    assert refusal(response) == (422, "invalid_data")
    assert response.json()["error"]["problems"][0]["code"] == "dataset_not_found"


def test_of_a_submit_and_a_delete_at_once_only_one_happens(serve, open_backend, postgres):
    backend = open_backend(database_url=postgres.new_schema())
    dataset_id = serve(backend).post("/datasets", content=TINY).json()["id"]
    both_have_checked = threading.Barrier(2)

    def hold_the_commit(_session):
        # With the upload's row locked, the other never gets this far in time.
        if threading.current_thread().name.startswith("racer"):
            with suppress(threading.BrokenBarrierError):
                both_have_checked.wait(timeout=1)

    def delete():
        with backend.database.write() as session:
            delete_dataset(session, dataset_id)

    event.listen(Session, "before_commit", hold_the_commit)
    try:
        with ThreadPoolExecutor(2, "racer") as pool:
            job = from_upload(QUICK_JOB, dataset_id)
            racers = [pool.submit(delete), pool.submit(submit, backend, **job)]
    finally:
        event.remove(Session, "before_commit", hold_the_commit)
    [refused] = [racer.exception() for racer in racers if racer.exception()]
    assert isinstance(refused, CoteaError)
