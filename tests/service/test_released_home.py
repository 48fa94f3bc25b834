"""What release 0.1.0 stored opens whole. released/make.py recorded it, with its answers."""

import json
import tarfile
from pathlib import Path

import httpx
import numpy as np
import psycopg
import pytest
from PIL import Image

from cotea_jobs.process.telemetry import switch_off_telemetry
from tests.service.calls import refusal
from tests.service.stack import Stack

HOMES = Path(__file__).with_name("released") / "homes.tar.xz"
# The upgrade rewrites these of a verdict, and of what a job and a model repeat from it.
REWRITTEN = {"summary", "estimated_target"}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def released(request, tmp_path_factory):
    """A server on the release's home, with the release's `record` of it."""
    folder, settings = tmp_path_factory.mktemp("released"), {}
    with tarfile.open(HOMES) as archive:
        archive.extractall(folder, filter="data")
    home = (folder / request.param).rename(folder / "api")
    if request.param == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").new_database("released")
        with psycopg.connect(settings["database_url"]) as connection:
            connection.execute((home / "dump.sql").read_text())
    with Stack(folder, folder / "data", **settings) as stack:
        stack.record = json.loads((home / "record.json").read_text())
        stack.ids = stack.record["ids"]
        yield stack


@pytest.fixture
def http(released):
    with httpx.Client(base_url=released.url, timeout=120) as client:
        yield client


def losses(old, new, path):
    """The places where `new` lacks or changes something of `old`. It may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - REWRITTEN:
            yield from losses(old[key], new.get(key, ...), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{path}[{index}]")
    elif old != new:
        yield path, old, new


def shares(prediction):
    return {each["label"]: each["confidence"] for each in prediction["top"]}


def assert_predicts_as_recorded(released, model):
    for name, recorded in released.record["predictions"].items():
        [now] = released.client.predict(released.folder / "probes" / name, model=model).predictions
        assert now.label == recorded["label"], name
        assert shares(now.model_dump()) == pytest.approx(shares(recorded), abs=1e-3), name


def test_everything_stored_reads_as_it_did(released, http):
    for path, answer in released.record["answers"].items():
        assert list(losses(answer, http.get(path).json(), path)) == []
    for path, text in released.record["files"].items():
        assert http.get(path).text == text


def test_stored_results_get_a_decision_and_aliases_stay(released, http):
    client, ids = released.client, released.ids
    for name, alias, decision in [("good", "default", "check"), ("collapsed", "staging", "reject")]:
        old = released.record["answers"][f"jobs/{ids[name]}/report"]["verdict"]
        job, model = client.job(ids[name]), client.model(alias)
        verdict = client.report(job.id).verdict
        estimate = old["estimated_target"] if decision == "check" else None
        assert model.id == job.model
        for each in (job, model, verdict):
            assert (each.decision, each.estimated_target) == (decision, estimate)
        opening, _, rest = verdict.summary.partition(f"on the source is {job.scores.source:.1f}%.")
        assert opening.lower().startswith(decision)
        assert rest.strip() == (old["summary"] if decision == "check" else "")
        assert verdict.summary in http.get(f"jobs/{job.id}/report.html").text
    assert client.model(ids["imported"]).decision == "check"
    assert client.job(ids["cancelled"]).decision is None
    assert refusal(http.put("aliases/live", json={"model": "staging"})) == (409, "model_rejected")


def test_a_stored_model_keeps_its_answers_at_every_depth(released, tmp_path):
    client = released.client
    assert_predicts_as_recorded(released, "default")
    copy = client.import_model(client.download_bundle("default", tmp_path / "model.zip"))
    assert copy.decision == "check"
    assert_predicts_as_recorded(released, copy.id)
    client.delete_model(copy.id)


def test_onnx_files_stored_and_new_agree_with_the_release(released, tmp_path):
    switch_off_telemetry()
    import onnxruntime

    recorded = shares(released.record["predictions"]["8-bit.png"])
    image = np.asarray(Image.open(released.folder / "probes/8-bit.png"))
    for name in ("default", released.ids["imported"]):  # The release converted only the first.
        file = released.client.download_onnx(name, tmp_path / f"{name}.onnx")
        [found] = onnxruntime.InferenceSession(file).run(["probabilities"], {"image": image})
        expected = [recorded[label] for label in released.client.model(name).classes]
        assert found.ravel() == pytest.approx(expected, abs=0.02)  # It resizes in its own way.


def test_a_stored_upload_scores_as_it_did(released):
    client, ids = released.client, released.ids
    again = client.evaluate({"dataset": ids["upload"], "path": "target/test"})
    assert client.wait_for_evaluation(again.id).score == client.evaluation(ids["evaluation"]).score
    client.delete_evaluation(again.id)


def test_a_job_that_the_release_left_half_done_continues(released):
    client = released.client
    job = client.wait(client.retry(released.ids["cancelled"]).id, timeout=300)
    assert job.status == "succeeded", job.error
    assert job.stages[0].attempts == 1
    assert job.scores.source == client.job(released.ids["good"]).scores.source
