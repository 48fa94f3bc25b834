"""`Task`: everything that shared code may ask about classification or segmentation."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from cotea_core.data.dataset.job_manifests import JobManifests
from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.data.files.access import DataAccess
from cotea_core.data.images.load import Size
from cotea_core.errors import CoteaError
from cotea_core.evaluation.agreement import PredictionStats
from cotea_core.evaluation.decision import Estimate
from cotea_core.evaluation.metrics import Metric
from cotea_core.methods.auto.selection import Candidates
from cotea_core.networks.network import NetworkBuilder
from cotea_core.progress import Progress
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import Preset, TaskName
from cotea_core.schemas.report import Choice, ModelName, Pictures
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec, Training
from cotea_core.tasks.outputs import Postprocessor, at_points
from cotea_core.training.method import Setup, TrainingTask
from cotea_core.training.trainer import Curve


class PlanningRules(Protocol):
    """How a job's defaults are filled in, and which settings the task refuses."""

    def errors(self, training: Training) -> Iterator[CoteaError]:
        """Yields an error for each of the job's training settings that the task cannot follow."""

    def suit_images(self, spec: JobSpec, manifests: JobManifests) -> tuple[JobSpec, Size | None]:
        """Returns the job with defaults that suit its images, and the shape for its networks."""

    def architecture(
        self, preset: Preset, side: int | None, shape: Size | None, field: str
    ) -> Architecture:
        """Fits the preset's network to the job's image size. An error blames the job's `field`."""

    def crop(self, pixels: int, architecture: Architecture) -> int | None:
        """Converts the job's `crop_size` into the recipe's `crop`."""


class BundleLimits(NamedTuple):
    """What a valid bundle of the task may describe."""

    max_classes: int
    accepts: Callable[[Architecture], bool]
    ignored_labels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Task:
    """The parts that differ between tasks. The layer that uses a part declares its protocol."""

    name: TaskName
    training: TrainingTask
    planning: PlanningRules
    bundle_limits: BundleLimits
    metric: type[Metric]
    postprocessor: Postprocessor
    crop_margin: float
    """Training pixels are stored this much larger than the input, to leave room for crops."""
    choose_teacher: Callable[[Candidates], Choice | None]
    estimate: Callable[["TrainedJob", float, Progress], Estimate]
    """Estimates the student's score on the target, given its measured score on the source."""
    draw_examples: Callable[["TrainedJob", PredictionStats, Progress], Pictures]

    @property
    def networks(self) -> NetworkBuilder:
        return self.training.networks


@dataclass(frozen=True)
class TrainedModel:
    method: str | None
    """This is None for a stored model, of which a job has only the outputs."""
    params: dict[str, Any]
    curves: dict[str, Curve]
    architecture: Architecture
    outputs: Mapping[Split, np.ndarray]
    load_setup: Callable[[], Setup]
    load_network: Callable[[], nn.Module]


@dataclass(frozen=True)
class TrainedJob:
    """Everything that a report is built from."""

    spec: JobSpec
    task: Task
    data: PreparedData
    access: DataAccess
    device: torch.device
    models: Mapping[ModelName, TrainedModel]
    choice: Choice | None
    plan: dict[str, Any]
    stage_devices: dict[str, str]

    def probabilities(self, outputs: np.ndarray) -> torch.Tensor:
        """Turns stored outputs into N×K×P probabilities, at the same P places for any model."""
        classes = len(self.data.classes)
        found = self.task.training.probabilities(torch.tensor(at_points(outputs)), classes)
        return found.reshape(len(outputs), classes, -1)
