"""GPUs. The driver here is a stand-in, so no test needs one."""

import multiprocessing
import os

import pynvml
import pytest

from cotea_jobs.scheduling.dispatch import waiting_work
from cotea_jobs.schemas.bodies import Device
from cotea_worker import slots, stage_main
from cotea_worker.slots import Slot, find_gpus, plan_slots
from tests.service.rows import add_worker, submit, transitions_of


@pytest.fixture
def driver(monkeypatch):
    """Three GPUs. The first is too old to partition, and the last is in two parts."""

    def mig_mode(handle):
        if handle == "GPU-0":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [int(handle == "GPU-2")] * 2

    def part(_handle, index):
        if index not in (0, 3):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return f"MIG-{index}"

    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": "GPU-{}".format,
        "DeviceGetUUID": str,
        "DeviceGetMigMode": mig_mode,
        "DeviceGetMaxMigDeviceCount": lambda _: 7,
        "DeviceGetMigDeviceHandleByIndex": part,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.setattr(slots, "version", lambda _: "2.11.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.usefixtures("driver")
def test_gpus_are_found_as_cuda_would_see_them(monkeypatch):
    assert find_gpus() == ["GPU-0", "GPU-1", "MIG-0", "MIG-3"]
    for chosen, found in [("2, 0", ["2", "0"]), ("GPU-1,3,0", ["GPU-1"]), ("-1", []), ("", [])]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
        assert find_gpus() == found
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(slots, "version", lambda _: "2.11.0+cpu")
    assert find_gpus() == []


def test_there_is_a_slot_per_gpu_and_they_split_the_cores(monkeypatch):
    monkeypatch.setattr(slots, "available_cores", lambda: 8)
    assert plan_slots(None, []) == [Slot(None, 8)]
    assert plan_slots(None, ["a", "b"]) == [Slot("a", 4), Slot("b", 4)]
    assert [slot.gpu for slot in plan_slots(3, ["a", "b"])] == ["a", "b", "a"]


def test_a_stage_sees_only_its_slots_gpu(open_backend, monkeypatch, tmp_path):
    backend = open_backend(niceness=0)
    submit(backend)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(stage_main, "_run", lambda *_: os.environ["CUDA_VISIBLE_DEVICES"])
    monkeypatch.setattr(stage_main, "start_logging", lambda _: None)
    monkeypatch.setattr("os.setpgid", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    assignment = transitions_of(backend).claim("test")
    stage_main.main(assignment, backend.settings, Slot("1", 1), tmp_path, sender)
    assert receiver.recv().result == "1"


def test_each_kind_of_worker_keeps_to_its_stages_while_the_other_is_alive(backend):
    submit(backend)
    transitions = transitions_of(backend)
    for device in Device:
        add_worker(backend, device)
    for _ in range(4):
        assert [pool.device for pool in waiting_work(backend)] == [Device.GPU]
        assert transitions.claim("cpu", Device.CPU) is None
        transitions.succeed(transitions.claim("gpu", Device.GPU).attempt)
    assert waiting_work(backend)[Device.CPU, backend.database.data_root].stage == "export"
    assert transitions.claim("gpu", Device.GPU) is None

    add_worker(backend, Device.CPU, seconds=-1)
    assert transitions.claim("gpu", Device.GPU).attempt.stage == "export"


def test_cpu_workers_wait_a_while_for_a_gpu_worker_to_return(serve, backend):
    http, path, transitions = serve(backend), f"/jobs/{submit(backend)}", transitions_of(backend)
    add_worker(backend, Device.CPU)
    add_worker(backend, Device.GPU, seconds=-60)
    assert transitions.claim("cpu", Device.CPU) is None
    assert http.get(path).json()["notice"]["code"] == "no_gpu_worker"
    add_worker(backend, Device.GPU, seconds=-3600)
    assert transitions.claim("cpu", Device.CPU).attempt.stage == "prepare"
    assert http.get(path).json()["notice"] is None
