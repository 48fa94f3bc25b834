"""A network in some runtime, with an fp32 fallback for images whose top-2 margin is low."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from cotea_core.networks.network import Network
from cotea_core.runtime.engine import Engine
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import Scales
from cotea_core.runtime.select import batch_size
from cotea_core.schemas.bundle import Architecture, Runtime

# The threshold is this many times a margin's usual error.
_SAFETY = 3

_FP16_MAX = torch.finfo(torch.float16).max
_MOST_LOGITS = 2**26

FeatureSource = Callable[[Runtime, np.ndarray], np.ndarray]
"""Stands in for the frozen layers: gives their features in a runtime, for some images' numbers."""


class SplitNetwork(NamedTuple):
    heavy: nn.Module
    """This part repays a fast runtime."""
    light: nn.Module
    """The rest stays in fp32."""
    logits_per_pixel: int = 0


class CompiledTask(Protocol):
    """What a compiled model needs of its task."""

    def split_network(self, network: Network) -> SplitNetwork: ...

    def to_stored(self, logits: np.ndarray) -> np.ndarray:
        """Reduces a batch of logits to the outputs that are stored."""


class ModelScales(NamedTuple):
    """The int8 scales of the frozen and the trainable layers, under their names in a bundle."""

    trunk: Scales
    top: Scales


@dataclass
class CompiledModel:
    """The model that /predict serves, and that `export` checks and scores. Threads may share it."""

    frozen: nn.Module
    trainable: Network
    architecture: Architecture
    task: CompiledTask
    runtime: Runtime
    scales: ModelScales
    fallback: "CompiledModel | None" = None
    """The same model in fp32 takes the images whose margin is below `margin_threshold`."""
    margin_threshold: float = 0

    def __post_init__(self) -> None:
        self.batch_size = batch_size(self.architecture)
        architecture, runtime, (trunk, top) = self.architecture, self.runtime, self.scales
        self._frozen = FrozenLayers(self.frozen, architecture, runtime, trunk)
        self._trainable = TrainableLayers(self.trainable, self.task, architecture, runtime, top)

    def outputs(self, images: np.ndarray, features: FeatureSource | None = None) -> np.ndarray:
        """Gives the stored outputs for N×H×W×3 bytes, or for N numbers that `features` knows."""
        if not (fp32 := self.fallback):
            return self._run(images, features)
        try:
            outputs = self._run(images, features)
        except Untraceable:  # This machine's OpenVINO refuses what the exporter's took.
            self._frozen, self._trainable = fp32._frozen, fp32._trainable
            self.runtime, self.margin_threshold = fp32.runtime, 0
            return fp32.outputs(images, features)
        replace_low_margins(
            outputs, self.margin_threshold, lambda row: fp32.outputs(images[[row]], features)[0]
        )
        return outputs

    def warm_up(self) -> None:
        """Compiles all that a later call could need."""
        grey = np.full((torch.get_num_threads(), *self.architecture.input_size, 3), 128, "u1")
        self.outputs(grey)
        self.outputs(grey[:1])
        if self.fallback and self.margin_threshold:
            self.fallback.outputs(grey[:1])

    def _run(self, images: np.ndarray, features: FeatureSource | None) -> np.ndarray:
        def run(batch: np.ndarray) -> np.ndarray:
            inputs = features(self.runtime, batch) if features else self._frozen(batch)
            return self._trainable(inputs)

        return _in_batches(run, images, self.batch_size)


def replace_low_margins(
    logits: np.ndarray, threshold: float, in_fp32: Callable[[int], np.ndarray]
) -> list[int]:
    """Overwrites each row whose top-2 margin is below `threshold`, and says which they were."""
    if not threshold:
        return []
    second, first = np.partition(logits, -2)[:, -2:].T
    rows: list[int] = np.flatnonzero(~(first - second >= threshold)).tolist()
    # One by one, since they are rare, and a second compiled form of fp32 is large.
    for row in rows:
        logits[row] = in_fp32(row)
    return rows


def safe_margin(logits: np.ndarray, in_fp32: np.ndarray) -> float:
    """Gives a margin that rounding hardly overturns, from logits in lower precision and in fp32."""
    errors = np.take_along_axis(logits - in_fp32, np.argsort(in_fp32)[:, -2:], 1)
    return _SAFETY * float(np.sqrt(np.mean(np.diff(errors) ** 2)))


class FrozenLayers:
    """Computes the features at the freeze point, from N×H×W×3 pixels."""

    def __init__(
        self, layers: nn.Module, architecture: Architecture, runtime: Runtime, scales: Scales
    ) -> None:
        self._is_empty, self._step = architecture.trains_all_layers, batch_size(architecture)
        self._engine = Engine(layers, runtime, scales, architecture.image_size)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if self._is_empty else _in_batches(self._run, pixels, self._step)

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        # The cache stores fp16. Serving rounds alike, to predict alike.
        return torch.from_numpy(self._engine(pixels)).clamp_(-_FP16_MAX, _FP16_MAX).half().numpy()


class TrainableLayers:
    """Computes the stored outputs, from the features at the freeze point."""

    def __init__(
        self,
        network: Network,
        task: CompiledTask,
        architecture: Architecture,
        runtime: Runtime,
        scales: Scales,
    ) -> None:
        heavy, self._light, per_pixel = task.split_network(network.eval())
        self._task, self._engine = task, None
        if not isinstance(heavy, nn.Identity):
            self._engine = Engine(heavy, runtime, scales, architecture.image_size)
        self._step = max(1, _MOST_LOGITS // max(1, per_pixel * math.prod(architecture.input_size)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return _in_batches(self._run, features, self._step)

    @torch.no_grad()
    def _run(self, rows: np.ndarray) -> np.ndarray:
        values = torch.from_numpy(self._engine(rows) if self._engine else rows.astype(np.float32))
        # Row by row, since a matrix product's rounding depends on the batch's size.
        logits = [self._light(row).numpy() for row in values.split(1)]
        return np.concatenate([self._task.to_stored(row) for row in logits])


def _in_batches(run: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([run(rows[at : at + size]) for at in range(0, len(rows), size)])
