"""How the teachers and the student agree, on test sets and on the unlabelled target."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from cotea_core.schemas.report import (
    LISTED_CLASSES,
    MODELS,
    ClassShare,
    Group,
    ModelName,
    TeacherGroups,
    Unlabelled,
)

# An image's or a pixel's outcome has a bit for each model that is right, and one for agreement.
_RIGHT = {model: 1 << place for place, model in enumerate(MODELS)}
_AGREE = 1 << len(MODELS)
_OUTCOMES = np.arange(2 * _AGREE)


class Outcomes:
    """Counts who is right on one test set, whose domain `own_teacher` was trained for."""

    def __init__(self, own_teacher: ModelName) -> None:
        self._counts = np.zeros(len(_OUTCOMES), np.int64)
        teachers = _RIGHT["source_teacher"] | _RIGHT["target_teacher"]
        self._ambiguous = _OUTCOMES & teachers == teachers - _RIGHT[own_teacher]

    def add(
        self, truth: np.ndarray, predicted: Mapping[ModelName, np.ndarray], labelled: np.ndarray
    ) -> None:
        outcomes = (predicted["source_teacher"] == predicted["target_teacher"]) * np.uint8(_AGREE)
        for model, bit in _RIGHT.items():
            outcomes += (predicted[model] == truth) * np.uint8(bit)
        self._counts += np.bincount(outcomes[labelled], minlength=len(_OUTCOMES))

    @classmethod
    def groups(cls, domains: Sequence[Self]) -> TeacherGroups:
        """Groups the images or pixels by what the teachers did, pooling domains as in the paper."""
        counts = np.sum([domain._counts for domain in domains], 0)
        ambiguous = np.sum([domain._counts * domain._ambiguous for domain in domains], 0)
        agreed, total = counts * (_OUTCOMES & _AGREE > 0), int(counts.sum())
        return TeacherGroups(
            agree=_group(agreed, total),
            disagree=_group(counts - agreed, total),
            ambiguous=_group(ambiguous, total),
        )


def _group(counts: np.ndarray, total: int) -> Group:
    count = int(counts.sum())
    right = {model: int(counts[_OUTCOMES & bit > 0].sum()) for model, bit in _RIGHT.items()}
    accuracy = {model: 100 * hits / count for model, hits in right.items() if count}
    return Group(count=count, share=100 * count / total, accuracy=accuracy)


class PredictionStats:
    """The models' confidence, class mixes and agreement on unlabelled images, batch by batch."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._mixes = {model: torch.zeros(len(classes), dtype=torch.int64) for model in MODELS}
        self._confidence = dict.fromkeys(MODELS, 0.0)
        self._disputes = 0
        self._followed = {"source_teacher": 0, "target_teacher": 0}
        self._disagreement: list[float] = []
        self._uncertainty: list[float] = []

    def add(self, probabilities: Mapping[ModelName, Tensor]) -> None:
        """Takes each model's N×K×P probabilities, at P places in each of N images."""
        best = {model: each.max(1) for model, each in probabilities.items()}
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
        self._uncertainty += (1 - best["student"].values).mean(1).tolist()

    def hardest(self) -> tuple[Literal["disagreement", "doubt"], np.ndarray]:
        """The criterion that ranks the images, and their rows with the hardest first."""
        if not self._disputes:
            return "doubt", np.argsort(np.negative(self._uncertainty), stable=True)
        order = np.argsort(np.negative(self._disagreement), stable=True)
        return "disagreement", order[: np.count_nonzero(self._disagreement)]

    def summary(self, source_counts: np.ndarray) -> Unlabelled:
        total = int(self._mixes["student"].sum())
        source = 100 * source_counts / max(source_counts.sum(), 1)
        mixes = {model: 100 * counts.numpy() / total for model, counts in self._mixes.items()}
        changed_most = np.argsort(-abs(mixes["student"] - source), stable=True)[:LISTED_CLASSES]
        followed = {**self._followed, "neither": self._disputes - sum(self._followed.values())}
        return Unlabelled(
            images=len(self._uncertainty),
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
