"""How the three models behave on the target, seen without labels."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cotea_core.evaluation.findings import LISTED_CLASSES, MODELS, ClassShare, ModelName, Unlabelled


class Behaviour:
    """Gathered a batch at a time, over images or over their pixels."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._mixes = {model: torch.zeros(len(classes), dtype=torch.int64) for model in MODELS}
        self._confidence = dict.fromkeys(MODELS, 0.0)
        self._disputes = 0
        self._followed = {"source_teacher": 0, "target_teacher": 0}
        self._disagreement: list[float] = []
        self._doubt: list[float] = []

    def add(self, probabilities: Mapping[ModelName, Tensor]) -> None:
        """Each model's N×K×P chances, at P places in each of N images."""
        best = {model: chances.max(1) for model, chances in probabilities.items()}
        for model, (confidence, labels) in best.items():
            self._mixes[model] += labels.flatten().bincount(minlength=len(self._classes))
            self._confidence[model] += float(confidence.sum())
        source, target, student = (best[model].indices for model in MODELS)
        disputed = source != target
        self._disputes += int(disputed.sum())
        self._followed["source_teacher"] += int((disputed & (student == source)).sum())
        self._followed["target_teacher"] += int((disputed & (student == target)).sum())
        # Two teachers that are both sure disagree more than two that hesitate.
        apart = (probabilities["source_teacher"] - probabilities["target_teacher"]).abs().sum(1)
        self._disagreement += (apart * disputed).mean(1).tolist()
        self._doubt += (1 - best["student"].values).mean(1).tolist()

    def hardest(self) -> tuple[Literal["disagreement", "doubt"], np.ndarray]:
        """By what the images are ranked, and their places in the order they were added."""
        if not self._disputes:
            return "doubt", np.argsort(np.negative(self._doubt), stable=True)
        order = np.argsort(np.negative(self._disagreement), stable=True)
        return "disagreement", order[: np.count_nonzero(self._disagreement)]

    def summary(self, source_counts: np.ndarray) -> Unlabelled:
        total = int(self._mixes["student"].sum())
        source = 100 * source_counts / max(source_counts.sum(), 1)
        mixes = {model: 100 * counts.numpy() / total for model, counts in self._mixes.items()}
        changed_most = np.argsort(-abs(mixes["student"] - source), stable=True)[:LISTED_CLASSES]
        followed = {**self._followed, "neither": self._disputes - sum(self._followed.values())}
        return Unlabelled(
            images=len(self._doubt),
            teachers_agree=100 * (1 - self._disputes / total),
            student_follows={
                whom: 100 * count / self._disputes
                for whom, count in followed.items()
                if self._disputes
            },
            confidence={model: 100 * summed / total for model, summed in self._confidence.items()},
            class_mix=[
                ClassShare(
                    label=self._classes[index],
                    source=round(source[index], 3),
                    predicted={model: round(mix[index], 3) for model, mix in mixes.items()},
                )
                for index in changed_most
            ],
        )
