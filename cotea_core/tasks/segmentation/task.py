"""Semantic segmentation: one label per pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.evaluation.metrics import MeanIoU
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.presets import Recipe, TaskName
from cotea_core.schemas.splits import SplitName
from cotea_core.tasks.base import Task
from cotea_core.tasks.outputs import MaskAnswers
from cotea_core.tasks.segmentation.crops import WindowInputs
from cotea_core.training.batches import Inputs


@dataclass(frozen=True)
class Segmentation:
    name: TaskName = "segmentation"
    overlap_weight: float = 0

    def following(self, recipe: Recipe) -> "Segmentation":
        return Segmentation(overlap_weight=recipe.overlap_weight)

    def inputs(
        self, rows: np.ndarray, architecture: Architecture, recipe: Recipe, device: torch.device
    ) -> Inputs:
        return WindowInputs(rows, architecture, device, recipe.flip, recipe.zoom, crop=recipe.crop)

    def truth(self, data: PreparedData, split: SplitName) -> Sequence[np.ndarray]:
        return data.masks(split)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean over pixels, against masks or against a distribution per pixel.

        `weights` go with masks. With no labelled pixel, the loss is 0.
        """
        log_chances = logits.log_softmax(1)
        if targets.is_floating_point():
            return -(log_chances * targets).sum(1).mean()
        labelled = targets != IGNORE
        labels = (targets * labelled).long()
        counted = labelled.float() if weights is None else labelled * weights
        log_right = log_chances.gather(1, labels[:, None])[:, 0]
        loss = -(log_right * counted).sum() / labelled.sum().clamp(min=1)
        if self.overlap_weight:
            loss = loss + self.overlap_weight * _overlap_loss(
                log_chances, log_right, labels, counted
            )
        return loss

    def probabilities(self, kept: Tensor, classes: int) -> Tensor:
        """N×K×H×W. What the two likeliest classes leave is spread over all."""
        likeliest, chances = kept.permute(0, 3, 1, 2).chunk(2, 1)
        chances = chances / 255
        rest = (1 - chances.sum(1, keepdim=True)).clamp(min=0) / classes
        return rest.repeat(1, classes, 1, 1).scatter_add_(1, likeliest.long(), chances)


def _overlap_loss(
    log_chances: Tensor, log_right: Tensor, labels: Tensor, counted: Tensor
) -> Tensor:
    """1 − soft IoU, averaged over the classes present, so that thin ones count as much as wide."""
    classes, labels = log_chances.shape[1], labels.flatten()
    claimed = torch.einsum("nkhw,nhw->k", log_chances.exp(), counted)
    truly, shared = (
        claimed.new_zeros(classes).index_add(0, labels, values.flatten())
        for values in (counted, log_right.exp() * counted)
    )
    missed = 1 - shared / (claimed + truly - shared).clamp(min=1e-6)
    return (missed * (truly > 0)).sum() / (truly > 0).sum().clamp(min=1)


TASK = Task(
    name="segmentation",
    training=Segmentation(),
    metric=MeanIoU,
    postprocessor=MaskAnswers(),
)
