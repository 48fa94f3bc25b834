"""One Co-Teaching step under `paper` on a CPU, beside the plain loop's.

    python -m benchmarks.ct_step

Each side runs in a process of its own, on random images, and gives its median step.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import pairwise
from multiprocessing import get_context
from statistics import median

import numpy as np
import torch

from benchmarks.plain_loop import BACKBONE, PlainCoTeaching
from cotea_core.methods.students import Ct, Teachers
from cotea_core.networks.device import use_threads
from cotea_core.pipeline.train import live_teacher
from cotea_core.progress import Monitor, Progress, Stopped
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.catalog import GammaParams
from cotea_core.schemas.presets import PRESETS
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS
from cotea_core.training.batches import TrainingData
from cotea_core.training.checkpoints import Checkpoints
from cotea_core.training.method import Setup
from cotea_core.training.trainer import Trainer

_CLASSES = 65
_WARM_UP = 2
_CPU = torch.device("cpu")


class StepTimes(Monitor):
    """The loop asks once a step whether to stop."""

    def __init__(self, steps: int) -> None:
        self.steps, self.moments = steps, [time.perf_counter()]

    def should_stop(self) -> bool:
        self.moments.append(time.perf_counter())
        return len(self.moments) > self.steps


def plain(options: argparse.Namespace) -> list[float]:
    use_threads(options.threads)
    loop, times = PlainCoTeaching(_CLASSES, _CPU), StepTimes(options.steps)
    source, target = torch.randn(2, options.batch_size, 3, 224, 224)
    loop.step(source, target)
    while not times.should_stop():
        loop.step(source, target)
    return times.moments


def ours(options: argparse.Namespace) -> list[float]:
    use_threads(options.threads)
    task, times = TASKS["classification"].training, StepTimes(options.steps)
    changes = {"batch_size": options.batch_size, "steps": options.steps + 1}
    recipe = PRESETS["classification"]["paper"].recipe.model_copy(update=changes)
    network = Architecture(
        backbone=BACKBONE, image_size=224, trainable_blocks="all", width=2048, neck="none"
    )
    pixels = np.random.default_rng(0).integers(256, size=(2, 64, 256, 256, 3), dtype=np.uint8)
    source, target = (task.inputs(rows, network, recipe, _CPU) for rows in pixels)
    setup = Setup(task, _CLASSES, network, TrainingData(source, None, target))
    teachers = Teachers(*(live_teacher(setup.new_network(), network, _CPU) for _ in range(2)))
    trainer = Trainer(recipe, 0, Checkpoints(StageContext()))
    with suppress(Stopped):
        trainer.train("ct", lambda: Ct(setup, GammaParams(), teachers), setup.data, Progress(times))
    return times.moments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--threads", type=int)
    options, medians = parser.parse_args(), []
    for side in (plain, ours):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            steps = [b - a for a, b in pairwise(process.submit(side, options).result())]
        medians.append(median(steps[_WARM_UP:]))
        print(f"{side.__name__}: {medians[-1]:.2f} s a step; the first took {steps[0]:.1f} s")
    print(f"{medians[0] / medians[1]:.2f} times as fast")


if __name__ == "__main__":
    main()
