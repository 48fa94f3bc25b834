import os
import shutil
import subprocess
from contextlib import suppress

import httpx
import pytest

from cotea_jobs.backend import Backend
from cotea_jobs.resources.evaluations import create_evaluation
from cotea_jobs.schemas.bodies import EvaluationSpec
from tests.service.calls import refusal, zipped
from tests.service.rows import submit, succeeded_job
from tests.service.servers import eventually
from tests.service.stack import Stack

MIB = 2**20


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", folder]).returncode:
        pytest.skip("This user may not mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with (folder / "filler").open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(MIB))
    assert shutil.disk_usage(folder).free == 0


@pytest.mark.parametrize("restarts", [False, True])
def test_deleting_works_on_a_full_disk(small_disk, tmp_path, data_root, restarts):
    stack = Stack(tmp_path, data_root, serve_options=["--no-worker"])
    stack.home = small_disk / "home"
    with stack, httpx.Client(base_url=stack.url, timeout=60) as http:
        upload = http.post("/datasets", content=zipped({"a.bin": os.urandom(6 * MIB)})).json()["id"]
        backend = Backend.open(stack.settings.model_copy(update={"data_root": data_root}))
        done, waiting = succeeded_job(backend), submit(backend)
        with backend.database.write() as session:
            evaluation = create_evaluation(session, EvaluationSpec(data="target/test")).id
        backend.database.engine.dispose()
        eventually(lambda: "cotea_garbage 0.0" in http.get("/metrics").text)
        if restarts:
            stack.stop()
        fill(small_disk)
        if restarts:
            stack.client.ready = stack.client.health
            stack.start()
            eventually(lambda: "starting" not in http.get("/ready").text)

        for method, path in [
            ("POST", f"/evaluations/{evaluation}/cancel"),
            ("DELETE", f"/evaluations/{evaluation}"),
            ("POST", f"/jobs/{waiting}/cancel"),
            ("DELETE", f"/jobs/{waiting}"),
            ("DELETE", f"/jobs/{done.id}"),
            ("DELETE", "/aliases/default"),
            ("DELETE", f"/models/{done.model}"),
        ]:
            assert (answer := http.request(method, path)).is_success, answer.text
            fill(small_disk)
        assert refusal(http.get("/ready")) == (503, "disk_full")
        assert refusal(http.post("/datasets", content=zipped({"a": "a"}))) == (507, "disk_full")
        assert http.delete(f"/datasets/{upload}").status_code == 204
        assert shutil.disk_usage(small_disk).free > 5 * MIB
        assert not list(stack.home.glob("artifacts/*/*"))
        assert http.get("/ready").status_code == 200
        assert http.post("/datasets", content=zipped({"a.txt": "a"})).status_code == 201


def test_a_database_with_no_room_is_not_called_unavailable(small_disk, serve, open_backend):
    backend = open_backend(database_url=f"sqlite:///{small_disk}/cotea.db")
    http = serve(backend)
    http.get("/jobs").raise_for_status()
    fill(small_disk)
    answer = http.post("/datasets", content=zipped({"a.txt": "a"}))
    assert refusal(answer) == (507, "disk_full")
