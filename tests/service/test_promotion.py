"""What keeps a bad model from callers, and how its scores are shown."""

import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from cotea_cli.output.terminal import scores_of
from cotea_jobs.resources.models import inspect_bundle
from cotea_jobs.schemas.bodies import Headline
from tests.service.calls import PNG, refusal
from tests.service.rows import succeeded_job
from tests.service.test_released_home import HOMES


def test_a_rejected_model_never_becomes_the_default_by_itself(serve, backend):
    http, job = serve(backend), succeeded_job(backend, decision="reject")
    assert http.get("/aliases").json()["items"] == []
    for listing in ("/jobs", "/models"):
        assert http.get(listing).json()["items"][0]["decision"] == "reject"
    assert '"decision":"reject"' in http.get(f"/jobs/{job.id}/events").text
    answer = http.post("/predict", content=b"image", headers=PNG)
    assert refusal(answer) == (404, "model_not_found")
    assert f"{job.model} was rejected" in answer.json()["error"]["message"]
    later = succeeded_job(backend, decision="check").model
    assert http.get("/models/default").json()["id"] == later


def test_a_bundle_keeps_its_null_scores_and_its_rejection_beside_a_bad_field(tmp_path):
    with tarfile.open(HOMES) as archive:
        info = json.load(archive.extractfile(next(m for m in archive if "bundle.json" in m.name)))
    scores = {"source": 90, "target": None, "expanded": None}
    info["provenance"] |= {"decision": "reject", "scores": scores, "estimated_target": "high"}
    (tmp_path / "bundle.json").write_text(json.dumps(info))
    model = inspect_bundle(tmp_path)
    assert (model.decision, dict(model.scores), model.estimated_target) == ("reject", scores, None)


def test_only_force_points_an_alias_to_a_rejected_model(serve, backend):
    http = serve(backend)
    good, bad = (succeeded_job(backend, decision=each).model for each in ("ship", "reject"))
    for alias in ("/aliases/default", "/aliases/new"):
        assert refusal(http.put(alias, json={"model": bad})) == (409, "model_rejected")
    assert [each["model"] for each in http.get("/aliases").json()["items"]] == [good]
    assert http.put("/aliases/default", json={"model": bad, "force": True}).json()["model"] == bad
    assert refusal(http.put("/aliases/new", json={"model": "default"})) == (409, "model_rejected")
    assert http.post("/aliases/default/rollback").json()["model"] == good
    assert refusal(http.post("/aliases/default/rollback")) == (409, "model_rejected")
    assert http.post("/aliases/default/rollback", json={"force": True}).json()["model"] == bad


def test_of_moves_that_expect_the_same_model_only_one_is_made(serve, backend):
    http = serve(backend)
    first, *others = (succeeded_job(backend).model for _ in range(5))

    def winner(method, path, bodies):
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda body: http.request(method, path, json=body), bodies))
        [won] = [each.json() for each in answers if each.is_success]
        assert {refusal(each) for each in answers if each.is_error} == {(409, "alias_moved")}
        assert won in http.get("/aliases").json()["items"]
        return won

    winner("PUT", "/aliases/new", [{"model": each, "expected": "none"} for each in others])
    for _ in range(5):
        moved = winner("PUT", "/aliases/default", [{"model": m, "expected": first} for m in others])
        back = winner("POST", "/aliases/default/rollback", [{"expected": moved["model"]}] * 4)
        assert (back["model"], back["previous"]) == (first, moved["model"])
    absent = http.put("/aliases/absent", json={"model": first, "expected": first})
    assert refusal(absent) == (409, "alias_moved")


@pytest.mark.parametrize(
    ("decision", "measured", "balanced", "shown"),
    [
        ("check", None, None, "~98.7 estimated"),
        ("reject", None, None, "-"),
        ("check", 30.3, None, "30.3"),
        ("check", 99, 50, "50.0 balanced"),
    ],
)
def test_the_most_honest_target_score_leads(decision, measured, balanced, shown):
    scores, balanced = (
        {"source": None, "target": t, "expanded": None} for t in (measured, balanced)
    )
    student = Headline(decision=decision, scores=scores, balanced=balanced, estimated_target=98.7)
    assert scores_of(student) == ("-", shown)
