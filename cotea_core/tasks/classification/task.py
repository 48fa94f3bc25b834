"""Classification: one label per image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.evaluation.metrics import Accuracy
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import Recipe, TaskName
from cotea_core.schemas.splits import SplitName
from cotea_core.tasks.base import Task
from cotea_core.tasks.outputs import LabelAnswers
from cotea_core.training.batches import Inputs


class Classification:
    name: TaskName = "classification"

    def following(self, recipe: Recipe) -> "Classification":
        return self

    def inputs(
        self, rows: np.ndarray, architecture: Architecture, recipe: Recipe, device: torch.device
    ) -> Inputs:
        return Inputs(
            rows, architecture, device, recipe.flip, recipe.zoom, batch_size=recipe.batch_size
        )

    def truth(self, data: PreparedData, split: SplitName) -> np.ndarray:
        return data.labels(split)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy, against labels or against a distribution per image."""
        return F.cross_entropy(logits, targets)

    def probabilities(self, kept: Tensor, classes: int) -> Tensor:
        return kept.softmax(1)


TASK = Task(
    name="classification",
    training=Classification(),
    metric=Accuracy,
    postprocessor=LabelAnswers(),
)
