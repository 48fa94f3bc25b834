"""Scoring a stored model later: from the sample to label, to the predictions."""

import csv
import io
import json
import zipfile

import httpx
import numpy as np
import pytest
from PIL import Image

from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.scoring.prediction_files import as_text
from cotea_core.scoring.sample import write_sample
from cotea_core.spec import JobSpec
from cotea_jobs.resources.garbage import collect_garbage
from cotea_jobs.schemas.assignment import RunResult
from cotea_jobs.schemas.bodies import Device
from tests.service.calls import PNG, files_under, refusal, zipped
from tests.service.rows import (
    add_worker,
    store_output,
    stored_files,
    submit,
    succeeded_job,
    transitions_of,
)
from tests.service.stack import CLASSES, QUICK_JOB


def connect(stack):
    return httpx.Client(base_url=stack.url, headers=stack.headers, timeout=300)


def unzipped(response):
    assert response.headers["content-type"] == "application/zip", response.text
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rows_of(content):
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def uploaded(http, files):
    return {"dataset": http.post("/datasets", content=zipped(files)).json()["id"]}


def ended(http, response):
    assert response.status_code == 202, response.text
    http.get(f"{response.headers['Location']}/events")
    return http.get(response.headers["Location"]).json()


def evaluate(http, model, data):
    evaluation = ended(http, http.post("/evaluations", json={"model": model, "data": data}))
    assert evaluation["status"] == "succeeded", evaluation["error"]
    url = f"/evaluations/{evaluation['id']}/predictions"
    lines = http.get(url, params={"format": "jsonl"}).text.splitlines()
    return evaluation, list(map(json.loads, lines)), rows_of(http.get(url).content)


def test_a_test_set_scores_later_as_it_did_in_the_report(stack):
    job = stack.first_job
    with connect(stack) as http:
        evaluation, lines, _ = evaluate(http, job.model, "target/test")
        assert evaluation["score"] == pytest.approx(job.scores.target)
        assert evaluation["interval"][0] < evaluation["score"] < evaluation["interval"][1]
        right = [line["label"] == line["truth"] for line in lines]
        assert (len(right), 100 * np.mean(right)) == (24, pytest.approx(evaluation["score"]))
        assert evaluation["measurement"]["confusion"]["labels"] == CLASSES
        image = (stack.data_root / lines[-1]["image"]).read_bytes()
        served = http.post("/predict", params={"model": job.model}, content=image, headers=PNG)
        [prediction] = served.json()["predictions"]
        assert lines[-1]["confidence"] == pytest.approx(prediction["confidence"], abs=1e-3)


def test_a_model_reads_numeric_labels_as_its_source_counted_them(embedded):
    def numbered(split, classes):
        items = [
            {"image": str(file.relative_to(embedded.data_root)), "label": CLASSES.index(name) + 1}
            for name in classes
            for file in sorted((embedded.data_root / split / name).iterdir())
        ]
        return {"items": items}

    changes = {"source": {"train": numbered("source/train", CLASSES)}, "classes": CLASSES}
    with connect(embedded) as http:
        model = ended(http, http.post("/jobs", json=QUICK_JOB | changes))["model"]
        evaluation, lines, _ = evaluate(http, model, numbered("target/test", CLASSES[:1]))
    assert ({line["truth"] for line in lines}, evaluation["warnings"]) == ({CLASSES[0]}, [])


def test_a_sample_that_a_spreadsheet_half_filled_scores_as_it_is(embedded):
    job = embedded.first_job
    with connect(embedded) as http:
        sample = unzipped(http.get(f"/jobs/{job.id}/sample?images=10"))
        rows = rows_of(sample["labels.csv"])
        assert [row["label"] for row in rows] == [""] * 10
        assert list(rows[0]) == ["image", "label"]
        for row, origin in zip(rows[:6], rows_of(sample["originals.csv"]), strict=False):
            row["label"] = f"{origin['original'].split('/')[-2].title()} "
        table = [rows[0].keys(), *(row.values() for row in rows)]
        sample["labels.csv"] = "".join(";".join(row) + "\r\n" for row in table).encode("cp1252")
        data = uploaded(http, {f"my sample/{name}": each for name, each in sample.items()})
        evaluation, lines, _ = evaluate(http, job.model, data)
    assert (evaluation["images"], evaluation["labelled"], evaluation["warnings"]) == (10, 6, [])
    assert [line.get("truth", "") for line in lines] == [r["label"].lower().strip() for r in rows]


