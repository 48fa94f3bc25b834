"""How a segmentation student does on the target, judged without labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from cotea_core.evaluation.decision import Estimate
from cotea_core.schemas.report import VerdictWarning
from cotea_core.tasks.classification.estimate import class_mix_cautions
from cotea_core.tasks.outputs import at_points
from cotea_core.tasks.segmentation.task import Segmentation

# Rows are in hash order, so the first are a fair sample.
SAMPLED_MASKS = 200
_FEW_IMAGES = 10
_SOUND_RATIO = 0.75

Outputs = tuple[np.ndarray, np.ndarray]
"""The student's and the source teacher's."""


@dataclass(frozen=True)
class MaskEvidence:
    source: Outputs
    """On images that neither was trained on."""
    target: Outputs
    classes: Sequence[str]
    source_score: float
    """The student's, measured."""

    @cached_property
    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        source, target = (
            _expected_confusion(each, len(self.classes)) for each in (self.source, self.target)
        )
        return source, target

    @cached_property
    def ratio(self) -> float:
        """Of the mIoU expected on the target to that on the source. Overconfidence cancels out."""
        source, target = self.expected
        # A class that the student never finds on the source would count against neither.
        known = source.sum(0) > 0
        source_iou, target_iou = (float(_iou(each)[known].mean()) for each in (source, target))
        return target_iou / max(source_iou, 1e-6)


def _expected_confusion(outputs: Outputs, classes: int) -> np.ndarray:
    """The student's classes in columns, against what the unadapted teacher believes."""
    confusion = torch.zeros(classes, classes)
    for pair in zip(*(rows[:SAMPLED_MASKS] for rows in outputs), strict=True):
        student, teacher = (torch.tensor(at_points(kept[None])) for kept in pair)
        beliefs = Segmentation().probabilities(teacher, classes)
        confusion.index_add_(1, student[..., 0].flatten().long(), beliefs[0].flatten(1))
    return confusion.numpy()


def _iou(confusion: np.ndarray) -> np.ndarray:
    shared = confusion.diagonal()
    return np.asarray(shared / (confusion.sum(0) + confusion.sum(1) - shared).clip(min=1e-6))


def estimate_on_masks(evidence: MaskEvidence) -> Estimate:
    """A rough figure, blind to mistakes that both models are sure of."""
    return Estimate(min(evidence.source_score * evidence.ratio, 100), list(_cautions(evidence)))


def _cautions(evidence: MaskEvidence) -> Iterator[VerdictWarning]:
    source_mix, target_mix = (torch.tensor(each.sum(0) / each.sum()) for each in evidence.expected)
    top = int(target_mix.argmax())
    # Lesions or cracks may be a tiny share of both domains.
    if target_mix[top] > 0.999 and 1 - target_mix[top] <= (1 - source_mix[top]) / 10:
        only = evidence.classes[top]
        yield VerdictWarning(
            code="collapsed",
            message=f"The masks have collapsed: the target is all {only!r}. If it really is, "
            "show it with a labelled target.test. Otherwise more training.steps may help.",
        )
    else:
        yield from class_mix_cautions(source_mix, target_mix, evidence.classes)
    if evidence.ratio < _SOUND_RATIO:
        yield VerdictWarning(
            code="weak_features",
            message="The source teacher is far less sure of the student's masks on the target than "
            "on the source, so no estimate is given. Label a few to check it.",
        )
    if (images := len(evidence.target[0])) < _FEW_IMAGES:
        yield VerdictWarning(
            code="few_images",
            message=f"The target has only {images} training images. More would adapt better, and "
            "they need no labels.",
        )
