"""Trained models as teachers, which nothing that a student does can change."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cotea_core.hardware import place
from cotea_core.inference.engines import Engine
from cotea_core.inference.runtimes import training_runtime
from cotea_core.networks.architecture import Architecture
from cotea_core.tasks.table import Task
from cotea_core.training.batches import DomainName
from cotea_core.training.method import Teacher


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(inputs).logits
        return logits


def live_teacher(network: nn.Module, architecture: Architecture, device: torch.device) -> Teacher:
    """Looks at the very inputs that the student gets, in the precision that it was trained in."""
    logits = _Logits(place(network, device)).eval().requires_grad_(False)
    runtime = training_runtime(architecture, device, int8=False)
    if runtime.engine == "torch":
        return lambda samples: logits(samples.inputs).softmax(1)
    engine = Engine(logits, runtime, {}, architecture.image_size)
    return lambda samples: torch.from_numpy(engine(samples.inputs.numpy())).softmax(1)


def cached_teacher(tables: Mapping[DomainName, Any], task: Task, classes: int) -> Teacher:
    """Answers from what it said about each training image before augmentation."""
    return lambda samples: task.probabilities(samples.take(tables[samples.domain]), classes)
