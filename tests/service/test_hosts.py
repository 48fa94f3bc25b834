"""The commands on hosts that lack something: a recent GPU driver, GPU memory, or POSIX locks."""

import subprocess
import sys
import threading

import pytest
import torch

from cotea_jobs.schemas.bodies import Device
from cotea_worker.slots import Slot
from cotea_worker.supervisor import Supervisor
from tests.core.test_device import add_gpu
from tests.service.calls import PNG
from tests.service.rows import transitions_of
from tests.service.servers import program
from tests.service.stack import CLASSES, QUICK_JOB, Stack, environment

# NVIDIA's two libraries, as far as a driver for CUDA 12.4 is asked before torch gives up.
OLD_DRIVER = """
#include <string.h>
int nvmlInit(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = handle; return 0; }
int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned size) { strcpy(uuid, "GPU-0"); return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
"""
WITHOUT_FCNTL = (
    "import sys; sys.modules['fcntl'] = None; from cotea_cli.main import main; sys.exit(main())"
)


@pytest.fixture(scope="module")
def old_driver(tmp_path_factory):
    """The variables that give a process one GPU, whose driver is too old for torch."""
    if int((torch.version.cuda or "0").split(".")[0]) < 13:
        pytest.skip("This build of torch does not need a newer driver.")
    folder = tmp_path_factory.mktemp("driver")
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        command = [program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / name]
        subprocess.run(command, input=OLD_DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}


def run(command, data_root, home, variables=None):
    env = environment(home=home) | (variables or {})
    return subprocess.run(command, cwd=data_root, env=env, capture_output=True, text=True)


def test_a_server_with_an_old_driver_trains_and_serves_on_the_cpu(old_driver, data_root, tmp_path):
    with Stack(tmp_path, data_root, variables=old_driver, serving_device="cuda") as stack:
        job = stack.client.wait(stack.client.submit(QUICK_JOB).id, timeout=300)
        assert job.status == "succeeded", job.error
        assert set(stack.client.report(job.id).settings["devices"].values()) == {"cpu"}
        # This starts the API's own fork server, which must not change the API's device.
        stack.client.download_onnx(job.model, tmp_path / "model.onnx")
        answer = stack.client.predict(data_root / "target/test/red/7.png", model=job.model)
        assert answer.predictions[0].label in CLASSES
    log = stack.log.read_text()
    assert "1 CPU slot" in log
    assert log.count("the CPU takes its place") == 2  # The worker's, and the API's.
    assert "driver on your system is too old" in log


def test_train_needs_neither_a_usable_gpu_nor_fcntl(old_driver, data_root, tmp_path):
    command = [sys.executable, "-c", WITHOUT_FCNTL, "train", "-o", tmp_path / "model"]
    command += ["--source", "source/train", "--target", "target/train", "--uda-method", "mcc"]
    command += ["--backbone", "resnet18.tv_in1k", "--steps", "30", "--image-size", "32"]
    result = run(command, data_root, tmp_path, old_driver)
    assert (tmp_path / "model/report.html").exists(), result.stderr
    assert result.stderr.count("the CPU takes its place") == 1
    assert result.stderr.count("Training on the CPU") == 1


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_without_fcntl_the_service_names_wsl(command, data_root, tmp_path):
    result = run([sys.executable, "-c", WITHOUT_FCNTL, command], data_root, tmp_path)
    assert result.returncode == 2
    assert "Run it in WSL" in result.stderr


def test_the_log_says_when_a_slots_gpu_has_stopped_working(open_backend, serve):
    backend = open_backend(niceness=0)
    http, transitions = serve(backend), transitions_of(backend)
    job = http.post("/jobs", json=QUICK_JOB).json()["id"]
    assignment = transitions.claim("test", Device.GPU)
    Supervisor(assignment, backend.settings, Slot("-1", 1), transitions, threading.Event()).run()
    events = [entry["event"] for entry in http.get(f"/jobs/{job}/logs").json()["items"]]
    assert events[events.index("started") + 1] == "fell_back"
    assert events[-1] == "stage_succeeded"


@pytest.fixture
def predict(embedded, open_backend, serve, data_root, tmp_path, monkeypatch):
    """Asks a server whose GPU is full, with the given settings."""
    if torch.cuda.is_available():
        pytest.skip("A real GPU would take the place of the full one.")
    bundle = embedded.client.download_bundle(embedded.first_job.model, tmp_path / "model.zip")
    image = (data_root / "target/test/red/7.png").read_bytes()

    def ask(**settings):
        http = serve(open_backend(**settings))
        model = http.post("/models", content=bundle.read_bytes()).json()["id"]
        add_gpu(monkeypatch, torch.AcceleratorError("CUDA error: out of memory"))
        return http.post(f"/predict?model={model}", content=image, headers=PNG)

    return ask


def test_serving_leaves_the_gpu_alone_by_default(predict):
    assert predict().json()["predictions"][0]["label"] in CLASSES


def test_serving_on_a_full_gpu_says_so(predict):
    answer = predict(serving_device="cuda")
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "out_of_memory")
