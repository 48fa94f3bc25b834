from contextlib import contextmanager

import pytest

from cotea_api.files import transfers
from cotea_jobs.resources.garbage import collect_garbage
from cotea_jobs.resources.models import delete_alias, delete_model
from tests.service.calls import PNG, refusal
from tests.service.rows import succeeded_job


@pytest.fixture
def doomed(open_backend):
    """A backend, a model of its own, and a function that deletes the model."""
    backend = open_backend()
    model = succeeded_job(backend).model
    with backend.database.write() as session:
        delete_alias(session, "default")

    def delete():
        with backend.database.write() as session:
            delete_model(session, model)
        collect_garbage(backend.database, backend.store)

    return backend, model, delete


@pytest.mark.parametrize("is_found_first", [False, True])
@pytest.mark.parametrize("route", ["predict", "bundle", "onnx"])
def test_a_model_that_is_deleted_as_it_is_read_is_not_found(
    doomed, serve, monkeypatch, route, is_found_first
):
    backend, model, delete = doomed
    http, hold = serve(backend), backend.store.hold

    @contextmanager
    def hold_and_delete(key):
        if key.startswith("models/") and not is_found_first:
            delete()
        with hold(key) as path:
            delete()
            yield path

    monkeypatch.setattr(backend.store, "hold", hold_and_delete)
    if route == "predict":
        answer = http.post(f"/predict?model={model}", content=b"image", headers=PNG)
    else:
        answer = http.get(f"/models/{model}/{route}")
    assert refusal(answer) == (404, "model_not_found")


def test_an_onnx_file_that_is_deleted_as_it_is_sent_arrives_whole(
    doomed, serve, monkeypatch, tmp_path
):
    backend, model, delete = doomed
    (tmp_path / "onnx").write_text("graph")
    backend.store.put_file(f"onnx/{model}", tmp_path / "onnx")
    respond = transfers.FileResponse
    monkeypatch.setattr(transfers, "FileResponse", lambda *a, **k: delete() or respond(*a, **k))
    assert serve(backend).get(f"/models/{model}/onnx").text == "graph"