def test_a_sample_is_seeded_fair_and_gives_nothing_away(serve, open_backend, data_root):
    backend = open_backend()
    http, job_id = serve(backend), submit(backend)

    def draw(images, seed):
        sample = unzipped(http.get(f"/jobs/{job_id}/sample?images={images}&seed={seed}"))
        rows = rows_of(sample["originals.csv"])
        assert all(sample[r["image"]] == (data_root / r["original"]).read_bytes() for r in rows)
        assert not any(name in "".join(sample) for name in CLASSES)
        return [row["original"] for row in rows]

    everything = sorted(f"target/train/{name}" for name in files_under(data_root / "target/train"))
    assert sorted(draw(100, 0)) == everything
    assert draw(5, 0) == draw(100, 0)[:5] != draw(5, 1)
    assert {name for seed in range(20) for name in draw(8, seed)} == set(everything)
    assert refusal(http.get(f"/jobs/{job_id}/sample?images=0")) == (422, "invalid_request")


def test_a_sample_of_missing_images_gives_up(tmp_path):
    (tmp_path / "0.png").touch()
    (tmp_path / "list.txt").write_text("".join(f"{n}.png\n" for n in range(1000)))
    spec = JobSpec.model_validate(QUICK_JOB | {"target": {"train": "list.txt"}})
    with pytest.raises(CoteaError, match="200 of the target's images in a row"):
        write_sample(spec, tmp_path / "zip", access=DataAccess(tmp_path))


def test_unlabelled_images_are_predicted_whatever_their_names(embedded, data_root):
    image = (data_root / "target/test/red/5.png").read_bytes()
    files = {"=HYPERLINK(1).png": image, "broken.png": b"<html>", 'café, "猫".png': image}
    with connect(embedded) as http:
        evaluation, lines, rows = evaluate(http, embedded.first_job.model, uploaded(http, files))
        assert refusal(http.get(f"/evaluations/{evaluation['id']}/masks")) == (409, "no_masks")
        body = {"model": embedded.first_job.model, "data": uploaded(http, {"a.png": b"<html>"})}
        failed = ended(http, http.post("/evaluations", json=body))
    assert (evaluation["score"], evaluation["labelled"], evaluation["unreadable"]) == (None, 0, 1)
    assert [line["image"] for line in lines] == list(files)
    assert [row["image"] for row in rows] == ["'=HYPERLINK(1).png", *list(files)[1:]]
    assert lines[1]["error"]["code"] == "unreadable_image"
    assert [bool(row["error"]) for row in rows] == [not row["label"] for row in rows] == [0, 1, 0]
    assert failed["error"]["code"] == "no_readable_image"


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *(
            (formula, f"'{formula}")
            for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "＝1"]
        ),
        ("a;=1", "a;'=1"),
        *((plain, plain) for plain in ["-1", "a-b=c", "it's"]),
    ],
)
def test_no_cell_is_a_formula(cell, written):
    assert as_text(cell) == written


