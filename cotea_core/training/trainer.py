"""The one training loop, with its loss curves."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor, nn

from cotea_core.cpu import reusing_memory
from cotea_core.errors import CoteaError
from cotea_core.networks.device import place
from cotea_core.progress import Progress, Stopped
from cotea_core.schemas.presets import Recipe
from cotea_core.training.batches import Batch, Sampler, TrainingData
from cotea_core.training.checkpoints import Checkpoints, RunState
from cotea_core.training.method import Clock, Method
from cotea_core.training.optimiser import Optimiser
from cotea_core.training.predict import evaluating

# Compiling takes a minute or two. On a CPU, where convolutions are nearly all, it gained nothing.
_MIN_COMPILED_STEPS = 2000

Curve = list[dict[str, float]]
"""Each point has `step` and the mean of each loss term since the point before."""

M = TypeVar("M", bound=Method)

_MIN_EPOCHS = 5
_CURVE_POINTS = 50
_MAX_UNCHECKED_STEPS = 100


@contextmanager
def compiled(module: nn.Module | None, steps: int, device: torch.device) -> Iterator[None]:
    """Compiles `module` for training alone, since each of scoring's batch sizes would recompile."""
    if module is None or steps < _MIN_COMPILED_STEPS or device.type != "cuda":
        yield
        return
    vars(module)["forward"] = torch.compile(module.forward, dynamic=False)
    try:
        # Without a compiler, or on an operation that it lacks, torch then runs as before.
        with torch._dynamo.config.patch(suppress_errors=True):
            yield
    finally:
        del vars(module)["forward"]


class LossLog:
    """Reads losses in groups, because reading one makes the host wait for the GPU."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve
        self.latest: dict[str, float] = {}
        self._pending: list[dict[str, Tensor]] = []

    def add(self, losses: dict[str, Tensor]) -> None:
        self._pending.append({name: loss.detach() for name, loss in losses.items()})

    def flush(self, steps_done: int) -> None:
        if not self._pending:
            return
        totals = torch.stack([torch.stack([*losses.values()]).sum() for losses in self._pending])
        if not totals.isfinite().all():
            step = steps_done - len(totals) + int(totals.isfinite().int().argmin()) + 1
            raise CoteaError(
                "nan_loss",
                f"The loss stopped being a number at step {step}. "
                "Lower training.learning_rate, or choose another method.",
            )
        self.latest = {
            name: float(torch.stack([row[name] for row in self._pending if name in row]).mean())
            for name in self._pending[-1]
        }
        self.curve.append({"step": steps_done, **self.latest})
        self._pending.clear()


@dataclass
class Trainer:
    """Trains the methods of one stage. Each run has a name, under which it is checkpointed."""

    recipe: Recipe
    seed: int
    checkpoints: Checkpoints
    curves: dict[str, Curve] = field(default_factory=dict)

    @reusing_memory()
    def train(self, name: str, build: Callable[[], M], data: TrainingData, progress: Progress) -> M:
        steps, device = self.recipe.steps, data.source.device
        seed = zlib.crc32(name.encode(), self.seed)
        torch.manual_seed(seed)
        method = place(build(), device).train()
        optimiser = Optimiser(method, self.recipe)
        sampler = Sampler(data, self.recipe.batch_size, seed)
        first_step, log = _restore(self.checkpoints.runs.get(name), method, optimiser, device)
        epoch_steps = self._epoch_steps(data)
        log_steps = min(math.ceil(steps / _CURVE_POINTS), _MAX_UNCHECKED_STEPS)

        with compiled(method.compilable(), steps, device):
            for step in range(first_step, steps):
                clock = Clock(step, steps, epoch_steps)
                if step % epoch_steps == 0:
                    with evaluating(method):
                        # A stop in here leaves the last checkpoint, as the state is half updated.
                        method.begin_epoch(data.reporting_to(progress.at(step / steps)), clock)
                optimiser.begin_step(clock.progress)
                log.add(method.gradients(Batch(sampler, step), clock))
                optimiser.step()

                done = step + 1
                stopping = progress.monitor.should_stop()
                saving = stopping or self.checkpoints.due
                if saving or done % log_steps == 0 or done == steps:
                    log.flush(done)
                if saving or done == steps:
                    unfinished = optimiser if done < steps else None
                    self.checkpoints.runs[name] = _snapshot(done, method, unfinished, log, device)
                if saving:
                    self.checkpoints.save()
                if stopping:
                    raise Stopped
                progress.report(done / steps, log.latest)

        self.curves[name] = log.curve
        optimiser.zero_grad()
        return method.eval()

    def _epoch_steps(self, data: TrainingData) -> int:
        """An epoch is a pass over the larger domain, or less in a run too short for several."""
        one_pass = max(len(data.source), len(data.target)) / self.recipe.batch_size
        return math.ceil(min(one_pass, self.recipe.steps / _MIN_EPOCHS))


def _snapshot(
    done: int, method: Method, optimiser: Optimiser | None, log: LossLog, device: torch.device
) -> RunState:
    return {
        "steps_done": done,
        "method": method.state_dict(),
        "optimiser": [part.state_dict() for part in optimiser.parts] if optimiser else [],
        "curve": log.curve,
        "rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def _restore(
    state: RunState | None, method: Method, optimiser: Optimiser, device: torch.device
) -> tuple[int, LossLog]:
    if state is None:
        return 0, LossLog([])
    method.load_state_dict(state["method"])
    for part, saved in zip(optimiser.parts, state["optimiser"], strict=False):
        part.load_state_dict(saved)
    torch.set_rng_state(state["rng"])
    # A run may move between a CPU worker and a GPU worker.
    if device.type == "cuda" and state["cuda_rng"] is not None:
        torch.cuda.set_rng_state(state["cuda_rng"], device)
    return state["steps_done"], LossLog(state["curve"])
