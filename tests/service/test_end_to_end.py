"""Real processes: on SQLite with no server, and on Postgres, Redis and S3."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from cotea_cli.main import main
from cotea_client import ServerError
from tests.service.calls import files_under, refusal
from tests.service.servers import eventually
from tests.service.stack import CLASSES, QUICK_JOB, STAGES, worker_of, write_faulty_folder


@pytest.fixture
def job(stack):
    return stack.first_job


@pytest.fixture
def images(data_root):
    return sorted(data_root.glob("target/test/*/*.png"))


def test_the_report_is_a_page_that_can_run_and_load_nothing(embedded):
    page = httpx.get(f"{embedded.url}/jobs/{embedded.first_job.id}/report.html", timeout=60)
    assert page.headers["Content-Type"].startswith("text/html")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert all(name in page.text for name in CLASSES)


def test_a_job_runs_each_stage_once_and_keeps_only_its_model(stack, job):
    stages = [(stage.name, stage.status, stage.progress, stage.attempts) for stage in job.stages]
    assert stages == [(name, "succeeded", 1, 1) for name in STAGES]
    model = stack.client.model("default")
    assert (model.id, model.job, model.classes) == (job.model, job.id, CLASSES)
    assert (model.input_size, model.precision) == ((32, 32), "fp32")
    assert model.scores == job.scores == stack.client.report(job.id).scores.student
    eventually(lambda: not (stack.home / "artifacts" / "jobs" / job.id).exists())
    eventually(lambda: not list(stack.folder.glob(f"*/scratch/{job.id}*")))
    assert sorted(stack.bundle_of(job)) == ["bundle.json", "fingerprints.bin", "model.safetensors"]


@pytest.mark.parametrize("domain", ["source", "target"])
def test_predict_reproduces_the_report(stack, job, data_root, domain):
    files = sorted(data_root.glob(f"{domain}/test/*/*.png"))
    answer = stack.client.predict(*files, *files)  # More than one batch.
    right = [p.label == f.parent.name for f, p in zip(files * 2, answer.predictions, strict=True)]
    reported = getattr(stack.client.report(job.id).scores.student, domain)
    assert 100 * sum(right) / len(right) == pytest.approx(reported, abs=0.01)
    assert answer.model == job.model


def test_concurrent_raw_images_each_get_their_own_answer(stack, job, images):
    def predict(image):
        url = f"{stack.url}/predict?model={job.model}"
        headers = {"Content-Type": "image/png", **stack.headers}
        response = httpx.post(url, content=image.read_bytes(), headers=headers, timeout=60)
        return response.json()["predictions"][0]["label"]

    with ThreadPoolExecutor(8) as pool:
        alone = list(pool.map(predict, images))
    assert alone == [prediction.label for prediction in stack.client.predict(*images).predictions]
    assert len(set(alone)) > 1


def test_an_unreadable_image_spoils_only_its_own_answer(stack, job, images):
    first, broken, last = stack.client.predict(images[0], b"text", images[-1]).predictions
    assert first.label == first.top[0].label
    assert broken.error.code
    assert last.label in CLASSES
    with pytest.raises(ServerError) as refused:
        stack.client.predict(b"text", b"")
    assert (refused.value.status, refused.value.code) == (422, "no_readable_image")
    assert [problem.file for problem in refused.value.problems] == ["image 0", "image 1"]


def test_predict_says_how_to_send_images(stack, job, images):
    url = f"{stack.url}/predict"
    assert httpx.post(url, json={}, headers=stack.headers).status_code == 415
    response = httpx.post(url, files={"image": images[0].read_bytes()}, headers=stack.headers)
    assert response.status_code == 422
    assert "named `file`" in response.json()["error"]["message"]
    garbled = {"Content-Type": "multipart/form-data; boundary=x", **stack.headers}
    response = httpx.post(url, content=b"no parts", headers=garbled)
    assert refusal(response) == (400, "bad_request")
    assert "named `file`" in response.json()["error"]["message"]


def test_five_faults_come_in_one_answer_and_fail_the_job_alike(
    stack, tmp_path, capsys, monkeypatch
):
    bad_files = write_faulty_folder(tmp_path / "faulty")
    dataset = stack.client.upload(tmp_path / "faulty")
    body = QUICK_JOB | {"target": {"train": {"dataset": dataset.id}}}
    result = stack.client.validate(body)
    assert (result.ok, [problem.file for problem in result.problems]) == (False, bad_files)
    assert len({problem.message.split(": ")[1] for problem in result.problems}) == 5

    (tmp_path / "job.json").write_text(json.dumps(body))
    monkeypatch.setenv("COTEA_API_KEY", stack.key or "")
    assert main(["validate", str(tmp_path / "job.json"), "--url", stack.url]) == 1
    output = capsys.readouterr().out
    assert all(problem.message in output for problem in result.problems)

    job = stack.client.wait(stack.client.submit(body).id, timeout=120)
    assert (job.status, job.model, job.stages[0].attempts) == ("failed", None, 1)
    assert job.error.problems == result.problems
    told = job.model_dump_json() + stack.client.logs(job.id).model_dump_json()
    assert str(stack.folder) not in told


@pytest.mark.skipif(not psutil.LINUX, reason="reads the process's memory map")
def test_workers_have_no_torch_and_their_stages_no_telemetry(stack):
    gate = stack.gate("prepare", "ending")
    stack.client.submit(QUICK_JOB)
    stage = gate.reached()
    assert any("libtorch" in region.path for region in stage.memory_maps())
    assert not any("libtorch" in region.path for region in worker_of(stage).memory_maps())
    assert stage.environ()["HF_HUB_DISABLE_TELEMETRY"] == "1"


def test_the_operators_log_is_json_with_job_ids_and_the_user_has_one_too(stack, job):
    lines = stack.log.read_text().splitlines()
    records = [json.loads(line) for line in lines if job.id in line]
    entries = stack.client.logs(job.id).items
    assert {record["job_id"] for record in records} == {job.id}
    assert {(e.event, e.stage) for e in entries} <= {
        (r.get("event"), r.get("stage")) for r in records
    }
    assert (entries[0].event, entries[-1].event) == ("submitted", "succeeded")
    assert stack.client.logs(job.id, limit=2, offset=1).items == entries[1:3]


def test_a_job_reads_a_manifest_and_images_from_s3(scaled, s3, data_root):
    files = files_under(data_root / "source/train")
    for name, content in files.items():
        s3.bucket.put(f"images/train/{name}", content)
    rows = "".join(f"train/{name},{name.partition('/')[0]}\n" for name in files)
    s3.bucket.put("images/train.csv", f"image,label\n{rows}".encode())
    # The first job's splits: other batches could leave rows in a worker's cache that differ in
    # their last bits, and later tests compare weights.
    body = QUICK_JOB | {"source": QUICK_JOB["source"] | {"train": "s3://bucket/images/train.csv"}}
    job = scaled.client.wait(scaled.client.submit(body).id, timeout=300)
    assert job.status == "succeeded", job.error
    assert scaled.client.model(job.model).classes == CLASSES

    scaled.client.delete_model(job.model)
    assert not [key for key in s3.keys("scaled/models") if job.id in key]
    eventually(lambda: not s3.keys(f"scaled/jobs/{job.id}"))