def test_a_segmenter_is_scored_on_the_masks_added_to_its_sample(embedded, data_root):
    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    truth = np.repeat([np.arange(48) >= 24], 40, 0).astype(np.uint8)
    files = {}
    for name, image in files_under(data_root / "source/train/red").items():
        files |= {f"images/{name}": image, f"masks/{name}": png(truth)}
    with connect(embedded) as http:
        data = uploaded(http, files)
        job = {name: QUICK_JOB[name] for name in ("backbone", "training")}
        job |= {"source": {"train": data}, "target": {"train": data}, "classes": ["=left", "right"]}
        job |= {"task": "segmentation", "uda_method": "adaptsegnet"}
        job = ended(http, http.post("/jobs", json=job))
        sample = unzipped(http.get(f"/jobs/{job['id']}/sample?images=3"))
        blank, _, _ = evaluate(http, job["model"], uploaded(http, sample))
        sample |= {"masks/0001.png": png(truth), "masks/0002.png": png(truth)}
        evaluation, lines, rows = evaluate(http, job["model"], uploaded(http, sample))
        masks = unzipped(http.get(f"/evaluations/{evaluation['id']}/masks"))
    assert (blank["images"], blank["score"], evaluation["labelled"]) == (3, None, 2)
    predicted = np.array([Image.open(io.BytesIO(masks[line["mask"]])) for line in lines])
    shares = [float(row["share of right"]) for row in rows]
    assert shares == pytest.approx(predicted.mean((1, 2)), abs=1e-6)
    both = [(predicted[:2] == index, truth == index) for index in (0, 1)]
    miou = 100 * np.mean([(ours & true).sum() / (ours | true).sum() for ours, true in both])
    assert (evaluation["metric"], evaluation["score"]) == ("miou", pytest.approx(miou))


def test_an_evaluation_outlives_a_crash(embedded):
    gate = embedded.gate("score", "ending")
    with connect(embedded) as http:
        body = {"model": embedded.first_job.model, "data": "target/test"}
        response = http.post("/evaluations", json=body)
        gate.reached().kill()
        evaluation = ended(http, response)
    assert (evaluation["labelled"], evaluation["stages"][0]["attempts"]) == (24, 2)


def test_a_bad_evaluation_is_not_queued(serve, open_backend):
    backend = open_backend()
    http = serve(backend)
    assert refusal(http.post("/evaluations", json={"data": "target"})) == (404, "model_not_found")
    succeeded_job(backend)
    mislabelled = {"items": [{"image": "target/test/red/0.png", "label": "purple"}]}
    for data in ["nowhere", "..", {"dataset": "gone"}, mislabelled]:
        response = http.post("/evaluations", json={"data": data})
        assert refusal(response) == (422, "invalid_data")
        assert [each["field"] for each in response.json()["error"]["problems"]] == ["data"]
    assert http.get("/evaluations").json()["total"] == 0


def test_an_evaluation_is_no_job_holds_its_model_and_leaves_nothing(serve, backend):
    http, job, transitions = serve(backend), succeeded_job(backend), transitions_of(backend)
    add_worker(backend, Device.GPU)
    url = http.post("/evaluations", json={"data": "target/test"}).headers["Location"]
    assert [each["id"] for each in http.get("/jobs").json()["items"]] == [job.id]
    assert refusal(http.get(url.replace("/evaluations", "/jobs"))) == (404, "job_not_found")
    assert refusal(http.get(f"/evaluations/{job.id}")) == (404, "evaluation_not_found")
    assert [each["model"] for each in http.get("/evaluations?model=default").json()["items"]] == [
        job.model
    ]
    http.delete("/aliases/default")
    assert refusal(http.delete(f"/models/{job.model}")) == (409, "model_in_use")
    assert refusal(http.get(f"{url}/predictions")) == (409, "no_predictions")
    assert refusal(http.delete(url)) == (409, "evaluation_not_finished")

    cancelled = transitions.claim("test", Device.CPU).attempt
    assert http.post(f"{url}/cancel").json()["status"] == "cancelled"
    assert http.post(f"{url}/retry").json()["status"] == "queued"
    attempt = transitions.claim("test", Device.CPU).attempt
    for each in (cancelled, attempt):
        store_output(backend, each)
        transitions.succeed(each, RunResult({}, {"score": each.token}))
        transitions.discard_leftovers(each)
    assert http.delete(f"/models/{job.model}").status_code == 204
    assert http.get(f"/evaluations?model={job.model}").json()["total"] == 1
    collect_garbage(backend.database, backend.store)
    assert (http.get(url).json()["score"], stored_files(backend)) == (2, [str(attempt)])
    assert http.delete(url).status_code == 204
    assert stored_files(backend) == []
