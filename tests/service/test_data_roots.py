import io
import shutil
import zipfile
from contextlib import ExitStack

import pytest
from PIL import Image

from cotea_core.data.dataset.index import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.spec import JobSpec
from cotea_jobs.backend import Backend
from cotea_jobs.db.heartbeats import report_alive
from cotea_jobs.resources.evaluations import create_evaluation
from cotea_jobs.resources.jobs import JOBS
from cotea_jobs.scheduling.dispatch import waiting_work
from cotea_jobs.schemas.bodies import Device, EvaluationSpec
from cotea_jobs.storage.inputs import open_inputs
from tests.service.calls import from_upload, refusal, zipped
from tests.service.rows import finish_all, submit, succeeded_job, transitions_of, view
from tests.service.stack import QUICK_JOB, Stack


@pytest.fixture
def other_root(data_root, tmp_path):
    """It has the same names, and one other image."""
    root = shutil.copytree(data_root, tmp_path / "other")
    Image.new("RGB", (48, 40)).save(root / "target/train/red/0.png")
    return root


@pytest.fixture
def other(backend, other_root):
    """The same home and database, with another data root."""
    other = Backend.open(backend.settings.model_copy(update={"data_root": other_root}))
    yield other
    other.database.engine.dispose()


def add_worker(backend, name, device):
    with backend.database.write() as session:
        report_alive(session, name, device, 1, 600)


def test_a_job_waits_for_its_own_data_root_and_says_so(backend, other, serve):
    job_id, http = submit(backend), serve(other)
    add_worker(other, "other", Device.CPU)
    assert transitions_of(other).claim("other") is None
    for action in ("cancel", "retry"):
        answer = http.post(f"/jobs/{job_id}/{action}")
    assert answer.json()["notice"]["code"] == "other_data_root"
    assert str(backend.settings.data_root) not in answer.text
    assert transitions_of(other).claim("other") is None
    assert waiting_work(other) == {}

    add_worker(backend, "own", Device.CPU)
    assert view(other, job_id).notice is None
    finish_all(backend)
    assert view(other, job_id).status == "succeeded"


def test_an_evaluation_keeps_to_its_data_root(backend, other):

    model = succeeded_job(backend).model
    with backend.database.write() as session:
        evaluation = create_evaluation(session, EvaluationSpec(model=model, data="target/test"))
    assert transitions_of(other).claim("other") is None
    assert transitions_of(backend).claim("own").attempt.job_id == evaluation.id


def test_only_a_server_with_the_jobs_data_root_gives_its_sample(backend, other, serve):
    path = f"/jobs/{submit(backend)}/sample"
    assert serve(backend).get(path).status_code == 200
    answer = serve(other).get(path)
    assert answer.status_code == 409
    assert refusal(answer) == (409, "other_data_root")


def test_uploads_and_buckets_run_anywhere_but_read_no_foreign_root(backend, other, serve):
    upload = serve(backend).post("/datasets", content=zipped({"a.txt": "a"})).json()["id"]
    job = from_upload(QUICK_JOB, upload) | {"target": {"train": "s3://bucket/list.txt"}}
    job_id = submit(backend, **job)
    assignment = transitions_of(other).claim("other")
    assert assignment.attempt.job_id == job_id
    with open_inputs(assignment.references, other.settings, other.store) as (access, _):
        assert access.area(None).find("target/train") is None
        assert access.area(upload).find("a.txt")


def test_workers_leave_no_stage_to_those_of_another_data_root(backend, other):
    add_worker(backend, "cpu", Device.CPU)
    add_worker(other, "gpu", Device.GPU)
    jobs = submit(backend), submit(other)
    for side, device, job_id in zip((backend, other), Device, jobs, strict=True):
        assert view(side, job_id).notice is None
        transitions, stages = transitions_of(side), []
        while assignment := transitions.claim("test", device):
            stages.append((assignment.attempt.job_id, assignment.attempt.stage))
            transitions.succeed(assignment.attempt)
        assert stages == [(job_id, stage.name) for stage in view(side, job_id).stages]


def test_one_idempotency_key_makes_a_job_in_each_data_root(backend, other, serve):
    ids = [
        http.post("/jobs", json=QUICK_JOB, headers={"Idempotency-Key": "nightly"}).json()["id"]
        for http in [serve(backend), serve(other)] * 2
    ]
    assert ids[0] != ids[1]
    assert ids[2:] == ids[:2]


def test_an_id_joins_data_roots_whose_paths_differ(backend, other):
    job_id = submit(backend)
    named = other.settings.model_copy(update={"data_root_id": str(backend.settings.data_root)})
    moved = Backend.open(named)
    assert transitions_of(moved).claim("moved").attempt.job_id == job_id
    moved.database.engine.dispose()


def test_a_finished_job_of_no_known_root_gives_a_sample_only_of_its_own_images(
    backend, other, serve
):
    job_id, access = succeeded_job(backend).id, DataAccess(backend.settings.data_root)
    summary = validate_job(JobSpec.model_validate(QUICK_JOB), access, 1).summary
    with backend.database.write() as session:
        job = JOBS.find(session, job_id)
        job.data_root, job.documents.report = None, {"data": summary.model_dump(mode="json")}
    path = f"/jobs/{job_id}/sample"
    assert refusal(serve(other).get(path)) == (409, "data_root_unknown")
    sample = zipfile.ZipFile(io.BytesIO(serve(backend).get(path).content))
    assert sum(name.startswith("images/") for name in sample.namelist()) == 24


def test_two_servers_on_one_home_each_run_their_own_jobs(tmp_path):
    """Each root has one broken image of its own, so a job's error tells where it ran."""
    with ExitStack() as running:
        stacks = {}
        for name in ("first", "second"):
            root = tmp_path / name / "data"
            for label in ("a", "b"):
                (root / label).mkdir(parents=True)
                for number in range(3):
                    Image.new("RGB", (32, 32), (number, ord(label), 0)).save(
                        root / label / f"{number}.png"
                    )
            (root / "a" / f"{name}.png").touch()
            # With so long a lease, a message that the wrong worker took is sent again only late.
            stack = Stack(tmp_path / name, root, lease_seconds=3600)
            stack.home = tmp_path / "home"
            stacks[name] = running.enter_context(stack)
        body = QUICK_JOB | {"source": {"train": "."}, "target": {"train": "."}}
        jobs = [(name, stacks[name].client.submit(body).id) for name in sorted([*stacks] * 2)]
        for name, job_id in jobs:
            error = stacks[name].client.wait(job_id, timeout=120).error
            assert {problem.file for problem in error.problems} == {f"a/{name}.png"}
