"""Requests generated from the OpenAPI document, sent to a server of the test's own."""

import shutil
import subprocess

from cotea_jobs.resources.evaluations import create_evaluation
from cotea_jobs.resources.jobs import JOBS
from cotea_jobs.schemas.bodies import EvaluationSpec
from tests.service.rows import submit, succeeded_job
from tests.service.stack import Stack, environment

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


def test_every_answer_fits_the_schema_and_none_is_a_5xx(
    embedded, open_backend, postgres, data_root, tmp_path
):
    # Postgres, since it refuses values that SQLite takes.
    settings = {"database_url": postgres.new_schema(), "artifact_store": str(tmp_path / "store")}
    backend = open_backend(**settings)
    done = succeeded_job(backend)
    with backend.database.write() as session:
        report = embedded.client.report(embedded.first_job.id).model_dump(mode="json")
        JOBS.find(session, done.id).documents.report = report
        create_evaluation(session, EvaluationSpec(data="target/test"))
    submit(backend)
    # Writing ONNX takes seconds, and has a test of its own.
    (onnx := tmp_path / "onnx").touch()
    backend.store.put_file(f"onnx/{done.model}", onnx)
    [trained] = embedded.home.glob(f"artifacts/models/{embedded.first_job.id}*")
    shutil.copytree(trained, tmp_path / f"store/models/{done.id}.export.1", dirs_exist_ok=True)

    with Stack(tmp_path, data_root, serve_options=["--no-worker"], **settings) as stack:
        stack.client.upload(data_root)
        options = [f"--checks={','.join(CHECKS)}", "--seed=0", "--max-examples=8", "--no-shrink"]
        options += ["--generation-database=none", "--suppress-health-check=all"]
        options += ["--exclude-path-regex=/events$"]  # With no worker, a stream never ends.
        result = subprocess.run(
            ["schemathesis", "run", f"{stack.url}/openapi.json", *options, "--request-timeout=60"],
            cwd=tmp_path,
            env=environment() | {"NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
    print(result.stdout)
    assert result.returncode == 0, stack.log.read_text()
