"""A network in some runtime, with fp32 for the images whose two best classes nearly tie."""

import math

import numpy as np
import torch
from torch import nn

from cotea_core.networks.network import Network
from cotea_core.runtime.engine import Engine
from cotea_core.runtime.quantise import Scales
from cotea_core.runtime.select import batch_size
from cotea_core.schemas.bundle import Architecture, Runtime
from cotea_core.schemas.presets import TaskName
from cotea_core.tasks import TASKS
from cotea_core.tasks.segmentation.network import Segmenter

# How many times the usual error of a lead a safe lead is.
_SAFETY = 3

_HALF_MAX = torch.finfo(torch.float16).max
_MOST_LOGITS = 2**26


def close_calls(logits: np.ndarray, least_lead: float) -> np.ndarray:
    """The rows whose best class leads by less than `least_lead`. With 0 there are none."""
    if not least_lead:
        return np.empty(0, int)
    runner_up, best = np.partition(logits, -2)[:, -2:].T
    return np.flatnonzero(~(best - runner_up >= least_lead))


def safe_margin(logits: np.ndarray, exact: np.ndarray) -> float:
    """From the same images' logits in lower precision and in fp32."""
    errors = np.take_along_axis(logits - exact, np.argsort(exact)[:, -2:], 1)
    return _SAFETY * float(np.sqrt(np.mean(np.diff(errors) ** 2)))


class Trunk:
    """From N×H×W×3 pixels to the cut."""

    def __init__(
        self, layers: nn.Module, architecture: Architecture, runtime: Runtime, scales: Scales
    ) -> None:
        self._at_pixels, self._step = architecture.cut_at_pixels, batch_size(architecture)
        self._engine = Engine(layers, runtime, scales, architecture.image_size)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if self._at_pixels:
            return pixels
        # Half precision is what the cache stores; serving rounds alike, to predict alike.
        starts = range(0, len(pixels), self._step)
        outputs = (torch.from_numpy(self._engine(pixels[at : at + self._step])) for at in starts)
        return torch.cat([each.clamp_(-_HALF_MAX, _HALF_MAX).half() for each in outputs]).numpy()


class Top:
    """From the cut to what the task keeps of the logits."""

    def __init__(
        self,
        network: Network,
        task: TaskName,
        architecture: Architecture,
        runtime: Runtime,
        scales: Scales,
    ) -> None:
        heavy, self._light = split_by_weight(network.eval(), architecture)
        self._engine = None
        if not isinstance(heavy, nn.Identity):
            self._engine = Engine(heavy, runtime, scales, architecture.image_size)
        self._answers = TASKS[task].postprocessor
        per_image = (
            math.prod(architecture.input_size) * network.classes
            if isinstance(network, Segmenter)
            else 1
        )
        self._step = max(1, _MOST_LOGITS // per_image)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        starts = range(0, len(rows), self._step)
        return np.concatenate([self._keep(rows[at : at + self._step]) for at in starts])

    @torch.no_grad()
    def _keep(self, rows: np.ndarray) -> np.ndarray:
        values = torch.from_numpy(self._engine(rows) if self._engine else rows.astype(np.float32))
        # Row by row, since a matrix product's rounding depends on the batch's size.
        logits = [self._light(row).numpy() for row in values.split(1)]
        return np.concatenate([self._answers.keep(row) for row in logits])


def split_by_weight(network: Network, architecture: Architecture) -> tuple[nn.Module, nn.Module]:
    """The part that repays a fast runtime, and the rest, which stays in fp32."""
    if architecture.grid:
        return nn.Sequential(network.body, network.head), nn.Identity()
    return network.body, nn.Sequential(network.neck, network.head)
