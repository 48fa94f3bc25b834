"""Checks CUDA against the CPU for every method, then times the CT stage beside the plain loop.

    python -m benchmarks.gpu

It needs only cotea_core. Weights are seeded and images are drawn, so it downloads nothing.
Without a GPU it compares the CPU with itself, which tries the command and nothing else.
"""

import argparse
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any
from unittest.mock import patch

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch.overrides import TorchFunctionMode

from benchmarks.plain_loop import PlainCoTeaching, batches_from_files
from cotea_core.inference.predictor import Predictor
from cotea_core.networks.device import best_device
from cotea_core.pipeline import run_job, run_stage
from cotea_core.schemas.catalog import STUDENT_METHODS, UDA_METHODS
from cotea_core.spec import JobSpec
from cotea_core.stages import BUNDLE_FOLDER, StageContext

_CLASSES = 4
# Both sides may compute in bf16.
_TOLERANCE = 0.05
_CREATE_MODEL = timm.create_model


class SameChances(TorchFunctionMode):
    """Each device has its own generator. This draws on the CPU's alone, and drops nothing out."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function in (F.dropout, F.dropout2d):
            return args[0]
        if function in (torch.rand_like, torch.randn_like):
            return function(args[0].cpu()).to(args[0].device)
        if function in (torch.rand, torch.randn, torch.randint, torch.randperm):
            device = kwargs.pop("device", None)
            return function(*args, **kwargs).to(device)
        return function(*args, **kwargs)


def seeded_model(name: str, pretrained: bool = False, **options: Any) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _CREATE_MODEL(name, pretrained=False, **options)


def draw_domains(root: Path, task: str, images: int, size: tuple[int, int]) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    for domain, light in (("source", 150), ("target", 80)):
        for number in range(images):
            blocks = rng.integers(_CLASSES, size=(4, 4), dtype=np.uint8)
            mask = Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)
            pixels = np.eye(_CLASSES, 3)[np.asarray(mask)] * light + rng.uniform(
                0, 40, (*size[::-1], 3)
            )
            folder = (
                root / domain / ("images" if task == "segmentation" else str(number % _CLASSES))
            )
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)
            if task == "segmentation":
                (root / domain / "masks").mkdir(exist_ok=True)
                mask.save(root / domain / f"masks/{number}.png")
    return {"task": task} | {name: {"train": str(root / name)} for name in ("source", "target")}


def small_jobs(root: Path) -> Iterator[tuple[str, JobSpec]]:
    training = {"steps": 4, "batch_size": 8, "image_size": 96, "learning_rate": 1e-4}
    for task in ("classification", "segmentation"):
        job = draw_domains(root / task, task, 20, (96, 64)) | {"training": training}
        yield f"{task}, fast", JobSpec(**job, backbone="test_vit.r160_in1k")
        yield f"{task}, finetune", JobSpec(**job, backbone="test_vit.r160_in1k", preset="finetune")
        for field, table in (("uda_method", UDA_METHODS), ("student_method", STUDENT_METHODS)):
            for name, entry in table.items():
                backbone = "test_vit" if entry.needs == "attention" else "test_resnet"
                if task in entry.tasks:
                    fields = {field: name, "backbone": f"{backbone}.r160_in1k", "preset": "paper"}
                    yield f"{task}, {name}", JobSpec(**job, **fields)


def losses_on(device: torch.device, spec: JobSpec) -> np.ndarray:
    """Of every term at every step of a whole job, whose bundle must then predict."""
    with (
        TemporaryDirectory() as folder,
        patch("cotea_core.pipeline.artifacts.best_device", lambda: device),
    ):
        with SameChances():
            report = run_job(spec, folder)
        Predictor(Path(folder, BUNDLE_FOLDER)).predict(
            [next(Path(spec.target.train).rglob("*.jpg"))]
        )
    return np.array(list(_numbers(report.model_dump()["training"])))


def _numbers(nested: Any) -> Iterator[float]:
    if isinstance(nested, float):
        yield nested
    elif isinstance(nested, dict | list):
        for each in nested.values() if isinstance(nested, dict) else nested:
            yield from _numbers(each)


def check_methods(root: Path) -> bool:
    passed = True
    for title, spec in small_jobs(root):
        expected, found = (losses_on(each, spec) for each in (torch.device("cpu"), best_device()))
        error = (
            np.abs(found - expected).max() / np.abs(expected).max()
            if found.shape == expected.shape
            else np.inf
        )
        passed &= bool(error <= _TOLERANCE)
        print(
            f"{title}: the losses differ by {error:.1%}",
            "" if error <= _TOLERANCE else "FAILED",
            flush=True,
        )
    return passed


@contextmanager
def sampling_use() -> Iterator[list[int]]:
    """Fills the list, at the end, with how busy the GPU was every 0.2 s."""
    samples: list[int] = []
    if not torch.cuda.is_available():
        yield samples
        return
    gpu = f"--id=GPU-{torch.cuda.get_device_properties().uuid}"
    query = ["nvidia-smi", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with subprocess.Popen([*query, "-lms", "200"], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
        samples += map(int, watcher.communicate()[0].split())


def time_ct_stage(root: Path, images: int, steps: int, batch_size: int) -> None:
    job = draw_domains(root, "classification", images, (500, 375))
    job |= {"preset": "paper", "uda_method": "mcc"}
    folders: dict[str, Path] = {}

    def run(stage: str, steps: int) -> None:
        spec = JobSpec(**job, training={"steps": steps, "batch_size": batch_size})
        output = Path(mkdtemp(dir=root))
        run_stage(stage, spec, folders, output, StageContext())
        folders[stage] = output

    for stage in ("prepare", "source_teacher", "target_teacher"):
        run(stage, 1)
    started = time.perf_counter()
    run("prepare", steps)
    with sampling_use() as use:
        run("student", steps)
    ours, started = time.perf_counter() - started, time.perf_counter()
    loop = PlainCoTeaching(_CLASSES, best_device())
    source, target = map(
        partial(batches_from_files, batch_size=batch_size), (root / "source", root / "target")
    )
    for _ in range(steps):
        loop.step(next(source), next(target))
    plain = time.perf_counter() - started
    print(f"{steps} steps from JPEG files: plain {plain:.0f} s, cotea {ours:.0f} s")
    print(f"{plain / ours:.2f} times as fast")
    if use:
        print(f"The GPU was {fmean(use):.0f}% busy over cotea's stage, start-up included")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("check", "time"))
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "There is no GPU.")
    with TemporaryDirectory() as root, patch("timm.create_model", seeded_model):
        passed = options.only == "time" or check_methods(Path(root))
        if options.only != "check":
            time_ct_stage(Path(root, "timed"), options.images, options.steps, options.batch_size)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
