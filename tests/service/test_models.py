"""Models on their way out of one server and into another."""

import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import onnx
import pytest

from cotea_api.files.subprocess_call import call_in_subprocess
from cotea_core.inference.bundle_zip import pack_bundle
from cotea_jobs.resources.garbage import collect_garbage
from tests.service.calls import PNG, refusal, zipped
from tests.service.rows import succeeded_job


@pytest.fixture
def bundle(embedded):
    response = httpx.get(f"{embedded.url}/models/{embedded.first_job.model}/bundle", timeout=60)
    assert f"{embedded.first_job.model}.zip" in response.headers["Content-Disposition"]
    return response.content


def files_in(home):
    return [file for top in ("artifacts", "tmp") for file in (home / top).rglob("*.*")]


def test_an_imported_model_is_the_same_model(embedded, bundle, serve, open_backend, data_root):
    backend = open_backend()
    http = serve(backend)
    response = http.post("/models?name=from staging", content=bundle)
    assert response.status_code == 201
    model = response.json()
    assert (model["name"], model["job"], model["aliases"]) == ("from staging", None, ["default"])
    report = embedded.client.report(embedded.first_job.id)
    assert model["scores"] == report.scores.student.model_dump()
    assert (model["provenance"]["metric"], embedded.first_job.metric) == ("accuracy", "accuracy")
    assert http.get("/models").json()["items"] == [model | {"coding": None, "provenance": None}]
    assert model["size_bytes"] == pytest.approx(len(bundle), abs=1000)
    assert http.get("/models/default/bundle").content == bundle
    image = (data_root / "target/test/red/5.png").read_bytes()
    url = f"{embedded.url}/predict?model={embedded.first_job.model}"
    there = httpx.post(url, content=image, headers=PNG, timeout=60).json()["predictions"][0]
    here = http.post("/predict", content=image, headers=PNG).json()["predictions"][0]
    assert here["label"] == there["label"]
    assert here["confidence"] == pytest.approx(there["confidence"], abs=1e-3)

    exported = http.get("/models/default/onnx").content
    assert [each.name for each in onnx.load_from_string(exported).graph.input] == ["image"]
    [stored] = backend.settings.home.glob("artifacts/onnx/*")
    stored.write_bytes(b"made once")
    assert http.get("/models/default/onnx").content == b"made once"

    http.delete("/aliases/default")
    assert http.delete(response.headers["Location"]).status_code == 204
    assert (stored.exists(), files_in(backend.settings.home)) == (False, [])


def test_a_bad_bundle_is_refused_and_leaves_nothing(bundle, serve, open_backend):
    backend = open_backend()
    http = serve(backend)
    description = zipfile.ZipFile(io.BytesIO(bundle)).read("bundle.json")
    for body in [
        b"",
        bundle[:-100],
        bundle[:5000] + bundle[6000:],
        zipped({"bundle.json": description, "model.safetensors": "x"}),
    ]:
        assert refusal(http.post("/models", content=body)) == (422, "invalid_bundle")
    assert refusal(http.post("/models", files={"file": b"x"})) == (415, "unsupported_media_type")
    collect_garbage(backend.database, backend.store)
    assert (http.get("/models").json()["total"], files_in(backend.settings.home)) == (0, [])


def test_a_model_deleted_while_it_is_packed_is_not_found(serve, open_backend, monkeypatch):
    backend = open_backend()
    http, model = serve(backend), succeeded_job(backend).model

    def pack_too_late(folder, file):
        http.delete("/aliases/default")
        http.delete(f"/models/{model}")
        pack_bundle(folder, file)

    monkeypatch.setattr("cotea_api.routes.models.pack_bundle", pack_too_late)
    assert refusal(http.get(f"/models/{model}/bundle")) == (404, "model_not_found")


def test_a_conversion_that_dies_takes_no_server_with_it():
    with pytest.raises(ChildProcessError, match="crashed"):
        call_in_subprocess("os:_exit", 1, niceness=0)


def test_an_alias_can_be_rolled_back_until_its_last_model_is_deleted(serve, backend):
    http = serve(backend)
    first, second = succeeded_job(backend).model, succeeded_job(backend).model
    assert refusal(http.post("/aliases/default/rollback")) == (409, "no_previous_model")
    promoted = {"name": "default", "model": second, "previous": first}
    for _ in "12":
        assert http.put("/aliases/default", json={"model": second}).json() == promoted
    assert http.get("/aliases").json() == {"items": [promoted], "total": 1}

    back = http.post("/aliases/default/rollback").json()
    assert (back["model"], back["previous"]) == (first, second)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(http.post, ["/aliases/default/rollback"] * 20)
        assert [each.json()["model"] for each in answers].count(first) == 10
    assert refusal(http.delete(f"/models/{second}")) == (409, "needed_for_rollback")
    assert http.get("/aliases").json()["items"] == [back]
    assert http.delete(f"/models/{second}?force=true").status_code == 204
    assert refusal(http.post("/aliases/default/rollback")) == (409, "no_previous_model")
    assert refusal(http.post("/aliases/other/rollback")) == (404, "alias_not_found")
