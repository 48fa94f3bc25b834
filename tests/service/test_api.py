"""The API in this process, with no worker."""

import json
import re

import pytest
from sqlalchemy import delete

from cotea_api.app import create_app
from cotea_core.errors import CoteaError
from cotea_core.schemas.catalog import STUDENT_METHODS, UDA_METHODS
from cotea_jobs.db.tables import Documents
from tests.service.calls import JSON, PNG, refusal, zipped
from tests.service.rows import stored_files, submit, succeeded_job
from tests.service.servers import free_port
from tests.service.stack import QUICK_JOB


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"source": {}}, "source.train"),
        ({"source": {"train": 7}}, "source.train"),
        ({"source": {"train": {"pth": "source/train"}}}, "source.train.pth"),
        ({"source": {"train": {"items": [{"label": "red"}]}}}, "source.train.items.0.image"),
        ({"source": {"train": "nowhere"}}, "source.train"),
        ({"target": {"train": "../.."}}, "target.train"),
        ({"uda_method": "magic"}, "uda_method"),
        ({"uda_method": "mcc", "uda_params": {"temperature": 0}}, "uda_params.temperature"),
        ({"epochs": 3}, "epochs"),
        ({"training": {"steps": 0}}, "training.steps"),
        ({"training": {"learning_rate": float("nan")}}, "training.learning_rate"),
        ({"training": {"trainable_blocks": "some"}}, "training.trainable_blocks"),
        ({"backbone": "no_such_net"}, "backbone"),
        ({"teachers": {"source": "nobody"}}, "teachers.source"),
    ],
)
def test_a_bad_job_names_its_field_and_is_not_queued(http, data_root, change, field):
    response = http.post("/jobs", content=json.dumps(QUICK_JOB | change), headers=JSON)
    assert refusal(response)[0] == 422
    error = response.json()["error"]
    assert [problem["field"] for problem in error["problems"]] == [field]
    assert field in error["message"]
    assert str(data_root) not in response.text
    assert http.get("/jobs").json() == {"items": [], "total": 0}


def test_every_error_has_the_same_shape(http, monkeypatch):
    assert refusal(http.get("/nothing")) == (404, "not_found")
    assert refusal(http.put("/jobs")) == (405, "method_not_allowed")
    assert refusal(http.get("/jobs?limit=0")) == (422, "invalid_request")
    assert refusal(http.post("/jobs", content="{", headers=JSON)) == (422, "invalid_json")
    assert refusal(http.post("/jobs", json=[])) == (422, "invalid_json")
    for body in ['{"classes": ["é"]}'.encode("cp1252"), "[" * 100_000, "1" * 5000]:
        assert refusal(http.post("/jobs", content=body, headers=JSON)) == (422, "invalid_json")
    assert refusal(http.post("/jobs", data={"a": "form"})) == (422, "invalid_json")
    assert refusal(http.post("/jobs", content='{"\\ud800": 1}', headers=JSON))[0] == 422
    assert refusal(http.post("/predict", content=b"", headers=PNG)) == (404, "model_not_found")

    monkeypatch.setattr("cotea_jobs.resources.runs.Runs.page", lambda *_: {}["a secret"])
    crash = http.get("/jobs")
    assert refusal(crash) == (500, "internal_error")
    assert "secret" not in crash.text


def test_odd_ids_are_not_found(serve, backend):
    http = serve(backend)
    for name in ["nobody", "%00", "é", "x" * 500]:
        assert refusal(http.get(f"/jobs/{name}")) == (404, "job_not_found")
        assert refusal(http.get(f"/models/{name}")) == (404, "model_not_found")
        assert refusal(http.delete(f"/aliases/{name}")) == (404, "alias_not_found")


def test_a_body_over_the_limit_is_refused_whether_declared_or_streamed(serve, open_backend):
    backend = open_backend(max_body_size="1KiB")
    succeeded_job(backend)
    http = serve(backend)
    for path, headers in [("/jobs", JSON), ("/predict", PNG)]:
        for body in [b" " * 2000, iter([b" " * 1000] * 2)]:
            assert refusal(http.post(path, content=body, headers=headers)) == (413, "too_large")


def test_a_full_queue_answers_429_and_recovers(serve, open_backend):
    http = serve(open_backend(max_pending_predictions=1))
    with http.app.state.serving.admit():
        response = http.post("/predict", content=b"", headers=PNG)
        assert refusal(response) == (429, "too_many_requests")
        assert response.headers["Retry-After"] == "1"
    assert http.post("/predict", content=b"", headers=PNG).status_code == 404


def test_a_job_is_accepted_while_the_broker_is_down(serve, open_backend):
    http = serve(open_backend(broker_url=f"redis://127.0.0.1:{free_port()}/0"))
    response = http.post("/jobs", json=QUICK_JOB)
    assert response.status_code == 202
    assert http.get(response.headers["Location"]).json()["status"] == "queued"


def test_cancel_and_delete(serve, backend):
    http, done, path = serve(backend), succeeded_job(backend), f"/jobs/{submit(backend)}"
    assert refusal(http.get(f"{path}/report")) == (409, "no_report")
    assert refusal(http.delete(path)) == (409, "job_not_finished")
    assert [http.post(f"{path}/cancel").json()["status"] for _ in "12"] == ["cancelled"] * 2
    assert http.delete(path).status_code == 204
    assert refusal(http.get(path)) == (404, "job_not_found")

    assert refusal(http.post(f"/jobs/{done.id}/cancel")) == (409, "job_finished")
    assert http.delete(f"/jobs/{done.id}").status_code == 204
    assert http.get(f"/models/{done.model}").json()["job"] is None
    assert stored_files(backend) == [f"{done.id}.export.1"]


