"""Moves jobs through the database by hand, with no training."""

from cotea_core.spec import JobSpec
from cotea_jobs.db.heartbeats import report_alive
from cotea_jobs.resources.jobs import JOBS, create_job
from cotea_jobs.scheduling.transitions import Transitions
from cotea_jobs.schemas.assignment import RunResult
from cotea_jobs.schemas.bodies import ModelInfo
from tests.service.stack import CLASSES, QUICK_JOB

EXPORT = RunResult(
    {"metric": "accuracy"},
    {"metric": "accuracy"},
    ModelInfo(task="classification", classes=CLASSES, backbone="resnet18", input_size=(32, 32)),
)


def transitions_of(backend):
    return Transitions(backend.database, backend.settings)


def add_worker(backend, device, seconds=600):
    with backend.database.write() as session:
        report_alive(session, f"{device} worker", device, 1, seconds)


def submit(backend, **fields):
    with backend.database.write() as session:
        return create_job(session, JobSpec.model_validate(QUICK_JOB | fields)).id


def view(backend, job_id):
    with backend.database.read() as session:
        return JOBS.get(session, job_id)


def store_output(backend, attempt):
    folder = backend.settings.home / "output"
    folder.mkdir()
    (folder / "attempt").write_text(str(attempt))
    backend.store.put_folder(attempt.output_key, folder)


def stored_files(backend):
    root = backend.settings.home / "artifacts"
    return sorted(file.read_text() for file in root.rglob("*") if file.is_file())


def finish_all(backend, result=EXPORT):
    transitions = transitions_of(backend)
    while assignment := transitions.claim("test"):
        attempt = assignment.attempt
        store_output(backend, attempt)
        transitions.succeed(attempt, result if attempt.stage == "export" else None)
        transitions.discard_leftovers(attempt)


def succeeded_job(backend, **headline):
    job_id = submit(backend)
    model = ModelInfo.model_validate(dict(EXPORT.model) | headline)
    finish_all(backend, RunResult(EXPORT.report, EXPORT.summary | headline, model))
    return view(backend, job_id)
