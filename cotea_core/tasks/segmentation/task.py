"""Semantic segmentation: one label per pixel."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cotea_core.data.dataset.job_manifests import JobManifests, typical_size
from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.data.images.load import Size
from cotea_core.errors import CoteaError
from cotea_core.evaluation.metrics import MeanIoU
from cotea_core.networks.network import NetworkBuilder
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.limits import MAX_MASK_CLASSES
from cotea_core.schemas.presets import Preset, Recipe, TaskName
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec, Training
from cotea_core.tasks.base import BundleLimits, Task
from cotea_core.tasks.segmentation.crops import CropInputs
from cotea_core.tasks.segmentation.estimate import choose_segmenter, estimate_masks
from cotea_core.tasks.segmentation.examples import MaskExamples
from cotea_core.tasks.segmentation.network import SegmenterBuilder, fit_segmenter
from cotea_core.tasks.segmentation.outputs import MaskPostprocessor
from cotea_core.training.batches import Inputs, TrainingData
from cotea_core.training.predict import recompute_batch_norm

_NOMINAL_SHAPE = (512, 512)


class SegmentationTraining:
    name: TaskName = "segmentation"
    networks: NetworkBuilder = SegmenterBuilder()

    def __init__(self, iou_weight: float = 0) -> None:
        self.iou_weight = iou_weight

    def for_recipe(self, recipe: Recipe) -> "SegmentationTraining":
        return SegmentationTraining(recipe.overlap_weight)

    def inputs(
        self, rows: np.ndarray, architecture: Architecture, recipe: Recipe, device: torch.device
    ) -> Inputs:
        return CropInputs(rows, architecture, device, recipe.flip, recipe.zoom, crop=recipe.crop)

    def ground_truth(self, data: PreparedData, split: Split) -> Sequence[np.ndarray]:
        return data.masks(split)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Averages over the labelled pixels, or is 0 if there are none. `weights` go with masks."""
        log_probs = logits.log_softmax(1)
        if targets.is_floating_point():
            return -(log_probs * targets).sum(1).mean()
        labelled = targets != IGNORE
        labels = (targets * labelled).long()
        counted = labelled.float() if weights is None else labelled * weights
        log_true = log_probs.gather(1, labels[:, None])[:, 0]
        loss = -(log_true * counted).sum() / labelled.sum().clamp(min=1)
        if self.iou_weight:
            loss = loss + self.iou_weight * _soft_iou_loss(log_probs, log_true, labels, counted)
        return loss

    def probabilities(self, outputs: Tensor, classes: int) -> Tensor:
        """Spreads what each pixel's top two classes leave evenly over all classes."""
        top_classes, top_probs = outputs.permute(0, 3, 1, 2).chunk(2, 1)
        top_probs = top_probs / 255
        rest = (1 - top_probs.sum(1, keepdim=True)).clamp(min=0) / classes
        return rest.repeat(1, classes, 1, 1).scatter_add_(1, top_classes.long(), top_probs)

    def finish_student(self, network: nn.Module, data: TrainingData, recipe: Recipe) -> None:
        if recipe.crop:
            recompute_batch_norm(network.get_submodule("body"), data)


class SegmentationPlanning:
    def errors(self, training: Training) -> Iterator[CoteaError]:
        return iter(())

    def suit_images(self, spec: JobSpec, manifests: JobManifests) -> tuple[JobSpec, Size]:
        return spec, typical_size(manifests)

    def architecture(
        self, preset: Preset, side: int | None, shape: Size | None, field: str
    ) -> Architecture:
        height, width = shape = shape or _NOMINAL_SHAPE
        scale = (side or min(max(shape), preset.image_size)) / max(shape)
        size = round(height * scale), round(width * scale)
        return fit_segmenter(preset.backbone, size, preset.trainable_blocks, preset.neck, field)

    def crop(self, pixels: int, architecture: Architecture) -> int:
        assert architecture.grid
        return math.ceil(pixels / architecture.grid.cell)


def _soft_iou_loss(log_probs: Tensor, log_true: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """Averages 1 − soft IoU over the classes present, so that thin ones count as much as wide."""
    classes, labels = log_probs.shape[1], labels.flatten()
    predicted = torch.einsum("nkhw,nhw->k", log_probs.exp(), counted)
    actual, intersection = (
        predicted.new_zeros(classes).index_add(0, labels, values.flatten())
        for values in (counted, log_true.exp() * counted)
    )
    missed = 1 - intersection / (predicted + actual - intersection).clamp(min=1e-6)
    return (missed * (actual > 0)).sum() / (actual > 0).sum().clamp(min=1)


TASK = Task(
    name="segmentation",
    training=SegmentationTraining(),
    planning=SegmentationPlanning(),
    bundle_limits=BundleLimits(
        MAX_MASK_CLASSES, accepts=lambda network: bool(network.grid), ignored_labels=(IGNORE,)
    ),
    metric=MeanIoU,
    postprocessor=MaskPostprocessor(),
    crop_margin=1,
    choose_teacher=choose_segmenter,
    estimate=estimate_masks,
    draw_examples=MaskExamples.draw,
)
