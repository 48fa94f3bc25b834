"""GPUs that are unusable or full. The faults are injected, so no test needs a GPU."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cotea_core.errors import CoteaError
from cotea_core.inference.predictor import Predictor
from cotea_core.networks.device import best_device
from cotea_core.pipeline import run_job
from cotea_core.pipeline.artifacts import PreparedFolder
from cotea_core.pipeline.features import FrozenLayersEncoder
from cotea_core.report_page import render_html
from cotea_core.runtime.compiled_model import CompiledModel
from cotea_core.runtime.engine import TorchEngine
from cotea_core.schemas.bundle import Runtime
from cotea_core.scoring.run import score_model
from cotea_core.tasks import TASKS
from cotea_core.training.predict import adabn
from cotea_core.training.trainer import Trainer
from tests.core.jobs import context_for, run_stages, small_job

OLD_CARD = "CUDA error: no kernel image is available for execution on the device"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)."
OUT_OF_GPU_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
    torch.AcceleratorError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED"),
]


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def add_gpu(monkeypatch, error):
    """torch lists it, and raises `error` when it is first used."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", raising(error))


@pytest.fixture(scope="module", autouse=True)
def _no_real_gpu():
    if torch.cuda.is_available():
        pytest.skip("A real GPU would take the place of the faulty ones.")


@pytest.fixture(scope="module")
def trained(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder / "bundle", run_job(small_job(uda_method="mcc"), folder, context_for(digits))


@pytest.mark.parametrize("error", [torch.AcceleratorError(OLD_CARD), RuntimeError(OLD_DRIVER)])
def test_an_unusable_gpu_gives_way_to_the_cpu(error, trained, digits, monkeypatch, caplog):
    images = sorted((digits / "optdigits/test").glob("*/*"))[:3]
    expected = Predictor(trained[0], threads=1).predict(images)
    assert not caplog.messages

    add_gpu(monkeypatch, error)
    assert best_device().type == "cpu"
    assert Predictor(trained[0], threads=1).predict(images) == expected
    [warning] = caplog.messages
    assert "the CPU takes its place" in warning
    assert str(error) in warning


def test_a_full_gpu_is_reported_and_not_swapped_for_the_cpu(trained, monkeypatch):
    add_gpu(monkeypatch, OUT_OF_GPU_MEMORY[1])
    with pytest.raises(CoteaError, match="ran out of GPU memory"):
        Predictor(trained[0], threads=1).warm_up()


def test_on_a_gpu_no_plain_operation_goes_to_triton():
    """Triton needs a C compiler. Segmentation, daan and pda reach it through `bmm`'s gradient."""
    program = """
import torch
from cotea_core.networks.device import best_device

torch.cuda.is_available, torch.ones = lambda: True, lambda *_, **__: torch.zeros(1)
assert best_device().type == "cuda"
print(*torch._C._dispatch_dump("aten::bmm").splitlines(), sep="\\n")
"""
    kernels = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert not [each for each in kernels if each.startswith("CUDA:") and ".py" in each]


def test_the_report_names_each_stages_device(trained):
    stages = ["prepare", "source_teacher", "target_teacher", "student", "export"]
    assert trained[1].settings["devices"] == dict.fromkeys(stages, "cpu")
    assert "student on <code>cpu</code>" in render_html(trained[1])


@pytest.mark.parametrize("error", OUT_OF_GPU_MEMORY)
def test_every_failed_allocation_is_out_of_memory(error, trained, digits, tmp_path, monkeypatch):
    monkeypatch.setattr(FrozenLayersEncoder, "__call__", raising(error))
    monkeypatch.setattr(CompiledModel, "outputs", raising(error))
    context = context_for(digits)
    for work in (
        lambda: run_job(small_job(), tmp_path, context),
        lambda: score_model(trained[0], "optdigits/test", tmp_path, context.access, threads=1),
    ):
        with pytest.raises(CoteaError, match="ran out of GPU memory") as failure:
            work()
        assert failure.value.code == "out_of_memory"
        assert "batch_size" not in failure.value.message  # Neither takes a training step.


def test_only_failed_allocations_blame_the_batch_size(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "__init__", raising(OUT_OF_GPU_MEMORY[2]))
    with pytest.raises(CoteaError, match=r"source_teacher ran out .* lower training.batch_size"):
        run_job(small_job(), tmp_path, context_for(digits))
    monkeypatch.setattr(Trainer, "__init__", raising(RuntimeError("an illegal memory access")))
    with pytest.raises(RuntimeError, match="illegal"):
        run_job(small_job(), tmp_path, context_for(digits))


class SmallMemory(nn.Module):
    def __init__(self, most_images):
        super().__init__()
        self.most_images = most_images

    def forward(self, images):
        if len(images) > self.most_images:
            raise OUT_OF_GPU_MEMORY[0]
        return 2 * images


def test_inference_takes_fewer_images_at_once_until_they_fit():
    runtime = Runtime(engine="torch", device="cpu", precision="fp32", floats="fp32")
    images = np.arange(20, dtype=np.float32)[:, None]
    assert (TorchEngine(SmallMemory(3), runtime, 224)(images) == 2 * images).all()
    with pytest.raises(torch.OutOfMemoryError):
        TorchEngine(SmallMemory(0), runtime, 224)(images)


def test_on_a_gpu_no_pass_holds_more_images_than_a_step(digits, tmp_path, monkeypatch):
    job = small_job({"batch_size": 4, "trainable_blocks": "all"})
    folder = run_stages(job, tmp_path, context_for(digits), until="prepare")["prepare"]
    prepared = PreparedFolder(folder, TASKS["classification"])
    inputs = prepared.inputs("teachers", "source_train", torch.device("cpu"))
    monkeypatch.setattr("cotea_core.training.batches.to_device", lambda x, _: torch.from_numpy(x))
    on_gpu = replace(inputs, device=torch.device("cuda"))
    assert max(map(len, on_gpu.unaugmented())) == 8
    adabn(on_gpu, nn.Sequential(SmallMemory(8), nn.BatchNorm2d(inputs.architecture.image_size)))
