"""`Task`: everything that shared code may ask about classification or segmentation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cotea_core.data.dataset.job_manifests import JobManifests
from cotea_core.data.images.load import Size
from cotea_core.errors import CoteaError
from cotea_core.evaluation.metrics import Metric
from cotea_core.networks.network import NetworkBuilder
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import Preset, TaskName
from cotea_core.spec import JobSpec, Training
from cotea_core.tasks.outputs import Postprocessor
from cotea_core.training.method import TrainingTask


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
    has_grid: bool
    ignored_labels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Task:
    """The parts that differ between tasks. The layer that uses a part declares its protocol."""

    name: TaskName
    networks: NetworkBuilder
    training: TrainingTask
    planning: PlanningRules
    bundle_limits: BundleLimits
    metric: type[Metric]
    postprocessor: Postprocessor
    crop_margin: float
    """Training pixels are stored this much larger than the input, to leave room for crops."""