def test_lists_are_paged_newest_first(serve, backend):
    http, done = serve(backend), succeeded_job(backend)
    ids = [submit(backend) for _ in range(3)]
    page = http.get("/jobs?limit=2&offset=1").json()
    assert ([job["id"] for job in page["items"]], page["total"]) == ([ids[1], ids[0]], 4)
    page = http.get("/jobs?status=succeeded").json()
    assert ([job["model"] for job in page["items"]], page["total"]) == ([done.model], 1)


def test_only_an_explicit_call_moves_the_default(serve, backend):
    http = serve(backend)
    first, second = succeeded_job(backend), succeeded_job(backend)
    models = [(model["id"], model["aliases"]) for model in http.get("/models").json()["items"]]
    assert models == [(second.model, []), (first.model, ["default"])]
    assert refusal(http.delete(f"/models/{first.model}")) == (409, "model_in_use")

    assert http.put("/aliases/default", json={"model": second.model}).status_code == 200
    assert http.get("/models/default").json()["id"] == second.model
    shadowing = http.put(f"/aliases/{first.model}", json={"model": second.model})
    assert refusal(shadowing) == (422, "invalid_alias")

    assert http.delete(f"/models/{first.model}?force=true").status_code == 204
    assert http.get(f"/jobs/{first.id}").json()["model"] is None
    assert stored_files(backend) == [f"{second.id}.export.1"]


def test_a_stored_teacher_is_pinned_and_kept_until_its_job_ends(serve, backend):
    http, model = serve(backend), succeeded_job(backend).model
    job_id = submit(backend, teachers={"source": "default"})
    assert http.get(f"/jobs/{job_id}/spec").json()["teachers"]["source"] == model
    assert http.delete("/aliases/default").status_code == 204
    assert refusal(http.delete(f"/models/{model}")) == (409, "model_in_use")
    http.post(f"/jobs/{job_id}/cancel")
    assert http.delete(f"/models/{model}").status_code == 204


def test_methods_lists_the_catalog(http):
    methods = http.get("/methods").json()
    uda = {method["name"]: method for method in methods["uda"]}
    assert list(uda) == list(UDA_METHODS)
    assert [method["name"] for method in methods["student"]] == list(STUDENT_METHODS)
    assert "temperature" in uda["mcc"]["params"]["properties"]
    dense = http.get("/methods?task=segmentation").json()["uda"]
    assert dense
    assert {each["name"] for each in dense} == {n for n in uda if "segmentation" in uda[n]["tasks"]}


def test_a_list_of_jobs_is_readable_without_their_specs_and_reports(serve, backend):
    http = serve(backend)
    upload = http.post("/datasets?name=night", content=zipped({"a/1.png": "x"})).json()["id"]
    source, target = {"items": [{"image": "a.png"}] * 1200}, {"dataset": upload, "path": "a"}
    submit(backend, source={"train": source}, target={"train": target})
    with backend.database.write() as session:
        session.execute(delete(Documents))
    [job] = http.get("/jobs").json()["items"]
    assert (job["task"], job["preset"], job["uda_method"]) == ("classification", "fast", "mcc")
    assert (job["source"], job["target"]) == ("1,200 listed images", "night: a")


def test_without_a_key_only_loopback_names_are_served(http, open_backend):
    for host in ["localhost:8000", "127.0.0.1", "[::1]:8000"]:
        assert http.get("/jobs", headers={"Host": host}).status_code == 200
    for host in ["other.example", "localhost.other.example", "[", ""]:
        assert refusal(http.get("/jobs", headers={"Host": host})) == (403, "host_not_allowed")
    with pytest.raises(CoteaError, match="COTEA_API_KEY"):
        create_app(open_backend(host="0.0.0.0"))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://localhost"}, 404),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 404),
    ],
)
def test_pages_of_other_sites_cannot_post(http, headers, status):
    assert refusal(http.post("/jobs/nobody/cancel", headers=headers))[0] == status


def test_the_key_is_checked_before_the_body_is_read(serve, open_backend):
    http, read = serve(open_backend(api_key="open-sesame")), []

    def body():
        read.append(True)
        yield b"{}"

    for header in ["", "Bearer wrong", "Basic open-sesame"]:
        response = http.post("/jobs", content=body(), headers=JSON | {"Authorization": header})
        assert refusal(response) == (401, "unauthorized")
    assert read == []
    allowed = {"Authorization": "Bearer open-sesame", "Host": "cotea.example"}
    assert http.get("/jobs", headers=allowed).status_code == 200
    assert [http.get(path).status_code for path in ("/health", "/", "/files")] == [200, 200, 401]


def test_the_schema_gives_every_routes_errors_as_json(serve, open_backend):
    schema = serve(open_backend()).get("/openapi.json").json()
    failure = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
    assert "error" in schema["components"]["schemas"]["Failure"]["properties"]
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            for status in ("4XX", "5XX"):
                assert operation["responses"][status]["content"] == failure, path


def test_the_docs_need_no_key_and_no_other_site(serve, open_backend):
    http = serve(open_backend(api_key="open-sesame"))
    assets = re.findall(r'(?:src|href)="(.*?)"', http.get("/docs").text)
    assert len(assets) == 3
    assert all(asset.startswith("/") and http.get(asset).status_code == 200 for asset in assets)
    document = http.get("/openapi.json").json()
    assert document["paths"]["/predict"]["post"]["security"] == [{"HTTPBearer": []}]
    assert "HTTPValidationError" not in document["components"]["schemas"]


def test_a_misspelt_model_parameter_is_refused(http):
    response = http.post("/predict?modle=other", content=b"x", headers=PNG)
    assert refusal(response) == (422, "invalid_request")
