"""Classification: one label per image."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.data.dataset.job_manifests import JobManifests, longest_side_within
from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.data.images.load import Size
from cotea_core.errors import CoteaError, invalid_field
from cotea_core.evaluation.metrics import Accuracy
from cotea_core.methods.auto.selection import choose_classifier
from cotea_core.networks.network import NetworkBuilder
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.catalog import UDA_METHODS
from cotea_core.schemas.limits import MAX_CLASSES
from cotea_core.schemas.presets import Preset, Recipe, TaskName
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec, Training
from cotea_core.tasks.base import BundleLimits, Task
from cotea_core.tasks.classification.estimate import estimate_labels
from cotea_core.tasks.classification.examples import GradCamExamples
from cotea_core.tasks.classification.network import ClassifierBuilder, fit_classifier
from cotea_core.tasks.classification.outputs import LabelPostprocessor
from cotea_core.training.batches import Inputs, TrainingData

_THUMBNAIL_BACKBONE = "resnet18.tv_in1k"
_THUMBNAIL_SIZES = (32, 64)


class ClassificationTraining:
    name: TaskName = "classification"
    networks: NetworkBuilder = ClassifierBuilder()

    def for_recipe(self, recipe: Recipe) -> "ClassificationTraining":
        return self

    def inputs(
        self, rows: np.ndarray, architecture: Architecture, recipe: Recipe, device: torch.device
    ) -> Inputs:
        return Inputs(
            rows, architecture, device, recipe.flip, recipe.zoom, batch_size=recipe.batch_size
        )

    def ground_truth(self, data: PreparedData, split: Split) -> np.ndarray:
        return data.labels(split)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets)

    def probabilities(self, outputs: Tensor, classes: int) -> Tensor:
        return outputs.softmax(1)

    def finish_student(self, network: nn.Module, data: TrainingData, recipe: Recipe) -> None:
        pass


class ClassificationPlanning:
    def errors(self, training: Training) -> Iterator[CoteaError]:
        if training.batch_size == 1:
            yield invalid_field("training.batch_size", "Classification needs 2 or more.")
        if training.crop_size:
            yield invalid_field("training.crop_size", "It is for segmentation. Leave it out.")

    def suit_images(self, spec: JobSpec, manifests: JobManifests) -> tuple[JobSpec, None]:
        """Gives `finetune` a small CNN where every image is tiny and the job names no network.

        Blown up to 224 pixels for a transformer's top blocks, they train slower and adapt worse.
        """
        training = spec.training
        chosen = (
            spec.backbone,
            spec.student_backbone,
            training.image_size,
            training.trainable_blocks,
        )
        needs_transformer = UDA_METHODS[spec.uda_method].needs == "attention"
        if spec.preset != "finetune" or set(chosen) != {None} or needs_transformer:
            return spec, None
        longest = longest_side_within(_THUMBNAIL_SIZES[-1], manifests)
        if longest is None:
            return spec, None
        size = next(size for size in _THUMBNAIL_SIZES if longest <= size)
        # At this size a plain crop has only a few pixels to move in.
        changes = {"image_size": size, "zoom": training.zoom is not False}
        training = training.model_copy(update=changes)
        return spec.model_copy(update={"backbone": _THUMBNAIL_BACKBONE, "training": training}), None

    def architecture(
        self, preset: Preset, side: int | None, shape: Size | None, field: str
    ) -> Architecture:
        side = side or preset.image_size
        return fit_classifier(preset.backbone, side, preset.trainable_blocks, preset.neck, field)

    def crop(self, pixels: int, architecture: Architecture) -> None:
        return None


TASK = Task(
    name="classification",
    training=ClassificationTraining(),
    planning=ClassificationPlanning(),
    bundle_limits=BundleLimits(MAX_CLASSES, accepts=lambda network: not network.grid),
    metric=Accuracy,
    postprocessor=LabelPostprocessor(),
    crop_margin=256 / 224,  # The paper resizes to 256 pixels and crops 224.
    choose_teacher=choose_classifier,
    estimate=estimate_labels,
    draw_examples=GradCamExamples.draw,
)
