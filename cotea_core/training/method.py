"""What the training loop asks of a method and of a task, and what it gives to a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.networks.network import Network, NetworkBuilder
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import Recipe, TaskName
from cotea_core.schemas.splits import Split
from cotea_core.training.batches import Batch, Inputs, Samples, TrainingData

Losses = dict[str, Tensor]
"""Losses are named terms, already weighted, whose sum is minimised."""

Teacher = Callable[[Samples], Tensor]
"""A teacher gives probabilities. As a function, it is out of reach of `train()` and checkpoints."""


class TrainingTask(Protocol):
    """What training asks of a task."""

    name: TaskName
    networks: NetworkBuilder

    def for_recipe(self, recipe: Recipe) -> "TrainingTask":
        """Returns the task with the loss that `recipe` asks for."""

    def inputs(
        self, rows: np.ndarray, architecture: Architecture, recipe: Recipe, device: torch.device
    ) -> Inputs:
        """Wraps a split's stored rows in the task's sampling and augmentation."""

    def ground_truth(self, data: PreparedData, split: Split) -> Sequence[np.ndarray] | np.ndarray:
        """Returns each image's class, or its mask."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Returns the mean loss against labels, or against soft targets."""

    def probabilities(self, outputs: Tensor, classes: int) -> Tensor:
        """Turns a model's stored outputs into probabilities, with the classes on axis 1."""

    def finish_student(self, network: nn.Module, data: TrainingData, recipe: Recipe) -> None:
        """Readies a trained student for the inputs that it will be served."""


@dataclass(frozen=True)
class Clock:
    """The current training step, and how far it is through the run."""

    step: int
    steps: int
    epoch_steps: int

    @property
    def progress(self) -> float:
        return self.step / self.steps

    @property
    def epoch(self) -> int:
        return self.step // self.epoch_steps


@dataclass(frozen=True)
class Setup:
    """What a method is built from."""

    task: TrainingTask
    classes: int
    architecture: Architecture
    data: TrainingData
    pretrained: bool = True
    """This is False when stored weights are about to be loaded."""

    def new_network(self, *, bottleneck: bool = False) -> Network:
        """Builds the trainable layers. `bottleneck` asks for the neck of most UDA papers."""
        networks, architecture = self.task.networks, self.architecture
        body: nn.Module = nn.Identity()
        if architecture.trainable_blocks:
            _, body = networks.split_backbone(architecture, pretrained=self.pretrained)
        network = networks.add_head(body, architecture, self.classes, bottleneck=bottleneck)
        # Methods that find the target's clusters themselves do worse on centred features.
        if self.pretrained and not bottleneck:
            network.fit_normalisation(self.data.source.unaugmented())
        return network


class Method(nn.Module):
    """A way to train `network`. All its state is parameters and buffers, so that it resumes."""

    warm_start: ClassVar[type["Method"] | None] = None
    """This method is trained first, with the same parameters, and handed to `start_from`."""

    network: nn.Module
    """This module is scored, and teaches or is served. It maps inputs to an `Output`."""

    adversary: nn.Module
    """A few methods have a discriminator that is trained with Adam, whatever the recipe says."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.task = setup.task

    def compilable(self) -> nn.Module | None:
        """Returns a heavy part that each step calls once, in one shape, and differentiates once."""
        return None

    def start_from(self, trained: "Method") -> None:
        self.network.load_state_dict(trained.network.state_dict())

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        """Runs in eval mode without gradients: the place for a pass over a whole domain."""

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        raise NotImplementedError

    def gradients(self, batch: Batch, clock: Clock) -> Losses:
        """Leaves in `.grad` what the optimiser should follow."""
        return backpropagate(self.losses(batch, clock))


def backpropagate(losses: Losses) -> Losses:
    first, *rest = losses.values()
    sum(rest, first).backward()
    return losses
